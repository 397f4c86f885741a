"""The requests that a node has sent, while it waits for their last replies or their endings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .basics import Verdict
from .codec import Invalid, require
from .endings import Endings, Span
from .envelopes import Frame, Header, Reply, Request
from .saved import SavedPeer


@dataclass
class Awaited:
    header: Header
    position: int
    parts: int = 0
    ended_in_entry: int | None = None


class Outbox:
    def __init__(self) -> None:
        # A call is found by its digest, and a request that wants no reply by its place.
        self._awaited: dict[bytes | tuple[bytes, int], Awaited] = {}
        self._bursts: dict[int, tuple[bytes, bytes]] = {}
        self._forgotten: set[bytes] = set()

    def send(self, entry: int, frame: Frame) -> None:
        root = frame.burst.root()
        self._bursts[entry] = frame.burst.route.receiver, root
        for index, header in enumerate(frame.headers):
            if isinstance(kind := header.own.kind, Request):
                name = header.digest if kind.wants_reply else (root, index)
                self._awaited[name] = Awaited(header, entry * 1000 + index)

    def give_up(self, is_lost: Callable[[int], bool]) -> None:
        """Stops waiting at the chosen positions."""
        self._awaited = {k: it for k, it in self._awaited.items() if not is_lost(it.position)}

    def settle(self, entry: int, verdicts: Sequence[Verdict], rules: int) -> None:
        """A receipt has come."""
        refused = {n for n, verdict in enumerate(verdicts, entry * 1000) if not verdict.is_accepted}
        self.give_up(refused.__contains__)
        if rules < 2 and entry in self._bursts:
            for index in range(len(verdicts)):
                self._awaited.pop((self._bursts[entry][1], index), None)

    def end(self, endings: Endings, settles: Sequence[tuple[int, Span]]) -> None:
        """Applies an `ended` entry, or raises and changes nothing."""
        endings.check(endings.receiver)
        ended: list[tuple[bytes, int]] = []
        for entry, span in settles:
            if entry not in self._bursts:
                raise Invalid(f"entry {entry} sent no burst")
            receiver, root = self._bursts[entry]
            holds = receiver == endings.receiver and endings.shows(root, span)
            require(holds, "endings do not show what they settle")
            ended += ((root, index) for index in span.indices)
        for place in ended:
            self._awaited.pop(place, None)

    def forget(self, peer: SavedPeer) -> None:
        self._check_saved(peer)
        self._forgotten.add(peer.identity)

    def recall(self, peer: SavedPeer) -> None:
        require(peer.identity in self._forgotten, "a recalled peer was not forgotten")
        self._check_saved(peer)
        self._forgotten.remove(peer.identity)

    def _check_saved(self, peer: SavedPeer) -> None:
        awaited = {
            it.position: it.parts
            for it in self._awaited.values()
            if it.header.route.receiver == peer.identity and it.ended_in_entry is None
        }
        require(peer.awaited() == awaited, "a saved peer has other requests")

    def admit_reply(self, header: Header, reply: Reply, entry: int, rules: int) -> Verdict | None:
        place, peer = header.extras.answers, header.route.sender
        request = self._awaited.get(place or reply.request)
        if not request or peer in self._forgotten or (place and rules < 2):
            return Verdict("unknown_request")
        if (request.header.route.receiver, request.header.digest) != (peer, reply.request):
            return Verdict("unknown_request")
        if request.ended_in_entry not in (None, entry):
            return Verdict("unknown_request")
        if header.scope[:2] != request.header.scope[:2]:
            return Verdict("wrong_task", field="task")
        if reply.part != request.parts or request.ended_in_entry is not None:
            return Verdict("conflict", field="part")
        request.parts += 1
        request.ended_in_entry = entry if reply.ending else None
        return None
