package dev.sluicegate.internal;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Objects;

/** A call, written where the native library can read it. {@code frame.rs} has the encoding. */
public final class Frame {
  /** A short reply is written ahead of the call, and so leaves the call's names for the next. */
  private static final int CALL_AT = 9 * Long.BYTES;

  private static final int ARGUMENTS_AT = CALL_AT + Integer.BYTES;
  private static final int BYTES_MIN = 4096;

  /** A frame that has grown beyond this is not kept for the next call. */
  private static final int KEPT_BYTES_MAX = 64 * 1024;

  /** Holds the largest rules file. */
  private static final int BYTES_MAX = 64 * 1024 * 1024;

  private static final int UTF8_BYTES_PER_CHAR_MAX = 3;

  private static final int KNOWN_NAMES_MAX = 8;
  private static final int UNKNOWN = -1;
  private static final int ASCII = 0x7f;
  private static final int LATIN_1 = 0xff;

  private final int slot;
  private ByteBuffer buffer;
  private long address;
  private int length;

  /**
   * The attributes' names that the buffer holds. A caller mostly gives the same constants again.
   */
  private final String[] names = new String[KNOWN_NAMES_MAX];

  private int nameCount = UNKNOWN;
  private int valuesAt;

  Frame(int slot) {
    this.slot = slot;
    use(ByteBuffer.allocateDirect(BYTES_MIN));
  }

  /** Starts a {@link Call}. No other call may be made on this thread until this one has been. */
  public static Frame of(int call) {
    Frame frame = Frames.take();
    frame.nameCount = UNKNOWN;
    frame.length = CALL_AT;
    return frame.putInt(call);
  }

  /** Starts a check with the first {@code count} of some names and values, which alternate. */
  public static Frame of(int call, String[] attributes, int count) {
    Frame frame = Frames.take();
    if (!frame.hasNames(attributes, count)) {
      frame.writeNames(attributes, count);
    }
    frame.buffer.putInt(CALL_AT, call);
    int at = frame.valuesAt;
    for (int i = 1; i < count; i += 2) {
      at = frame.write(at, attributes[i], ASCII);
    }
    frame.length = at;
    return frame;
  }

  /** A whole {@link Call#CHECK_ATTRIBUTES} with one attribute, which takes no array. */
  public static Frame ofAttribute(String name, String value) {
    Frame frame = Frames.take();
    if (frame.nameCount != 1 || frame.names[0] != name) {
      frame.writeNames(new String[] {name, value}, 2);
    }
    frame.buffer.putInt(CALL_AT, Call.CHECK_ATTRIBUTES);
    frame.write(frame.valuesAt, value, ASCII);
    return frame;
  }

  private boolean hasNames(String[] attributes, int count) {
    boolean same = 2 * nameCount == count;
    for (int i = 0; same && i < nameCount; i++) {
      same = names[i] == attributes[2 * i];
    }
    return same;
  }

  private void writeNames(String[] attributes, int count) {
    nameCount = UNKNOWN;
    int start = ARGUMENTS_AT + Integer.BYTES;
    int at = start;
    for (int i = 0; i < count / 2; i++) {
      String name = Objects.requireNonNull(attributes[2 * i], "a name is null");
      names[i % KNOWN_NAMES_MAX] = name;
      at = write(at, name, ASCII);
    }
    buffer.putInt(ARGUMENTS_AT, at - start);
    valuesAt = at;
    nameCount = count / 2 <= KNOWN_NAMES_MAX ? count / 2 : UNKNOWN;
  }

  void release() {
    if (capacity() > KEPT_BYTES_MAX) {
      nameCount = UNKNOWN;
      use(ByteBuffer.allocateDirect(BYTES_MIN));
    }
    if (slot != Frames.NOT_BORROWED) {
      Frames.giveBack(slot, this);
    }
  }

  private void use(ByteBuffer next) {
    NativeLibrary.load();
    address = Engine.address(next);
    buffer = next.order(ByteOrder.LITTLE_ENDIAN);
  }

  long address() {
    return address;
  }

  int capacity() {
    return buffer.capacity();
  }

  ByteBuffer buffer() {
    return buffer;
  }

  /** Adds an {@code i32}. */
  public Frame putInt(int number) {
    reserve(length + Integer.BYTES).putInt(length, number);
    length += Integer.BYTES;
    return this;
  }

  /** Adds an {@code i64}. */
  public Frame putLong(long number) {
    reserve(length + Long.BYTES).putLong(length, number);
    length += Long.BYTES;
    return this;
  }

  /** Adds 1 or 0. */
  public Frame putFlag(boolean flag) {
    return putInt(flag ? 1 : 0);
  }

  /** Adds text in UTF-8, or null. */
  public Frame putText(String text) {
    length = write(length, text, ASCII);
    return this;
  }

  /** Adds what a web server has read from the wire as Latin-1, in the bytes that were sent. */
  public Frame putWireText(String text) {
    length = write(length, text, LATIN_1);
    return this;
  }

  /** Adds the first {@code count} of some names and values, which alternate. */
  public Frame putPairs(String[] namesAndValues, int count) {
    putInt(count / 2);
    for (int i = 0; i < count; i += 2) {
      putText(Objects.requireNonNull(namesAndValues[i], "a name is null"));
      putText(namesAndValues[i + 1]);
    }
    return this;
  }

  /**
   * Writes text, and returns where it ends. If no character is above {@code narrowMax}, each is one
   * byte. They go eight at a time, since each write to a buffer is checked.
   */
  private int write(int at, String text, int narrowMax) {
    int start = at + Integer.BYTES;
    if (text == null) {
      reserve(start).putInt(at, -1);
      return start;
    }
    int chars = text.length();
    ByteBuffer out = reserve(start + (long) chars * UTF8_BYTES_PER_CHAR_MAX + Long.BYTES);
    int seen = 0;
    for (int done = 0; done < chars; done += Long.BYTES) {
      long word = 0;
      // A loop of fixed length is unrolled. What it writes past the text is never read.
      for (int i = Long.BYTES - 1; i >= 0; i--) {
        char unit = text.charAt(Math.min(done + i, chars - 1));
        seen |= unit;
        word = word << Byte.SIZE | unit;
      }
      out.putLong(start + done, word);
    }
    int end = seen <= narrowMax ? start + chars : putWide(text, start);
    out.putInt(at, end - start);
    return end;
  }

  /** Unlike {@code getBytes}, this keeps half a surrogate pair, so that no two keys merge. */
  private int putWide(String text, int start) {
    int at = start;
    for (int i = 0; i < text.length(); ) {
      int point = text.codePointAt(i);
      i += Character.charCount(point);
      int following = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
      int marker = following == 0 ? 0 : 0xff80 >> following;
      buffer.put(at++, (byte) (marker | point >> 6 * following));
      for (int shift = 6 * (following - 1); shift >= 0; shift -= 6) {
        buffer.put(at++, (byte) (0x80 | point >> shift & 0x3f));
      }
    }
    return at;
  }

  private ByteBuffer reserve(long bytes) {
    if (bytes > capacity()) {
      grow(bytes);
    }
    return buffer;
  }

  private void grow(long bytes) {
    if (bytes > BYTES_MAX) {
      throw new IllegalArgumentException("the text is far beyond the largest that is accepted");
    }
    int capacity = (int) Math.min(BYTES_MAX, Math.max(bytes, 2L * buffer.capacity()));
    ByteBuffer larger = ByteBuffer.allocateDirect(capacity);
    larger.put(buffer.duplicate());
    larger.clear();
    use(larger);
  }
}
