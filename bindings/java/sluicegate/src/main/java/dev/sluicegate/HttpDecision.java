package dev.sluicegate;

import dev.sluicegate.internal.Reply;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;

/** A decision with what an HTTP client is told of it. */
public final class HttpDecision {
  private final int status;
  private final Map<String, String> headers;
  private final String body;
  private final RuntimeException error;
  private final Decision decision;

  HttpDecision(Reply reply) {
    status = reply.readInt();
    Map<String, String> read = new LinkedHashMap<>();
    for (int left = reply.readInt(); left > 0; left--) {
      read.put(reply.readText(), reply.readText());
    }
    headers = Collections.unmodifiableMap(read);
    body = reply.readText();
    error = reply.readError();
    decision = error == null ? new Decision(reply) : null;
  }

  /** Whether the request may be served, after its decision's wait. */
  public boolean isAllowed() {
    return decision != null && decision.isAllowed();
  }

  /** 200 if it may be served, 429 if it is denied, and else the status of its {@link #error}. */
  public int status() {
    return status;
  }

  /** The headers to add to the response in any case, with names in lower case. */
  public Map<String, String> headers() {
    return headers;
  }

  /** The JSON to answer with; empty if the request may be served. */
  public String body() {
    return body;
  }

  /** Why the request could not be decided, such as a header that it repeats with two values. */
  public Optional<RuntimeException> error() {
    return Optional.ofNullable(error);
  }

  /** The decision. If there is none, this throws the {@link #error}. */
  public Decision decision() {
    if (error != null) {
      throw error;
    }
    return decision;
  }

  /** Abandons the ticket, for a request that will not be served after all. */
  public void abandon() {
    if (decision != null) {
      decision.ticket().abandon();
    }
  }
}
