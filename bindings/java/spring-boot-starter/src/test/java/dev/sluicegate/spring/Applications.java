package dev.sluicegate.spring;

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.concurrent.CompletableFuture;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/** Real applications on loopback. */
final class Applications {
  private static final HttpClient HTTP =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

  private Applications() {}

  static SpringApplicationBuilder builder(WebApplicationType type, Class<?>... sources) {
    return new SpringApplicationBuilder(sources)
        .web(type)
        .properties(
            "server.address=127.0.0.1",
            "server.port=0",
            "server.shutdown=immediate",
            "spring.cloud.gateway.server.webflux.enabled=false",
            "spring.cloud.gateway.server.webflux.redis.enabled=false",
            "management.health.redis.enabled=false",
            "management.endpoint.health.show-details=always",
            "sluicegate.rules=classpath:rules.yaml");
  }

  static String url(ConfigurableApplicationContext application) {
    return "http://127.0.0.1:" + application.getEnvironment().getProperty("local.server.port");
  }

  static CompletableFuture<HttpResponse<String>> send(
      ConfigurableApplicationContext application, String path, String... headers) {
    var request = HttpRequest.newBuilder(URI.create(url(application) + path));
    if (headers.length > 0) {
      request.headers(headers);
    }
    return HTTP.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString());
  }
}
