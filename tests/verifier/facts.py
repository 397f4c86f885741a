"""The facts that an entry adds to a log's index."""

from collections.abc import Iterable
from typing import Any

from .basics import Verdict
from .codec import encode
from .crypto import sha256
from .entries import Entry, Received, Sent, Summary
from .envelopes import Burst, Header, Reply, Request, Revoke, Target
from .grants import Bundle
from .saved import Saved

ARCHIVED, RETAINED = b"archived entries", b"payloads kept at"
BORN, FORGOTTEN_TELLINGS = b"log id begins at", b"tellings forgot."
BROAD_TELLINGS = b"broad forgotten."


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
            case (10 | 33, positions) | (32 | 39 | 40, _, positions):
                self._follow(position // 1000 for position in positions)
            case (11, requests):
                self._follow(position // 1000 for position, _ in requests)
            case (12, _, bursts, calls):
                self._follow(sent for sent, _ in bursts)
                self._follow(position // 1000 for position, _ in calls)
            case (13, target, _, _):
                self._add_revocation(target, None, number)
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
            case (26, (target, signer), _):
                self._add_revocation(target, signer, number)
            case (28, (groups, _)):
                links = Bundle(groups).links
                self.postings.update(digest[:16] for digest in links)
                tasks = (link.task for link in links.values() if link.task)
                self.postings.update(_fact(b"T", task.uuid) for task in tasks)
            case (31, _, settles):
                self._follow(sent for sent, _ in settles)
            case (34, Saved() as saved):
                self._add_forgotten(saved, number, entry.time)
            case (36, position, counts):
                self._follow([position // 1000])
                self.latest.update(counts)

    def _add_received(self, received: Received, number: int) -> None:
        burst, judgement = received.burst, received.judgement
        self._add_burst(burst, judgement.about)
        self.latest.update(judgement.counts)
        run, stream = burst.route.lane
        lane = burst.route.sender + run + bytes([stream])
        keyed_by = b"K" if judgement.binds_task_keys else b"I" + burst.route.sender
        accepted = []
        for index, header in list(enumerate(burst.headers()))[judgement.stale :]:
            self.latest[_fact(b"L", lane)] = header.sequence
            self.postings.add(_fact(b"N", lane, (header.sequence // 4096).to_bytes(8)))
            verdict = Verdict.of(judgement.verdicts[index])
            if verdict.code == "admitted":
                self._add_key(keyed_by, header, number * 1000 + index)
            if verdict.is_accepted:
                accepted.append((header, judgement.about[index]))
                if isinstance(kind := header.own.kind, Revoke):
                    self._add_revocation(kind.target, header.signer, number)
        self._add_replies(accepted, number)

    def _add_sent(self, sent: Sent, number: int) -> None:
        self._add_burst(sent.burst, sent.about)
        headers = sent.burst.headers()
        for index, header in enumerate(headers):
            self._add_key(b"O" + header.route.receiver, header, number * 1000 + index)
        self._add_replies(zip(headers, sent.about, strict=True), number)
        if any(header.own.kind == (0, False) for header in headers):
            self.latest[_fact(b"Y", sent.burst.root())] = number

    def _add_replies(self, envelopes: Iterable[tuple[Header, int | None]], number: int) -> None:
        endings = []
        for header, position in envelopes:
            if position is not None and isinstance(kind := header.own.kind, Reply):
                self._follow([position // 1000])
                endings.append(kind.ending)
        if endings and not any(endings):
            self.latest[_fact(b"P", number.to_bytes(8))] = 1

    def _add_revocation(self, target: Target, signer: bytes | None, number: int) -> None:
        self.latest[_fact(b"V", encode(target))] = number
        self.latest[_fact(b"W", encode((target, signer)))] = number

    def _add_forgotten(self, saved: Saved, number: int, time: int) -> None:
        for peer in saved.peers:
            self.latest[_fact(b"G", peer.identity)] = number
            if peer.addresses:
                self.latest[_fact(b"A", peer.identity)] = number
        for _, telling in saved.tellings:
            self.postings.add(FORGOTTEN_TELLINGS)
            self.latest[_fact(b"H", encode(telling.revocation))] = number
            target, signer = telling.revocation
            is_broad = target[0] == 2 or (target[0] == 1 and target[1][0] != signer)
            if is_broad:
                self.postings.add(BROAD_TELLINGS)
            told = (it for it, _, _ in telling.deliveries if is_broad or it.until > time)
            self.postings.update(_fact(b"D", recipient.peer) for recipient in told)

    def _add_burst(self, burst: Burst, about: list[int | None]) -> None:
        self.postings.update(digest[:16] for digest in Bundle(burst.grants).links)
        self.postings.update(_fact(b"T", scope.task.uuid) for scope in burst.scopes)
        for (_, own), position in zip(burst.envelopes, about, strict=True):
            if position is not None and isinstance(own.kind, Request):
                self.postings.add(_fact(b"E", (position // 1000).to_bytes(8)))

    def _add_key(self, prefix: bytes, header: Header, position: int) -> None:
        if header.extras.key is not None:
            self.latest[_fact(prefix, *header.scope.task, header.extras.key.encode())] = position

    def _follow(self, entries: Iterable[int]) -> None:
        self.postings.update(_fact(b"F", entry.to_bytes(8)) for entry in entries)


def _fact(*parts: bytes) -> bytes:
    return sha256(*parts)[:16]
