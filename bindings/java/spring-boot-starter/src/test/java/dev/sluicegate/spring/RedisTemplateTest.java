package dev.sluicegate.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import dev.sluicegate.testing.Server;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.RedisCallback;
import org.springframework.data.redis.core.StringRedisTemplate;

/** An application that cannot load a native library asks a server with Spring's Redis client. */
@Tag("servers")
class RedisTemplateTest {
  @Test
  void askGivesTheWholeDecision() throws Exception {
    String rules = Path.of("src/test/resources/rules.yaml").toAbsolutePath().toString();
    byte[] request =
        "{\"attributes\": {\"api\": \"search\", \"user\": \"茶\"}}".getBytes(StandardCharsets.UTF_8);
    try (Server server = Server.sluicegate("--rules", rules)) {
      var connections = new LettuceConnectionFactory("127.0.0.1", server.port());
      connections.start();
      var redis = new StringRedisTemplate(connections);
      var decisions = new ArrayList<String>();
      for (int i = 0; i < 2; i++) {
        Object json = redis.execute((RedisCallback<Object>) it -> it.execute("SG.ASK", request));
        JsonNode decision = new ObjectMapper().readTree((byte[]) json);
        decisions.add(decision.get("rule").asText() + " " + decision.get("allowed"));
      }
      connections.destroy();
      assertEquals(List.of("search true", "search false"), decisions);
    }
  }
}
