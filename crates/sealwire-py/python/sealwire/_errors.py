"""What can go wrong, sorted by whether anything ran and whose turn it is."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._calls import CallHandle
    from ._native import ApprovalRequest
    from ._records import Revocation


class Error(Exception):
    """The base of all that Sealwire raises."""


class Refused(Error):
    """The receiver's final "no". Nothing ran."""

    code: str
    """The verdict's stable code, such as `constraint_failed`."""
    reason: str
    hint: str
    link: int | None
    """The grant that failed, counted from 0 at the root."""
    field: str | None
    """The argument or header field that failed."""
    gap: timedelta | None
    """How far the receiver's clock was from the time that failed."""
    left: int | None
    """For `exhausted`, what was left of the budget that `field` names."""


class ApprovalRequired(Refused):
    """The call needs approval. Call with `wait_for_approval=`, or have `request` approved and
    call with `approvals=`.
    """

    request: ApprovalRequest


class ApprovalDenied(Refused):
    """An approver said no. A call with the same key and arguments gets the same answer."""

    approver: str
    denial: str
    """The approver's own reason, which may be empty."""


class ApprovalExpired(Refused):
    """Too few approvers answered in time. Repeating the call asks them again."""


class Failed(Error):
    """The handler ran, and this is its answer."""

    detail: Any
    """The message or data that the handler gave."""
    safe_to_retry: bool
    """Whether it had no effect, so that its key, uses, budget and approvals are free again."""


class Cancelled(Error):
    """A cancel, a revocation or the deadline stopped the request."""

    stopped_by: str | None = None
    """`cancel`, `revocation`, `deadline`, or `expiry` of its grant while it was queued."""
    safe_to_retry: bool = False
    """Whether its handler never began, so that its key and counts are free again."""


class Interrupted(Error):
    """The receiver stopped while the handler ran, so it may have had its effects, or some."""


class Undelivered(Error):
    """The request never left, and never will."""


class Unknown(Error):
    """The request may have run. Ask again with `call.reply()`."""

    call: CallHandle

    def __reduce__(self) -> tuple[type[Unknown], tuple[Any, ...]]:
        # The handle is of no use in another process.
        return type(self), self.args


class RevocationIncomplete(Error):
    """A revocation binds this node, but not all who must have it do.

    The node goes on telling them while it runs, also after a restart.
    """

    revocation: Revocation
    """How far it has got."""


class Invalid(Error, ValueError):
    """An argument or a setting is wrong. The message says how."""


class IssueError(Invalid):
    """A grant would be wider than its parent, or no call could satisfy it."""


class PayloadError(Invalid):
    """A value cannot be carried, or does not fit the type that was declared."""

    field: str = ""
    """Where the fault is, such as `items[2].price`. Empty for the value as a whole."""


class LogError(Error):
    """This node's log failed. Repeat a request only with its idempotency key."""


class Stopped(Error):
    """This node is not running. A request that it had logged is sent at its next start."""


class IoError(Error, OSError):
    """A file or an address could not be used."""


class HandlerError(Exception):
    """Raise it in a handler to give the caller `detail`: a message, or any payload.

    Of other exceptions the caller learns only the class's name, unless one is the refusal or
    failure of a call under a grant that the caller delegated.

    `safe_to_retry` promises that the handler had no effect, which frees its idempotency key and
    gives back its uses, budget and approvals.
    """

    def __init__(self, detail: Any, *, safe_to_retry: bool = False) -> None:
        super().__init__(detail)
        self.detail = detail
        self.safe_to_retry = safe_to_retry
