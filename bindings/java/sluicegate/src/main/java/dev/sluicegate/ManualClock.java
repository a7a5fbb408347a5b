package dev.sluicegate;

import dev.sluicegate.internal.Call;
import dev.sluicegate.internal.Engine;
import dev.sluicegate.internal.Frame;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.WeakHashMap;

/** A clock that moves only when it is told to, so that tests need not sleep. */
public final class ManualClock {
  private static final Instant LAST = Instant.parse("2200-01-01T00:00:00Z");

  private final Set<Engine> engines = Collections.newSetFromMap(new WeakHashMap<>());
  private long micros;

  /** A clock that stands at the Unix epoch. */
  public ManualClock() {}

  /** A clock that stands at {@code now}. */
  public ManualClock(Instant now) {
    set(now);
  }

  /** The time that it stands at. */
  public synchronized Instant now() {
    return Instant.EPOCH.plus(micros, ChronoUnit.MICROS);
  }

  /** Moves it forwards or back, to a time from 1970 to 2200. */
  public synchronized void set(Instant now) {
    if (now.isBefore(Instant.EPOCH) || now.isAfter(LAST)) {
      throw new IllegalArgumentException("a clock shows a time from 1970 to 2200, not " + now);
    }
    micros = ChronoUnit.MICROS.between(Instant.EPOCH, now);
    for (Engine engine : engines) {
      engine.call(Frame.of(Call.SET_CLOCK).putLong(micros));
    }
  }

  /** Moves it on. */
  public synchronized void advance(Duration by) {
    set(now().plus(by));
  }

  synchronized Engine open(List<String> options) {
    Engine engine = Engine.open(options, micros);
    engines.add(engine);
    return engine;
  }
}
