package dev.sluicegate.internal;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/** A call, written where the native library can read it. {@code frame.rs} has the encoding. */
public final class Frame {
  /** The native library counts on this much room for a reply. */
  private static final int BYTES_MIN = 4096;

  /** A frame that has grown beyond this is not kept for the next call. */
  private static final int KEPT_BYTES_MAX = 64 * 1024;

  /** Holds the largest rules file. */
  private static final int BYTES_MAX = 64 * 1024 * 1024;

  private static final int UTF8_BYTES_PER_CHAR_MAX = 3;

  private static final ThreadLocal<Frame> OWN = ThreadLocal.withInitial(() -> new Frame(false));

  /** Virtual threads are too many to own a frame each. They borrow one, but never while parked. */
  private static final Queue<Frame> POOL = new ConcurrentLinkedQueue<>();

  private final boolean pooled;
  private ByteBuffer buffer;
  private long address;
  private int length;

  private Frame(boolean pooled) {
    this.pooled = pooled;
    use(ByteBuffer.allocateDirect(BYTES_MIN));
  }

  /** Starts a {@link Call}. No other call may be made on this thread until this one has been. */
  public static Frame of(int call) {
    Frame frame = VirtualThreads.isCurrent() ? borrow() : OWN.get();
    frame.length = 0;
    return frame.putInt(call);
  }

  private static Frame borrow() {
    Frame frame = POOL.poll();
    return frame != null ? frame : new Frame(true);
  }

  void release() {
    if (buffer.capacity() > KEPT_BYTES_MAX) {
      use(ByteBuffer.allocateDirect(BYTES_MIN));
    }
    if (pooled) {
      POOL.add(this);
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

  int length() {
    return length;
  }

  ByteBuffer buffer() {
    return buffer;
  }

  /** Adds an {@code i32}. */
  public Frame putInt(int number) {
    reserve(Integer.BYTES).putInt(length, number);
    length += Integer.BYTES;
    return this;
  }

  /** Adds an {@code i64}. */
  public Frame putLong(long number) {
    reserve(Long.BYTES).putLong(length, number);
    length += Long.BYTES;
    return this;
  }

  /** Adds 1 or 0. */
  public Frame putFlag(boolean flag) {
    return putInt(flag ? 1 : 0);
  }

  /** Adds text in UTF-8, or null. */
  public Frame putText(String text) {
    return put(text, 0x80);
  }

  /** Adds what a web server has read from the wire as Latin-1, in the bytes that were sent. */
  public Frame putWireText(String text) {
    return put(text, 0x100);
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

  private Frame put(String text, int firstWideChar) {
    if (text == null) {
      return putInt(-1);
    }
    int chars = text.length();
    ByteBuffer out = reserve(Integer.BYTES + (long) chars * UTF8_BYTES_PER_CHAR_MAX);
    int start = length + Integer.BYTES;
    int narrow = 0;
    for (; narrow < chars && text.charAt(narrow) < firstWideChar; narrow++) {
      out.put(start + narrow, (byte) text.charAt(narrow));
    }
    int end = narrow == chars ? start + chars : putWide(text, start);
    out.putInt(length, end - start);
    length = end;
    return this;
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
    if (length + bytes > buffer.capacity()) {
      grow(length + bytes);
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
