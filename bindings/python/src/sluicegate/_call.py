"""An admitted request, from its wait in a leaky bucket to the end of its ticket."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ._native import Decision


class Call:
    """The latency runs from the request's turn to the head of its response, so that neither the
    wait nor a slow reader counts against the backend.
    """

    def __init__(self, decision: Decision) -> None:
        self._decision = decision
        self._started: float | None = None
        self._latency: float | None = None
        self._status: int | None = None
        self.has_client_left = False

    def answered(self, status: int) -> None:
        """Notes the head of an HTTP response."""
        self._latency = self._elapsed()
        self._status = status

    def end(self, raised: BaseException | None = None) -> None:
        """Ends the ticket. What a cancellation or a client's leaving raises is no backend's fault."""
        ticket = self._decision.ticket
        if ticket is None:
            return
        latency = self._elapsed() if self._latency is None else self._latency
        if isinstance(raised, Exception) and self._started is not None and not self.has_client_left:
            ticket.done("error", latency)
        elif self._status is not None:
            ticket.done_with_status(self._status, latency)
        elif raised is None and not self.has_client_left:
            ticket.done("unstated", latency)
        else:
            ticket.abandon(latency)

    def _elapsed(self) -> float:
        return 0.0 if self._started is None else time.monotonic() - self._started

    def start(self) -> None:
        """Waits for the request's turn."""
        if self._decision.wait_ms:
            with self.ending_on_failure():
                time.sleep(self._decision.wait_ms / 1000)
        self._started = time.monotonic()

    async def start_async(self) -> None:
        """`start` for an event loop."""
        if self._decision.wait_ms:
            with self.ending_on_failure():
                await asyncio.sleep(self._decision.wait_ms / 1000)
        self._started = time.monotonic()

    @contextmanager
    def ending_on_failure(self) -> Iterator[None]:
        """Ends the ticket if the block raises."""
        try:
            yield
        except BaseException as raised:
            self.end(raised)
            raise
