package dev.sluicegate.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;

import dev.sluicegate.Request;
import jakarta.servlet.Filter;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.web.servlet.FilterRegistrationBean;
import org.springframework.cloud.gateway.config.GatewayClassPathWarningAutoConfiguration;
import org.springframework.context.annotation.Bean;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

class ServletTest extends WebContract {
  @Override
  SpringApplicationBuilder builder() {
    return Applications.builder(WebApplicationType.SERVLET, Login.class)
        .properties(
            "spring.autoconfigure.exclude="
                + GatewayClassPathWarningAutoConfiguration.class.getName());
  }

  @Test
  void earlierFilterAddsWhatItHasAuthenticated() {
    assertEquals(List.of(200, 429), statuses("/me", "/me"));
  }

  @RestController
  static class Login {
    @Bean
    FilterRegistrationBean<Filter> authentication() {
      var registration =
          new FilterRegistrationBean<Filter>(
              (request, response, chain) -> {
                request.setAttribute(
                    Request.class.getName(), Request.of("api", "search", "user", "me"));
                chain.doFilter(request, response);
              });
      registration.addUrlPatterns("/me");
      registration.setOrder(-200);
      return registration;
    }

    @GetMapping("/me")
    String me() {
      return "me";
    }
  }
}
