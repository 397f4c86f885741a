"""Keyword arguments that several methods share. A misspelt one is a `TypeError`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from difflib import get_close_matches
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, TypedDict
from uuid import UUID

from ._native import Grant


class HasPeer(Protocol):
    """A `Node` of this process."""

    @property
    def peer(self) -> str: ...


Peer: TypeAlias = str | HasPeer
"""An alias, an identity, `ID@host:port`, `ID@https://relay`, or a `Node` of this process."""
Span: TypeAlias = float | timedelta | str
"""Seconds, a `timedelta`, or text such as `10m`."""
Moment: TypeAlias = datetime | str
"""A `datetime` with a time zone, or text such as `2027-01-31 09:30 UTC` or `10m ago`."""
AnyGrant: TypeAlias = Grant | str
Patterns: TypeAlias = str | Iterable[str]


class CallOptions(TypedDict, total=False):
    key: str | None
    """Makes it a step that happens once: the same key in the same task gets the first outcome,
    whoever sends it. The task must have a name."""
    timeout: Span | None
    """How long to wait: five minutes by default. It is also the deadline, unless that is given."""
    deadline: Span | None
    """How long the request may take, after which its handler is cancelled."""
    grant: AnyGrant | None
    """Sends it under this grant, in place of the task's own."""
    delegate: AnyGrant | Iterable[AnyGrant] | None
    """Grants for the handler's onward calls."""
    approvals: AnyGrant | Iterable[AnyGrant] | None
    """Approvals of this very call."""
    wait_for_approval: Span | None
    """If it needs approval, asks its approvers and waits this long for them. The node then makes
    the call as soon as it is approved, also after a restart."""
    traceparent: str | None
    """A W3C trace context, in place of OpenTelemetry's current one."""


class ToolOptions(TypedDict, total=False):
    trusted: bool
    """Takes the peer's descriptions as they are, with no scan or pin."""
    prefix: str | None
    """Goes before each tool's name, to tell several peers' tools apart."""
    timeout: Span | None
    """How long the peer has to describe its tools, and to run a call: five minutes by default."""
    wait_for_approval: Span | None
    """How long a call's approvers have to answer: a day by default."""


class Rule(TypedDict, total=False):
    """Patterns and their limits. The patterns of one rule share its uses and budget."""

    allow: Patterns | None
    """A capability, `notes.*` or `*`. By default, what its parent or task names."""
    at: Peer | None
    """The one receiver at which it holds. Uses and budgets need one."""
    uses: int | None
    """The number of calls."""
    budget: Mapping[str, int] | None
    """One integer argument, and the limit on its sum over all calls."""
    where: str | Iterable[str] | None
    """Conditions such as `path under /srv/a`. Arguments that none lists are then refused."""
    other_arguments: bool
    """Lets through arguments that no condition lists."""
    payload: Any
    """Allows only this very payload."""
    approvers: Peer | Iterable[Peer] | None
    """Has each call approved by all of these, or by `approvals_needed` of them."""
    approvals_needed: int
    approve_when: str | Iterable[str] | None
    """Needs the approvers only past a threshold, such as `cents > 5000`, or past any of several."""
    overrides: bool
    """Lets it leave out the approvers, counts or conditions of a wider pattern beside it."""


class GrantOptions(TypedDict, total=False):
    key: str | None
    """Names its counts: this identity's grants with one key, in one task, share uses and budget.
    Without it, a task-bound grant continues the equal one from when the task was last opened."""
    ttl: Span | None
    """How long it lasts. A child lasts as long as its parent by default, and never longer."""
    not_before: Moment | None
    depth: int | None
    """How many more times it may be delegated. The default is none."""


class Rules(Rule, total=False):
    rules: Sequence[Rule]
    """Further patterns, each with limits of its own."""


class Terms(Rules, GrantOptions, total=False):
    """What a grant in a task takes."""


class NodeTerms(Terms, total=False):
    parent: AnyGrant | None
    """Delegates from a grant that this identity holds."""
    task: str | UUID | None
    """Binds it to a task of this identity's. With none, it is standing authority."""
    principal: str | None
    """The user for whom the task is done."""
    member: Patterns | None
    """Makes it a member grant: what its holder may serve for this identity. See `member_of`."""
    begin_tasks: bool
    """Lets that member begin tasks in this identity's name too, with all its authority."""


