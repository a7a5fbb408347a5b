package dev.sluicegate.internal;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ForkJoinPool;
import java.util.function.Consumer;
import java.util.function.Function;

/**
 * A limiter in the native library.
 *
 * <p>Closing it stops its work, but its memory is freed only once this object is unreachable. So a
 * call that races with closing finds a closed limiter, and no call pays for a lock.
 */
public final class Engine {
  /** Runs what follows a late reply, which may block, off the one thread that brings them all. */
  private static final Executor CONTINUATIONS =
      new ForkJoinPool(
          Runtime.getRuntime().availableProcessors(),
          ForkJoinPool.defaultForkJoinWorkerThreadFactory,
          null,
          true);

  private final long pointer;

  private Engine(long pointer) {
    this.pointer = pointer;
  }

  /** Starts a limiter with these names and values, and a manual clock unless its time is null. */
  public static Engine open(List<String> options, Long manualMicros) {
    Frame frame =
        Frame.of(Call.OPEN)
            .putPairs(options.toArray(new String[0]), options.size())
            .putFlag(manualMicros != null)
            .putLong(manualMicros != null ? manualMicros : 0);
    Engine engine = new Engine(new Engine(0).call(frame, Reply::readLong));
    Owned.register(engine, engine.pointer, Engine::free);
    return engine;
  }

  /** Makes a call that has no result. */
  public void call(Frame frame) {
    call(frame, reply -> null);
  }

  /** Makes a call, and waits for its reply. A virtual thread is parked meanwhile, not pinned. */
  public <T> T call(Frame frame, Function<Reply, T> read) {
    long pending;
    try {
      pending = start(pointer, frame.address(), frame.capacity());
      if (pending == 0) {
        return read.apply(new Reply(frame));
      }
    } finally {
      frame.release();
    }
    return read.apply(waitFor(pending));
  }

  private static Reply waitFor(long pending) {
    return new Reply(VirtualThreads.isCurrent() ? later(pending).join() : await(pending));
  }

  /**
   * Makes a call without waiting. If the future is cancelled, its result goes to {@code discard}.
   */
  public <T> CompletableFuture<T> callAsync(
      Frame frame, Function<Reply, T> read, Consumer<T> discard) {
    long pending;
    try {
      pending = start(pointer, frame.address(), frame.capacity());
      if (pending == 0) {
        return CompletableFuture.completedFuture(read.apply(new Reply(frame)));
      }
    } finally {
      frame.release();
    }
    CompletableFuture<T> result = new CompletableFuture<>();
    CompletableFuture<byte[]> bytes = later(pending);
    Consumer<byte[]> deliver =
        reply -> {
          try {
            T value = read.apply(new Reply(reply));
            if (!result.complete(value)) {
              discard.accept(value);
            }
          } catch (RuntimeException error) {
            result.completeExceptionally(error);
          }
        };
    bytes.thenAcceptAsync(deliver, bytes.isDone() ? Runnable::run : CONTINUATIONS);
    return result;
  }

  private static CompletableFuture<byte[]> later(long pending) {
    CompletableFuture<byte[]> future = new CompletableFuture<>();
    complete(pending, future);
    return future;
  }

  /** An instance method, so that this object stays reachable for as long as the call runs. */
  private native long start(long engine, long frame, int length);

  private static native byte[] await(long pending);

  private static native void complete(long pending, CompletableFuture<byte[]> future);

  private static native void free(long engine);

  static native long address(ByteBuffer buffer);

  static native void forwardLogs(Log log);

  /** Ends a ticket by an HTTP status or a gRPC code's complement, or abandons it for status 0. */
  public static native void endTicket(long ticket, int status, long latencyMicros);

  /** The text that a decision points to. */
  public static native String text(long address, int length);
}
