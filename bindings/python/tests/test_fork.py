import asyncio
import multiprocessing

from conftest import PATIENCE, eventually

from sluicegate import Limiter


def fork(work):
    """Starts `work` in a child, and gives a function that waits for its result."""
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(work()), daemon=True)
    child.start()
    return lambda: results.get(timeout=PATIENCE)


def test_a_child_shares_the_limit_and_leaves_its_parents_ticket_alone(redis):
    rules = """rules:
      - {name: total, match: {api: pay}, algorithm: sliding-window, limit: 10/day}
      - {name: slots, match: {api: db}, algorithm: concurrency, limit: 1, hold: 1h}"""
    limiter = Limiter(rules_text=rules, store=redis.url, store_timeout=PATIENCE)
    assert asyncio.run(limiter.check_async({"api": "pay"})).remaining == 9
    ticket = limiter.check({"api": "db"}).ticket

    def child():
        ticket.done()
        left = asyncio.run(limiter.check_async({"api": "pay"})).remaining
        return left, limiter.check({"api": "db"}).allowed

    assert fork(child)() == (8, False)
    assert limiter.check({"api": "pay"}).remaining == 7


def test_a_child_does_not_spend_its_parents_lease(redis):
    rules = "rules: [{name: hot, limit: 1000000/s, on_failure: deny}]"
    limiter = Limiter(rules_text=rules, store=redis.url, store_timeout=0.2)

    def only_the_parent_has_tokens():
        for _ in range(5000):
            limiter.check({})
        with redis.frozen():
            child_is_allowed = fork(lambda: limiter.check({}).allowed)
            has_lease = limiter.check({}).allowed
            assert child_is_allowed() is False
        return has_lease

    eventually(only_the_parent_has_tokens)
