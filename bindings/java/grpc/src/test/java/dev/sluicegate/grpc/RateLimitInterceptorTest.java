package dev.sluicegate.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;

import dev.sluicegate.Limiter;
import dev.sluicegate.ManualClock;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Server;
import io.grpc.ServerServiceDefinition;
import io.grpc.Status;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.ServerCalls;
import io.grpc.stub.StreamObserver;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetSocketAddress;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

@Timeout(120)
class RateLimitInterceptorTest {
  private static final MethodDescriptor<String, String> CREATE =
      MethodDescriptor.newBuilder(new Text(), new Text())
          .setType(MethodDescriptor.MethodType.UNARY)
          .setFullMethodName("shop.Orders/Create")
          .build();

  private final CompletableFuture<Void> hanging = new CompletableFuture<>();
  private Limiter limiter;
  private Server server;
  private ManagedChannel channel;

  private void start(String rule) throws IOException {
    String rules = "{attributes: {merchant: {header: X-Merchant}}, rules: [" + rule + "]}";
    limiter = Limiter.builder().rulesText(rules).clock(new ManualClock()).build();
    var orders = ServerServiceDefinition.builder("shop.Orders");
    orders.addMethod(CREATE, ServerCalls.asyncUnaryCall(this::serve));
    var builder = NettyServerBuilder.forAddress(new InetSocketAddress("127.0.0.1", 0));
    server =
        builder.addService(orders.build()).intercept(new RateLimitInterceptor(limiter)).build();
    var address = new InetSocketAddress("127.0.0.1", server.start().getPort());
    channel = NettyChannelBuilder.forAddress(address, InsecureChannelCredentials.create()).build();
  }

  private void serve(String order, StreamObserver<String> response) {
    switch (order) {
      case "throw" -> throw new IllegalStateException("broken");
      case "hang" -> hanging.complete(null);
      case "OK" -> {
        response.onNext("created");
        response.onCompleted();
      }
      default -> response.onError(Status.Code.valueOf(order).toStatus().asException());
    }
  }

  @AfterEach
  void stop() {
    channel.shutdownNow();
    server.shutdownNow();
    limiter.close();
  }

  @Test
  void denialIsResourceExhaustedWithPushback() throws IOException {
    start("{name: m, match: {path: /shop.Orders/*, ip: 127.0.0.1}, per: [merchant], limit: 1/min}");
    assertEquals("0", new Call("OK", "m1").metadata("x-ratelimit-remaining"));
    var denied = new Call("OK", "m1");
    assertEquals(Status.Code.RESOURCE_EXHAUSTED, denied.code.join());
    assertEquals("60000", denied.metadata("grpc-retry-pushback-ms"));
    assertEquals(Status.Code.OK, new Call("OK", "m2").code.join());
    assertEquals(Status.Code.INVALID_ARGUMENT, new Call("OK", "m3", "m4").code.join());
  }

  @Test
  void onlyTheServersFaultsOpenBreaker() throws IOException {
    start("{name: b, breaker: {error_ratio: 50%, min_calls: 2}}");
    for (String code : new String[] {"NOT_FOUND", "OK", "UNAVAILABLE"}) {
      assertEquals(Status.Code.valueOf(code), new Call(code).code.join());
    }
    assertEquals(Status.Code.UNKNOWN, new Call("throw").code.join());
    assertEquals(Status.Code.RESOURCE_EXHAUSTED, new Call("OK").code.join());
  }

  @Test
  void onlyOkHandsAnAttemptBack() throws IOException {
    start("{name: pin, limit: 3/day, count: errors}");
    for (String code : "OK OK OK OK UNAUTHENTICATED CANCELLED INTERNAL".split(" ")) {
      assertEquals(Status.Code.valueOf(code), new Call(code).code.join());
    }
    assertEquals(Status.Code.RESOURCE_EXHAUSTED, new Call("OK").code.join());
  }

  @Test
  void cancelledCallFreesItsSlot() throws Exception {
    start("{name: c, algorithm: concurrency, limit: 1}");
    var held = new Call("hang");
    hanging.join();
    assertEquals(Status.Code.RESOURCE_EXHAUSTED, new Call("OK").code.join());
    held.call.cancel("gone", null);
    dev.sluicegate.testing.Server.waitUntil(
        "the slot", () -> new Call("OK").code.join() == Status.Code.OK);
  }

  private static Metadata.Key<String> key(String name) {
    return Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
  }

  private final class Call extends ClientCall.Listener<String> {
    final ClientCall<String, String> call = channel.newCall(CREATE, CallOptions.DEFAULT);
    final CompletableFuture<Status.Code> code = new CompletableFuture<>();
    private final Metadata received = new Metadata();

    Call(String order, String... merchants) {
      var headers = new Metadata();
      headers.put(Metadata.Key.of("trace-bin", Metadata.BINARY_BYTE_MARSHALLER), new byte[] {-1});
      for (String merchant : merchants) {
        headers.put(key("x-merchant"), merchant);
      }
      call.start(this, headers);
      call.request(1);
      call.sendMessage(order);
      call.halfClose();
    }

    String metadata(String name) {
      code.join();
      return received.get(key(name));
    }

    @Override
    public void onHeaders(Metadata headers) {
      received.merge(headers);
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      received.merge(trailers);
      code.complete(status.getCode());
    }
  }

  private static final class Text implements MethodDescriptor.Marshaller<String> {
    @Override
    public InputStream stream(String text) {
      return new ByteArrayInputStream(text.getBytes());
    }

    @Override
    public String parse(InputStream bytes) {
      return new Scanner(bytes).next();
    }
  }
}
