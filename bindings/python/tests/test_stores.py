"""Every kind of store and rule source, on its real server."""

import subprocess
from urllib.parse import urlencode

import pytest
from conftest import PATIENCE, eventually, free_port

from sluicegate import Limiter

QUOTA = "rules: [{name: quota, limit: 10/day, on_failure: deny}]"
REDIS = ["--bind", "127.0.0.1", "--port", "PORT"]


def ask(server, *words):
    return subprocess.check_output(["redis-cli", "-p", str(server.port), *words], text=True)


@pytest.fixture
def redis_sentinel(start, redis, tmp_path):
    settings = tmp_path / "sentinel.conf"
    settings.write_text(f"sentinel monitor orders 127.0.0.1 {redis.port} 1\n")
    sentinel = start("redis-server", settings, "--sentinel", *REDIS)
    return f"redis+sentinel://127.0.0.1:{sentinel.port}/orders"


@pytest.fixture
def redis_cluster(start, tmp_path):
    cluster = ["--cluster-enabled", "yes", "--cluster-port", free_port()]
    node = start("redis-server", *REDIS, "--dir", tmp_path, *cluster)
    ask(node, "cluster", "addslotsrange", "0", "16383")
    eventually(lambda: "cluster_state:ok" in ask(node, "cluster", "info"))
    return f"redis+cluster://127.0.0.1:{node.port}"


@pytest.fixture
def token_servers(start, rules):
    """The first is down."""
    ports = ["--http", "off", "--resp", "127.0.0.1:PORT"]
    server = start("sluicegate", "serve", "--ephemeral", "--rules", rules(QUOTA), *ports)
    return f"sluicegate://127.0.0.1:{free_port()},127.0.0.1:{server.port}"


@pytest.mark.parametrize("kind", ["redis_sentinel", "redis_cluster", "token_servers"])
def test_two_limiters_share_a_limit_and_the_stores_rules(kind, request):
    options = {"store": request.getfixturevalue(kind), "store_timeout": PATIENCE}
    own = {} if kind == "token_servers" else {"rules_text": QUOTA, "share_rules": True}
    with Limiter(**options, **own) as one, Limiter(**options) as other:
        eventually(lambda: one.status()["rules"] and other.status()["rules"])
        assert one.check({}, 8, "order-1").remaining == 2
        assert other.check({}, 3).reason == "limit"
        other.settle("order-1", 5)
        assert one.check({}).remaining == 4


def test_rules_follow_nacos(start, tmp_path):
    nacos = start(
        "rnacos",
        RNACOS_SDK_HOST="127.0.0.1",
        RNACOS_HTTP_PORT="PORT",
        RNACOS_GRPC_PORT=free_port(),
        RNACOS_HTTP_CONSOLE_PORT=0,
        RNACOS_DATA_DIR=tmp_path,
    )

    def publish(text):
        form = urlencode({"group": "G", "dataId": "rules", "content": text})
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        eventually(lambda: nacos.get("/nacos/v1/cs/configs", kind, form).text == "true")

    publish(QUOTA)
    with Limiter(f"nacos://127.0.0.1:{nacos.port}/G/rules") as limiter:
        eventually(lambda: limiter.check({}, 0).limit == 10)
        publish(QUOTA.replace("10/day", "20/day"))
        eventually(lambda: limiter.check({}, 0).limit == 20)
