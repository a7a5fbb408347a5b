from collections.abc import Callable, Sequence
from types import GenericAlias, TracebackType
from typing import Generic, Literal, TypeVar, final

from typing_extensions import Self, disjoint_base

from ._types import Attributes

__all__ = ["Decision", "Limiter", "ManualClock", "Pending", "Reply", "Ticket", "__version__"]
__version__: str

_T = TypeVar("_T")

@final
class Decision:
    """Whether a request may go ahead, which is also its truth value."""

    @property
    def allowed(self) -> bool:
        """Whether the request may go ahead, after `wait_ms`."""
    @property
    def reason(self) -> str | None:
        """Why it was denied, such as `limit`."""
    @property
    def rule(self) -> str | None:
        """The rule that came closest to denying it."""
    @property
    def limit(self) -> int | None:
        """That rule's size; `None` if nothing limits the request."""
    @property
    def remaining(self) -> int | None:
        """What is left of the limit."""
    @property
    def retry_after_ms(self) -> int | None:
        """When the same request will pass; `None` if waiting cannot help."""
    @property
    def reset_ms(self) -> int:
        """The time until the rule has fully refilled."""
    @property
    def wait_ms(self) -> int:
        """The time until the request's turn in a leaky bucket."""
    @property
    def degraded(self) -> bool:
        """Whether the rule's `on_failure` decided, because the store was unreachable."""
    @property
    def replayed(self) -> bool:
        """Whether this is the earlier admission of the same id, and was not charged again."""
    @property
    def would_deny(self) -> list[str]:
        """The shadow rules that would have denied it."""
    @property
    def ticket(self) -> Ticket | None:
        """Set under a rule that wants to know how the call ends."""
    def __bool__(self) -> bool: ...

@final
class Ticket:
    """A call in flight. It ends once, without blocking; one that is collected is abandoned.

    As a context manager it ends as an error on an `Exception`, and is abandoned on cancellation.
    """

    def done(
        self, outcome: Literal["ok", "error", "unstated"] = "unstated", latency: float | None = None
    ) -> None:
        """Ends the call. The latency is in seconds, and by default the time since the check.

        An unstated outcome is a success to a breaker, and stays charged under `count: errors`.
        """
    def done_with_status(self, status: int, latency: float) -> None:
        """Ends a call that answered with this HTTP status."""
    def abandon(self, after: float = 0.0) -> None:
        """Ends a call that was given up after the backend had had it for this many seconds."""
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...

@final
class ManualClock:
    """A clock for tests, in seconds since 1970, that moves only when it is told to."""

    def __new__(cls, now: float = 0.0) -> Self: ...
    def advance(self, seconds: float) -> None: ...

@final
class Reply:
    @property
    def status(self) -> int: ...
    @property
    def headers(self) -> list[tuple[str, str]]: ...
    @property
    def body(self) -> str: ...
    @property
    def decision(self) -> Decision | None: ...

@final
class Pending(Generic[_T]):
    @classmethod
    def __class_getitem__(cls, key: object) -> GenericAlias: ...
    def wait(self) -> _T: ...
    def when_ready(self, callback: Callable[[Pending[_T]], object]) -> None: ...

@disjoint_base
class Limiter:
    def __new__(cls, settings: Sequence[tuple[str, str]], clock: ManualClock | None) -> Self: ...
    def check(self, attributes: Attributes, cost: int = ..., id: str | None = None) -> Decision:
        """Decides a request, and charges it if it is allowed. Other threads run while it waits."""
    def close(self) -> None:
        """Hands leases back, or saves usage. Later checks raise `ClosedError`."""
    def _begin_check(
        self, attributes: Attributes, cost: int, id: str | None
    ) -> Decision | Pending[Decision]: ...
    def _begin_http(
        self,
        head: tuple[str, bytes, str, Sequence[tuple[bytes, bytes]]],
        attributes: Attributes,
        cost: int,
    ) -> Reply | Pending[Reply]: ...
    def _begin_settle(self, id: str, cost: int) -> Pending[None] | None: ...
    @property
    def _is_started(self) -> bool: ...
    def _start(self) -> None: ...
    def _status(self) -> str: ...
