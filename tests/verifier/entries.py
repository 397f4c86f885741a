"""A log's entries and their leaves."""

from typing import Annotated, Literal, NamedTuple

from .basics import Bytes16, Digest, EncodedVerdict, Identity, Name, Pattern, Task
from .codec import encode, sized
from .crypto import sha256
from .endings import Endings, FittingSpan
from .envelopes import Burst, Ending, Revocation, Target
from .extensions import Extensions, Skipped, critical_only, known
from .grants import Group, LoneChain
from .heads import Head, Leaf, Receipt
from .saved import Recipient, Saved

About = Annotated[list[int | None], sized(1)]
Part = tuple[int, int]
Latest = list[tuple[Bytes16, int]]


class Judgement(NamedTuple):
    stale: int
    verdicts: Annotated[list[EncodedVerdict], sized(1)]
    about: About
    counts: Latest
    shows_standing: bool
    extensions: Annotated[Extensions, known(1, Annotated[bool, bool]), critical_only(1)] = ()

    @property
    def binds_task_keys(self) -> bool:
        return 1 in dict(self.extensions)


class Received(NamedTuple):
    carrier: Identity
    burst: Burst
    judgement: Judgement


class Sent(NamedTuple):
    burst: Burst
    offered: bool
    about: About


MemberId = Annotated[bytes, sized(8, 8)]


class Member(NamedTuple):
    id: MemberId
    role: Literal[0, 1, 2, 3]
    process: str
    handlers: list[tuple[Pattern, bool, bool]]
    roots: list[tuple[Identity, Pattern]]
    grant: LoneChain | None
    extensions: Extensions = ()


class Summary(NamedTuple):
    part: Part
    leaf: Leaf
    latest: Latest
    postings: list[Bytes16]
    peer: Identity | None


Event = (
    tuple[Literal[0], Identity, Bytes16, bool]  # born
    | tuple[Literal[1, 41], list[Pattern]]  # started, serves
    | tuple[Literal[2], list[tuple[Identity, Pattern]]]  # trusted
    | tuple[Literal[3, 14, 17, 19], int]  # clock-stepped, reopened, strangers-dropped, retained
    | tuple[Literal[4], Received]
    | tuple[Literal[5], Identity, EncodedVerdict, Digest]  # garbled
    | tuple[Literal[6], Sent]
    | tuple[Literal[7], Identity, list[str]]  # addressed
    | tuple[Literal[8, 16], Head]  # linked, forked
    | tuple[Literal[9], Receipt, Annotated[list[int], sized(1)]]  # receipted
    | tuple[Literal[10, 33], list[int]]  # claimed, released
    | tuple[Literal[11], list[tuple[int, Ending]]]  # finished
    | tuple[  # abandoned
        Literal[12], Identity, list[tuple[int, Literal[0, 1]]], list[tuple[int, Digest]]
    ]
    | tuple[Literal[13], Target, LoneChain | None, list[Identity]]  # revoked
    | tuple[Literal[15], Identity, Head]  # rolled-back
    | tuple[Literal[18], list[tuple[int, list[int]]]]  # erased
    | tuple[Literal[20], Part, Digest]  # archived
    | tuple[Literal[21], Summary]
    | tuple[Literal[22], Name, str, int]  # set
    | tuple[Literal[23], Literal[0, 1, 2]]  # rules
    | tuple[Literal[24], bool]  # restored
    | tuple[Literal[25], list[int], Latest]  # refunded
    | tuple[Literal[26], Revocation, list[Recipient]]  # telling
    | tuple[Literal[27], Identity, Revocation]  # passed-on
    | tuple[Literal[28], tuple[list[Group], list[tuple[Identity, Digest]]]]  # issued
    | tuple[Literal[29], Skipped]
    | tuple[Literal[30], list[tuple[Identity, Pattern]], list[tuple[Identity, Pattern]]]  # listed
    | tuple[Literal[31], Endings, list[tuple[int, FittingSpan]]]  # ended
    | tuple[Literal[32], Identity, list[int]]  # unheard
    | tuple[Literal[34, 35], Saved]  # forgotten, recalled
    | tuple[Literal[36], int, Latest]  # revived
    | tuple[Literal[37], Member]  # joined
    | tuple[Literal[38], MemberId]  # left
    | tuple[Literal[39, 40], tuple[MemberId, Identity | None], list[int]]  # assigned, called
    | tuple[Literal[42], list[tuple[Digest, int, MemberId, list[int]]]]  # lent
    | tuple[Literal[43], Annotated[list[tuple[Task, int | None, Digest]], sized(1, 1000)]]  # noted
)


class Entry(NamedTuple):
    time: int
    event: Event

    def leaf(self) -> Leaf:
        body, entry_hash = self.event[1], sha256(encode(self))
        if isinstance(body, Summary):
            return body.leaf
        root = body.burst.root() if isinstance(body, Received | Sent) else None
        verdicts = body.judgement.verdicts if isinstance(body, Received) else []
        return Leaf(self.time, root, verdicts, entry_hash)
