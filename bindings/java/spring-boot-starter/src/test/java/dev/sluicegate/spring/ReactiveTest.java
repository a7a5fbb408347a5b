package dev.sluicegate.spring;

import org.springframework.boot.WebApplicationType;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.web.embedded.netty.NettyReactiveWebServerFactory;

class ReactiveTest extends WebContract {
  @Override
  SpringApplicationBuilder builder() {
    return Applications.builder(WebApplicationType.REACTIVE, NettyReactiveWebServerFactory.class);
  }
}
