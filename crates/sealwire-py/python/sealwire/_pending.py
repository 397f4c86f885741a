"""Waiting for native operations, in an event loop or by blocking."""

import asyncio
import contextvars
import importlib
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine, Generator, Iterator
from typing import Any, Generic, TypeVar, cast

from ._native import Bell, Operation

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Pending(Coroutine[Any, Any, T_co], Generic[T_co]):
    """A coroutine that can also be run without asyncio, by `wait`.

    Like any coroutine it does nothing until then. Cancelling it, or Ctrl-C, only stops the waiting.
    """

    __slots__ = ("_coroutine",)

    def __init__(self, name: str, coroutine: Coroutine[Any, Any, T_co]) -> None:
        # Python's "was never awaited" warning gives this name.
        coroutine.__qualname__ = name  # type: ignore[attr-defined]
        self._coroutine = coroutine

    def wait(self) -> T_co:
        """Block this thread until it is done, and return its result."""
        loop = asyncio._get_running_loop()
        if loop is not None and waiters_of(loop).servers:
            self.close()
            raise RuntimeError("wait() would block the event loop that runs handlers; use `await`")
        outer = _thread.blocked_loop, _thread.is_blocked
        _thread.blocked_loop, _thread.is_blocked = loop, True
        try:
            self._coroutine.send(None)
        except StopIteration as done:
            return cast("T_co", done.value)
        finally:
            _thread.blocked_loop, _thread.is_blocked = outer
        raise AssertionError("only `perform` may be awaited here, and it has blocked")

    def __await__(self) -> Generator[Any, None, T_co]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    def __repr__(self) -> str:
        return f"<Pending {getattr(self._coroutine, '__qualname__', '')}: await it, or .wait()>"


class _Thread(threading.local):
    # A loop that is running, as in a notebook, but is inside `wait`.
    blocked_loop: asyncio.AbstractEventLoop | None = None
    is_blocked = False


_thread = _Thread()


class Handover(asyncio.Future[T | None]):
    """A future for one task, which can go on without waiting for the loop's next iteration."""

    _waiter: tuple[Callable[[Any], object], contextvars.Context] | None = None

    @property
    def is_awaited(self) -> bool:
        return self._waiter is not None and not self.done()

    def add_done_callback(
        self, waiter: Callable[[Any], object], /, *, context: contextvars.Context | None = None
    ) -> None:
        self._waiter = waiter, contextvars.Context() if context is None else context
        super().add_done_callback(waiter, context=context)

    def resume(self, result: T | None = None) -> None:
        """Run the task's next step. Only a callback of the loop may call this, and no task."""
        if self._waiter and not self.done():
            (waiter, context), self._waiter = self._waiter, None
            self.remove_done_callback(waiter)
            self.set_result(result)
            context.run(waiter, self)


class Waiters:
    """What waits for the bell of one event loop. Once nothing does, it must not hold the loop."""

    def __init__(self) -> None:
        self.bell = Bell()
        self.callbacks: dict[int, Callable[[], None]] = {}
        self.servers = 0

    def wake(self, left: Iterator[int] | None = None) -> None:
        tokens = left or iter(self.bell.take())
        try:
            for token in tokens:
                if callback := self.callbacks.get(token):
                    callback()
        except BaseException:
            # A task has raised `SystemExit` or the like, and the loop may be run again.
            asyncio.get_running_loop().call_soon(self.wake, tokens)
            raise


_waiters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Waiters] = (
    weakref.WeakKeyDictionary()
)


def waiters_of(loop: asyncio.AbstractEventLoop) -> Waiters:
    waiters = _waiters.get(loop)
    if waiters is None:
        waiters = _waiters[loop] = Waiters()
        loop.add_reader(waiters.bell.fileno(), waiters.wake)
    return waiters


def awaiting_loop() -> asyncio.AbstractEventLoop | None:
    """The loop that runs this coroutine, or `None` if `wait` does."""
    loop = asyncio._get_running_loop()
    return None if loop is _thread.blocked_loop else loop


def is_under_gevent() -> bool:
    """Whether threads are greenlets, of which one that blocked would stop them all."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def is_awaited_by_trio() -> bool:
    lowlevel = sys.modules.get("trio.lowlevel")
    if lowlevel is None or _thread.is_blocked:
        return False
    try:
        lowlevel.current_task()
    except RuntimeError:
        return False
    return True


async def _wait_without_asyncio(operation: Operation[T]) -> T:
    is_trio = is_awaited_by_trio()
    if not is_trio and not is_under_gevent():
        return operation.wait()
    bell = Bell()
    while not operation.poll(bell, 0):
        if is_trio:
            await sys.modules["trio.lowlevel"].wait_readable(bell.fileno())
        else:
            importlib.import_module("gevent.socket").wait_read(bell.fileno())
        bell.take()
    return operation.result()


async def perform(operation: Operation[T], convert: Callable[[T], Any] | None = None) -> Any:
    """Await an operation, or block on it if no loop runs this coroutine."""
    loop = awaiting_loop()
    try:
        if loop is None:
            result = await _wait_without_asyncio(operation)
        else:
            waiters, token = waiters_of(loop), id(operation)
            while not operation.poll(waiters.bell, token):
                handover: Handover[None] = Handover(loop=loop)
                waiters.callbacks[token] = handover.resume
                try:
                    await handover
                finally:
                    del waiters.callbacks[token]
            result = operation.result()
    finally:
        operation.close()
    return result if convert is None else convert(result)
