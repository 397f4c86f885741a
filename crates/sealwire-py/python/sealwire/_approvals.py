"""What waits for a person: calls, and descriptions of tools."""

from datetime import datetime

from . import _native
from ._native import ApprovalRequest
from ._pending import Pending, perform


class PendingApproval:
    """A call that waits for this node's answer, until it is answered, taken back or expires."""

    id: str
    """What `sealwire approvals` calls it."""
    request: ApprovalRequest
    """The call, with all its arguments, and who asks in whose name."""
    asked: datetime
    expires: datetime

    def __init__(self, native: _native.PendingApproval) -> None:
        self._native = native
        self.id, self.request, self.asked, self.expires = native.fields()

    def approve(self) -> Pending[None]:
        """Let exactly this call through, once. It raises `Invalid` if the call no longer waits."""
        return Pending("PendingApproval.approve", perform(self._native.approve()))

    def deny(self, reason: str = "") -> Pending[None]:
        """Stop the call for good. Its caller is told `reason`."""
        return Pending("PendingApproval.deny", perform(self._native.deny(reason)))

    def __repr__(self) -> str:
        return f"<PendingApproval {self.id}: {self.request.capability}>"


class Withheld:
    """A peer's description that no model is shown, since it has changed or has a finding."""

    id: str
    """What `sealwire approvals` calls it. It names this very text."""
    peer: str
    capability: str
    findings: list[str]
    diff: str
    """From the description that was in use, if there was one."""
    review: str
    """All of it. A line with a finding starts with `!`."""

    def __init__(self, native: _native.Withheld) -> None:
        self._native = native
        self.id, self.peer, self.capability, self.findings, self.diff, self.review = native.fields()

    def approve(self) -> Pending[None]:
        """Say that a person has read it. Tools that are asked for from now on have it."""
        return Pending("Withheld.approve", perform(self._native.approve()))

    def __repr__(self) -> str:
        return f"<Withheld {self.id}: {self.capability}>"
