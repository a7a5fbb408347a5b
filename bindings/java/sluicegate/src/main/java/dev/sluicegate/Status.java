package dev.sluicegate;

import dev.sluicegate.internal.Reply;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;

/** A limiter's health at one moment, and its counts since it started. */
public final class Status {
  private final boolean ready;
  private final boolean degraded;
  private final int fleetSize;
  private final String rulesSource;
  private final String rulesError;
  private final String store;
  private final String storeError;
  private final long roundTrips;
  private final long allowed;
  private final long denied;
  private final Map<String, RuleCounts> rules = new LinkedHashMap<>();

  /** Reads the native library's reply. Applications call {@link Limiter#status}. */
  public Status(Reply reply) {
    ready = reply.readInt() != 0;
    degraded = reply.readInt() != 0;
    fleetSize = reply.readInt();
    rulesSource = reply.readText();
    rulesError = reply.readText();
    store = reply.readText();
    storeError = reply.readText();
    roundTrips = reply.readLong();
    allowed = reply.readLong();
    denied = reply.readLong();
    for (int left = reply.readInt(); left > 0; left--) {
      rules.put(reply.readText(), new RuleCounts(reply));
    }
  }

  /** Whether rules are loaded, or known to be none, and the store has answered or timed out. */
  public boolean isReady() {
    return ready;
  }

  /** Whether decisions are being made by {@code on_failure}. */
  public boolean isDegraded() {
    return degraded;
  }

  /** The last known number of nodes on the store. */
  public int fleetSize() {
    return fleetSize;
  }

  /** Where the rules come from, without secrets. */
  public String rulesSource() {
    return rulesSource;
  }

  /** Why the latest rules were not taken. The last good ones are still in force. */
  public Optional<String> rulesError() {
    return Optional.ofNullable(rulesError);
  }

  /** The store's address without secrets, or {@code memory}. */
  public String store() {
    return store;
  }

  /** What last went wrong with the store. */
  public Optional<String> storeError() {
    return Optional.ofNullable(storeError);
  }

  /** The round trips made to the store for checks and leases. */
  public long roundTrips() {
    return roundTrips;
  }

  /** The requests admitted. */
  public long allowed() {
    return allowed;
  }

  /** The requests denied. */
  public long denied() {
    return denied;
  }

  /** The rules in force, in order, by name. */
  public Map<String, RuleCounts> rules() {
    return Collections.unmodifiableMap(rules);
  }

  /** What one rule made of the requests that it matched. */
  public static final class RuleCounts {
    private final long allowed;
    private final long denied;
    private final long shadowDenied;

    private RuleCounts(Reply reply) {
      allowed = reply.readLong();
      denied = reply.readLong();
      shadowDenied = reply.readLong();
    }

    /** Requests that fitted the rule and were admitted. */
    public long allowed() {
      return allowed;
    }

    /** Requests that did not fit it. */
    public long denied() {
      return denied;
    }

    /** Requests that did not fit it while it was in shadow mode. */
    public long shadowDenied() {
      return shadowDenied;
    }
  }
}
