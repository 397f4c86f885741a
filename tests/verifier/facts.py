"""The facts that an entry adds to a log's index."""

from collections.abc import Iterable
from typing import Any

from .basics import Verdict
from .crypto import sha256
from .entries import Entry, Received, Sent, Summary
from .envelopes import Burst, Header, Reply, Request
from .grants import Bundle

ARCHIVED, RETAINED = b"archived entries", b"payloads kept at"
BORN = b"log id begins at"


class Facts:
    def __init__(self, entry: Entry, number: int) -> None:
        self.latest: dict[bytes, int] = {}
        self.postings: set[bytes] = set()
        event: tuple[Any, ...] = entry.event
        match event:
            case (0, _, _, _):
                self.latest[BORN] = number
            case (4, Received() as received):
                self._add_received(received, number)
            case (6, Sent() as sent):
                self._add_sent(sent, number)
            case (9, _, settles):
                self._follow(settles)
            case (10, positions):
                self._follow(position // 1000 for position in positions)
            case (11, requests):
                self._follow(position // 1000 for position, _ in requests)
            case (12, _, bursts, calls):
                self._follow(sent for sent, _ in bursts)
                self._follow(position // 1000 for position, _ in calls)
            case (14, position):
                self._follow([position // 1000])
            case (19, first_kept):
                self.latest[RETAINED] = first_kept
            case (20, (_, end), _):
                self.latest[ARCHIVED] = end
            case (21, Summary() as summary):
                self.latest.update(summary.latest)
                self.latest[ARCHIVED] = summary.part[1]
                self.postings.update(summary.postings)
            case (22, register, _, _):
                self.latest[_fact(b"R", register.encode())] = number
            case (25, _, totals):
                self.latest.update((_fact(b"B", count), total) for count, total in totals)
            case (28, (groups, _)):
                links = Bundle(groups).links
                self.postings.update(digest[:16] for digest in links)
                tasks = (link.task for link in links.values() if link.task)
                self.postings.update(_fact(b"T", task.uuid) for task in tasks)

    def _add_received(self, received: Received, number: int) -> None:
        burst, judgement = received.burst, received.judgement
        self._add_burst(burst, judgement.about)
        self.latest.update(judgement.counts)
        run, stream = burst.route.lane
        lane = burst.route.sender + run + bytes([stream])
        keyed_by = b"K" if judgement.binds_task_keys else b"I" + burst.route.sender
        for index, header in list(enumerate(burst.headers()))[judgement.stale :]:
            self.latest[_fact(b"L", lane)] = header.sequence
            self.postings.add(_fact(b"N", lane, (header.sequence // 4096).to_bytes(8)))
            if Verdict.of(judgement.verdicts[index]).code == "admitted":
                self._add_key(keyed_by, header, number * 1000 + index)

    def _add_sent(self, sent: Sent, number: int) -> None:
        self._add_burst(sent.burst, sent.about)
        for index, header in enumerate(sent.burst.headers()):
            self._add_key(b"O" + header.route.receiver, header, number * 1000 + index)

    def _add_burst(self, burst: Burst, about: list[int | None]) -> None:
        self.postings.update(digest[:16] for digest in Bundle(burst.grants).links)
        self.postings.update(_fact(b"T", scope.task.uuid) for scope in burst.scopes)
        for (_, own), position in zip(burst.envelopes, about, strict=True):
            if position is not None and isinstance(own.kind, Request):
                self.postings.add(_fact(b"E", (position // 1000).to_bytes(8)))
            elif position is not None and isinstance(own.kind, Reply):
                self._follow([position // 1000])

    def _add_key(self, prefix: bytes, header: Header, position: int) -> None:
        if header.extras.key is not None:
            self.latest[_fact(prefix, *header.scope.task, header.extras.key.encode())] = position

    def _follow(self, entries: Iterable[int]) -> None:
        self.postings.update(_fact(b"F", entry.to_bytes(8)) for entry in entries)


def _fact(*parts: bytes) -> bytes:
    return sha256(*parts)[:16]