class TaskTerms(Rules, total=False):
    """With no rule, a task may do whatever this identity may."""

    ttl: Span | None
    """How long its authority lasts: a day by default."""
    principal: str | None
    """The user for whom it is done. This identity vouches for it."""
    under: AnyGrant | None
    """The standing grant that it draws on, where this identity is not a root itself."""


class RevokeOptions(TypedDict, total=False):
    notify: Peer | Iterable[Peer] | None
    """Peers to tell, besides audiences, holders and those that this node sent it to."""
    standing: AnyGrant | None
    """A grant that shows receivers why they should listen."""
    timeout: Span | None
    """How long to wait for receipts: ten seconds by default, and at least one for a connected peer.

    The telling goes on regardless.
    """


class Settings(TypedDict, total=False):
    listen: str | None
    """`host:port`, on UDP. Port 0 picks a free one. With none, the node only dials."""
    relay: str | Iterable[str] | None
    """A relay's URL, or several. Peers then reach the node as `ID@URL`."""
    relay_grant: AnyGrant | None
    """A grant from a key that its relays allow, if they do not allow this one."""
    relay_ca: str | PathLike[str] | None
    """A PEM file of roots to trust beside the system's, for the TLS of relays and proxies."""
    relay_only: bool
    """Keeps relayed connections on their relay, and tells peers no address of this machine."""
    monitor: str | None
    """`host:port`, on TCP, at which it answers `/metrics`, `/healthz` and `/readyz`."""
    postgres: str | None
    """The URL of a database for the log. While another node has it there, a start stands by."""
    pool: bool
    """With `postgres`: it serves and calls beside that node, in place of standing by."""
    member_of: tuple[Peer, AnyGrant] | None
    """A service's address, and a member grant from it. The node then runs as that service, with no
    log or address of its own."""
    trust: Mapping[Any, Patterns] | None
    """Each root, as a peer, with the patterns that it may grant."""
    peers: Mapping[str, Peer] | None
    """Names for peers."""
    witnesses: Iterable[Peer] | None
    """Peers that are asked for its last head before it serves, so that a snapshot is noticed."""
    max_log_size: str | int | None
    """Such as `"10GB"`, or bytes. To keep the log within it, the oldest ended work is dropped."""
    archive_to: str | PathLike[str] | None
    """A directory to which `max_log_size` moves that work, so that it drops none."""
    key: str | None
    """An Ed25519 key in PEM, such as from a secret store. None is written to the directory."""
    new_log_if_missing: bool
    """Lets a key whose log is not here begin a new one, as on a throw-away disk."""
    serves: bool
    """If false, it only calls out, and leaves requests to a later start that has the handlers."""
    handlers_at_once: int
    """4,096 by default. Further requests wait, and none is refused."""
    handlers_per_task: int
    """By default half of `handlers_at_once`, or all but one of a few."""


class Filter(TypedDict, total=False):
    task: str | UUID | None
    """A task's name or UUID."""
    originator: Peer | None
    principal: str | None
    sender: Peer | None
    receiver: Peer | None
    carrier: Peer | None
    """Whose connection brought it."""
    capability: str | None
    """A pattern."""
    grant: Grant | str | None
    """A grant or its digest, anywhere in the envelope's chains."""
    direction: Literal["in", "out"] | None
    kind: Literal["request", "reply", "cancel", "renew", "revoke"] | None
    verdict: str | None
    """`admitted`, or a refusal's code."""
    outcome: Literal["done", "failed", "cancelled", "interrupted"] | None
    since: Moment | None
    until: Moment | None
    after: int | None
    """For paging: the last position already seen."""
    before: int | None
    limit: int | None
    refused: bool
    """Only what was refused, for whatever reason."""
    where: str | list[str] | None
    """Conditions on the payload, as in a grant: `"cents > 10000"`."""
    payloads: bool
    """Gives each row its `payload`, and a failed request its `error` and `traceback`."""


def unexpected(keyword: str, options: type) -> TypeError:
    """The error for a keyword that is not among `options`, with the nearest that is."""
    known = list(options.__annotations__)
    nearest = get_close_matches(keyword.lower(), known, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"there are {', '.join(known)}"
    return TypeError(f"unexpected keyword argument {keyword!r}; {advice}")
