"""Middleware for Flask, Django and other WSGI applications."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import Any

from ._call import Call
from ._middleware import Middleware
from ._native import Pending, Reply
from ._waiting import wait

__all__ = ["RateLimitMiddleware"]

Environ = dict[str, Any]
StartResponse = Callable[..., Any]
App = Callable[[Environ, StartResponse], Iterable[bytes]]


class RateLimitMiddleware(Middleware[App, Environ]):
    """Checks each request, and answers a denied one with 429."""

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        reply: Reply = wait(self._check(environ))
        if not reply.decision:
            body = reply.body.encode()
            status = f"{reply.status} {HTTPStatus(reply.status).phrase}"
            start_response(status, [*reply.headers, ("content-length", str(len(body)))])
            return [body]
        call = Call(reply.decision)

        def start_watched(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
            call.answered(int(status[:3]))
            return start_response(status, [*headers, *reply.headers], exc_info)

        call.start()
        with call.ending_on_failure():
            chunks = self.app(environ, start_watched)
        return chunks if reply.decision.ticket is None else _Body(chunks, call)

    def _check(self, environ: Environ) -> Reply | Pending[Reply]:
        headers = [
            (_sent(name.removeprefix("HTTP_").replace("_", "-")), _sent(value))
            for name, value in environ.items()
            if name.startswith("HTTP_") or name in ("CONTENT_TYPE", "CONTENT_LENGTH")
        ]
        return self._begin(
            environ,
            method=environ["REQUEST_METHOD"],
            path=_sent(environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")),
            query=_sent(environ.get("QUERY_STRING", "")),
            peer=environ.get("REMOTE_ADDR"),
            headers=headers,
        )


def _sent(text: str) -> bytes:
    return text.encode("latin-1")


class _Body:
    """A response's body, which keeps the ticket open until the server closes it."""

    def __init__(self, chunks: Iterable[bytes], call: Call) -> None:
        self._chunks, self._call = chunks, call

    def __iter__(self) -> Iterator[bytes]:
        with self._call.ending_on_failure():
            # `yield from` would close the chunks, which `close` does again.
            for chunk in self._chunks:  # noqa: UP028
                yield chunk

    def close(self) -> None:
        if close := getattr(self._chunks, "close", None):
            with self._call.ending_on_failure():
                close()
        self._call.end()
