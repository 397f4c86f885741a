"""Heads, receipts, and the messages of a session that carry them."""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from .basics import Bytes16, Digest, EncodedVerdict, Identity, Signature, Task, Verdict
from .codec import Invalid, encode, require
from .crypto import did_key, is_consistent, is_included, is_signed, leaf_hash, parse_did_key, sha256
from .endings import Endings
from .envelopes import Burst, Revocation
from .extensions import Extensions, Skipped, critical_only, find, known


class Leaf(NamedTuple):
    time: int
    burst_root: Digest | None
    verdicts: list[EncodedVerdict]
    entry_hash: Digest


class Inclusion(NamedTuple):
    entry: int
    leaf: Leaf
    path: list[Digest]


def _read_signature_line(line: str) -> tuple[str, bytes]:
    found = re.fullmatch(r"— ([^\s+\x00-\x1f]+) ([A-Za-z0-9+/]{7,}={0,2})", line)
    if not found or len(found[2]) % 4:
        raise Invalid("not a signature line")
    return found[1], b64decode(found[2])


class Head(NamedTuple):
    owner: Identity
    log_id: Bytes16
    size: int
    root: Digest
    signature: Signature

    @classmethod
    def from_note(cls, note: str) -> "Head":
        form = r"(sealwire/(\S+)/([0-9a-f]{32})\n(\d+)\n(\S{43}=)\n)\n((?:.+\n){1,100})"
        if not (found := re.fullmatch(form, note)):
            raise Invalid("not a signed note")
        checkpoint, owner, log_id, size, root, lines = found.groups()
        unsigned = cls(parse_did_key(owner), bytes.fromhex(log_id), int(size), b64decode(root), b"")
        require(unsigned.checkpoint == checkpoint, "a checkpoint is not in its one form")
        heads = [
            unsigned._replace(signature=signature[4:])
            for name, signature in map(_read_signature_line, lines.split("\n")[:-1])
            if (name, signature[:4]) == (unsigned.origin, unsigned.key_id)
        ]
        require(bool(heads), "a note has no signature of its owner's")
        for head in heads:
            head.check_signature()
        return heads[0]

    @property
    def origin(self) -> str:
        return f"sealwire/{did_key(self.owner)}/{self.log_id.hex()}"

    @property
    def checkpoint(self) -> str:
        return f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n"

    @property
    def key_id(self) -> bytes:
        return sha256(self.origin.encode(), b"\n\1", self.owner)[:4]

    @property
    def note(self) -> str:
        signature = b64encode(self.key_id + self.signature).decode()
        return f"{self.checkpoint}\n— {self.origin} {signature}\n"

    def check_signature(self) -> None:
        holds = is_signed(self.owner, self.signature, self.checkpoint.encode())
        require(holds, "a head is not signed by its owner")

    def check_includes(self, inclusion: Inclusion) -> None:
        entry, leaf, path = inclusion
        holds = is_included(leaf_hash(encode(leaf)), entry, path, self.size, self.root)
        require(holds, f"entry {entry} is not under its head")

    def extends(self, old: "Head", proof: Sequence[bytes]) -> bool:
        is_same_log = self.log_id == old.log_id
        return is_same_log and is_consistent(old.size, old.root, proof, self.size, self.root)


class Receipt(NamedTuple):
    head: Head
    consistency: list[Digest]
    bursts: list[Inclusion]

    def check(self, peer: bytes) -> None:
        require(self.head.owner == peer, "a head is not the peer's")
        require(self.head.size > 0, "a head is empty")
        self.head.check_signature()
        for inclusion in self.bursts:
            self.head.check_includes(inclusion)

    def settle(
        self, held: Head, is_first: bool, sent: Sequence[Burst]
    ) -> tuple[str, dict[int, list[Verdict]]]:
        """What a sender makes of a true receipt, and the verdicts by their burst's place."""
        if is_first and self.head.log_id != held.log_id:
            return "new_log", {}
        if not self.head.extends(held, self.consistency):
            return "forked", {}
        if is_first:
            return "linked", {}
        settled: dict[int, list[Verdict]] = {}
        for _, leaf, _ in self.bursts:
            for place, burst in enumerate(sent):
                if (leaf.burst_root, len(leaf.verdicts)) == (burst.root(), len(burst.envelopes)):
                    settled.setdefault(place, list(map(Verdict.of, leaf.verdicts)))
        return "settled" if settled else "nothing", settled


class Hello(NamedTuple):
    version: Literal[1]
    held: Head | None
    extensions: Annotated[Extensions, known(0, list[str]), critical_only()] = ()

    @property
    def features(self) -> list[str]:
        return find(self.extensions, 0, list[str]) or []


Answer = (
    tuple[Literal[0], Receipt]
    | tuple[Literal[1], EncodedVerdict]
    | tuple[Literal[2, 3], Task]
    | Literal[4]
    | tuple[Literal[5], Revocation]
    | tuple[Literal[6], Skipped]
    | tuple[Literal[7], Endings]
)
Question = tuple[Literal[0], Head] | tuple[Literal[1], int]
