package dev.sluicegate.internal;

import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.TreeSet;

/** A limiter's options as system properties. */
public final class Settings {
  private static final String PREFIX = "sluicegate.";

  private Settings() {}

  /** The names and values of the properties {@code sluicegate.NAME}, where NAME has no dot. */
  public static List<String> fromSystemProperties() {
    Properties properties = System.getProperties();
    List<String> options = new ArrayList<>();
    for (String name : new TreeSet<>(properties.stringPropertyNames())) {
      if (name.startsWith(PREFIX) && name.indexOf('.', PREFIX.length()) < 0) {
        options.add(name.substring(PREFIX.length()));
        options.add(properties.getProperty(name));
      }
    }
    return options;
  }
}
