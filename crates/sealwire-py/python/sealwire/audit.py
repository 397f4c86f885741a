"""Who caused an action, under whose authority, and whether the logs are whole.

Wherever a log is asked for, give a `Log`, a `Node`, or the path of a node's directory or export.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self, TypeAlias, Unpack
from uuid import UUID

from . import _native
from ._errors import Invalid
from ._node import Node
from ._options import AnyGrant, Filter, Peer
from ._pending import Pending, perform
from ._records import Row, Rows

__all__ = [
    "Details",
    "Evidence",
    "Finding",
    "Log",
    "Report",
    "Step",
    "Trace",
    "evidence",
    "query",
    "show",
    "trace",
    "verify",
]

Path: TypeAlias = str | os.PathLike[str]


class Log:
    """One node's log, running or not. Reading never changes it.

    `archives` names the directories to which its old entries were moved, to read those too.
    """

    def __init__(self, source: Node | Path, *, archives: Path | Iterable[Path] = ()) -> None:
        folders = [archives] if isinstance(archives, str | os.PathLike) else [*archives]
        if not isinstance(source, Node):
            self._native = _native.Source(source, folders)
        elif source.is_running or source.directory is None:
            self._native = _native.Source.of(source._node, folders)
        else:
            self._native = _native.Source(source.directory, folders)

    @classmethod
    def remote(cls, auditor: Node, peer: Peer, grant: AnyGrant | None = None) -> Self:
        """The log of `peer`, read over the network under a grant for `sealwire.audit.*`.

        With no grant, `peer` must trust `auditor` itself for that.
        """
        log = cls.__new__(cls)
        log._native = _native.Source.remote(auditor._node, peer, grant)
        return log

    def query(self, **conditions: Unpack[Filter]) -> Pending[Rows]:
        """The logged envelopes that meet every condition, oldest first."""
        return query(self, **conditions)

    def __repr__(self) -> str:
        return f"<Log {self._native.name()}>"


AnyLog: TypeAlias = Log | Node | Path


class Finding(NamedTuple):
    """Something that an auditor should know of one log."""

    severity: str
    """`alarm`, `gap` or `note`."""
    kind: str
    node: str | None
    entry: int | None
    witness: str | None
    """Whose log holds the proof."""
    text: str
    """It may quote a peer."""


class Report(NamedTuple):
    """What verifying found. It is true only if it is both sound and complete."""

    is_sound: bool
    """Whether there is no alarm."""
    is_complete: bool
    """Whether every log could be read, and every node that took part is among them."""
    findings: list[Finding]

    def __bool__(self) -> bool:
        return self.is_sound and self.is_complete


class Step(NamedTuple):
    """One envelope, with all that the logs say of it."""

    depth: int
    """How many of its ancestors are in the trace."""
    kind: str
    sender: str
    receiver: str
    capability: str
    verdict: str | None
    outcome: str | None
    is_authentic: bool
    """False for a forgery, whose fields are only what it claimed."""
    task: UUID
    originator: str
    principal: str | None
    key: str | None
    sent: datetime
    digest: str
    parent: str | None
    """The digest of the request that it answers, cancels or renews, or that caused it."""
    grants: list[dict[str, Any]]
    """From the root down to the sender, each with its `issuer`, `holder` and `rules`."""
    approvals: list[dict[str, Any]]
    sightings: list[dict[str, Any]]
    """Each time that a log took it in, with the `node`, `position`, `verdict` and `members`."""
    has_payload: bool
    """Only a trace or evidence that was asked for with payloads has them."""
    payload: Any
    task_name: str | None = None
    """If the originator's log was read and has it."""
    traceback: str | None = None
    """What a failed handler kept from its caller. Only a trace with payloads has it."""


@dataclass(frozen=True)
class Details:
    """All that one log says of one envelope. Printing it gives what `sealwire log show` does."""

    row: Row
    summary: str
    """What became of it, in a sentence or two."""
    refusal: dict[str, Any] | None
    """Its `reason` and `hint`, the failing `link` of its grants, and the `failing` limits."""
    step: Step | None
    """Its grants and approvals. `None` for bytes that were no envelope."""
    replies: list[Row]
    """The first hundred, and the last."""
    replies_left_out: int
    warnings: list[str]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


