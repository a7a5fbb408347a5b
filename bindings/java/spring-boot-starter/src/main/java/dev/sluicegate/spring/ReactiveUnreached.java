package dev.sluicegate.spring;

import dev.sluicegate.Limiter;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import org.springframework.core.io.buffer.DataBuffer;
import org.springframework.core.io.buffer.DataBufferUtils;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.http.server.reactive.ServerHttpResponseDecorator;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** A response that makes its request's {@link Check} if that is turned away before its handler. */
final class ReactiveUnreached extends ServerHttpResponseDecorator {
  private static final int REDIRECTION = 300;

  private final Limiter limiter;
  private final Check check;

  ReactiveUnreached(ServerHttpResponse response, Limiter limiter, Check check) {
    super(response);
    this.limiter = limiter;
    this.check = check;
  }

  @Override
  public Mono<Void> writeWith(Publisher<? extends DataBuffer> body) {
    return unlessRefused(ReactiveFilter.status(this), body, () -> super.writeWith(body));
  }

  @Override
  public Mono<Void> setComplete() {
    return unlessRefused(ReactiveFilter.status(this), Mono.empty(), super::setComplete);
  }

  Mono<Void> failed(int status, Throwable failure) {
    return unlessRefused(status, Mono.empty(), () -> Mono.error(failure));
  }

  private Mono<Void> unlessRefused(
      int status, Publisher<? extends DataBuffer> body, Supplier<Mono<Void>> answer) {
    if (status < REDIRECTION || isCommitted() || !check.claimIfUnreached()) {
      return answer.get();
    }
    return Mono.fromFuture(check.chargeUnreached(limiter), true)
        .map(
            denial -> {
              getHeaders().clear();
              Flux<?> discarded = Flux.from(body).map(DataBufferUtils::release);
              return discarded.then(ReactiveFilter.refuse(denial, getDelegate()));
            })
        .switchIfEmpty(Mono.fromSupplier(answer))
        .flatMap(written -> written);
  }
}
