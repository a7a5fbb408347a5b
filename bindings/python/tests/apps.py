"""One application in Flask and in Starlette: /status/N answers N, and /stream never ends."""

import asyncio
import json
import os
import time

import flask
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

import sluicegate
import sluicegate.asgi
import sluicegate.wsgi

limiter = sluicegate.Limiter(**json.loads(os.environ["OPTIONS"]))

wsgi = flask.Flask(__name__)
wsgi.add_url_rule("/status/<int:code>", "status", lambda code: ("served", code))


@wsgi.get("/stream")
def stream():
    while True:
        yield "."
        time.sleep(0.01)


wsgi.wsgi_app = sluicegate.wsgi.RateLimitMiddleware(
    wsgi.wsgi_app,
    limiter,
    attributes=lambda environ: {"user": "root" if environ["QUERY_STRING"] == "root" else None},
    cost=lambda environ: int(environ.get("HTTP_X_COST", 1)),
)


async def dots():
    while True:
        yield "."
        await asyncio.sleep(0.01)


asgi = Starlette(
    routes=[
        Route("/status/{code:int}", lambda it: Response("served", it.path_params["code"])),
        Route("/stream", lambda _: StreamingResponse(dots())),
    ]
)
asgi.add_middleware(
    sluicegate.asgi.RateLimitMiddleware,
    limiter=limiter,
    attributes=lambda scope: {"user": "root" if scope["query_string"] == b"root" else None},
    cost=lambda scope: int(dict(scope["headers"]).get(b"x-cost", 1)),
)
