"""Asks sluicegate whether a user may place an order: check.py PORT USER."""

import os
import sys
import time

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

port, user = sys.argv[1:]
gate = redis.Redis(
    host="127.0.0.1",
    port=int(port),
    password=os.environ.get("SLUICEGATE_TOKEN"),
    socket_timeout=1,
    retry=Retry(NoBackoff(), 0),  # A check that is sent again is charged again.
    decode_responses=True,
)

reply = gate.execute_command("SG.CHECK", 1, "api", "order", "user", user)
allowed, remaining, retry_after_ms, wait_ms, rule, ticket = reply
if allowed:
    time.sleep(wait_ms / 1000)
    print(f"allowed, {remaining} left")
    if ticket:
        gate.execute_command("SG.DONE", ticket, "OK")
else:
    print(f"denied by {rule}, retry in {retry_after_ms} ms")
