package dev.sluicegate;

import dev.sluicegate.internal.Frame;
import java.util.Arrays;
import java.util.Map;
import java.util.Objects;

/** A request that has more to it than attributes. Its methods change it, and return it. */
public final class Request {
  private String[] attributes;
  private int count;
  private long cost = 1;
  private String id;
  private String traceId;
  private HttpHead head;
  private boolean isNested;

  private Request(String[] attributes) {
    this.attributes = attributes;
    count = attributes.length;
  }

  /** A request of cost 1 with these attributes, whose names and values alternate. */
  public static Request of(String... namesAndValues) {
    return new Request(requirePairs(namesAndValues).clone());
  }

  /** A request of cost 1 with these attributes. */
  public static Request of(Map<String, ?> attributes) {
    Request request = of();
    attributes.forEach(request::with);
    return request;
  }

  static String[] requirePairs(String[] namesAndValues) {
    if (namesAndValues.length % 2 != 0) {
      throw new IllegalArgumentException(
          "attributes are names and values in turn; one lacks a value");
    }
    return namesAndValues;
  }

  static long requireCost(long cost) {
    if (cost < 0) {
      throw new IllegalArgumentException("a cost cannot be negative: " + cost);
    }
    return cost;
  }

  /**
   * Sets an attribute, whose value counts as its {@code toString()}, or as absent if it is null.
   */
  public Request with(String name, Object value) {
    String text = Objects.toString(value, null);
    for (int i = 0; i < count; i += 2) {
      if (name.equals(attributes[i])) {
        attributes[i + 1] = text;
        return this;
      }
    }
    if (count == attributes.length) {
      attributes = Arrays.copyOf(attributes, 2 * count + 4);
    }
    attributes[count++] = name;
    attributes[count++] = text;
    return this;
  }

  /** Sets the cost. Cost 0 charges nothing, and is allowed exactly when cost 1 would be. */
  public Request cost(long cost) {
    this.cost = requireCost(cost);
    return this;
  }

  /**
   * Names the request, in up to 128 bytes, so that a repeat is not charged and its cost can be
   * {@linkplain Limiter#settle settled}. Null or empty text is no id.
   */
  public Request id(String id) {
    this.id = id;
    return this;
  }

  /** Gives a trace's id, or a {@code traceparent} header, for the denial log. */
  public Request traceId(String traceId) {
    this.traceId = traceId;
    return this;
  }

  /**
   * Adds {@code method}, {@code path}, {@code host}, {@code ip} and the attributes that the rules
   * file reads from an HTTP request. The request's own attributes outrank them.
   */
  public Request http(HttpHead head) {
    this.head = Objects.requireNonNull(head, "head");
    return this;
  }

  /**
   * Marks a call inside a request that has been checked. A rule that reads none of the call's
   * attributes, nor a cost other than 1, has counted that request and is passed over.
   */
  public Request nested() {
    isNested = true;
    return this;
  }

  Frame frame(int call) {
    Frame frame = Frame.of(call, attributes, count);
    frame.putLong(cost).putText(id).putText(traceId).putFlag(isNested).putFlag(head != null);
    return head != null ? head.write(frame) : frame;
  }
}
