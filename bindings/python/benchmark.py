"""Times checks beside `limits`, by its quickest strategy: benchmark.py REDIS_URL."""

import sys
import time
from collections.abc import Callable
from statistics import median

import limits

import sluicegate

TURNS = 7
TURN_SECONDS = 0.5
WARM_UP_SECONDS = 1.5
BATCH = 100
# No run reaches it.
PER_SECOND = 100_000_000


def rate(check: Callable[[list[str]], bool], batches: list[list[str]], seconds: float) -> float:
    """Checks a second. Every check must be allowed."""
    made, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        if not check(batches[made % len(batches)]):
            sys.exit("a check was denied")
        made += 1
    return made * BATCH / elapsed


def compare(name: str, url: str | None, keys: int) -> None:
    rules = f"rules: [{{name: merchant, per: [merchant], limit: {PER_SECOND}/s, on_failure: deny}}]"
    limiter = sluicegate.Limiter(rules_text=rules, store=url, store_timeout=1)
    storage = limits.storage.storage_from_string(url or "memory://")
    window = limits.strategies.FixedWindowRateLimiter(storage)
    limit = limits.RateLimitItemPerSecond(PER_SECOND)

    def ours(batch: list[str]) -> bool:
        for key in batch:
            if not limiter.check({"merchant": key}).allowed:
                return False
        return True

    def peer(batch: list[str]) -> bool:
        for key in batch:
            if not window.hit(limit, key):
                return False
        return True

    names = [f"m{number % keys}" for number in range(max(keys, BATCH))]
    batches = [names[start : start + BATCH] for start in range(0, len(names), BATCH)]
    for side in (peer, ours):
        rate(side, batches, WARM_UP_SECONDS)
    turns = [[rate(side, batches, TURN_SECONDS) for side in (ours, peer)] for _ in range(TURNS)]
    limiter.close()
    ratios = [our_rate / peer_rate for our_rate, peer_rate in turns]
    rates = " | ".join(f"{median(side):,.0f}" for side in zip(*turns, strict=True))
    print(f"| {name} | {rates} | {median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f}) |")


print(f"| Python, checks a second | sluicegate | limits {limits.__version__} | Ratio (range) |")
print("|---|---|---|---|")
compare("Memory, one key", None, 1)
compare("Memory, 10,000 keys", None, 10_000)
compare("Redis, one hot key", sys.argv[1], 1)
compare("Redis, 10,000 keys", sys.argv[1], 10_000)
