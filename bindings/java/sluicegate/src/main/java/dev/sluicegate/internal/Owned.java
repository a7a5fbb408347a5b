package dev.sluicegate.internal;

import java.lang.ref.PhantomReference;
import java.lang.ref.ReferenceQueue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongConsumer;

/**
 * A native pointer that is handed back once: by its owner, or else after its owner is collected.
 */
public final class Owned extends PhantomReference<Object> {
  private static final ReferenceQueue<Object> COLLECTED = new ReferenceQueue<>();
  private static final Set<Owned> OPEN = ConcurrentHashMap.newKeySet();

  static {
    Thread cleaner = new Thread(Owned::freeCollected, "sluicegate-cleaner");
    cleaner.setDaemon(true);
    cleaner.start();
  }

  private final long pointer;
  private final LongConsumer free;

  private Owned(Object owner, long pointer, LongConsumer free) {
    super(owner, COLLECTED);
    this.pointer = pointer;
    this.free = free;
  }

  /** Gives the pointer to {@code free} after {@code owner} is collected, unless it was taken. */
  public static Owned register(Object owner, long pointer, LongConsumer free) {
    Owned owned = new Owned(owner, pointer, free);
    OPEN.add(owned);
    return owned;
  }

  /** The pointer for the first caller, and 0 for any other. */
  public long take() {
    return OPEN.remove(this) ? pointer : 0;
  }

  private static void freeCollected() {
    try {
      while (true) {
        Owned owned = (Owned) COLLECTED.remove();
        if (owned.take() != 0) {
          owned.free.accept(owned.pointer);
        }
      }
    } catch (InterruptedException stopped) {
      // A container is undeploying the application.
    }
  }
}
