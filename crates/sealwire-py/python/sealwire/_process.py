"""What concerns the whole process: `logging`, signals, exit and fork."""

import asyncio
import atexit
import contextlib
import functools
import inspect
import itertools
import logging
import os
import signal
import socket
import stat
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, TracebackType
from typing import Protocol

from . import _native
from ._pending import Pending, awaiting_loop, perform

SIGNAL_SECONDS = 0.2


class Running(Protocol):
    @property
    def directory(self) -> Path | None: ...
    @property
    def address(self) -> str | None: ...
    def _close_at_exit(self) -> None: ...
    def _disown(self) -> None: ...


running: set[Running] = set()
"""A node runs until it is closed, whether or not the program still has a name for it."""

_serving: set[_native.Latch] = set()
_was_terminated = False


@functools.cache
def forward_logging() -> None:
    """Pass the native side's events to the loggers under `sealwire`, from now on."""

    def forward(records: _native.Operation[list[tuple[int, str, str]]]) -> None:
        while True:
            for level, module, words in Pending("logging", perform(records)).wait():
                name = module.replace("sealwire_", "sealwire.").replace("::", ".")
                logging.getLogger(name).log(level, "%s", words)
            records = _native.next_records()

    first = (_native.next_records(),)
    threading.Thread(target=forward, args=first, name="sealwire-logging", daemon=True).start()


@contextlib.contextmanager
def set_on_sigterm(latch: _native.Latch) -> Iterator[None]:
    """Unless the program handles SIGTERM itself, put it off until all such blocks have ended."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_sigterm)
    _serving.add(latch)
    try:
        with _waking_regularly():
            yield
    except (KeyboardInterrupt, asyncio.CancelledError):
        # In `asyncio.run`, Ctrl-C begins as a cancellation.
        _quieten_ctrl_c()
        raise
    finally:
        _serving.discard(latch)
        if not _serving:
            _restore_sigterm()
            if _was_terminated:
                signal.raise_signal(signal.SIGTERM)


@functools.cache
def _quieten_ctrl_c() -> None:
    """Ctrl-C is how a server is stopped, so a program that it ends needs no traceback."""
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if kind is not KeyboardInterrupt:
            report(kind, error, trace)

    sys.excepthook = hook


@contextlib.contextmanager
def _waking_regularly() -> Iterator[None]:
    """A signal that lands on another thread does not wake a loop, so its handler would not run."""
    loop = awaiting_loop()
    if loop is None:
        yield
        return

    timer: asyncio.TimerHandle

    def again() -> None:
        nonlocal timer
        timer = loop.call_later(SIGNAL_SECONDS, again)

    timer = loop.call_later(SIGNAL_SECONDS, again)
    try:
        yield
    finally:
        timer.cancel()


def may_be_from_signal(error: BaseException) -> bool:
    """Whether `error` is Ctrl-C, or an exit that the handler of a signal asked for."""
    if threading.current_thread() is not threading.main_thread():
        return False
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt)
    # A signal's handler runs on top of whatever it interrupts, so it is in the traceback. It may
    # have replaced itself or deleted its arguments, so it is looked for in two ways.
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    installed = [getattr(getattr(it, "func", it), "__code__", None) for it in handlers]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(
        frame.f_code in installed or _is_given(frame, caller)
        for caller, frame in itertools.pairwise(frames)
    )


def _is_given(frame: FrameType, argument: object) -> bool:
    names, rest, _, values = inspect.getargvalues(frame)
    more = values.get(rest or "")
    given = [*map(values.get, names), *(more if isinstance(more, tuple) else ())]
    return any(value is argument for value in given)


def _on_sigterm(*_: object) -> None:
    global _was_terminated
    _was_terminated = True
    # A second one ends the process at once.
    _restore_sigterm()
    for latch in _serving:
        latch.set()


def _restore_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as closing:
        for node in list(running):
            closing.callback(node._close_at_exit)


def _disown_all() -> None:
    """A forked worker that outlived its parent would keep the log's lock and the port."""
    _native.after_fork()
    _restore_sigterm()
    _serving.clear()
    nodes = list(running)
    running.clear()
    if not nodes:
        return
    folders, held = (
        [node.directory for node in nodes if node.directory],
        ("log", "log/**/*", "turn.lock", "node.lock", "replica.lock", "members/*"),
    )
    files = {_inode(path) for folder in folders for name in held for path in folder.glob(name)} - {
        None
    }
    ports = {int(node.address.rpartition(":")[2]) for node in nodes if node.address}
    for node in nodes:
        node._disown()
    with open(os.devnull) as null:
        for descriptor in map(int, os.listdir("/dev/fd")):
            if _inode(descriptor) in files or _is_socket_of(descriptor, ports):
                # Its number stays taken, since the native side still owns it.
                os.dup2(null.fileno(), descriptor, inheritable=False)


def _inode(file: Path | int) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.stat(file)
        return status.st_dev, status.st_ino
    return None


def _is_socket_of(descriptor: int, ports: set[int]) -> bool:
    with contextlib.suppress(OSError):
        if stat.S_ISSOCK(os.stat(descriptor).st_mode):
            # With a default time-out, `socket` makes it non-blocking for the parent as well.
            was_blocking = os.get_blocking(descriptor)
            with socket.socket(fileno=os.dup(descriptor)) as copy:
                os.set_blocking(descriptor, was_blocking)
                name = copy.getsockname()
                if copy.family == socket.AF_UNIX:
                    # A member's link has that name at its other end.
                    return str(name or copy.getpeername()).endswith(
                        ("/control.sock", "/replica.sock")
                    )
                return copy.type == socket.SOCK_DGRAM and name[1] in ports
    return False


os.register_at_fork(after_in_child=_disown_all)
