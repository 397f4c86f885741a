"""Running a node's handlers: coroutines on one event loop, and the rest on threads."""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import logging
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import aclosing, closing
from types import AsyncGeneratorType, GeneratorType
from typing import Any, TypeAlias

from ._errors import HandlerError, Invalid, PayloadError
from ._handler import Handler
from ._native import Inbox, Job, Latch
from ._pending import (
    Handover,
    Pending,
    awaiting_loop,
    is_awaited_by_trio,
    is_under_gevent,
    perform,
    waiters_of,
)
from ._process import may_be_from_signal
from ._request import Request
from ._threads import Threads
from ._tracing import span_of

logger = logging.getLogger("sealwire.handler")

# How long handlers that are cancelled by their node's end have to tidy up.
TIDY_SECONDS = 5

Running: TypeAlias = asyncio.Future[Any] | concurrent.futures.Future[Any]


def check_can_run(handlers: Sequence[Handler]) -> None:
    if handlers and is_under_gevent():
        raise Invalid(
            "handlers need real threads, and gevent has patched them; call from this process, and "
            "serve from one without gevent in the same directory"
        )
    if is_awaited_by_trio() and any(handler.is_async for handler in handlers):
        raise Invalid(
            "an `async def` handler runs on asyncio, and this program runs on trio; make it a "
            "`def`, which can reach trio by `trio.from_thread.run` with a token"
        )


class Server:
    """Takes a node's requests in batches, from its start until `close`.

    It uses the loop that made it, or else a thread of its own. `on_loop_end` is called if that loop
    is wound up first.
    """

    def __init__(
        self, inbox: Inbox, handlers: Sequence[Handler], on_loop_end: Callable[[], None]
    ) -> None:
        self._inbox, self._handlers, self._on_loop_end = inbox, handlers, on_loop_end
        self._threads = Threads()
        self._running: dict[int, tuple[Job, Running]] = {}
        self._is_closed, self._closed, self._ended = False, Latch(), Latch()
        self._context = contextvars.copy_context()
        loop = awaiting_loop()
        self._loop = loop or asyncio.new_event_loop()
        waiters_of(self._loop).servers += 1
        self._main = self._loop.create_task(self._serve(), name="sealwire")
        self._main.add_done_callback(self._end)
        if loop is None:
            threading.Thread(target=self._run_own_loop, name="sealwire-loop", daemon=True).start()

    @property
    def can_run(self) -> bool:
        return self._loop.is_running() and not self._main.done()

    def close(self) -> None:
        self._is_closed = True
        self._closed.set()

    async def wait_closed(self) -> None:
        if self.can_run:
            await perform(self._ended.reached())

    def _run_own_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            ended = self._loop.create_task(asyncio.wait([self._main]))
            while not ended.done():
                try:
                    self._loop.run_until_complete(ended)
                except (KeyboardInterrupt, SystemExit):
                    # No signal comes to this thread. A handler that awaits the task fails.
                    logger.exception("a task or a callback tried to end the node's loop")

    async def _serve(self) -> None:
        waiters, self._spare = waiters_of(self._loop), self._stand_by()
        waiters.callbacks[id(self)] = self._take_batch
        try:
            if not self._is_closed:
                self._inbox.watch(waiters.bell, id(self))
            await perform(self._closed.reached())
        finally:
            del waiters.callbacks[id(self)]
            if not self._spare[0].done():
                self._spare[1].cancel()
        left = [asyncio.wrap_future(running) for _, running in list(self._running.values())]
        for running in left:
            if not (isinstance(running, asyncio.Task) and running.cancelling()):
                self._loop.call_soon(running.cancel)
        if left:
            await asyncio.wait(left, timeout=TIDY_SECONDS)

    def _end(self, main: asyncio.Task[None]) -> None:
        waiters_of(self._loop).servers -= 1
        self._ended.set()
        if not self._is_closed:
            self._on_loop_end()

    def _take_batch(self) -> None:
        if self._is_closed:
            return
        jobs, stopped = self._inbox.take()
        for position in stopped:
            job, running = self._running.get(position, (None, None))
            if job and running and job.is_cancelled():
                # By then it has had its first step, so it gets to answer.
                self._loop.call_soon(running.cancel)
        handover, task = self._spare
        # Once it is awaited, every older task has had its first step, so handlers start in order.
        first = jobs[0] if jobs and handover.is_awaited else None
        if first and self._handlers[first.handler].is_async:
            for job in jobs[1:]:
                self._begin(job)
            self._running[first.position()] = first, task
            handover.resume(first)
        else:
            for job in jobs:
                self._begin(job)
        if handover.done():
            self._spare = self._stand_by()

    def _stand_by(self) -> tuple[Handover[Job], asyncio.Task[None]]:
        """Make a task ahead of time, so that a batch's first handler can start at once."""
        handover: Handover[Job] = Handover(loop=self._loop)
        spare = self._run_handed_over(handover)
        return handover, self._loop.create_task(spare, context=self._context.copy())

    async def _run_handed_over(self, handover: Handover[Job]) -> None:
        if job := await handover:
            await self._run(self._handlers[job.handler], job)

    def _begin(self, job: Job) -> None:
        handler, context = self._handlers[job.handler], self._context.copy()
        if handler.is_async:
            task = self._loop.create_task(self._run(handler, job), context=context)
            self._running[job.position()] = job, task
        else:
            self._threads.submit(functools.partial(context.run, self._run_blocking, handler, job))

    def _run_blocking(self, handler: Handler, job: Job) -> None:
        Pending("handler", self._run(handler, job)).wait()

    async def _run(self, handler: Handler, job: Job) -> None:
        try:
            if not job.begin():
                raise HandlerError("the node took it back", safe_to_retry=True)
            with span_of(job):
                reply = await self._answer(handler, job)
            job.finish(reply)
        except BaseException as error:
            ends_loop = isinstance(error, GeneratorExit) or may_be_from_signal(error)
            if self._main.cancelling() or (ends_loop and handler.is_async):
                # With no answer it is `interrupted` at the next start, which is the truth.
                if handler.is_async:
                    raise
            else:
                _fail(job, error)
        finally:
            position = job.position()
            if self._running.get(position, (None,))[0] is job:
                del self._running[position]

    async def _answer(self, handler: Handler, job: Job) -> Any:
        try:
            args = handler.build(job.args())
        except PayloadError as error:
            raise HandlerError(f"the arguments do not fit: {error}", safe_to_retry=True) from None
        result = handler.function(Request(args, job))
        if isinstance(result, GeneratorType):
            return await _emit_all(job, result)
        if handler.is_async or isinstance(result, Pending):
            return await _conclude(job, result)
        if inspect.isawaitable(result) or isinstance(result, AsyncGeneratorType):
            # A plain function around a coroutine, as some decorators make.
            future = asyncio.run_coroutine_threadsafe(_conclude_apart(job, result), self._loop)
            self._running[job.position()] = job, future
            if job.is_cancelled():
                future.cancel()
            result, exit_ = future.result()
            if exit_:
                raise exit_
        return result


