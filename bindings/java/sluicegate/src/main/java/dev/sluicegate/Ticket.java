package dev.sluicegate;

import dev.sluicegate.internal.Engine;
import dev.sluicegate.internal.Owned;
import java.time.Duration;
import java.util.concurrent.TimeUnit;

/**
 * A call in flight. Ending it frees its concurrency slots, and tells breakers, adaptive limits and
 * rules that count errors how the call went.
 *
 * <p>Only the first ending counts, and none blocks. A ticket that is never ended is abandoned when
 * it is collected, and holds nothing beyond its rule's {@code hold}.
 */
public final class Ticket implements AutoCloseable {
  static final Ticket NONE = new Ticket(0, 0);

  // The engine takes an end as an HTTP status, as a gRPC code's complement, or as 0.
  private static final int ABANDONED = 0;
  private static final int UNSTATED = 100;
  private static final int OK = 200;
  private static final int ERROR = 500;

  /** Leaves the latency to the limiter's clock. */
  private static final long AGE = -1;

  private final Owned owned;
  private final boolean queued;
  private final long turnNanos;

  Ticket(long pointer, long waitMicros) {
    owned = pointer == 0 ? null : Owned.register(this, pointer, Ticket::abandonCollected);
    queued = waitMicros > 0;
    turnNanos = System.nanoTime() + TimeUnit.MICROSECONDS.toNanos(waitMicros);
  }

  private static void abandonCollected(long pointer) {
    Engine.endTicket(pointer, ABANDONED, 0);
  }

  /** Whether any rule wants to know how the call ends. If none does, ending it does nothing. */
  public boolean isNeeded() {
    return owned != null;
  }

  /** How long the call has run. A wait for its turn in a leaky bucket is no part of that. */
  public Duration elapsed() {
    return isNeeded()
        ? Duration.ofNanos(Math.max(0, System.nanoTime() - turnNanos))
        : Duration.ZERO;
  }

  /**
   * Ends the call without saying how it went. That is a success to breakers and adaptive limits,
   * but under {@code count: errors} its attempt stays charged.
   */
  @Override
  public void close() {
    end(UNSTATED, queued ? micros(elapsed()) : AGE);
  }

  /** As {@link #close()}, for a call that took this long. */
  public void close(Duration latency) {
    end(UNSTATED, micros(latency));
  }

  /** Ends the call as a success. */
  public void succeed() {
    end(OK, queued ? micros(elapsed()) : AGE);
  }

  /** Ends the call as an error. */
  public void fail() {
    end(ERROR, queued ? micros(elapsed()) : AGE);
  }

  /** Ends a call that took this long. */
  public void done(boolean succeeded, Duration latency) {
    end(succeeded ? OK : ERROR, micros(latency));
  }

  /**
   * Ends a call that answered with this HTTP status: 2xx is a success, 5xx other than 501 an error,
   * and any other as {@link #close()}.
   */
  public void doneWithStatus(int status, Duration latency) {
    end(Math.max(UNSTATED, status), micros(latency));
  }

  /**
   * Ends a gRPC call that closed with this status code: OK is a success, a fault of the server's
   * such as UNAVAILABLE an error, and any other as {@link #close()}.
   */
  public void doneWithGrpcStatus(int code, Duration latency) {
    end(code < 0 ? UNSTATED : ~code, micros(latency));
  }

  /** Ends a call that was given up. That says nothing of the backend, unless it was slow by now. */
  public void abandon() {
    end(ABANDONED, micros(elapsed()));
  }

  private static long micros(Duration latency) {
    if (latency.isNegative()) {
      throw new IllegalArgumentException("a latency cannot be negative: " + latency);
    }
    return TimeUnit.NANOSECONDS.toMicros(latency.toNanos());
  }

  private void end(int status, long latencyMicros) {
    if (owned == null) {
      return;
    }
    long pointer;
    // The lock keeps this object reachable, so that the cleaner cannot abandon the call first.
    synchronized (this) {
      pointer = owned.take();
    }
    if (pointer != 0) {
      Engine.endTicket(pointer, status, latencyMicros);
    }
  }
}
