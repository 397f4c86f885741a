"""What `forgotten` and `recalled` entries hold."""

from typing import Annotated, Literal, NamedTuple

from .basics import Capability, Digest, EncodedVerdict, Identity, Signature, Task
from .codec import U64_MAX, between
from .envelopes import Index, Revocation
from .grants import LoneChain
from .heads import Head


class Recipient(NamedTuple):
    peer: Identity
    duty: Literal[0, 1, 2]
    standing: LoneChain | None
    until: int


class Unreceipted(NamedTuple):
    entry: Annotated[int, between(0, U64_MAX // 1000 - 1)]
    stream: Literal[0, 1, 2, 3, 4]
    offered: bool
    last_deadline: int
    envelopes: Annotated[int, between(0, 1000)]
    section_length: Annotated[int, between(0, 2**32 - 1)]
    links: tuple[int, list[tuple[Index, Digest]], list[tuple[Index, int]]] | None


class SavedCall(NamedTuple):
    position: int
    peer: Identity
    task: Task
    capability: Capability
    deadline: int
    parts: int
    cause: int | None
    started: bool | None


class SavedPeer(NamedTuple):
    identity: Identity
    head: Head | None
    addresses: list[str]
    bursts: list[Unreceipted]
    calls: list[tuple[Digest, SavedCall]]
    unended: list[tuple[int, tuple[int, int | None, list[bool]]]]

    def awaited(self) -> dict[int, int]:
        """The parts so far of each request that waits for its last reply or its ending."""
        flags = {entry: flags for entry, (_, _, flags) in self.unended}
        for burst in self.bursts:
            if burst.stream in (0, 1):
                calls = dict(burst.links[1]) if burst.links else {}
                flags.setdefault(burst.entry, [n not in calls for n in range(burst.envelopes)])
        one_way = (e * 1000 + n for e, each in flags.items() for n, it in enumerate(each) if it)
        return dict.fromkeys(one_way, 0) | {call.position: call.parts for _, call in self.calls}


class SavedTelling(NamedTuple):
    revocation: Revocation
    origin: tuple[Signature, tuple[Identity, int] | None, bool] | None
    is_planned: bool
    deliveries: list[tuple[Recipient, Literal[0, 1] | tuple[Literal[2], EncodedVerdict], bool]]


class Saved(NamedTuple):
    peers: list[SavedPeer]
    tellings: list[tuple[int, SavedTelling]]
