package dev.sluicegate.spring;

import dev.sluicegate.Limiter;
import dev.sluicegate.ManualClock;
import io.micrometer.core.instrument.MeterRegistry;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.function.BiConsumer;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.actuate.autoconfigure.health.ConditionalOnEnabledHealthIndicator;
import org.springframework.boot.actuate.health.HealthIndicator;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.core.io.Resource;
import org.springframework.core.io.ResourceLoader;

/** Makes a {@link Limiter} from the properties, and puts it before requests and methods. */
@AutoConfiguration
@ConditionalOnProperty(name = "sluicegate.enabled", matchIfMissing = true)
@EnableConfigurationProperties(SluicegateProperties.class)
@Import({ServletConfiguration.class, ReactiveConfiguration.class})
public class SluicegateAutoConfiguration {
  /** Spring closes it after the web server has stopped, which hands its leases back. */
  @Bean
  @ConditionalOnMissingBean
  Limiter sluicegateLimiter(
      SluicegateProperties properties, ResourceLoader resources, ObjectProvider<ManualClock> clock)
      throws IOException {
    Limiter.Builder builder = Limiter.builder().store(properties.store());
    String rules = properties.rules();
    if (rules == null && properties.store().equals("memory")) {
      throw new IllegalStateException("set sluicegate.rules, or a sluicegate.store that has rules");
    } else if (rules != null && rules.startsWith("classpath:")) {
      builder.rulesText(read(resources.getResource(rules)));
    } else if (rules != null && rules.startsWith("file:")) {
      builder.rulesFile(resources.getResource(rules).getFile().toPath());
    } else if (rules != null) {
      builder.rules(rules);
    }
    BiConsumer<String, Object> set =
        (name, value) -> {
          if (value != null) {
            builder.option(name, value);
          }
        };
    set.accept("rules-secret", properties.rulesSecret());
    set.accept("share-rules", properties.shareRules());
    set.accept("store-timeout", properties.storeTimeout());
    set.accept("store-retries", properties.storeRetries());
    set.accept("store-token", properties.storeToken());
    set.accept("store-ca-file", properties.storeCaFile());
    set.accept("key-prefix", properties.keyPrefix());
    set.accept("leases", properties.leases());
    set.accept("fleet-size", properties.fleetSize());
    set.accept("fleet-secret", properties.fleetSecret());
    set.accept("id-lifetime", properties.idLifetime());
    set.accept("max-keys", properties.maxKeys());
    set.accept("data-dir", properties.dataDir());
    List<String> proxies = properties.trustedProxies();
    set.accept("trusted-proxies", proxies == null ? null : String.join(",", proxies));
    clock.ifAvailable(builder::clock);
    return builder.build();
  }

  private static String read(Resource rules) throws IOException {
    try {
      ByteBuffer bytes = ByteBuffer.wrap(rules.getContentAsByteArray());
      return StandardCharsets.UTF_8.newDecoder().decode(bytes).toString();
    } catch (CharacterCodingException cause) {
      throw new IOException(rules + " is not UTF-8; save it in that encoding", cause);
    }
  }

  @Bean
  static RateLimitedPostProcessor sluicegateRateLimitedPostProcessor() {
    return new RateLimitedPostProcessor();
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(MeterRegistry.class)
  static class Metrics {
    @Bean
    LimiterMetrics sluicegateMetrics(Limiter limiter) {
      return new LimiterMetrics(limiter);
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(ConditionalOnEnabledHealthIndicator.class)
  static class Health {
    @Bean
    @ConditionalOnEnabledHealthIndicator("sluicegate")
    @ConditionalOnMissingBean(name = "sluicegateHealthIndicator")
    HealthIndicator sluicegateHealthIndicator(Limiter limiter) {
      return new LimiterHealth(limiter);
    }
  }
}
