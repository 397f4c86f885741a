"""A node: setting it up, running it, and what it can be asked."""

import logging
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, Unpack
from uuid import UUID

from . import _native, _process
from ._approvals import PendingApproval, Withheld
from ._calls import CallHandle
from ._errors import Invalid, Stopped
from ._handler import Handler
from ._native import ApprovalRequest, Draft, Grant
from ._options import (
    AnyGrant,
    Filter,
    Moment,
    NodeTerms,
    Peer,
    RevokeOptions,
    Settings,
    Span,
    TaskTerms,
)
from ._pending import Pending, perform
from ._records import Erased, Revocation, Rows
from ._server import Server, check_can_run
from ._status import Status, read_status
from ._task import Task

F = TypeVar("F", bound=Callable[[Any], Any])

# Several threads may close one node at once.
_forgetting = threading.RLock()


class _Run(NamedTuple):
    node: _native.Node
    server: Server | None
    ending: _native.Latch


class Node:
    """One identity with its log and its connections. It both calls and serves.

    Its key, `sealwire.toml` and log are in `directory`, and are made on first use. `listen`,
    `trust` and `peers` add to that file, and win over it.

    Any number of processes can run a `Node` on one directory, and are then one service.

    Add handlers, and then run it with `serve`, `async with` or `with`. It can issue grants and
    approvals without running. Any thread and any event loop may use it.
    """

    def __init__(self, directory: str | os.PathLike[str], **settings: Unpack[Settings]) -> None:
        path = Path(directory).expanduser().absolute()
        self._set_up(path, _native.Builder(path), settings)

    def _set_up(self, directory: Path | None, builder: _native.Builder, settings: Settings) -> None:
        self._directory, self._builder = directory, builder.with_settings(settings)
        self._inbox = _native.Inbox()
        self._handlers: list[Handler] = []
        self._idle_issuer: _native.Issuer | None = None
        self._run: _Run | None = None
        self._has_run = False
        self._in_use = threading.Lock()

    @property
    def directory(self) -> Path | None:
        """Where its key, settings and log are. `None` for a node in memory."""
        return self._directory

    @property
    def identity(self) -> str:
        """Its public key, as `did:key:z6Mk…`. With `member_of`, the service's once it has run."""
        return self._issuer.identity()

    @property
    def address(self) -> str | None:
        """Where it listens, while it does."""
        run = self._run
        return run.node.address() if run else None

    @property
    def peer(self) -> str:
        """How a node on this machine reaches it: `ID@host:port` while it listens, or else `ID`."""
        run = self._run
        return run.node.peer() if run else self.identity

    @property
    def is_running(self) -> bool:
        """Whether it has started and not closed."""
        return self._run is not None

    @property
    def _node(self) -> _native.Node:
        run = self._run
        if run is None:
            raise Stopped("this node is not running; use it in `with` or `async with`, or start it")
        return run.node

    @property
    def _issuer(self) -> _native.Issuer:
        if run := self._run:
            return run.node.issuer()
        self._idle_issuer = self._idle_issuer or self._builder.issuer()
        return self._idle_issuer

    def handle(
        self,
        pattern: str,
        *,
        idempotent: bool = False,
        serial: bool = False,
        args: Any = None,
        description: str | None = None,
    ) -> Callable[[F], F]:
        """Serve a capability, or all under a pattern, with the decorated function.

        It takes a `Request` and returns the reply, or yields several. An `async def` runs on the
        loop that started the node, and a `def` on a thread. It runs at most once for each request,
        unless it is `idempotent`: then it runs again after a crash. `serial` handlers of one task
        run one at a time. `args` declares the arguments' type in place of an annotation.

        Callers whose grants cover it can read its docstring, or `description` in place of that, and
        the JSON Schemas of its types.
        """
        if not isinstance(pattern, str):
            raise TypeError('name the capability, as in @node.handle("notes.search")')

        def register(function: F) -> F:
            if self._has_run or self._in_use.locked():
                raise Invalid("add handlers before the node starts, since it refuses what has none")
            handler, number = Handler(function, args, serial), len(self._handlers)
            self._builder = self._builder.with_handler(
                pattern, self._inbox, number, idempotent, serial, handler.describe(description)
            )
            self._handlers.append(handler)
            return function

        return register

    def start(self) -> Pending[Self]:
        """Open the log and start serving. It runs until `close`, or until the interpreter exits."""
        return Pending("Node.start", self._start())

    async def _start(self) -> Self:
        check_can_run(self._handlers)
        if not self._in_use.acquire(blocking=False):
            raise Invalid("this node is running already")
        try:
            _process.forward_logging()
            node = await self._open()
        except BaseException:
            self._in_use.release()
            raise
        self._has_run = True
        server = Server(self._inbox, self._handlers, self._lose_loop) if self._handlers else None
        self._run, self._idle_issuer = _Run(node, server, _native.Latch()), node.issuer()
        _process.running.add(self)
        return self

    async def _open(self) -> _native.Node:
        node: _native.Node = await perform(self._builder.start())
        return node

    def serve(self, grace: Span | None = None) -> Pending[None]:
        """Start it unless it runs, and serve until `close`, Ctrl-C or SIGTERM. Then close it.

        Running handlers get `grace` (ten seconds) to finish. It raises if the node stops by itself,
        as a member does whose grant is revoked.
        """

        async def serve() -> None:
            _native.check_span(grace)
            run = self._run or (await self._start())._run
            assert run is not None
            with _process.set_on_sigterm(run.ending):
                try:
                    await perform(run.node.stopped(run.ending))
                finally:
                    await self._close(run, run.node.shutdown(grace))

        return Pending("Node.serve", serve())

    def close(self, grace: Span | None = None) -> Pending[None]:
        """Take no more requests, give running handlers `grace` (ten seconds), and close the log.

        A handler that is still running is `interrupted`. All else goes on at the next start.
        """

        async def close() -> None:
            if run := self._run:
                await self._close(run, run.node.shutdown(grace))

        return Pending("Node.close", close())

    async def _close(self, run: _Run, stopping: _native.Operation[None]) -> None:
        try:
            await perform(stopping)
        except BaseException:
            # A second Ctrl-C means now.
            self._close_now(run)
            raise
        try:
            if run.server:
                run.server.close()
                await run.server.wait_closed()
        finally:
            self._forget(run)

    def _close_now(self, run: _Run) -> None:
        try:
            run.node.shutdown(0).wait()
        finally:
            if run.server:
                run.server.close()
            self._forget(run)

    def _forget(self, run: _Run) -> None:
        with _forgetting:
            if self._run is run:
                self._run = None
                _process.running.discard(self)
                self._in_use.release()
        run.ending.set()

    def _lose_loop(self) -> None:
        if run := self._run:
            logging.getLogger("sealwire").info("%r closes, since its event loop has ended", self)
            self._close_now(run)

    def _close_at_exit(self) -> None:
        if run := self._run:
            # Nothing is gained by waiting for handlers whose loop has stopped.
            run.node.shutdown(None if run.server is None or run.server.can_run else 0).wait()

    def _disown(self) -> None:
        """In a forked child, which must neither close the parent's node nor tidy up after it."""
        self._parents_run, self._run, self._in_use = self._run, None, threading.Lock()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return self.start().wait()

    def __exit__(self, *_: object) -> None:
        self.close().wait()

    def task(self, name: str | UUID | None = None, **terms: Unpack[TaskTerms]) -> Task:
        """Open a task in this identity's name.

        It takes the limits of a `Rule`, such as `at=bank, budget={"cents": 20_000}`, which bound
        its own calls and all that is issued under it.

        The same name is the same task, also after a restart: its keys find their first outcomes,
        and its uses and budgets go on. With no name it is like no other, and can have no keys.
        """
        return Task(self._node.task(name, terms))

    def join(self, grant: AnyGrant) -> Task:
        """Act in someone's task, under a grant of that task."""
        return Task(self._node.join(grant))

    def call_at(self, position: int) -> CallHandle:
        """A handle to the request that this node sent at `position`, in this run or an earlier."""
        return CallHandle(self._node.call_at(position))

    def grant(self, holder: Peer, **terms: Unpack[NodeTerms]) -> Grant:
        """Issue a grant to `holder`: standing authority, unless it has a `task`. See `Rule`."""
        return self.draft(holder, **terms).issue()

    def draft(self, holder: Peer, **terms: Unpack[NodeTerms]) -> Draft:
        """Like `grant`, but leave the signing to `issue_all`."""
        return self._issuer.draft(holder, terms)

    def issue_all(self, drafts: Iterable[Draft]) -> list[Grant]:
        """Issue many grants under one signature, which is far faster than one at a time."""
        return self._issuer.issue_all(drafts)

    def approve(self, request: ApprovalRequest | str) -> Grant:
        """Approve exactly this call, once, however often the request is approved."""
        return self._issuer.approve(
            ApprovalRequest(request) if isinstance(request, str) else request
        )

    def approvals(self) -> Pending[list[PendingApproval]]:
        """The calls that wait for this identity's approval, oldest first."""
        waiting = perform(self._node.approvals(), lambda all: [*map(PendingApproval, all)])
        return Pending("Node.approvals", waiting)

    def withheld(self) -> Pending[list[Withheld]]:
        """The descriptions of tools that it keeps from its models until a person approves them."""
        waiting = perform(self._node.withheld(), lambda all: [*map(Withheld, all)])
        return Pending("Node.withheld", waiting)

    def revoke(self, grant: AnyGrant, **options: Unpack[RevokeOptions]) -> Pending[Revocation]:
        """Revoke a grant with all below it, and wait for the receipts of those who must know.

        If one is missing after `timeout`, or one refuses, it raises `RevocationIncomplete`.
        """
        return Pending("Node.revoke", perform(self._node.revoke(grant, options)))

    def revoke_task(
        self, task: str | UUID, originator: Peer | None = None, **options: Unpack[RevokeOptions]
    ) -> Pending[Revocation]:
        """Revoke a task that this identity originated or stands above. See `revoke`.

        `originator` says whose it is, if this node has not granted, sent or received exactly one
        task of that name. One that neither this node nor any that is told has seen is `Invalid`.
        """
        revoke = self._node.revoke_task(task, originator, options)
        return Pending("Node.revoke_task", perform(revoke))

    def revoke_identity(
        self, identity: Peer, **options: Unpack[RevokeOptions]
    ) -> Pending[Revocation]:
        """Revoke all that an identity holds from this one, directly or not, now and in future."""
        revoke = self._node.revoke_identity(identity, options)
        return Pending("Node.revoke_identity", perform(revoke))

    def revocations(self) -> Pending[list[Revocation]]:
        """Its revocations and those that it passes on, oldest first, with how far each has got."""
        return Pending("Node.revocations", perform(self._node.revocations()))

    def trust(self, root: Peer, pattern: str) -> Pending[None]:
        """Trust `root` to grant what `pattern` covers. It is kept in `sealwire.toml`."""
        return Pending("Node.trust", perform(self._node.trust(root, pattern)))

    def distrust(self, root: Peer, pattern: str | None = None) -> Pending[None]:
        """Stop trusting `root` for one pattern or all. What runs on its authority is cancelled."""
        return Pending("Node.distrust", perform(self._node.distrust(root, pattern)))

    def add_peer(self, name: str, peer: Peer) -> Pending[None]:
        """Give a peer a name. It is kept in `sealwire.toml`."""
        return Pending("Node.add_peer", perform(self._node.add_peer(name, peer)))

    def connect(self, peer: Peer, timeout: Span = 30) -> Pending[None]:
        """Stay connected to `peer`, so that it can call a node that has no address of its own."""
        return Pending("Node.connect", perform(self._node.connect(peer, timeout)))

    def connected_peers(self) -> list[str]:
        """The identities that are connected now. Being connected grants nothing."""
        return self._node.connected_peers()

    def query(self, **conditions: Unpack[Filter]) -> Pending[Rows]:
        """The logged envelopes that meet every condition, oldest first."""
        rows = _native.query([_native.Source.of(self._node, [])], conditions)
        return Pending("Node.query", perform(rows, Rows._of))

    def erase(
        self,
        *,
        task: str | UUID | None = None,
        originator: Peer | None = None,
        before: Moment | None = None,
    ) -> Pending[Erased]:
        """Erase a task's payloads, or older ones, from this log. Headers and all proofs stay.

        A task that the log does not know is `Invalid`. If several identities have a task of that
        name, `originator` must say whose.
        """
        erasing = self._node.erase(task, originator, before)
        return Pending("Node.erase", perform(erasing, lambda fields: Erased(*fields)))

    def head(self) -> Pending[str]:
        """The log's signed size and root hash, as a C2SP checkpoint."""
        return Pending("Node.head", perform(self._node.head()))

    def recover(self, *, moved: bool = False, keep_grants: bool = False) -> Pending[str]:
        """Say that its directory was restored, whether or not it runs. Gives the log's id.

        The log goes on under a new id, and nothing that was open is run or resent. It may have
        lost revocations, so it refuses all older grants, or with `keep_grants` the counted ones.
        `moved` says instead that this copy lost nothing and that the original never runs again.
        """
        run = self._run
        if run and not moved:
            return Pending("Node.recover", perform(run.node.recover(keep_grants)))
        return Pending("Node.recover", perform(self._builder.recover(moved, keep_grants)))

    def status(self) -> Pending[Status]:
        """Its state, head, backlog and peers. It raises `LogError` while its log has failed."""
        return Pending("Node.status", perform(self._node.status(), read_status))

    def __repr__(self) -> str:
        state = self.peer if self.is_running else "not running"
        return f"<Node {self._directory or 'in memory'}: {state}>"
