"""A receiver's signed word on how requests that want no reply have ended."""

from itertools import pairwise
from typing import Annotated, NamedTuple

from .basics import Digest, Identity, Signature
from .codec import encode, require, sized
from .crypto import is_signed, sha256
from .envelopes import Ending


class Span(NamedTuple):
    first: int
    length: int
    ending: Ending

    @property
    def indices(self) -> range:
        return range(self.first, self.first + self.length)

    def covers(self, other: "Span") -> bool:
        is_within = self.first <= other.first and other.indices.stop <= self.indices.stop
        return is_within and self.ending == other.ending


def _are_in_order(spans: list[Span]) -> bool:
    return all(a.indices.stop <= b.first for a, b in pairwise(spans))


FittingSpan = Annotated[Span, lambda span: span.length > 0 and span.indices.stop <= 1000]
Spans = Annotated[list[FittingSpan], sized(1), _are_in_order]


class Endings(NamedTuple):
    receiver: Identity
    bursts: Annotated[list[tuple[Digest, Spans]], sized(0, 256)]
    signature: Signature

    @property
    def signed(self) -> bytes:
        return b"sealwire endings 1\0" + sha256(encode(self.bursts))

    def check(self, peer: bytes) -> None:
        holds = self.receiver == peer and is_signed(peer, self.signature, self.signed)
        require(holds, "endings are not signed by their receiver")

    def shows(self, root: bytes, span: Span) -> bool:
        said = (each for named, spans in self.bursts if named == root for each in spans)
        return any(each.covers(span) for each in said)
