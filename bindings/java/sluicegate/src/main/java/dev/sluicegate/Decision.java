package dev.sluicegate;

import dev.sluicegate.internal.Engine;
import dev.sluicegate.internal.Reply;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.concurrent.TimeUnit;

/**
 * Whether a request may go ahead, and the state of the rule that came closest to stopping it.
 *
 * <p>Under a concurrency, breaker or adaptive rule, or one that counts errors, it holds a {@link
 * Ticket}. {@link #run} ends that by how the work ends:
 *
 * <pre>{@code
 * Decision decision = limiter.check("api", "pay");
 * return decision.isAllowed() ? decision.run(() -> bank.pay(order)) : busy();
 * }</pre>
 *
 * <p>Closing the decision ends it as a success, unless it has been ended already.
 */
public final class Decision implements AutoCloseable {
  private static final int ALLOWED = 1;
  private static final int DEGRADED = 2;
  private static final int HAS_SHADOWS = 4;
  private static final int REPLAYED = 8;

  /** The flags above, the reason's length from bit 16, and the rule's from bit 32. */
  private final long packed;

  private final long ruleAddress;
  private final long reasonAddress;
  private final long limit;
  private final long remaining;
  private final long retryMicros;
  private final long resetMicros;
  private final long waitMicros;
  private final Ticket ticket;
  private final List<String> wouldDeny;

  Decision(Reply reply) {
    packed = reply.readLong();
    ruleAddress = reply.readLong();
    reasonAddress = reply.readLong();
    limit = reply.readLong();
    remaining = reply.readLong();
    retryMicros = reply.readLong();
    resetMicros = reply.readLong();
    waitMicros = reply.readLong();
    long ticketPointer = reply.readLong();
    ticket = ticketPointer == 0 ? Ticket.NONE : new Ticket(ticketPointer, waitMicros);
    wouldDeny = (packed & HAS_SHADOWS) == 0 ? Collections.emptyList() : readNames(reply);
  }

  private static List<String> readNames(Reply reply) {
    String[] names = new String[reply.readInt()];
    Arrays.setAll(names, index -> reply.readText());
    return Collections.unmodifiableList(Arrays.asList(names));
  }

  /** Whether the request may go ahead, after {@link #waitTime}. */
  public boolean isAllowed() {
    return (packed & ALLOWED) != 0;
  }

  /** Why it was denied. */
  public Optional<Reason> reason() {
    return text(reasonAddress, (char) (packed >>> 16)).map(it -> Reply.constant(Reason.class, it));
  }

  /** The denying rule with the longest wait, or else the one with the least left. */
  public Optional<String> rule() {
    return text(ruleAddress, (int) (packed >>> 32));
  }

  /** How much that rule's bucket holds; empty if nothing limits the request. */
  public OptionalLong limit() {
    return limit < 0 ? OptionalLong.empty() : OptionalLong.of(limit);
  }

  /** How much of the limit is left, after this request if it was admitted. */
  public OptionalLong remaining() {
    return remaining < 0 ? OptionalLong.empty() : OptionalLong.of(remaining);
  }

  /** When the same request will pass if nothing else is taken; empty if waiting cannot help. */
  public Optional<Duration> retryAfter() {
    return retryMicros < 0 ? Optional.empty() : Optional.of(duration(retryMicros));
  }

  /** The time until the bucket is full again. */
  public Duration reset() {
    return duration(resetMicros);
  }

  /** How long an admitted request must wait for its turn in a leaky bucket. */
  public Duration waitTime() {
    return duration(waitMicros);
  }

  /** Sleeps for {@link #waitTime}. If that is interrupted, the ticket is abandoned. */
  public void awaitTurn() throws InterruptedException {
    try {
      TimeUnit.MICROSECONDS.sleep(waitMicros);
    } catch (InterruptedException interrupted) {
      ticket.abandon();
      throw interrupted;
    }
  }

  /**
   * Waits for the request's turn and does its work. If that throws, the ticket ends as an error.
   * Under {@code count: errors}, work that has gone well calls {@link Ticket#succeed()}.
   *
   * @throws IllegalStateException if the request was denied
   */
  public <T, E extends Exception> T run(Work<T, E> work) throws E, InterruptedException {
    if (!isAllowed()) {
      throw new IllegalStateException("the request was " + this);
    }
    awaitTurn();
    try {
      T result = work.call();
      ticket.close(ticket.elapsed());
      return result;
    } catch (Throwable failure) {
      ticket.fail();
      throw failure;
    }
  }

  /** The work of an admitted request. */
  @FunctionalInterface
  public interface Work<T, E extends Exception> {
    /** Does it. */
    T call() throws E;
  }

  /** Whether it was made by {@code on_failure}, because the store was unreachable. */
  public boolean isDegraded() {
    return (packed & DEGRADED) != 0;
  }

  /**
   * Whether it repeats the admission of an earlier request with the same id, and was not charged.
   */
  public boolean isReplayed() {
    return (packed & REPLAYED) != 0;
  }

  /** The rules in shadow mode that would have denied it. */
  public List<String> wouldDeny() {
    return wouldDeny;
  }

  /** Its ticket, which is never null but may not be {@linkplain Ticket#isNeeded needed}. */
  public Ticket ticket() {
    return ticket;
  }

  /** {@linkplain Ticket#close() Closes} its ticket. */
  @Override
  public void close() {
    ticket.close();
  }

  @Override
  public String toString() {
    return reason().map(reason -> "denied (" + reason + ")").orElse("allowed")
        + rule().map(rule -> " by rule " + rule).orElse("");
  }

  private static Optional<String> text(long address, int length) {
    return address == 0 ? Optional.empty() : Optional.of(Engine.text(address, length));
  }

  private static Duration duration(long micros) {
    return Duration.of(micros, ChronoUnit.MICROS);
  }
}
