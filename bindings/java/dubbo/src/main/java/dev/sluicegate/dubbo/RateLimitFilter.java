package dev.sluicegate.dubbo;

import dev.sluicegate.Decision;
import dev.sluicegate.HttpHead;
import dev.sluicegate.Limiter;
import dev.sluicegate.Request;
import dev.sluicegate.Ticket;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import org.apache.dubbo.common.constants.CommonConstants;
import org.apache.dubbo.common.extension.Activate;
import org.apache.dubbo.common.extension.ExtensionInjector;
import org.apache.dubbo.rpc.AsyncRpcResult;
import org.apache.dubbo.rpc.Filter;
import org.apache.dubbo.rpc.Invocation;
import org.apache.dubbo.rpc.Invoker;
import org.apache.dubbo.rpc.Result;
import org.apache.dubbo.rpc.RpcContext;
import org.apache.dubbo.rpc.RpcException;
import org.apache.dubbo.rpc.RpcServiceContext;
import org.apache.dubbo.rpc.model.ApplicationModel;

/**
 * Checks each call to a provider. Rules see {@code path} as {@code /INTERFACE/METHOD}, {@code ip},
 * {@code caller}, and attachments as headers.
 */
@Activate(group = CommonConstants.PROVIDER)
public final class RateLimitFilter implements Filter, Filter.Listener {
  private static final String TICKET = Ticket.class.getName();
  private static final String DUBBOS_METADATA = "org.apache.dubbo.metadata.";

  private static Limiter ofSystemProperties;

  private volatile Limiter limiter;

  /** The ticket of the call that this thread serves, for a provider to say how it went. */
  public static Ticket ticket() {
    return (Ticket) RpcContext.getServiceContext().getInvocation().get(TICKET);
  }

  /** Dubbo's own injection would look for a bean's name, and this looks for its type. */
  private static Limiter find(ApplicationModel application) {
    Limiter bean =
        application.getAdaptiveExtension(ExtensionInjector.class).getInstance(Limiter.class, null);
    return bean != null ? bean : ofSystemProperties();
  }

  private static synchronized Limiter ofSystemProperties() {
    if (ofSystemProperties == null) {
      ofSystemProperties = Limiter.builder().systemProperties().build();
    }
    return ofSystemProperties;
  }

  @Override
  public Result invoke(Invoker<?> invoker, Invocation invocation) {
    // Consumers find providers through Dubbo's own services, which an overload must not cut off.
    if (invoker.getInterface().getName().startsWith(DUBBOS_METADATA)) {
      return invoker.invoke(invocation);
    }
    if (limiter == null) {
      limiter = find(invoker.getUrl().getOrDefaultApplicationModel());
    }
    Decision decision = limiter.check(describe(invoker, invocation));
    if (!decision.isAllowed()) {
      // As a result, and not thrown, it is not retried on the other providers.
      String retry =
          decision.retryAfter().map(it -> "; retry in " + millisUp(it) + " ms").orElse("");
      RpcException denial =
          new RpcException(RpcException.LIMIT_EXCEEDED_EXCEPTION, decision + retry);
      return AsyncRpcResult.newDefaultAsyncResult(denial, invocation);
    }
    try {
      decision.awaitTurn();
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new RpcException("interrupted while waiting for its turn", interrupted);
    }
    invocation.put(TICKET, decision.ticket());
    return invoker.invoke(invocation);
  }

  private static long millisUp(Duration time) {
    return time.plusNanos(999_999).toMillis();
  }

  private static Request describe(Invoker<?> invoker, Invocation invocation) {
    RpcServiceContext context = RpcContext.getServiceContext();
    String path = "/" + invoker.getUrl().getServiceInterface() + "/" + invocation.getMethodName();
    HttpHead head = new HttpHead("POST", wire(path)).peer(context.getRemoteAddress());
    invocation.getObjectAttachments().forEach((name, value) -> head.header(name, wire("" + value)));
    return Request.of("caller", context.getRemoteApplicationName()).http(head);
  }

  /** A head takes one character for each byte, and Dubbo has decoded its text already. */
  private static String wire(String text) {
    return new String(text.getBytes(StandardCharsets.UTF_8), StandardCharsets.ISO_8859_1);
  }

  @Override
  public void onResponse(Result result, Invoker<?> invoker, Invocation invocation) {
    end(invocation, result.hasException());
  }

  @Override
  public void onError(Throwable failure, Invoker<?> invoker, Invocation invocation) {
    end(invocation, true);
  }

  private static void end(Invocation invocation, boolean failed) {
    Ticket ticket = (Ticket) invocation.get(TICKET);
    if (ticket != null && failed) {
      ticket.done(false, ticket.elapsed());
    } else if (ticket != null) {
      ticket.close(ticket.elapsed());
    }
  }
}
