"""Middleware for Starlette, FastAPI, Django and other ASGI applications on asyncio."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from ._call import Call
from ._middleware import Middleware
from ._native import Pending, Reply
from ._waiting import wait_async

__all__ = ["RateLimitMiddleware"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


class RateLimitMiddleware(Middleware[App, Scope]):
    """Checks each request and WebSocket handshake, and answers a denied request with 429."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        reply: Reply = await wait_async(self.limiter, lambda: self._check(scope))
        headers = [(name.encode(), value.encode()) for name, value in reply.headers]
        if not reply.decision:
            return await _refuse(scope, send, reply, headers)
        call = Call(reply.decision)

        async def receive_watched() -> Message:
            message = await receive()
            call.has_client_left |= message["type"] in ("http.disconnect", "websocket.disconnect")
            return message

        async def send_watched(message: Message) -> None:
            if message["type"] in ("http.response.start", "websocket.accept"):
                call.answered(message.get("status", 101))
                message = {**message, "headers": [*message.get("headers", ()), *headers]}
            try:
                await send(message)
            except OSError:
                call.has_client_left = True
                raise

        await call.start_async()
        with call.ending_on_failure():
            await self.app(scope, receive_watched, send_watched)
        call.end()

    def _check(self, scope: Scope) -> Reply | Pending[Reply]:
        return self._begin(
            scope,
            method=scope.get("method", "GET"),
            path=scope["path"].encode(errors="surrogateescape"),
            query=scope.get("query_string", b""),
            peer=scope["client"][0] if scope.get("client") else None,
            headers=[(name, value) for name, value in scope["headers"]],
        )


async def _refuse(
    scope: Scope, send: Send, reply: Reply, headers: list[tuple[bytes, bytes]]
) -> None:
    if scope["type"] == "websocket":
        return await send({"type": "websocket.close"})
    body = reply.body.encode()
    headers.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
