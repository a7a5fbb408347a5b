"""A distributed rate limiter that decides in your process.

limiter = sluicegate.Limiter(rules="rules.yaml", store="redis://127.0.0.1")
if not limiter.check({"merchant": merchant}).allowed:
    ...
"""

from ._errors import (
    ClosedError,
    ConfigError,
    ConflictError,
    DeniedError,
    InvalidRequestError,
    SluicegateError,
    StoreUnavailableError,
    UnknownIdError,
)
from ._limiter import Admission, Limiter
from ._native import Decision, ManualClock, Ticket, __version__
from ._types import Attributes, Options, Status

__all__ = [
    "Admission",
    "Attributes",
    "ClosedError",
    "ConfigError",
    "ConflictError",
    "Decision",
    "DeniedError",
    "InvalidRequestError",
    "Limiter",
    "ManualClock",
    "Options",
    "SluicegateError",
    "Status",
    "StoreUnavailableError",
    "Ticket",
    "UnknownIdError",
    "__version__",
]
