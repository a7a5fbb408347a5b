"""The shapes of plain values."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import TypeAlias, TypedDict

Attributes: TypeAlias = Mapping[str, str | bytes | int | None]
"""What the rules see of a request. `None` is no attribute."""

Path: TypeAlias = str | PathLike[str]
Duration: TypeAlias = float | timedelta | str
"""Seconds, or text such as `50ms`."""


class Options(TypedDict, total=False):
    """The keyword arguments of `Limiter`. `None` leaves the default."""

    rules_text: str | None
    rules_secret: str | None
    share_rules: bool | None
    store_timeout: Duration | None
    store_retries: int | None
    store_token: str | None
    store_ca_file: Path | None
    key_prefix: str | None
    leases: bool | None
    fleet_size: int | None
    fleet_secret: str | None
    id_lifetime: Duration | None
    max_keys: int | None
    data_dir: Path | None
    trusted_proxies: Sequence[str] | None


class RuleCounts(TypedDict):
    """What one rule made of the requests that it matched."""

    name: str
    allowed: int
    denied: int
    shadow_denied: int


class Status(TypedDict):
    """A limiter's health, and its counts in this process."""

    ready: bool
    rules_source: str
    rules_error: str | None
    store: str
    degraded: bool
    store_error: str | None
    fleet_size: int
    round_trips: int
    allowed: int
    denied: int
    rules: list[RuleCounts]
