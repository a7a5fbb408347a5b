"""The limiter."""

from __future__ import annotations

import atexit
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from datetime import timedelta
from typing import TYPE_CHECKING, cast
from weakref import WeakSet

from . import _native
from ._call import Call
from ._errors import DeniedError
from ._native import Decision, ManualClock
from ._types import Attributes, Options, Path, Status
from ._waiting import wait, wait_async

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_DURATIONS = {"store_timeout", "id_lifetime"}


class Limiter(_native.Limiter):
    """Decides requests by some rules. Threads and event loops may share one.

    `rules` is a file, or a Nacos or Apollo address, and is followed as it changes. `store` is where
    limits are shared, such as `redis://host`; the default is this process's memory. In the child of
    a `fork` the limiter starts afresh, as a node of its own. It is closed when the program exits.
    """

    def __new__(
        cls,
        rules: Path | None = None,
        store: str | None = None,
        *,
        clock: ManualClock | None = None,
        **options: Unpack[Options],
    ) -> Self:
        source = "rules_file" if isinstance(rules, os.PathLike) else "rules"
        settings = _as_text({source: rules, "store": store, **options})
        limiter = super().__new__(cls, list(settings), clock)
        _OPEN.add(limiter)
        return limiter

    async def check_async(
        self, attributes: Attributes, cost: int = 1, id: str | None = None
    ) -> Decision:
        """`check` for an event loop. If it is cancelled, the request may still be charged."""
        return await wait_async(self, lambda: self._begin_check(attributes, cost, id))

    def admit(self, attributes: Attributes, cost: int = 1, id: str | None = None) -> Admission:
        """Guards a `with` or `async with` block, and raises `DeniedError` in place of running it.

        It waits for the request's turn in a leaky bucket, and ends its ticket with the block.
        """
        return Admission(self, (attributes, cost, id))

    def settle(self, id: str, cost: int) -> None:
        """Sets the final cost of the request that was admitted with this id.

        0 refunds it, and a higher cost is charged even over the limit. It is safe to repeat.
        """
        wait(self._begin_settle(id, cost))

    async def settle_async(self, id: str, cost: int) -> None:
        """`settle` for an event loop."""
        await wait_async(self, lambda: self._begin_settle(id, cost))

    def status(self) -> Status:
        """Its health and counts."""
        return cast(Status, json.loads(self._status()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Admission:
    """The context manager of `Limiter.admit`, for one block."""

    def __init__(self, limiter: Limiter, request: tuple[Attributes, int, str | None]) -> None:
        self._limiter, self._request = limiter, request

    def _admit(self, decision: Decision) -> Call:
        if not decision.allowed:
            raise DeniedError(decision)
        self._call = Call(decision)
        return self._call

    def __enter__(self) -> Decision:
        decision = self._limiter.check(*self._request)
        self._admit(decision).start()
        return decision

    async def __aenter__(self) -> Decision:
        decision = await self._limiter.check_async(*self._request)
        await self._admit(decision).start_async()
        return decision

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        self._call.end(raised)

    async def __aexit__(self, kind: object, raised: BaseException | None, trace: object) -> None:
        self._call.end(raised)


def _as_text(options: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    for name, value in options.items():
        if isinstance(value, timedelta):
            value = value.total_seconds()
        if name in _DURATIONS and isinstance(value, int | float):
            yield name, f"{value:.6f}s"
        elif isinstance(value, list | tuple):
            yield name, ",".join(map(str, value))
        elif isinstance(value, os.PathLike | bytes):
            yield name, os.fsdecode(value)
        elif value is not None:
            yield name, str(value)


_OPEN: WeakSet[Limiter] = WeakSet()


@atexit.register
def _close_all() -> None:
    with ExitStack() as closing:
        for limiter in _OPEN:
            closing.push(limiter)
