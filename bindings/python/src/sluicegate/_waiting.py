"""Waiting for an answer that has to come from a shared store."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ._native import Limiter, Pending

T = TypeVar("T")


def wait(begun: T | Pending[T]) -> T:
    """Blocks this thread."""
    return begun.wait() if isinstance(begun, Pending) else begun


async def wait_async(limiter: Limiter, begin: Callable[[], T | Pending[T]]) -> T:
    """Leaves the event loop free. An answer that comes after a cancellation is dropped."""
    if not limiter._is_started:
        await asyncio.to_thread(limiter._start)
    begun = begin()
    if not isinstance(begun, Pending):
        return begun
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Pending[T]] = loop.create_future()

    def resolve(ready: Pending[T]) -> None:
        if not future.cancelled():
            future.set_result(ready)

    def hand_over(ready: Pending[T]) -> None:
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(resolve, ready)

    begun.when_ready(hand_over)
    return (await future).wait()
