package dev.sluicegate.internal;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.sluicegate.SluicegateException;
import dev.sluicegate.Status;
import java.util.List;
import java.util.concurrent.CompletionException;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;

class EngineTest {
  /** The native library panics at a malformed call, which the public API cannot make. */
  @Test
  void panicIsAnExceptionAndTheEngineGoesOn() {
    Engine engine = Engine.open(List.of("rulesText", "rules: []"), null);
    List<Supplier<Frame>> malformed =
        List.of(
            () -> Frame.of(Integer.MAX_VALUE),
            () -> Frame.of(Call.CHECK_ATTRIBUTES).putInt(Integer.MAX_VALUE));
    for (Supplier<Frame> call : malformed) {
      assertPanic(assertThrows(RuntimeException.class, () -> engine.call(call.get())));
      var later = engine.callAsync(call.get(), reply -> null, nothing -> {});
      assertPanic(assertThrows(CompletionException.class, later::join).getCause());
    }
    engine.call(Frame.ofAttribute("user", "u1"));
    assertEquals(1, engine.call(Frame.of(Call.STATUS), Status::new).allowed());
    engine.call(Frame.of(Call.CLOSE));
  }

  private static void assertPanic(Throwable thrown) {
    var failure = assertInstanceOf(SluicegateException.class, thrown);
    assertEquals(SluicegateException.Kind.INTERNAL, failure.kind());
    assertTrue(failure.getMessage().startsWith("sluicegate panicked: "), failure.getMessage());
  }
}
