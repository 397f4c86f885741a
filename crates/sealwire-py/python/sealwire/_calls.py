"""Requests that are under way."""

from collections.abc import Iterable
from typing import Any, Generic, Self, TypeVar, cast, overload

from . import _native
from ._kinds import Builder
from ._options import AnyGrant, Span
from ._pending import Pending, perform
from ._records import Ending
from ._values import builder_for

T = TypeVar("T")


class CallHandle:
    """A request in this node's log, to ask after, cancel or renew. Each waits five minutes at most,
    unless `timeout` says otherwise.
    """

    __slots__ = ("_native",)

    def __init__(self, native: _native.CallHandle) -> None:
        self._native = native

    @property
    def position(self) -> int:
        """Its place in the log. After a restart, `Node.call_at` makes a handle of it again."""
        return self._native.position()

    @overload
    def reply(self, *, returns: type[T], timeout: Span | None = None) -> Pending[T]: ...
    @overload
    def reply(self, *, returns: Any = Any, timeout: Span | None = None) -> Pending[Any]: ...
    def reply(self, *, returns: Any = Any, timeout: Span | None = None) -> Pending[Any]:
        """The last reply, from the log if it has come.

        For a `post` it is `None` once that is admitted, and raises if this node has heard by then
        that it did not end well. `ending` waits for that.
        """
        reply = perform(self._native.reply(timeout), builder_for(returns))
        return Pending("CallHandle.reply", reply)

    def ending(self, *, timeout: Span | None = None) -> Pending[Ending]:
        """Wait until its handler has ended, or it was dropped, and say how.

        It raises only `Refused`, `Undelivered` and `Unknown`.
        """
        return Pending("CallHandle.ending", perform(self._native.ending(timeout), Ending._make))

    @overload
    def replies(self, *, returns: type[T], timeout: Span | None = None) -> "Replies[T]": ...
    @overload
    def replies(self, *, returns: Any = Any, timeout: Span | None = None) -> "Replies[Any]": ...
    def replies(self, *, returns: Any = Any, timeout: Span | None = None) -> "Replies[Any]":
        """All of its replies, from the first."""
        return Replies(self._native.replies(timeout), builder_for(returns))

    def cancel(self, *, timeout: Span | None = None) -> Pending[None]:
        """Stop the request. Its handler may have finished first: `reply` says how it ended."""
        return Pending("CallHandle.cancel", perform(self._native.cancel(timeout)))

    def renew(
        self, grants: AnyGrant | Iterable[AnyGrant], *, timeout: Span | None = None
    ) -> Pending[None]:
        """Give its handler fresh grants, for a call that outlasts those delegated with it."""
        return Pending("CallHandle.renew", perform(self._native.renew(grants, timeout)))

    def __repr__(self) -> str:
        return f"<CallHandle at position {self.position}>"


class Replies(Generic[T]):
    """What a handler yields or emits, and then what it returns unless that is `None`.

    Read it with `async for` or `for`; the request is sent at the first read. A slow reader holds
    nobody up. To stop the handler when the reader leaves, read within `async with` or `with`.
    """

    __slots__ = ("_build", "_native")

    def __init__(self, native: _native.Replies, build: Builder) -> None:
        self._native, self._build = native, build

    def handle(self) -> Pending[CallHandle]:
        """A handle to the request, which is sent now if it has not been."""
        return Pending("Replies.handle", perform(self._native.handle(), CallHandle))

    def cancel(self) -> Pending[None]:
        """Stop the request, also one with a key, and wait until its receiver has been told."""

        async def cancel() -> None:
            await (await self.handle()).cancel()

        return Pending("Replies.cancel", cancel())

    def close(self) -> None:
        """End the reading, and cancel the request if it has not ended. It does not wait.

        A request that has a key, or is read through `CallHandle.replies`, goes on, so that it can
        be read again.
        """
        self._native.close()

    async def aclose(self) -> None:
        """The same as `close`, for `contextlib.aclosing`."""
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        reply = await perform(self._native.next())
        if reply is None:
            raise StopAsyncIteration
        return cast("T", self._build(reply[0]))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return Pending("Replies.next", self.__anext__()).wait()
        except StopAsyncIteration:
            raise StopIteration from None

    def __repr__(self) -> str:
        return "<Replies: read them with `async for` or `for`>"
