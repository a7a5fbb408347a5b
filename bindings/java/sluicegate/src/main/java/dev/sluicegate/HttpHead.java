package dev.sluicegate;

import dev.sluicegate.internal.Frame;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;

/**
 * The head of an HTTP request, as a web server hands it over: one character for each byte that was
 * sent. Its methods change it, and return it.
 */
public final class HttpHead {
  private final String method;
  private final String target;
  private final List<String> headers = new ArrayList<>();
  private String host;
  private String peer;

  /** A head with this method, and this path and query, which are not yet percent-decoded. */
  public HttpHead(String method, String target) {
    this.method = Objects.requireNonNull(method, "method");
    this.target = Objects.requireNonNull(target, "target");
  }

  /** Sets the host that the client asked for. Without one, the {@code Host} header counts. */
  public HttpHead host(String host) {
    this.host = host;
    return this;
  }

  /** Sets the address of the TCP peer. Behind a trusted proxy, {@code X-Forwarded-For} counts. */
  public HttpHead peer(String address) {
    peer = address;
    return this;
  }

  /** As {@link #peer(String)}. */
  public HttpHead peer(InetSocketAddress address) {
    if (address != null) {
      peer =
          address.isUnresolved() ? address.getHostString() : address.getAddress().getHostAddress();
    }
    return this;
  }

  /** Adds one header line. */
  public HttpHead header(String name, String value) {
    Objects.requireNonNull(name, "name");
    headers.add(name);
    headers.add(value);
    return this;
  }

  Frame write(Frame frame) {
    frame.putWireText(method).putWireText(target).putWireText(host).putText(peer);
    frame.putInt(headers.size() / 2);
    headers.forEach(frame::putWireText);
    return frame;
  }
}