async def _conclude(job: Job, result: Any) -> Any:
    if not isinstance(result, AsyncGeneratorType):
        return await result
    async with aclosing(result):
        async for part in result:
            await perform(job.emit(part))
    return None


async def _conclude_apart(job: Job, result: Any) -> tuple[Any, SystemExit | None]:
    """As a task of its own, which would end its loop if it let a `SystemExit` out."""
    try:
        return await _conclude(job, result), None
    except SystemExit as error:
        if may_be_from_signal(error):
            raise
        return None, error


async def _emit_all(job: Job, parts: "GeneratorType[Any, None, Any]") -> Any:
    with closing(parts):
        while True:
            try:
                part = next(parts)
            except StopIteration as end:
                return end.value
            await perform(job.emit(part))


def _fail(job: Job, error: BaseException) -> None:
    """The caller learns only the kind of an unexpected exception, whose words may hold secrets."""
    if isinstance(error, HandlerError):
        try:
            return job.fail(error.detail, bool(error.safe_to_retry))
        except Exception as unfit:
            error = unfit
    # A lone surrogate has no UTF-8.
    text = "".join(traceback.format_exception(error)).encode(errors="backslashreplace").decode()
    job.crash(_words(error), text)
    if not job.is_cancelled():
        place = {
            "capability": job.capability(),
            "task": job.task_uuid(),
            "position": job.position(),
        }
        message = "the handler of %(capability)s failed, at position %(position)d in task %(task)s"
        logger.error(message, place, exc_info=error, extra=place)
    return None


def _words(error: BaseException) -> str:
    # The extension marks the errors that concern the caller.
    words: str | None = vars(error).get("_sealwire_for_caller")
    return words or f"it raised {type(error).__name__}"
