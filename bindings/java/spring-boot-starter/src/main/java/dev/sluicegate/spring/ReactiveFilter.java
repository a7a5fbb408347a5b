package dev.sluicegate.spring;

import dev.sluicegate.HttpDecision;
import dev.sluicegate.HttpHead;
import dev.sluicegate.Limiter;
import dev.sluicegate.Request;
import java.lang.reflect.Method;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Supplier;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.server.reactive.ServerHttpRequest;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.web.ErrorResponse;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.reactive.result.method.annotation.RequestMappingHandlerMapping;
import org.springframework.web.server.ServerWebExchange;
import org.springframework.web.server.ServerWebExchangeDecorator;
import org.springframework.web.server.WebFilter;
import org.springframework.web.server.WebFilterChain;
import reactor.core.publisher.Mono;

/** Checks each request to a WebFlux application, without blocking. */
final class ReactiveFilter implements WebFilter, Ordered {
  private final Limiter limiter;
  private final SluicegateProperties.Http settings;

  /** Null if no handler would take a check over. */
  private final RequestMappingHandlerMapping mapping;

  ReactiveFilter(
      Limiter limiter, SluicegateProperties.Http settings, RequestMappingHandlerMapping mapping) {
    this.limiter = limiter;
    this.settings = settings;
    boolean anyIsLimited =
        mapping != null
            && mapping.getHandlerMethods().values().stream()
                .anyMatch(it -> Handlers.limited(it) != null);
    this.mapping = anyIsLimited ? mapping : null;
  }

  @Override
  public int getOrder() {
    return settings.order();
  }

  @Override
  public Mono<Void> filter(ServerWebExchange exchange, WebFilterChain chain) {
    if (settings
        .exclude()
        .contains(exchange.getRequest().getPath().pathWithinApplication().value())) {
      return chain.filter(exchange);
    }
    ServerHttpResponse response = exchange.getResponse();
    Check check = Check.ofHttp(describe(exchange), reply -> report(reply, response));
    response.beforeCommit(() -> Mono.fromRunnable(check::committed));
    Supplier<Mono<Void>> serve =
        () -> chain.filter(exchange).contextWrite(context -> context.put(Check.class, check));
    return handler(exchange)
        .map(method -> leaveTo(method, check, exchange, chain))
        .switchIfEmpty(Mono.fromSupplier(() -> decideNow(check, response, serve)))
        .flatMap(served -> served)
        .doOnSuccess(done -> check.answered(status(response)))
        .doOnError(failure -> check.answered(status(failure)))
        .doOnCancel(() -> cancelled(check, response));
  }

  private Mono<Method> handler(ServerWebExchange exchange) {
    // An error is such as a wrong method, which WebFlux will find again and answer.
    return mapping == null
        ? Mono.empty()
        : mapping
            .getHandlerInternal(new Trial(exchange))
            .mapNotNull(Handlers::limited)
            .onErrorComplete();
  }

  private Mono<Void> leaveTo(
      Method handler, Check check, ServerWebExchange exchange, WebFilterChain chain) {
    check.leaveTo(handler);
    var response = new ReactiveUnreached(exchange.getResponse(), limiter, check);
    return Mono.defer(() -> chain.filter(exchange.mutate().response(response).build()))
        .onErrorResume(failure -> response.failed(status(failure), failure))
        .contextWrite(context -> context.put(Check.class, check))
        .doFinally(
            signal -> {
              if (check.claimIfUnreached()) {
                check.chargeUnreached(limiter);
              }
            });
  }

  private Mono<Void> decideNow(
      Check check, ServerHttpResponse response, Supplier<Mono<Void>> serve) {
    return ReactiveCalls.decide(limiter, check.request(), check)
        .flatMap(reply -> reply.isAllowed() ? serve.get() : refuse(reply, response));
  }

  private static void cancelled(Check check, ServerHttpResponse response) {
    if (check.isCommitted()) {
      check.answered(status(response));
    } else {
      check.cancelled();
    }
  }

  static int status(ServerHttpResponse response) {
    HttpStatusCode status = response.getStatusCode();
    return status == null ? 200 : status.value();
  }

  /** WebFlux signals even a 404 as an error, and finds its status after the filters. */
  private static int status(Throwable failure) {
    if (failure instanceof ErrorResponse known) {
      return known.getStatusCode().value();
    }
    var declared =
        AnnotatedElementUtils.findMergedAnnotation(failure.getClass(), ResponseStatus.class);
    return declared == null ? 500 : declared.code().value();
  }

  private static Request describe(ServerWebExchange exchange) {
    ServerHttpRequest request = exchange.getRequest();
    URI uri = request.getURI();
    String target = uri.getRawPath() + (uri.getRawQuery() == null ? "" : "?" + uri.getRawQuery());
    HttpHead head = new HttpHead(request.getMethod().name(), target).host(uri.getHost());
    head.peer(request.getRemoteAddress());
    request.getHeaders().forEach((name, values) -> values.forEach(it -> head.header(name, it)));
    Request known = exchange.getAttribute(Request.class.getName());
    return (known != null ? known : Request.of()).http(head);
  }

  /** A refusal that comes later has its own headers, and so may a gateway's backend. */
  private static void report(HttpDecision admission, ServerHttpResponse response) {
    Runnable add =
        () -> {
          if (!response.getHeaders().containsKey("ratelimit")) {
            admission.headers().forEach(response.getHeaders()::set);
          }
        };
    response.beforeCommit(() -> Mono.fromRunnable(add));
  }

  static Mono<Void> refuse(HttpDecision reply, ServerHttpResponse response) {
    response.setRawStatusCode(reply.status());
    reply.headers().forEach(response.getHeaders()::set);
    byte[] body = reply.body().getBytes(StandardCharsets.UTF_8);
    return response.writeWith(Mono.fromSupplier(() -> response.bufferFactory().wrap(body)));
  }

  /** Keeps what the mapping notes on an exchange away from the filters that follow. */
  private static final class Trial extends ServerWebExchangeDecorator {
    private final Map<String, Object> notes;

    Trial(ServerWebExchange exchange) {
      super(exchange);
      notes = new HashMap<>(exchange.getAttributes());
    }

    @Override
    public Map<String, Object> getAttributes() {
      return notes;
    }
  }
}
