"""How a node is doing."""

from datetime import datetime
from typing import Any, NamedTuple


class Backlog(NamedTuple):
    """Work that has not ended."""

    queued: int
    """Admitted requests whose handlers have not started."""
    running: int
    unreceipted: int
    """Sent envelopes that have no receipt."""
    calls: int
    """Sent requests that wait for their last reply."""
    revocations: int
    """This node's revocations, once for each peer that has yet to receipt one."""
    unended: int
    """Sends and posts that were admitted, and have not been heard to end."""


class DiskStatus(NamedTuple):
    """The disk that holds a node's log."""

    capacity_bytes: int
    free_bytes: int
    reserve_bytes: int
    """What the node holds back for endings and for archiving."""
    is_low: bool
    """Whether less is free than both a fifth of the disk and 5 GiB, or the log is near
    `max_log_size` and cannot be trimmed."""
    log_bytes: int | None
    """What the log takes of it. Only a node with `max_log_size` measures that."""
    max_log_bytes: int | None
    """That setting."""


class PeerStatus(NamedTuple):
    """A peer that has a name, a connection, or a place in the log."""

    identity: str
    name: str | None
    connected: str | None
    """The other end of its connection, if it has one."""
    round_trip_seconds: float | None
    clock_ahead_seconds: float | None
    """How far its clock was ahead at its last receipt, less the time that this took to come."""
    head_size: int | None
    """The size of the last head of its log that this node holds."""
    backlog: Backlog
    trouble: str | None
    """Why it cannot be reached, while this node tries to. It may quote the peer."""
    witnessed_size: int | None
    """For a witness that has answered, the size of the last head of this node's that it holds."""
    path: str | None
    """`direct` or `relay`, while it is connected."""
    relay: str | None
    """The relay's URL, while that is the path. `connected` is then the relay, or a proxy."""


class RelayStatus(NamedTuple):
    """One of a node's own relays, at which peers reach it as `ID@url`."""

    url: str
    is_connected: bool
    trouble: str | None
    """Why it is not, once an attempt has failed. It may quote the relay."""


class MemberStatus(NamedTuple):
    """One process of a service."""

    id: str
    """By which the log's rows name it."""
    role: str
    """`holder`, which has the log, or `local`, `replica` or `remote`."""
    state: str
    """`serving`, `calling`, `draining` or `away`."""
    process: str
    """Its host and process id, by its own word."""
    key: str | None
    """The own key of a remote one."""
    expires: datetime | None
    """When a remote one's member grant ends."""
    handlers: list[str]
    running: int
    handled: int
    """The requests that have ended in it since the log last changed hands."""


class StandingGrant(NamedTuple):
    """A standing grant that this node holds, and has opened a task or issued a grant under."""

    digest: str
    issuer: str
    patterns: list[str]
    expires: datetime
    seconds_left: float
    """Negative once it has expired."""
    needs_renewal: bool
    """Whether it is in the last third of its life, with 30 days left at most, or has expired."""


class Status(NamedTuple):
    """A node's state, head, backlog and peers."""

    identity: str
    state: str
    """`serving`, `calling`, `out_of_room`, `awaiting_witnesses`, `draining`, `rolled_back` or
    `starting`."""
    address: str | None
    monitor: str | None
    """Where it answers HTTP for metrics, health and readiness."""
    log: str
    entries: int
    head_size: int
    head_root: str | None
    backlog: Backlog
    peers: list[PeerStatus]
    awaited_witnesses: list[str]
    """The witnesses that it waits for before it serves."""
    shortage: str | None
    """What it lacks, while it is `out_of_room`."""
    disk: DiskStatus | None
    """`None` for a log in PostgreSQL."""
    standing_grants: list[StandingGrant]
    """Those that it works under, the first to expire first. One that was renewed is left out."""
    members: list[MemberStatus]
    """The processes that serve or call as this node."""
    relays: list[RelayStatus]
    """The relays at which it is to be reachable."""


def read_status(fields: dict[str, Any]) -> Status:
    for each in fields, *fields["peers"]:
        each["backlog"] = Backlog(**each["backlog"])
    fields["peers"] = [PeerStatus(**peer) for peer in fields["peers"]]
    fields["relays"] = [RelayStatus(**relay) for relay in fields["relays"]]
    fields["disk"] = fields["disk"] and DiskStatus(**fields["disk"])
    fields["standing_grants"] = [
        StandingGrant(**grant | {"expires": datetime.fromisoformat(grant["expires"])})
        for grant in fields["standing_grants"]
    ]
    for member in fields["members"]:
        member["expires"] = member["expires"] and datetime.fromisoformat(member["expires"])
    fields["members"] = [MemberStatus(**member) for member in fields["members"]]
    return Status(**fields)
