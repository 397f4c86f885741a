"""Signed, authorized and durably logged messages between agents.

Start with `Node`. Whatever waits is a `Pending`: await it, or block on it with `.wait()`.
"""

from ._approvals import PendingApproval, Withheld
from ._calls import CallHandle, Replies
from ._errors import (
    ApprovalDenied,
    ApprovalExpired,
    ApprovalRequired,
    Cancelled,
    Error,
    Failed,
    HandlerError,
    Interrupted,
    Invalid,
    IoError,
    IssueError,
    LogError,
    PayloadError,
    Refused,
    RevocationIncomplete,
    Stopped,
    Undelivered,
    Unknown,
)
from ._native import VERSION as __version__
from ._native import ApprovalRequest, Draft, Grant
from ._node import Node
from ._options import Rule
from ._pending import Pending
from ._records import Ending, Erased, Remaining, Remnant, Revocation, Row, Rows
from ._request import Request
from ._status import (
    Backlog,
    DiskStatus,
    MemberStatus,
    PeerStatus,
    RelayStatus,
    StandingGrant,
    Status,
)
from ._task import Task
from ._tools import Capability, Paused, Tool, ToolResult, Tools

__all__ = [
    "ApprovalDenied",
    "ApprovalExpired",
    "ApprovalRequest",
    "ApprovalRequired",
    "Backlog",
    "CallHandle",
    "Cancelled",
    "Capability",
    "DiskStatus",
    "Draft",
    "Ending",
    "Erased",
    "Error",
    "Failed",
    "Grant",
    "HandlerError",
    "Interrupted",
    "Invalid",
    "IoError",
    "IssueError",
    "LogError",
    "MemberStatus",
    "Node",
    "Paused",
    "PayloadError",
    "PeerStatus",
    "Pending",
    "PendingApproval",
    "Refused",
    "RelayStatus",
    "Remaining",
    "Remnant",
    "Replies",
    "Request",
    "Revocation",
    "RevocationIncomplete",
    "Row",
    "Rows",
    "Rule",
    "StandingGrant",
    "Status",
    "Stopped",
    "Task",
    "Tool",
    "ToolResult",
    "Tools",
    "Undelivered",
    "Unknown",
    "Withheld",
    "__version__",
]

# Tracebacks and reprs then give the name that users import.
for _name in __all__:
    if getattr(globals()[_name], "__module__", "").startswith("sealwire._"):
        globals()[_name].__module__ = __name__
