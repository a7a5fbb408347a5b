package dev.sluicegate.spring;

import dev.sluicegate.Limiter;
import dev.sluicegate.Status;
import org.springframework.boot.actuate.health.Health;
import org.springframework.boot.actuate.health.HealthIndicator;

/**
 * Up once the limiter has its rules. It stays up while the store is down, since every instance
 * would otherwise be taken out of service at once.
 */
record LimiterHealth(Limiter limiter) implements HealthIndicator {
  @Override
  public Health health() {
    Status status = limiter.status();
    Health.Builder health = status.isReady() ? Health.up() : Health.outOfService();
    health.withDetail("rules", status.rules().size()).withDetail("source", status.rulesSource());
    health.withDetail("store", status.store()).withDetail("degraded", status.isDegraded());
    health.withDetail("fleetSize", status.fleetSize());
    status.rulesError().ifPresent(error -> health.withDetail("rulesError", error));
    if (status.isDegraded()) {
      status.storeError().ifPresent(error -> health.withDetail("storeError", error));
    }
    return health.build();
  }
}