class Trace(NamedTuple):
    """A task's envelopes as a tree, depth first."""

    steps: list[Step]
    warnings: list[str]
    """Logs that could not be read or proven, and parts that are missing."""


class Evidence:
    """Proof of a task's envelopes that anyone can check offline. It shows that they happened, not
    that nothing else did.

    `str(evidence)` is what to save or send. `Evidence(text)` reads that and checks all of it.
    """

    def __init__(self, text: str) -> None:
        self._native = _native.Evidence(text)

    @property
    def trace(self) -> Trace:
        """What it proves."""
        return _trace(self._native.trace())

    @property
    def disclosure(self) -> dict[str, Any]:
        """What its reader learns: the `identities`, `capabilities`, `payloads` and so on."""
        return self._native.disclosure()

    def __str__(self) -> str:
        return self._native.text()

    def __repr__(self) -> str:
        return f"<Evidence of {self.disclosure['envelopes']} envelopes>"


def query(*logs: AnyLog, **conditions: Unpack[Filter]) -> Pending[Rows]:
    """The envelopes in all the logs that meet every condition, in the order of their clocks."""
    return Pending("query", perform(_native.query(_sources(logs), conditions), Rows._of))


def show(
    position: int,
    log: AnyLog,
    *others: AnyLog,
    task: str | UUID | None = None,
    payloads: bool = True,
) -> Pending[Details]:
    """The envelope at `position` of `log`, with its arguments, replies and error.

    The `others` name its task and its parties. A grant for one task needs `task`.
    """

    def details(found: tuple[list[Any], list[Any], str]) -> Details:
        row, *replies = map(Row._make, found[0])
        summary, refusal, step, left_out, warnings = found[1]
        step = step and _step(step)
        return Details(row, summary, refusal, step, replies, left_out, warnings, found[2])

    conditions = {"task": task, "payloads": payloads}
    showing = _native.show(position, _sources([log, *others]), conditions)
    return Pending("show", perform(showing, details))


def verify(*logs: AnyLog) -> Pending[Report]:
    """Verify each log, and match each head and receipt in one to the log that it came from."""

    def report(found: tuple[bool, bool, list[dict[str, Any]]]) -> Report:
        findings = [Finding._make(map(it.__getitem__, Finding._fields)) for it in found[2]]
        return Report(found[0], found[1], findings)

    return Pending("verify", perform(_native.verify(_sources(logs)), report))


def trace(task: str | UUID, *logs: AnyLog, with_payloads: bool = False) -> Pending[Trace]:
    """Trace a task, by its name or UUID, with the requests that caused it or that it caused."""
    return Pending("trace", perform(_native.trace(task, _sources(logs), with_payloads), _trace))


def evidence(task: str | UUID, *logs: AnyLog, with_payloads: bool = False) -> Pending[Evidence]:
    """Gather all that the logs hold of a task."""

    def wrap(native: _native.Evidence) -> Evidence:
        gathered = Evidence.__new__(Evidence)
        gathered._native = native
        return gathered

    gathering = _native.gather(task, _sources(logs), with_payloads)
    return Pending("evidence", perform(gathering, wrap))


def _sources(logs: Iterable[AnyLog]) -> list[_native.Source]:
    sources = [(log if isinstance(log, Log) else Log(log))._native for log in logs]
    if not sources:
        raise Invalid("name at least one log")
    return sources


def _trace(fields: dict[str, Any]) -> Trace:
    return Trace([_step(step) for step in fields["steps"]], fields["warnings"])


def _step(fields: dict[str, Any]) -> Step:
    text = fields.get("payload", "null")
    fields |= {
        "task": UUID(fields["task"]),
        "sent": datetime.fromisoformat(fields["sent"]),
        "has_payload": "payload" in fields,
        "payload": bytes.fromhex(text[4:]) if text.startswith("hex:") else json.loads(text),
    }
    return Step._make(map(fields.get, Step._fields))
