"""Exports, by docs/evidence.md."""

from collections.abc import Iterator
from typing import NamedTuple

from .basics import Digest, Task
from .codec import decode, encode, require
from .crypto import leaf_hash, sha256, tree_root
from .entries import Entry, Received, Sent, Summary
from .envelopes import Frame, split_section
from .heads import Head
from .logs import judge_again

LABELS = (b"sealwire export 1\n", b"sealwire export 2\n")


class ExportHeader(NamedTuple):
    head: Head | None
    taken: int
    first: int
    end: int
    has_payloads: bool


class Export(NamedTuple):
    header: ExportHeader
    entries: list[tuple[Entry, bytes]]


class Verified(NamedTuple):
    head: Head
    believed: int | None
    """How many verdicts rest on missing payloads. None if no verdict was judged again."""


def read_export(data: bytes) -> Export:
    require(data.startswith(LABELS), "this is no export of version 1 or 2")
    parts = list(_split(data, len(LABELS[0])))
    require(parts, "an export has no header")
    header = decode(ExportHeader, parts[0])
    require(len(parts) == 1 + 2 * (header.end - header.first), "an export has other entries")
    entries = [decode(Entry, part) for part in parts[1::2]]
    return Export(header, list(zip(entries, parts[2::2], strict=True)))


def verify_export(export: Export) -> Verified:
    """Holds a log to its head and, unless a part of it is archived, judges it again."""
    head, entries = export.header.head, [entry for entry, _ in export.entries]
    require(export.header.first == 0 and entries, "an export does not start at entry 0")
    require(head and 0 < head.size <= len(entries), "an export has no head of its entries")
    assert head
    require(entries[0].event[:2] == (0, head.owner), "a head is not the log's owner's")
    head.check_signature()
    leaves = [leaf_hash(encode(entry.leaf())) for entry in entries[: head.size]]
    require(tree_root(leaves) == head.root, "the entries do not give the head's root")
    _check_summaries(entries)
    for entry, section in export.entries:
        if isinstance(body := entry.event[1], Received | Sent):
            Frame(encode(body.burst), section, is_logged=True).check_commitments()
        elif entry.event[0] == 43:
            _check_notes(entry.event[1], section)
        else:
            require(not section, "an entry that is no burst has payloads")
    if any(isinstance(entry.event[1], Summary) for entry in entries):
        return Verified(head, None)
    return Verified(head, judge_again(export.entries))


def _check_notes(notes: list[tuple[Task, int | None, Digest]], section: bytes) -> None:
    slots = split_section(section)
    require(not section or len(slots) == len(notes), "there is not one slot for each note")
    for (_, _, commitment), (salts, text) in zip(notes, slots, strict=False):
        is_intact = not salts or sha256(text.salt, b"\0", text.data) == commitment
        require(is_intact, "a note does not match its commitment")


def _check_summaries(entries: list[Entry]) -> None:
    digests: dict[tuple[int, int], bytes] = {}
    for entry in entries:
        if isinstance(summary := entry.event[1], Summary):
            digests[summary.part] = sha256(digests.get(summary.part, bytes(32)), encode(entry))
    vouched = [entry.event[1:] for entry in entries if entry.event[0] == 20]
    require(all(each in vouched for each in digests.items()), "no entry vouches for a summary")


def _split(data: bytes, start: int) -> Iterator[bytes]:
    while start < len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4])
        require(end <= len(data), "an export is cut short")
        yield data[start + 4 : end]
        start = end
