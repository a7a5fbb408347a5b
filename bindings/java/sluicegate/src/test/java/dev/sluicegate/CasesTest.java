package dev.sluicegate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.OptionalLong;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;

/** The cases that every language's package runs. */
class CasesTest {
  private static final ObjectMapper JSON = new ObjectMapper();

  @TestFactory
  Stream<DynamicTest> everyCaseIsDecidedAsWritten() throws IOException {
    JsonNode file = JSON.readTree(new File("../../cases.json"));
    Instant start = Instant.ofEpochMilli(file.get("start_ms").asLong());
    assertFalse(file.get("cases").isEmpty());
    return file.get("cases")
        .valueStream()
        .map(it -> dynamicTest(it.get("name").asText(), () -> run(it, new ManualClock(start))));
  }

  private static void run(JsonNode written, ManualClock clock) {
    var tickets = new HashMap<String, Ticket>();
    var builder = Limiter.builder().rulesText(written.get("rules").toString()).clock(clock);
    try (Limiter limiter = builder.build()) {
      for (JsonNode step : written.get("steps")) {
        clock.advance(Duration.ofMillis(step.path("advance_ms").asLong()));
        Map<String, Object> got = attempt(limiter, step, tickets);
        assertEquals(step.at("/expect/error").textValue(), got.get("error"), step.toString());
        for (var field : step.path("expect").properties()) {
          String actual = JSON.valueToTree(got.get(field.getKey())).toString();
          assertEquals(field.getValue().toString(), actual, field.getKey() + " of " + step);
        }
      }
    }
  }

  private static Map<String, Object> attempt(
      Limiter limiter, JsonNode step, Map<String, Ticket> tickets) {
    try {
      return take(limiter, step, tickets);
    } catch (IllegalArgumentException invalid) {
      return Map.of("error", "invalid-request");
    } catch (SluicegateException failure) {
      return Map.of("error", failure.kind().name().toLowerCase(Locale.ROOT).replace('_', '-'));
    }
  }

  private static Map<String, Object> take(
      Limiter limiter, JsonNode step, Map<String, Ticket> tickets) {
    if (step.has("done")) {
      Ticket ticket = tickets.remove(step.get("done").asText());
      ticket.done(step.get("outcome").asText().equals("ok"), Duration.ZERO);
      return Map.of();
    }
    if (step.has("settle")) {
      limiter.settle(step.get("settle").asText(), step.get("cost").asLong());
      return Map.of();
    }
    Request request =
        Request.of().cost(step.path("cost").asLong(1)).id(step.path("id").textValue());
    step.get("check").forEachEntry((name, value) -> request.with(name, value.asText()));
    Decision decision = limiter.check(request);
    assertEquals(step.has("ticket"), decision.ticket().isNeeded(), step.toString());
    tickets.put(step.path("ticket").asText(), decision.ticket());

    var fields = new HashMap<String, Object>();
    fields.put("allowed", decision.isAllowed());
    fields.put("reason", decision.reason().map(Reason::toString).orElse(null));
    fields.put("rule", decision.rule().orElse(null));
    fields.put("limit", boxed(decision.limit()));
    fields.put("remaining", boxed(decision.remaining()));
    fields.put("retry_after_ms", decision.retryAfter().map(Duration::toMillis).orElse(null));
    fields.put("reset_ms", decision.reset().toMillis());
    fields.put("wait_ms", decision.waitTime().toMillis());
    fields.put("would_deny", decision.wouldDeny().isEmpty() ? null : decision.wouldDeny());
    fields.put("replayed", decision.isReplayed() ? true : null);
    return fields;
  }

  private static Long boxed(OptionalLong number) {
    return number.isPresent() ? number.getAsLong() : null;
  }
}
