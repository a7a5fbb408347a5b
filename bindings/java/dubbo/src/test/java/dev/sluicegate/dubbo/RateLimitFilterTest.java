package dev.sluicegate.dubbo;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.sluicegate.Limiter;
import dev.sluicegate.testing.Server;
import java.nio.file.Path;
import org.apache.dubbo.config.ApplicationConfig;
import org.apache.dubbo.config.ProtocolConfig;
import org.apache.dubbo.config.ReferenceConfig;
import org.apache.dubbo.config.RegistryConfig;
import org.apache.dubbo.config.ServiceConfig;
import org.apache.dubbo.config.bootstrap.DubboBootstrap;
import org.apache.dubbo.config.spring.extension.SpringExtensionInjector;
import org.apache.dubbo.metadata.MetadataService;
import org.apache.dubbo.rpc.RpcContext;
import org.apache.dubbo.rpc.RpcException;
import org.apache.dubbo.rpc.model.FrameworkModel;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.context.support.GenericApplicationContext;

/** Given a loopback address, Dubbo listens everywhere. So the file {@code hosts} names one. */
class RateLimitFilterTest {
  private static final String RULES =
      """
      attributes: {merchant: {header: merchant}}
      rules:
        - name: merchant
          match: {path: "*Orders/create", caller: shop, ip: 127.0.0.1, merchant: [茶é, é]}
          per: [merchant]
          limit: 1/day
        - {name: pin, match: {path: "*/verify"}, limit: 1/day, count: errors}
        - {name: bank, match: {path: "*/pay"}, breaker: {error_ratio: 50%, min_calls: 2, window: 1min}}
      """;

  /** The service. */
  public interface Orders {
    String create();

    String pay(boolean works);

    boolean verify(boolean isRight);
  }

  /** Its provider. */
  public static final class Provider implements Orders {
    @Override
    public String create() {
      return "created";
    }

    @Override
    public String pay(boolean works) {
      if (!works) {
        throw new IllegalStateException("the bank is down");
      }
      return "paid";
    }

    @Override
    public boolean verify(boolean isRight) {
      if (isRight) {
        RateLimitFilter.ticket().succeed();
      }
      return isRight;
    }
  }

  private final DubboBootstrap dubbo = DubboBootstrap.newInstance(new FrameworkModel());
  private final int port = Server.freePort();

  @BeforeAll
  static void keepDubbosFilesOutOfTheHome(@TempDir Path directory) {
    System.setProperty("user.home", directory.toString());
  }

  @AfterEach
  void stop() {
    dubbo.stop();
  }

  private Orders serveAndConnect() {
    var application = new ApplicationConfig("shop");
    application.setQosEnable(false);
    var protocol = new ProtocolConfig("dubbo", port);
    protocol.setHost("provider.test");
    var service = new ServiceConfig<Orders>();
    service.setInterface(Orders.class);
    service.setScope("remote");
    service.setRef(new Provider());
    dubbo.application(application).registry(new RegistryConfig(RegistryConfig.NO_AVAILABLE));
    dubbo.protocol(protocol).service(service).start();
    return connect(Orders.class, null, null);
  }

  private <T> T connect(Class<T> type, String group, String version) {
    var reference = new ReferenceConfig<T>(dubbo.getApplicationModel().getDefaultModule());
    reference.setInterface(type);
    reference.setGroup(group);
    reference.setVersion(version);
    reference.setUrl("dubbo://provider.test:" + port);
    reference.setTimeout(30_000);
    return reference.get();
  }

  @Test
  void jarAndOnePropertyLimitProvider() {
    System.setProperty("sluicegate.rules-text", RULES);
    Orders orders = serveAndConnect();
    assertEquals("created", create(orders, "茶é"));
    assertEquals("created", create(orders, "é"));
    var denial = assertThrows(RpcException.class, () -> create(orders, "é"));
    assertTrue(cause(denial).isLimitExceed(), denial.toString());

    for (boolean isRight : new boolean[] {true, true, false}) {
      assertEquals(isRight, orders.verify(isRight));
    }
    assertThrows(RpcException.class, () -> orders.verify(true));

    assertEquals("paid", orders.pay(true));
    assertThrows(IllegalStateException.class, () -> orders.pay(false));
    String open = cause(assertThrows(RpcException.class, () -> orders.pay(true))).getMessage();
    assertTrue(open.startsWith("denied (breaker-open) by rule bank; retry in "), open);
  }

  @Test
  void applicationsBeanDecidesOnceAndSparesDubbosOwnService() {
    try (var spring = new GenericApplicationContext()) {
      String rules = "rules: [{name: all, limit: 1/day}]";
      spring.registerBean(
          "sluicegateLimiter", Limiter.class, Limiter.builder().rulesText(rules)::build);
      spring.refresh();
      SpringExtensionInjector.get(dubbo.getApplicationModel()).init(spring);
      Orders orders = serveAndConnect();
      assertEquals("created", create(orders, "é"));
      assertThrows(RpcException.class, () -> create(orders, "é"));
      assertEquals(1, spring.getBean(Limiter.class).status().denied());
      assertEquals("shop", connect(MetadataService.class, "shop", "1.0.0").serviceName());
    }
  }

  /** Dubbo's consumer wraps what the provider answered. */
  private static RpcException cause(RpcException thrown) {
    return (RpcException) thrown.getCause().getCause();
  }

  private static String create(Orders orders, String merchant) {
    RpcContext.getClientAttachment().setAttachment("merchant", merchant);
    return orders.create();
  }
}
