package dev.sluicegate.internal;

import dev.sluicegate.SluicegateException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Locale;

/** Reads what the native library has answered. {@code frame.rs} has the encoding. */
public final class Reply {
  private final ByteBuffer buffer;
  private int at;

  /** A reply in a frame, which is never an error. */
  Reply(Frame frame) {
    buffer = frame.buffer();
  }

  /** Throws the error that the bytes hold, if they hold one. */
  Reply(byte[] bytes) {
    buffer = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
    RuntimeException error = readError();
    if (error != null) {
      throw error;
    }
  }

  /** Reads the start of a reply: its error, or null if a result follows. */
  public RuntimeException readError() {
    if (readLong() == 0) {
      return null;
    }
    String kind = readText();
    String message = readText();
    switch (kind) {
      case "closed":
        return new IllegalStateException(message);
      case "invalid-request":
        return new IllegalArgumentException(message);
      default:
        return new SluicegateException(constant(SluicegateException.Kind.class, kind), message);
    }
  }

  /** The constant that stands for a name such as {@code too-large}. */
  public static <E extends Enum<E>> E constant(Class<E> type, String name) {
    return Enum.valueOf(type, name.toUpperCase(Locale.ROOT).replace('-', '_'));
  }

  /** Reads an {@code i32}. */
  public int readInt() {
    at += Integer.BYTES;
    return buffer.getInt(at - Integer.BYTES);
  }

  /** Reads an {@code i64}. */
  public long readLong() {
    at += Long.BYTES;
    return buffer.getLong(at - Long.BYTES);
  }

  /** Reads text or null. A reply in a frame has neither. */
  public String readText() {
    int length = readInt();
    if (length < 0) {
      return null;
    }
    at += length;
    return new String(buffer.array(), at - length, length, StandardCharsets.UTF_8);
  }
}
