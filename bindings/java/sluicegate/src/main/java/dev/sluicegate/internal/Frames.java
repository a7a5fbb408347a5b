package dev.sluicegate.internal;

import java.util.concurrent.atomic.AtomicReferenceArray;

/**
 * Finds the frame for a call. A platform thread owns one. Virtual threads are too many for that, so
 * they borrow one, but never while parked.
 */
final class Frames {
  static final int NOT_BORROWED = -1;

  /** No more virtual threads run at once than there are processors, so few want the same slot. */
  private static final int SLOTS =
      8 * Integer.highestOneBit(Runtime.getRuntime().availableProcessors());

  private static final int SLOTS_TRIED = 4;

  /** Gives each slot a cache line of its own. */
  private static final int STRIDE = 16;

  private static final AtomicReferenceArray<Frame> SPARE =
      new AtomicReferenceArray<>(SLOTS * STRIDE);
  private static final ThreadLocal<Frame> OWN =
      ThreadLocal.withInitial(() -> new Frame(NOT_BORROWED));

  private Frames() {}

  static Frame take() {
    return VirtualThreads.isCurrent() ? borrow() : OWN.get();
  }

  private static Frame borrow() {
    int first = (int) Thread.currentThread().getId();
    for (int tried = 0; tried < SLOTS_TRIED; tried++) {
      Frame frame = SPARE.getAndSet(slot(first + tried), null);
      if (frame != null) {
        return frame;
      }
    }
    return new Frame(slot(first));
  }

  private static int slot(int number) {
    return (number & (SLOTS - 1)) * STRIDE;
  }

  static void giveBack(int slot, Frame frame) {
    SPARE.lazySet(slot, frame);
  }
}
