"""Plain results."""

import logging
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID


class Row(NamedTuple):
    """A logged envelope, with its verdict and outcome.

    The fields of a refused envelope are only what it claimed. Bytes that were no envelope at all
    have a row too, with `None` for the header's fields.
    """

    position: int
    time: datetime
    direction: str
    kind: str | None
    sender: str | None
    receiver: str | None
    originator: str | None
    task: UUID | None
    capability: str | None
    sequence: int | None
    root: str | None
    grant: str | None
    """The digest of its chain's last link."""
    cause: str | None
    """The digest of the envelope that caused it."""
    verdict: str | None
    """`admitted` or a code. For a sent envelope, `None` until its receipt comes."""
    outcome: str | None
    digest: str
    principal: str | None
    carrier: str | None
    """Whose connection brought it."""
    key: str | None
    deadline: datetime | None
    about: int | None
    """The position of the envelope that it repeats, answers, cancels or renews, or its cause."""
    link: int | None
    field: str | None
    loss: str | None
    """`undelivered` or `unknown`, once its sender has given up."""
    payload_bytes: int | None
    stopped_by: str | None = None
    """Why it was `cancelled`: `cancel`, `revocation`, `deadline` or `expiry`."""
    safe_to_retry: bool = False
    """Whether it ended with no effect, as when it was dropped before its handler began."""
    member: str | None = None
    """The member that was last given a received request, or the remote one that had one sent."""
    member_key: str | None = None
    """That member's own key, if it is remote."""
    task_name: str | None = None
    """Its task's name, if a log that was read has it. Only the originator's does."""
    node: str | None = None
    """Whose log it is from."""
    has_payload: bool = False
    """Whether payloads were asked for, and its own is still there."""
    payload: Any = None
    error: str | None = None
    """What the caller of a failed request was told. It comes only with payloads."""
    traceback: str | None = None
    """What its handler kept from the caller. It comes only with payloads, in the receiver's log."""


class Rows(list[Row]):
    """The answer to a query."""

    warnings: list[str]
    """Why it may lack envelopes, as when they are archived. Each has gone to `logging` too."""

    def __init__(self, rows: Iterable[Row] = (), warnings: Iterable[str] = ()) -> None:
        super().__init__(rows)
        self.warnings = list(warnings)

    @classmethod
    def _of(cls, found: tuple[list[Any], list[str]]) -> "Rows":
        for warning in found[1]:
            logging.getLogger("sealwire.audit").warning("%s", warning)
        return cls(map(Row._make, found[0]), found[1])


class Ending(NamedTuple):
    """How an admitted request ended."""

    outcome: str
    """`done`, `failed`, `cancelled` or `interrupted`."""
    stopped_by: str | None
    """Why it was `cancelled`: `cancel`, `revocation`, `deadline` or `expiry`."""
    safe_to_retry: bool
    """Whether it had no effect, so that its key, uses, budget and approvals are free again."""
    detail: Any
    """The message or data that its handler gave, if it `failed`."""


class _RevocationFields(NamedTuple):
    target: str
    receipted: list[str]
    """Peers that have logged it, and passed it on if they had to."""
    pending: list[str]
    """Peers that may still admit what it names, or have yet to reach one that may."""
    refused: dict[str, str]
    """Peers that saw no standing for it, each with its verdict."""


class Revocation(_RevocationFields):
    """How far a revocation has got. It unpacks as `target, receipted, pending, refused`."""

    signer: str
    """Whose it is. A node also lists those that it passes on."""
    passing_on: list[str]
    """Those of `pending` that have logged it, and are passing it on."""
    may_hold_elsewhere: bool
    """It ends a grant with no audience, which a holder that lies can use at receivers unknown."""

    def __new__(
        cls,
        target: str,
        receipted: list[str],
        pending: list[str],
        refused: dict[str, str],
        signer: str = "",
        passing_on: Iterable[str] = (),
        may_hold_elsewhere: bool = False,
    ) -> "Revocation":
        revocation = super().__new__(cls, target, receipted, pending, refused)
        revocation.signer = signer
        revocation.passing_on = list(passing_on)
        revocation.may_hold_elsewhere = may_hold_elsewhere
        return revocation

    def __repr__(self) -> str:
        fields = self._asdict() | vars(self)
        return f"Revocation({', '.join(f'{name}={value!r}' for name, value in fields.items())})"


class Remaining(NamedTuple):
    """What is left of one counted rule."""

    link: int
    """Counted from 0 at the root."""
    pattern: str
    uses: int | None
    budget: tuple[str, int] | None
    """The budget's field, and the amount left."""


class Remnant(NamedTuple):
    """Something that an erasure had to leave."""

    kind: str
    """`condition`, `principal`, `key` or `archived`."""
    field: str | None
    """The argument that a condition is on."""
    count: int  # type: ignore[assignment]
    """How many envelopes hold it, or how many entries are archived."""


class _ErasedCounts(NamedTuple):
    payloads: int
    in_use: int
    """Payloads that stay for now: those of open requests, and those that have no receipt yet."""


class Erased(_ErasedCounts):
    """What an erasure did. It unpacks as `payloads, in_use`."""

    left: tuple[Remnant, ...] = ()
    """What no erasure can remove from the envelopes that it named."""

    def __new__(
        cls, payloads: int, in_use: int, left: Iterable[tuple[str, str | None, int]] = ()
    ) -> "Erased":
        erased = super().__new__(cls, payloads, in_use)
        erased.left = tuple(map(Remnant._make, left))
        return erased

    def __repr__(self) -> str:
        return f"Erased(payloads={self.payloads}, in_use={self.in_use}, left={self.left})"
