package com.example.orders;

import dev.sluicegate.spring.RateLimited;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RestController;

/** An order service. Instances that are given one {@code sluicegate.store} share their limits. */
@SpringBootApplication
@RestController
public class OrderService {
  private final Bank bank;

  OrderService(Bank bank) {
    this.bank = bank;
  }

  /** Starts an instance. */
  public static void main(String[] arguments) {
    SpringApplication.run(OrderService.class, arguments);
  }

  @PostMapping("/orders")
  @RateLimited(attributes = "{merchant: #order.merchant}", cost = "#order.items")
  Receipt create(@RequestBody Order order) {
    return new Receipt(order.merchant(), bank.charge(order));
  }

  record Order(String merchant, int items) {}

  record Receipt(String merchant, String payment) {}
}
