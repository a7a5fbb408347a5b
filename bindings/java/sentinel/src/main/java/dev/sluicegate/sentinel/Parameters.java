package dev.sluicegate.sentinel;

import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A parameter rule's values, spelled as a server spells those that Sentinel's own client sends. */
final class Parameters {
  private static final Map<Class<?>, String> TYPES = new HashMap<>();

  static {
    TYPES.put(Integer.class, "int");
    TYPES.put(Long.class, "long");
    TYPES.put(Byte.class, "byte");
    TYPES.put(Short.class, "short");
    TYPES.put(Float.class, "float");
    TYPES.put(Double.class, "double");
    TYPES.put(Boolean.class, "boolean");
    TYPES.put(String.class, "string");
  }

  private Parameters() {}

  /** Each value's type and text in turn. Like that client, it leaves out values of other types. */
  static String[] typesAndTexts(Collection<Object> values) {
    List<String> described = new ArrayList<>();
    for (Object value : values) {
      String type = value == null ? null : TYPES.get(value.getClass());
      if (type != null) {
        described.add(type);
        boolean isDecimal = value instanceof Float || value instanceof Double;
        described.add(isDecimal ? decimal(value.toString()) : value.toString());
      }
    }
    return described.toArray(new String[0]);
  }

  private static String decimal(String text) {
    if (text.equals("NaN") || text.endsWith("Infinity")) {
      return text.replace("Infinity", "inf");
    }
    return text.equals("-0.0") ? "-0" : new BigDecimal(text).stripTrailingZeros().toPlainString();
  }
}
