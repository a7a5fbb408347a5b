package dev.sluicegate.grpc;

import dev.sluicegate.Decision;
import dev.sluicegate.HttpDecision;
import dev.sluicegate.HttpHead;
import dev.sluicegate.Limiter;
import dev.sluicegate.Request;
import dev.sluicegate.Ticket;
import io.grpc.ForwardingServerCall.SimpleForwardingServerCall;
import io.grpc.ForwardingServerCallListener.SimpleForwardingServerCallListener;
import io.grpc.Grpc;
import io.grpc.Metadata;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.ServerInterceptor;
import io.grpc.Status;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.time.Duration;
import java.util.regex.Pattern;

/**
 * Checks each call to a server, on the server's executor. Rules see {@code path} as {@code
 * /package.Service/Method}, {@code host}, {@code ip}, and metadata as headers.
 */
public final class RateLimitInterceptor implements ServerInterceptor {
  private static final Pattern TEXT_NAME = Pattern.compile("[a-z0-9._-]+(?<!-bin)");

  private final Limiter limiter;

  /** An interceptor that asks this limiter, and does not close it. */
  public RateLimitInterceptor(Limiter limiter) {
    this.limiter = limiter;
  }

  @Override
  public <I, O> ServerCall.Listener<I> interceptCall(
      ServerCall<I, O> call, Metadata headers, ServerCallHandler<I, O> next) {
    HttpDecision reply = limiter.checkHttp(Request.of().http(head(call, headers)));
    Metadata quota = new Metadata();
    reply.headers().forEach((name, value) -> quota.put(key(name), value));
    quota.discardAll(key("content-type"));
    Status status = awaitAdmission(reply, quota);
    if (!status.isOk()) {
      call.close(status, quota);
      return new ServerCall.Listener<I>() {};
    }
    Served<I, O> served = new Served<>(call, reply.decision().ticket(), quota);
    try {
      return new Watched<>(next.startCall(served, headers), served.ticket);
    } catch (RuntimeException | Error failure) {
      served.ticket.fail();
      throw failure;
    }
  }

  private static Status awaitAdmission(HttpDecision reply, Metadata trailers) {
    if (reply.error().isPresent()) {
      Status status = reply.status() == 400 ? Status.INVALID_ARGUMENT : Status.UNAVAILABLE;
      return status.withDescription(reply.error().get().getMessage());
    }
    Decision decision = reply.decision();
    if (!decision.isAllowed()) {
      // Clients with a retry policy obey this; below zero it tells them not to retry.
      long pushback = decision.retryAfter().map(it -> it.plusNanos(999_999).toMillis()).orElse(-1L);
      trailers.put(key("grpc-retry-pushback-ms"), Long.toString(pushback));
      return Status.RESOURCE_EXHAUSTED.withDescription("rate limited: " + decision.reason().get());
    }
    try {
      decision.awaitTurn();
      return Status.OK;
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      return Status.CANCELLED.withDescription("interrupted while waiting for its turn");
    }
  }

  private static HttpHead head(ServerCall<?, ?> call, Metadata headers) {
    HttpHead head = new HttpHead("POST", "/" + call.getMethodDescriptor().getFullMethodName());
    SocketAddress peer = call.getAttributes().get(Grpc.TRANSPORT_ATTR_REMOTE_ADDR);
    if (peer instanceof InetSocketAddress) {
      head.peer((InetSocketAddress) peer);
    }
    for (String name : headers.keys()) {
      // A key cannot be made of any other name, though a client can send one.
      if (TEXT_NAME.matcher(name).matches()) {
        headers.getAll(key(name)).forEach(value -> head.header(name, value));
      }
    }
    return head.host(call.getAuthority());
  }

  private static Metadata.Key<String> key(String name) {
    return Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
  }

  /** Ends the ticket by the call's status. Its latency runs to the head of the response. */
  private static final class Served<I, O> extends SimpleForwardingServerCall<I, O> {
    private final Ticket ticket;
    private final Metadata quota;
    private volatile Duration latency;

    Served(ServerCall<I, O> call, Ticket ticket, Metadata quota) {
      super(call);
      this.ticket = ticket;
      this.quota = quota;
    }

    @Override
    public void sendHeaders(Metadata headers) {
      latency = ticket.elapsed();
      headers.merge(quota);
      super.sendHeaders(headers);
    }

    @Override
    public void close(Status status, Metadata trailers) {
      Duration took = latency != null ? latency : ticket.elapsed();
      ticket.doneWithGrpcStatus(status.getCode().value(), took);
      super.close(status, trailers);
    }
  }

  /** Ends the ticket of a call that the service never closes. */
  private static final class Watched<I> extends SimpleForwardingServerCallListener<I> {
    private final Ticket ticket;

    Watched(ServerCall.Listener<I> listener, Ticket ticket) {
      super(listener);
      this.ticket = ticket;
    }

    @Override
    public void onMessage(I message) {
      failIfThrown(() -> super.onMessage(message));
    }

    @Override
    public void onHalfClose() {
      failIfThrown(super::onHalfClose);
    }

    private void failIfThrown(Runnable service) {
      try {
        service.run();
      } catch (RuntimeException | Error failure) {
        ticket.fail();
        throw failure;
      }
    }

    @Override
    public void onCancel() {
      ticket.abandon();
      super.onCancel();
    }

    @Override
    public void onComplete() {
      ticket.abandon();
      super.onComplete();
    }
  }
}
