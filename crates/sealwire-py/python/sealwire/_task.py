"""Tasks: whose work a message is part of, and the authority that it has."""

from typing import Any, TypeVar, Unpack, overload
from uuid import UUID

from . import _native
from ._calls import CallHandle, Replies
from ._native import Draft, Grant
from ._options import AnyGrant, CallOptions, GrantOptions, Peer, RevokeOptions, Terms, ToolOptions
from ._pending import Pending, perform
from ._records import Remaining, Revocation
from ._tools import Capability, Tools
from ._tracing import traced
from ._values import builder_for

T = TypeVar("T")


class Task:
    """A piece of work, with the grants under which this node acts in it.

    Get one from `Node.task`, `Node.join` or `Request.task`. Its requests take these options:

    - `key`: the same key in the same task gets the first outcome, whoever sends it and whenever.
    - `timeout`, `deadline`: how long to wait, and how long the handler may take.
    - `delegate`: grants for the handler's onward calls.
    - `wait_for_approval`: how long its approvers have, if it needs them.
    - `grant`, `approvals`, `traceparent`.

    `args` are bytes, JSON-like values, dataclasses or Pydantic models. They are read at once, so a
    later change to them is not sent.
    """

    __slots__ = ("__weakref__", "_native")

    def __init__(self, native: _native.Task) -> None:
        self._native = native

    @property
    def uuid(self) -> UUID:
        """Together with the originator, what names the task."""
        return self._native.uuid()

    @property
    def originator(self) -> str:
        """The identity that asked for it."""
        return self._native.originator()

    @property
    def grants(self) -> list[Grant]:
        """The grants that its calls use. In a handler, those that the caller delegated."""
        return self._native.grants()

    @overload
    def call(
        self,
        peer: Peer,
        capability: str,
        args: Any = None,
        *,
        returns: type[T],
        **options: Unpack[CallOptions],
    ) -> Pending[T]: ...
    @overload
    def call(
        self,
        peer: Peer,
        capability: str,
        args: Any = None,
        *,
        returns: Any = Any,
        **options: Unpack[CallOptions],
    ) -> Pending[Any]: ...
    def call(
        self,
        peer: Peer,
        capability: str,
        args: Any = None,
        *,
        returns: Any = Any,
        **options: Unpack[CallOptions],
    ) -> Pending[Any]:
        """Call `capability` at `peer`, and wait for its reply, as a `returns` if that is given."""
        call = self._native.call(peer, capability, args, traced(options))
        return Pending("Task.call", perform(call, None if returns is Any else builder_for(returns)))

    def start(
        self, peer: Peer, capability: str, args: Any = None, **options: Unpack[CallOptions]
    ) -> Pending[CallHandle]:
        """Like `call`, but give a handle as soon as the request is in this node's log."""
        start = self._native.start(peer, capability, args, traced(options))
        return Pending("Task.start", perform(start, CallHandle))

    @overload
    def stream(
        self,
        peer: Peer,
        capability: str,
        args: Any = None,
        *,
        returns: type[T],
        **options: Unpack[CallOptions],
    ) -> Replies[T]: ...
    @overload
    def stream(
        self,
        peer: Peer,
        capability: str,
        args: Any = None,
        *,
        returns: Any = Any,
        **options: Unpack[CallOptions],
    ) -> Replies[Any]: ...
    def stream(
        self,
        peer: Peer,
        capability: str,
        args: Any = None,
        *,
        returns: Any = Any,
        **options: Unpack[CallOptions],
    ) -> Replies[Any]:
        """Call a handler that gives several replies, and iterate over them."""
        stream = self._native.stream(peer, capability, args, traced(options))
        return Replies(stream, builder_for(returns))

    def send(
        self, peer: Peer, capability: str, args: Any = None, **options: Unpack[CallOptions]
    ) -> Pending[None]:
        """Send a request that wants no reply, and wait for proof that the peer has admitted it."""
        send = self._native.send(peer, capability, args, traced(options))
        return Pending("Task.send", perform(send))

    def post(
        self, peer: Peer, capability: str, args: Any = None, **options: Unpack[CallOptions]
    ) -> Pending[CallHandle]:
        """Like `send`, but wait only for this node's log. The peer need not be there yet."""
        post = self._native.post(peer, capability, args, traced(options))
        return Pending("Task.post", perform(post, CallHandle))

    def grant(self, holder: Peer, **terms: Unpack[Terms]) -> Grant:
        """Let `holder` act in this task, with at most this task's authority. See `Rule`."""
        return self.draft(holder, **terms).issue()

    def draft(self, holder: Peer, **terms: Unpack[Terms]) -> Draft:
        """Like `grant`, but leave the signing to `Node.issue_all`."""
        return self._native.draft(holder, terms)

    def grant_once(
        self,
        holder: Peer,
        at: Peer,
        capability: str,
        args: Any = None,
        **terms: Unpack[GrantOptions],
    ) -> Grant:
        """Issue a message-scoped grant: `holder` may make this very call to `at`, once."""
        for name in terms.keys() - GrantOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        return self._native.once(holder, at, capability, args, terms).issue()

    def discover(self, peer: Peer, *, trusted: bool = False) -> Pending[list[Capability]]:
        """The capabilities at `peer` that this task's grants cover.

        Each is a `str` that also has its description, schemas and conditions. See `tools`.
        """
        found = self._native.discover(peer, {"trusted": trusted})
        return Pending("Task.discover", perform(found, lambda all: [*map(Capability._of, all)]))

    def tools(self, peer: Peer, **options: Unpack[ToolOptions]) -> Pending[Tools]:
        """Those capabilities as tools for a model. The task must have a name.

        Each description is scanned, and pinned at first use. One that has a finding or has changed
        is withheld until a person approves it.
        """
        found = self._native.tools(peer, options)
        return Pending("Task.tools", perform(found, lambda both: Tools(*both)))

    def remaining(self, peer: Peer, grant: AnyGrant) -> Pending[list[Remaining]]:
        """Ask `peer` what is left of the uses and budgets that it counts for `grant`."""
        left = self._native.remaining(peer, grant)
        return Pending("Task.remaining", perform(left, lambda left: [*map(Remaining._make, left)]))

    def revoke(self, **options: Unpack[RevokeOptions]) -> Pending[Revocation]:
        """Revoke this whole task, as its originator or an issuer above. See `Node.revoke`."""
        return Pending("Task.revoke", perform(self._native.revoke(options)))

    def __repr__(self) -> str:
        return f"<Task {self.uuid} of {self.originator}>"
