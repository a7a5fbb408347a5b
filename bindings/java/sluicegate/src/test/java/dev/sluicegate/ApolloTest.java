package dev.sluicegate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import dev.sluicegate.testing.Server;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.util.Base64;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Apollo's server needs a database, so a stand-in gives the replies of its config service. */
@Timeout(120)
class ApolloTest {
  private static final String ACCESS_KEY = "an-access-key";

  private final BlockingQueue<HttpExchange> polls = new LinkedBlockingQueue<>();
  private volatile String rules = "rules: [{name: all, limit: 10/day}]";

  @Test
  void rulesComeFromApolloAndFollowItsReleases() throws Exception {
    var apollo = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
    apollo.createContext("/services/config", asked -> answer(asked, 200, "[]"));
    apollo.createContext("/configs/shop/default/rules.yaml", this::read);
    apollo.createContext("/notifications/v2", polls::add);
    apollo.start();
    String address =
        "apollo://127.0.0.1:" + apollo.getAddress().getPort() + "/shop/default/rules.yaml";
    try (Limiter limiter =
        Limiter.builder().rules(address).option("rules-secret", ACCESS_KEY).build()) {
      Server.waitUntil("its rules", () -> limiter.status().isReady());
      assertEquals(9, limiter.check().remaining().getAsLong());
      HttpExchange poll = polls.take();
      rules = "rules: [{name: all, limit: 0/day}]";
      answer(poll, 200, "[{\"namespaceName\": \"rules.yaml\", \"notificationId\": 2}]");
      Server.waitUntil("the release", () -> !limiter.check(Request.of().cost(0)).isAllowed());
      assertFalse(limiter.status().rulesSource().contains(ACCESS_KEY));
    } finally {
      apollo.stop(0);
    }
  }

  private void read(HttpExchange asked) throws IOException {
    var headers = asked.getRequestHeaders();
    String signature = signature(headers.getFirst("Timestamp") + "\n" + asked.getRequestURI());
    if (("Apollo shop:" + signature).equals(headers.getFirst("Authorization"))) {
      answer(asked, 200, "{\"configurations\": {\"content\": \"" + rules + "\"}}");
    } else {
      answer(asked, 401, "{}");
    }
  }

  private static String signature(String text) throws IOException {
    try {
      Mac mac = Mac.getInstance("HmacSHA1");
      mac.init(new SecretKeySpec(ACCESS_KEY.getBytes(StandardCharsets.UTF_8), "HmacSHA1"));
      return Base64.getEncoder().encodeToString(mac.doFinal(text.getBytes(StandardCharsets.UTF_8)));
    } catch (GeneralSecurityException absent) {
      throw new IOException(absent);
    }
  }

  private static void answer(HttpExchange asked, int status, String json) throws IOException {
    byte[] body = json.getBytes(StandardCharsets.UTF_8);
    asked.sendResponseHeaders(status, body.length);
    asked.getResponseBody().write(body);
    asked.close();
  }
}
