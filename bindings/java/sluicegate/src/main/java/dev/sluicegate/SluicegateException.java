package dev.sluicegate;

/**
 * Why a call failed. A denial is an answer, and an unreachable store is handled by each rule's
 * {@code on_failure}, so a check throws this for neither.
 */
public final class SluicegateException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  /** What kind of thing went wrong. */
  public enum Kind {
    /** The options, the rules or the data directory cannot be used. */
    CONFIG,
    /** The id has been used for another request, or settled at another cost. */
    CONFLICT,
    /** No admitted request has this id. */
    UNKNOWN_ID,
    /** The store could not be asked. */
    STORE_UNAVAILABLE,
    /** The native library could not be loaded. */
    PLATFORM,
    /** A bug in sluicegate. */
    INTERNAL
  }

  private final Kind kind;

  /** An exception whose message names the cause. */
  public SluicegateException(Kind kind, String message) {
    super(message);
    this.kind = kind;
  }

  /** What kind of thing went wrong. */
  public Kind kind() {
    return kind;
  }
}
