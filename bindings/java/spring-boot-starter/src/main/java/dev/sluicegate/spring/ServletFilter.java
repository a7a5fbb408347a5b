package dev.sluicegate.spring;

import dev.sluicegate.HttpDecision;
import dev.sluicegate.HttpHead;
import dev.sluicegate.Limiter;
import dev.sluicegate.Request;
import jakarta.servlet.AsyncEvent;
import jakarta.servlet.AsyncListener;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.Set;
import java.util.function.Function;
import org.springframework.web.filter.OncePerRequestFilter;

/** Checks each request to a servlet application. */
final class ServletFilter extends OncePerRequestFilter {
  private final Limiter limiter;
  private final Set<String> excluded;
  private final Function<HttpServletRequest, Method> handlers;

  ServletFilter(
      Limiter limiter, Set<String> excluded, Function<HttpServletRequest, Method> handlers) {
    this.limiter = limiter;
    this.excluded = excluded;
    this.handlers = handlers;
  }

  @Override
  protected boolean shouldNotFilter(HttpServletRequest request) {
    return excluded.contains(request.getRequestURI().substring(request.getContextPath().length()));
  }

  @Override
  protected void doFilterInternal(
      HttpServletRequest request, HttpServletResponse response, FilterChain chain)
      throws ServletException, IOException {
    Check check = Check.ofHttp(describe(request), it -> it.headers().forEach(response::setHeader));
    Method handler = handlers.apply(request);
    if (handler != null) {
      check.leaveTo(handler);
    } else if (!admit(check, response)) {
      return;
    }
    Check.OF_THIS_THREAD.set(check);
    try {
      chain.doFilter(
          request, handler == null ? response : new ServletUnreached(response, limiter, check));
    } catch (Throwable failure) {
      check.failed();
      throw failure;
    } finally {
      Check.OF_THIS_THREAD.remove();
      if (check.claimIfUnreached()) {
        check.chargeUnreached(limiter);
      }
    }
    if (request.isAsyncStarted()) {
      request.getAsyncContext().addListener(new Ending(check, response));
    } else {
      check.answered(response.getStatus());
    }
  }

  private boolean admit(Check check, HttpServletResponse response)
      throws IOException, ServletException {
    HttpDecision reply = check.decided(limiter.checkHttp(check.request()));
    if (!reply.isAllowed()) {
      refuse(reply, response);
      return false;
    }
    try {
      reply.decision().awaitTurn();
      return true;
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new ServletException("interrupted while waiting for its turn", interrupted);
    }
  }

  private static Request describe(HttpServletRequest request) {
    String query = request.getQueryString();
    String target = request.getRequestURI() + (query == null ? "" : "?" + query);
    HttpHead head = new HttpHead(request.getMethod(), target).peer(request.getRemoteAddr());
    for (String name : Collections.list(request.getHeaderNames())) {
      request.getHeaders(name).asIterator().forEachRemaining(value -> head.header(name, value));
    }
    Object known = request.getAttribute(Request.class.getName());
    return (known instanceof Request given ? given : Request.of()).http(head);
  }

  static void refuse(HttpDecision reply, HttpServletResponse response) throws IOException {
    response.setStatus(reply.status());
    reply.headers().forEach(response::setHeader);
    response.getOutputStream().write(reply.body().getBytes(StandardCharsets.UTF_8));
  }

  /** Ends the ticket of a request that is answered after its filters have returned. */
  private record Ending(Check check, HttpServletResponse response) implements AsyncListener {
    @Override
    public void onComplete(AsyncEvent event) {
      check.answered(response.getStatus());
    }

    @Override
    public void onTimeout(AsyncEvent event) {
      // The status will tell: a long poll may end well this way.
    }

    /** An {@code IOException} means that the client has gone. */
    @Override
    public void onError(AsyncEvent event) {
      if (event.getThrowable() instanceof IOException) {
        check.cancelled();
      } else {
        check.failed();
      }
    }

    @Override
    public void onStartAsync(AsyncEvent event) {
      event.getAsyncContext().addListener(this);
    }
  }
}
