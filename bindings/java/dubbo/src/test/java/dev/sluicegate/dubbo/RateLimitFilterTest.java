package dev.sluicegate.dubbo;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Path;
import org.apache.dubbo.config.ApplicationConfig;
import org.apache.dubbo.config.ProtocolConfig;
import org.apache.dubbo.config.ReferenceConfig;
import org.apache.dubbo.config.RegistryConfig;
import org.apache.dubbo.config.ServiceConfig;
import org.apache.dubbo.config.bootstrap.DubboBootstrap;
import org.apache.dubbo.rpc.RpcContext;
import org.apache.dubbo.rpc.RpcException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Dubbo cannot listen on loopback alone, so this uses its protocol without sockets. */
class RateLimitFilterTest {
  private static final String RULES =
      """
      attributes: {merchant: {header: merchant}}
      rules:
        - name: merchant
          match: {path: "*Orders/create", caller: shop, ip: 127.0.0.1, merchant: [茶é, é]}
          per: [merchant]
          limit: 1/day
        - {name: bank, match: {path: "*/pay"}, breaker: {error_ratio: 50%, min_calls: 2, window: 1min}}
      """;

  /** The service. */
  public interface Orders {
    String create();

    String pay(boolean works);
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
  }

  @Test
  void jarAndOnePropertyLimitProvider(@TempDir Path directory) {
    System.setProperty("sluicegate.rules-text", RULES);
    System.setProperty("user.home", directory.toString());
    var application = new ApplicationConfig("shop");
    application.setQosEnable(false);
    var service = new ServiceConfig<Orders>();
    service.setInterface(Orders.class);
    service.setScope("local");
    service.setRef(new Provider());
    var reference = new ReferenceConfig<Orders>();
    reference.setInterface(Orders.class);
    reference.setScope("local");
    reference.setTimeout(30_000);
    DubboBootstrap dubbo = DubboBootstrap.getInstance().application(application);
    dubbo.registry(new RegistryConfig(RegistryConfig.NO_AVAILABLE));
    dubbo.protocol(new ProtocolConfig("injvm")).service(service).start();
    try {
      Orders orders = reference.get();
      assertEquals("created", create(orders, "茶é"));
      assertEquals("created", create(orders, "é"));
      var denial = assertThrows(RpcException.class, () -> create(orders, "é"));
      assertTrue(cause(denial).isLimitExceed(), denial.toString());

      assertEquals("paid", orders.pay(true));
      assertThrows(IllegalStateException.class, () -> orders.pay(false));
      var open = assertThrows(RpcException.class, () -> orders.pay(true));
      String message = cause(open).getMessage();
      assertTrue(message.startsWith("denied (breaker-open) by rule bank; retry in "), message);
    } finally {
      dubbo.stop();
    }
  }

  /** This protocol wraps what the provider answered. */
  private static RpcException cause(RpcException thrown) {
    return (RpcException) thrown.getCause().getCause();
  }

  private static String create(Orders orders, String merchant) {
    RpcContext.getClientAttachment().setAttachment("merchant", merchant);
    return orders.create();
  }
}
