"""The exceptions. `check` reports a denial as an answer, and never raises for an outage."""

from ._native import Decision


class SluicegateError(Exception):
    """The base of them all. By itself it is a bug in sluicegate, or a lack of threads."""


class ConfigError(SluicegateError, ValueError):
    """The options, the rules or the data directory cannot be used."""


class InvalidRequestError(SluicegateError, ValueError):
    """The request is malformed or past a limit."""


class ConflictError(SluicegateError):
    """The id has been used for another request, or settled at another cost."""


class UnknownIdError(SluicegateError, LookupError):
    """No admitted request has this id."""


class StoreUnavailableError(SluicegateError):
    """The store could not be asked. The call is safe to repeat."""


class ClosedError(SluicegateError):
    """The limiter has been closed."""


class DeniedError(SluicegateError):
    """How `Limiter.admit` reports a denial."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(f"rate limited: {decision.reason}")
        self.decision = decision
