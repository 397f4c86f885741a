"""An admitted request, as its handler sees it."""

import os
from datetime import datetime
from typing import IO, TYPE_CHECKING, Any, Generic, Literal, Unpack
from uuid import UUID

from ._errors import Invalid
from ._native import Grant, Job
from ._options import TaskTerms
from ._pending import Pending, perform
from ._task import Task

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    A = TypeVar("A", default=Any)
else:
    from typing import TypeVar

    A = TypeVar("A")


class Request(Generic[A]):
    """Who asked for what, in whose name. Annotate it as `Request[Query]` to get a `Query`."""

    __slots__ = ("_job", "args")

    def __init__(self, args: A, job: Job) -> None:
        self.args = args
        """The very value that the grant was checked against."""
        self._job = job

    @property
    def task(self) -> Task:
        """The caller's task, for onward calls. It has only the grants that the caller delegated."""
        return Task(self._job.task())

    def own_task(self, name: str | UUID, **terms: Unpack[TaskTerms]) -> Task:
        """Open a task on this node's own authority, with this request as its cause.

        It takes what `Node.task` does. The caller learns nothing of the errors of its calls.
        """
        return Task(self._job.own_task(name, terms))

    @property
    def sender(self) -> str:
        """Who signed the request."""
        return self._job.sender()

    @property
    def originator(self) -> str:
        """Who asked for the task, as the grant chain proves."""
        return self.task.originator

    @property
    def principal(self) -> str | None:
        """The user for whom the originator says that it acts."""
        return self._job.principal()

    @property
    def capability(self) -> str:
        """What was called, for a handler that serves a pattern."""
        return self._job.capability()

    @property
    def grant(self) -> Grant:
        """The grant under which it was admitted."""
        return self._job.grant()

    @property
    def key(self) -> str | None:
        """Its idempotency key, from which a handler can build the keys of its onward calls."""
        return self._job.key()

    @property
    def traceparent(self) -> str | None:
        """Its W3C trace context, which onward calls carry by default."""
        return self._job.traceparent()

    @property
    def deadline(self) -> datetime:
        """When the handler will be cancelled."""
        return self._job.deadline()

    @property
    def wants_reply(self) -> bool:
        """Whether the caller waits for a reply, as with `call` and `stream`."""
        return self._job.wants_reply()

    @property
    def position(self) -> int:
        """Its place in this node's log."""
        return self._job.position()

    @property
    def is_cancelled(self) -> bool:
        """Whether a cancel, a revocation or the deadline has stopped it.

        A `def` handler must look. An `async def` one gets `asyncio.CancelledError`.
        """
        return self._job.is_cancelled()

    def emit(self, part: Any) -> Pending[None]:
        """Send one reply ahead of the result, as `yield` in a handler does."""
        return Pending("Request.emit", perform(self._job.emit(part)))

    def open(
        self, path: str | os.PathLike[str], mode: Literal["r", "rb", "w", "wb"] = "r"
    ) -> IO[Any]:
        """Open a path that the grant keeps `under` a folder, with no way out by a symbolic link.

        Any other path is a `PermissionError`, whose words the caller learns.
        """
        if mode not in ("r", "rb", "w", "wb"):
            raise Invalid(f"the mode is r, rb, w or wb, not {mode!r}")
        descriptor = self._job.open(path, "w" in mode)
        return os.fdopen(descriptor, mode, encoding=None if "b" in mode else "utf-8")

    def __repr__(self) -> str:
        return f"<Request {self.capability} from {self.sender} at position {self.position}>"
