package dev.sluicegate.internal;

/** The calls that the native library knows, by the numbers in its {@code calls.rs}. */
public final class Call {
  public static final int CHECK = 0;
  public static final int CHECK_HTTP = 1;
  public static final int OPEN = 2;
  public static final int CLOSE = 3;
  public static final int STATUS = 4;
  public static final int SET_CLOCK = 5;
  public static final int SETTLE = 6;
  public static final int SENTINEL_JOIN = 7;
  public static final int SENTINEL_RULES = 8;
  public static final int SENTINEL_FLOW = 9;
  public static final int SENTINEL_PARAM_FLOW = 10;
  public static final int CHECK_ATTRIBUTES = 11;

  private Call() {}
}
