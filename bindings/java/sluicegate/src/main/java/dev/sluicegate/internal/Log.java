package dev.sluicegate.internal;

import java.util.logging.Level;
import java.util.logging.Logger;

/**
 * The logger {@code dev.sluicegate}: SLF4J's where the application has set that up, else the JDK's.
 */
public final class Log {
  private static final String NAME = "dev.sluicegate";
  private static final String[] SLF4J_METHODS = {"info", "warn", "error"};
  private static final Level[] LEVELS = {Level.INFO, Level.WARNING, Level.SEVERE};

  Log() {}

  /** Logs something that is wrong, and is being coped with. */
  public static void warn(String text) {
    new Log().line(1, text);
  }

  /** The native library calls this, with a level from 0 to 2. */
  void line(int level, String text) {
    if (!logToSlf4j(level, text)) {
      Logger.getLogger(NAME).logp(LEVELS[level], NAME, null, text);
    }
  }

  private static boolean logToSlf4j(int level, String text) {
    try {
      Object logger =
          Class.forName("org.slf4j.LoggerFactory")
              .getMethod("getLogger", String.class)
              .invoke(null, NAME);
      Class.forName("org.slf4j.Logger")
          .getMethod(SLF4J_METHODS[level], String.class)
          .invoke(logger, text);
      return !logger.getClass().getName().equals("org.slf4j.helpers.NOPLogger");
    } catch (ReflectiveOperationException absent) {
      return false;
    }
  }
}
