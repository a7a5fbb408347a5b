package com.example.orders;

import com.example.orders.OrderService.Order;
import dev.sluicegate.spring.RateLimited;
import org.springframework.stereotype.Service;

/** Stands for a backend that takes only so many calls at once. */
@Service
class Bank {
  @RateLimited(fallback = "chargeLater")
  String charge(Order order) {
    return "paid";
  }

  String chargeLater(Order order) {
    return "pending";
  }
}
