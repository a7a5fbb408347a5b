package dev.sluicegate.spring;

import java.time.Duration;
import java.util.List;
import java.util.Set;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * The properties under {@code sluicegate}. One that is not set has the engine's default.
 *
 * @param enabled Whether to limit anything.
 * @param rules Rules file, classpath: resource, or nacos:// or apollo:// address. All but a
 *     resource are followed for changes. Without it, the store's rules are followed.
 * @param rulesSecret Password for Nacos, or access key for Apollo.
 * @param shareRules Whether to give these rules to the nodes on the same Redis that have none.
 * @param store Where usage is kept: memory, or an address such as redis://host or
 *     sluicegate://host1,host2.
 * @param storeTimeout How long a check waits for a store that is silent. The default is 50ms.
 * @param storeRetries How often a call that cannot have been charged is sent again.
 * @param storeToken Token for a token server.
 * @param storeCaFile PEM file of the certificate authorities to trust, in place of the system's.
 * @param keyPrefix What every Redis key starts with. The default is sg.
 * @param leases Whether hot buckets are leased. The default is true.
 * @param fleetSize Number of nodes to assume until the store has said.
 * @param fleetSecret Key with which every node on the store hashes secret attributes.
 * @param idLifetime How long a request's id is remembered. The default is 10m.
 * @param maxKeys Most buckets to hold in memory.
 * @param dataDir Directory for what must survive a restart.
 * @param trustedProxies Addresses and ranges whose X-Forwarded-For is believed. The default is
 *     loopback.
 * @param http How HTTP requests are limited.
 */
@ConfigurationProperties("sluicegate")
public record SluicegateProperties(
    @DefaultValue("true") boolean enabled,
    String rules,
    String rulesSecret,
    Boolean shareRules,
    @DefaultValue("memory") String store,
    Duration storeTimeout,
    Integer storeRetries,
    String storeToken,
    String storeCaFile,
    String keyPrefix,
    Boolean leases,
    Integer fleetSize,
    String fleetSecret,
    Duration idLifetime,
    Long maxKeys,
    String dataDir,
    List<String> trustedProxies,
    @DefaultValue Http http) {

  /** Shows no address or secret. */
  @Override
  public String toString() {
    return "SluicegateProperties";
  }

  /**
   * The properties under {@code sluicegate.http}.
   *
   * @param enabled Whether to check every HTTP request.
   * @param order Order of the filter. The default is before Spring Security's, which is -100.
   * @param exclude Paths that are never checked, exactly as the client spells them. The default is
   *     Actuator's health probes and /actuator/prometheus.
   */
  public record Http(
      @DefaultValue("true") boolean enabled, @DefaultValue("-110") int order, Set<String> exclude) {
    private static final Set<String> PROBES =
        Set.of(
            "/actuator/health",
            "/actuator/health/liveness",
            "/actuator/health/readiness",
            "/actuator/prometheus");

    /** Fills in the default. */
    public Http {
      exclude = exclude != null ? exclude : PROBES;
    }
  }
}
