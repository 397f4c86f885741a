"""Judges a whole log again, each part by the rules that were in force."""

from collections.abc import Sequence
from typing import Any

from .admission import Receiver
from .authority import Authority
from .basics import Verdict
from .codec import Invalid, encode, require
from .entries import Entry, Received, Sent
from .envelopes import Frame, Reply


def judge_again(entries: Sequence[tuple[Entry, bytes]]) -> int:
    """`entries` start at 0, and each has its payload section. None may be archived.

    Returns how many verdicts were believed, since they rest on payloads that are not there.
    """
    born: tuple[Any, ...] = entries[0][0].event
    node = Receiver(Authority(born[1], []), [], entries[0][0].time)
    for number, (entry, section) in enumerate(entries):
        try:
            apply_entry(node, number, entry, section)
        except Invalid as error:
            raise Invalid(f"entry {number}: {error}") from error
    return node.believed


def apply_entry(node: Receiver, number: int, entry: Entry, section: bytes) -> None:
    event: tuple[Any, ...] = entry.event
    if event[0] == 3:
        node.clock.step(event[1], entry.time)
    node.clock.run(entry.time)
    match event:
        case (0, _, _, False):
            node.recover()
        case (1 | 41, handlers):
            node.handlers = handlers
        case (2, roots):
            node.authority.trust = roots
        case (4, Received() as received):
            _check_judgement(node, number, received, section)
        case (6, Sent() as sent):
            frame = Frame(encode(sent.burst), section, is_logged=True)
            node.outbox.send(number, frame)
            for header, about in zip(frame.headers, sent.about, strict=True):
                kind = header.own.kind
                if isinstance(kind, Reply) and kind.ending and about is not None:
                    node.finish(about, kind.ending)
        case (9, receipt, settles):
            for settled, inclusion in zip(settles, receipt.bursts, strict=True):
                verdicts = list(map(Verdict.of, inclusion.leaf.verdicts))
                node.outbox.settle(settled, verdicts, node.rules)
        case (11, requests):
            for position, ending in requests:
                node.finish(position, ending)
        case (12, _, bursts, calls):
            lost_bursts, lost_calls = dict(bursts), dict(calls)
            node.outbox.give_up(lambda at: at // 1000 in lost_bursts or at in lost_calls)
        case (13, target, _, _):
            node.authority.revocations.add((node.identity, target))
        case (20, (_, end), _):
            node.outbox.give_up(lambda at: at // 1000 < end)
        case (23, version):
            node.adopt_rules(version)
        case (24, keeps_grants):
            node.clock.restore(keeps_grants)
        case (25, requests, totals):
            node.refund(requests, totals)
        case (26, (target, signer), _) if signer == node.identity:
            node.authority.revocations.add((signer, target))
        case (31, endings, settles):
            node.outbox.end(endings, settles)
        case (32, _, requests):
            node.outbox.give_up(set(requests).__contains__)
        case (34, saved):
            for peer in saved.peers:
                node.outbox.forget(peer)
        case (35, saved):
            for peer in saved.peers:
                node.outbox.recall(peer)
        case (36, request, totals):
            node.revive(request, totals)


def _check_judgement(node: Receiver, number: int, received: Received, section: bytes) -> None:
    frame, judgement = Frame(encode(received.burst), section, is_logged=True), received.judgement
    remarked = Verdict("admitted", field="unknown task")
    logged = [
        Verdict("admitted") if verdict == remarked else verdict
        for verdict in map(Verdict.of, judgement.verdicts)
    ]
    require(len(logged) == len(frame.headers), "there is not one verdict for each envelope")
    verdicts = node.judge(number, received.carrier, frame, logged)
    require(verdicts == logged, f"it has the verdicts {logged}, and should have {verdicts}")
    if frame.is_whole:
        require(judgement.counts == node.totals_charged(number), "its counts are false")
    else:
        node.believe_totals(number, judgement.counts)
    judged = zip(frame.headers, logged, strict=True)
    binds = any(h.extras.key is not None and verdict.code == "admitted" for h, verdict in judged)
    require(judgement.binds_task_keys == (binds and node.rules >= 2), "its keys are misfiled")
