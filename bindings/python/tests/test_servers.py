"""The middleware in gunicorn, which forks after it has made the limiter, and in uvicorn."""

import asyncio
import json

import pytest
from conftest import eventually
from starlette.requests import ClientDisconnect, Request

from sluicegate import Limiter
from sluicegate.asgi import RateLimitMiddleware

SERVERS = {
    "wsgi": "gunicorn --preload --no-control-socket -w {workers} --threads 4 -b 127.0.0.1:PORT apps:wsgi",
    "asgi": "uvicorn --no-proxy-headers --lifespan on --port PORT apps:asgi",
}


@pytest.fixture(params=SERVERS)
def serve(request, start):
    def serve(workers=1, **options):
        command = SERVERS[request.param].format(workers=workers).split()
        return start(*command, OPTIONS=json.dumps(options))

    return serve


def test_requests_are_read_by_the_rules_and_responses_end_tickets(serve):
    app = serve(
        rules_text="""attributes: {user: {query: user}, shop: {header: X-Shop}}
rules:
  - {name: user, match: {method: GET, path: /status/201}, per: [user], limit: 2/day}
  - {name: ip, match: {path: /status/202}, per: [ip], limit: 1/day}
  - {name: slots, match: {path: /stream}, algorithm: concurrency, limit: 1, hold: 1h}
  - {name: bank, match: {shop: é}, breaker: {error_ratio: 50%, min_calls: 4, open_for: 1h}}"""
    )
    served = app.get("/status/201?user=root")
    assert (served.text, served.headers["X-RateLimit-Remaining"]) == ("served", "1")
    assert app.get("/%73tatus/201?root").status == 201
    denied = app.get("/status/201?user=root")
    assert (denied.status, json.loads(denied.text)["rule"]) == (429, "user")
    assert int(denied.headers["Retry-After"]) > 40_000
    assert app.get("/status/201?user=ann", {"X-Cost": "2"}).headers["X-RateLimit-Remaining"] == "0"
    assert app.get("/status/201?user=ann&user=bob").status == 400

    hops = ["192.0.2.1, 192.0.2.9", "192.0.2.2, 192.0.2.9", "192.0.2.1"]
    assert [app.get("/status/202", {"X-Forwarded-For": it}).status for it in hops] == [
        202,
        429,
        202,
    ]

    def streams():
        with app.open("/stream") as response:
            return response.status == 200

    with app.open("/stream") as stream:
        assert stream.read(1) == b"."
        assert not streams()
    eventually(streams)

    shop = {"X-Shop": "é".encode()}
    for code in (404, 501, 200, 500, 502, 503):
        assert app.get(f"/status/{code}", shop).status == code
    eventually(lambda: "breaker-open" in app.get("/status/200", {**shop, "X-Cost": "0"}).text)


def test_one_limit_is_shared_with_a_rust_node_through_an_outage(serve, start, redis, rules):
    file = str(rules("rules: [{name: total, algorithm: sliding-window, limit: 60/day}]"))
    flags = ["--ephemeral", "--resp", "off", "--http", "127.0.0.1:PORT", "--store-timeout", "500ms"]
    node = start("sluicegate", "serve", *flags, "--rules", file, "--store", redis.url)
    app = serve(workers=2, rules=file, store=redis.url, store_timeout=0.5)

    def both_see(left):
        ours = app.get("/status/200", {"X-Cost": "0"}).headers.get("X-RateLimit-Remaining")
        theirs = node.check(0)
        return ours == str(left) and theirs["remaining"] == left and "degraded" not in theirs

    assert [app.get("/status/200").status for _ in range(5)] == [200] * 5
    assert node.check(5)["allowed"]
    eventually(lambda: both_see(50))
    with redis.frozen():
        assert node.check(0)["degraded"]
        assert app.get("/status/200").status == 200
    eventually(lambda: both_see(49))
    assert node.check(49)["allowed"]
    eventually(lambda: both_see(0))
    assert app.get("/status/200").status == 429


def test_a_client_that_leaves_opens_no_breaker():
    async def receive():
        return {"type": "http.disconnect"}

    limiter = Limiter(rules_text="rules: [{name: a, breaker: {error_ratio: 50%, min_calls: 2}}]")
    app = RateLimitMiddleware(lambda scope, receive, _: Request(scope, receive).body(), limiter)
    for _ in range(3):
        with pytest.raises(ClientDisconnect):
            asyncio.run(app({"type": "http", "path": "/", "headers": []}, receive, None))


def test_a_websocket_handshake_is_checked():
    sent = []

    async def send(message):
        sent.append(message["type"])

    limiter = Limiter(rules_text="rules: [{name: sockets, limit: 1/day}]")
    app = RateLimitMiddleware(lambda _, __, send: send({"type": "websocket.accept"}), limiter)
    for _ in range(2):
        asyncio.run(app({"type": "websocket", "path": "/", "headers": []}, None, send))
    assert sent == ["websocket.accept", "websocket.close"]
