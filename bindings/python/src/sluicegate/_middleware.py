"""What the ASGI and WSGI middleware share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar
from urllib.parse import quote

from ._limiter import Limiter
from ._native import Pending, Reply
from ._types import Attributes

App = TypeVar("App")
Request = TypeVar("Request")


class Middleware(Generic[App, Request]):
    """Its subclasses say what an application and a request are."""

    def __init__(
        self,
        app: App,
        limiter: Limiter,
        *,
        attributes: Callable[[Request], Attributes] = lambda _: {},
        cost: Callable[[Request], int] = lambda _: 1,
    ) -> None:
        """What `attributes` gives, such as the signed-in user, outranks what the request says."""
        self.app, self.limiter = app, limiter
        self._attributes, self._cost = attributes, cost

    def _begin(
        self,
        request: Request,
        *,
        method: str,
        path: bytes,
        query: bytes,
        peer: str | None,
        headers: Sequence[tuple[bytes, bytes]],
    ) -> Reply | Pending[Reply]:
        # The application routes on the decoded path, so the rules see that and not its spelling.
        target = quote(path).encode() + b"?" + query
        # A peer on a Unix socket has no address, and is as local as loopback.
        head = (method, target, peer or "127.0.0.1", headers)
        return self.limiter._begin_http(head, self._attributes(request), self._cost(request))
