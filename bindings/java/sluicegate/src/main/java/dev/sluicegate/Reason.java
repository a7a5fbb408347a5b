package dev.sluicegate;

import java.util.Locale;

/** Why a request was denied. */
public enum Reason {
  /** A limit is used up for now. */
  LIMIT,
  /** The cost is more than a bucket ever holds. */
  TOO_LARGE,
  /** A limit is zero. */
  BLOCKED,
  /** The key is locked out. */
  LOCKED,
  /** A breaker is open. */
  BREAKER_OPEN,
  /** The store is unreachable, and the rule says to deny then or this node's share is used up. */
  STORE_UNAVAILABLE,
  /** The emergency switch is at {@code deny-all}. */
  EMERGENCY;

  /** The name used in JSON and metrics, such as {@code too-large}. */
  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT).replace('_', '-');
  }
}
