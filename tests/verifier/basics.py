"""The plain types, task names, patterns and verdicts."""

import re
from typing import Annotated, NamedTuple
from uuid import UUID

from .codec import between, sized
from .crypto import sha256

SEGMENTS = r"([A-Za-z0-9_-]+[.])*"
SECOND = 1_000_000

Digest = Annotated[bytes, sized(32, 32)]
Identity = Digest
Signature = Annotated[bytes, sized(64, 64)]
Bytes16 = Annotated[bytes, sized(16, 16)]
Byte = Annotated[int, between(0, 255)]
Name = Annotated[str, sized(0, 256)]
Capability = Annotated[Name, re.compile(SEGMENTS + r"[A-Za-z0-9_-]+").fullmatch]
Pattern = Annotated[Name, re.compile(SEGMENTS + r"([A-Za-z0-9_-]+|[*])").fullmatch]


class Task(NamedTuple):
    originator: Identity
    uuid: Bytes16


def task_uuid(name: str) -> UUID:
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", name, re.IGNORECASE):
        return UUID(name)
    uuid = bytearray(sha256(b"sealwire task\0", name.encode())[:16])
    uuid[6] = uuid[6] & 0x0F | 0x80
    uuid[8] = uuid[8] & 0x3F | 0x80
    return UUID(bytes=bytes(uuid))


def matches(pattern: str, capability: str) -> bool:
    if pattern == "*":
        return not capability.startswith("sealwire.")
    return capability.startswith(pattern[:-1]) if pattern[-1] == "*" else capability == pattern


CODES = """
    admitted malformed too_large unsupported_version bad_signature wrong_receiver replay retry
    conflict untrusted_root broken_chain wrong_holder wrong_task revoked expired not_yet_valid
    deadline_too_far not_granted wrong_audience constraint_failed erased approval_required
    exhausted log_reset no_handler unknown_request
""".split()  # noqa: SIM905

LATE_CODES = {
    "not_granted",
    "wrong_audience",
    "constraint_failed",
    "approval_required",
    "exhausted",
    "no_handler",
}

Code = Annotated[int, between(0, len(CODES) - 1)]
Detail = tuple[Code | None, Byte | None, Name | None, int | None]
EncodedVerdict = Code | tuple[Code, Annotated[Detail, lambda detail: detail != (None,) * 4]]


class Verdict(NamedTuple):
    code: str
    link: int | None = None
    field: str | None = None
    gap: int | None = None
    first: str | None = None
    left: int | None = None

    @staticmethod
    def of(encoded: EncodedVerdict) -> "Verdict":
        if isinstance(encoded, int):
            return Verdict(CODES[encoded])
        code, (first, link, field, quantity) = encoded
        verdict = Verdict(CODES[code], link, field, first=None if first is None else CODES[first])
        if "exhausted" in (verdict.code, verdict.first):
            return verdict._replace(left=quantity)
        return verdict._replace(gap=quantity)

    @property
    def is_of_steps_7_to_9(self) -> bool:
        if self.field in ("approvals", "approvers", "key"):
            return True
        if self.code == "log_reset":
            return self.field is None
        return self.is_accepted or self.code in LATE_CODES

    @property
    def is_accepted(self) -> bool:
        return self.code == "admitted" or (self.code == "retry" and self.first is None)
