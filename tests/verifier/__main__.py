"""Verifies an export, or an evidence file, whose envelopes it lists."""

import argparse
import sys
from pathlib import Path
from uuid import UUID

from .codec import Invalid, from_text
from .crypto import did_key
from .evidence import Proven, verify
from .exports import read_export, verify_export
from .grants import find_break
from .heads import Head

KINDS = ["request", "reply", "cancel", "renew", "revoke"]


def describe(proven: Proven) -> str:
    route, scope, _, own = proven.header
    verdict = proven.verdict.code if proven.verdict else "no receipt"
    lines = [
        f"  {proven.position} {'received' if proven.is_received else 'sent'}"
        f" {KINDS[own.kind.tag]} {scope.capability}: {verdict}",
        f"from {did_key(route.sender)}" + (" (forged)" if verdict == "bad_signature" else ""),
        f"to {did_key(route.receiver)}",
        f"task {UUID(bytes=scope.task.uuid)} of {did_key(scope.task.originator)}",
    ]
    if proven.header.extras.notice and verdict != "bad_signature":
        proven.header.check_notice()
        lines.append(f"signed by {did_key(proven.header.signer)}")
    if proven.chain:
        state = "a broken" if find_break(proven.chain) else "an unbroken"
        lines.append(f"{state} chain of {len(proven.chain)} from {did_key(proven.chain[0].issuer)}")
    if proven.payload:
        lines.append(f"payload {proven.payload.read(proven.header)!a}")
    return "\n    ".join(lines)


def describe_log(head: Head) -> str:
    return f"log {head.log_id.hex()} of {did_key(head.owner)}, with {head.size} entries"


def check(data: bytes) -> list[str]:
    if data.startswith(b"sealwire export "):
        head, believed = verify_export(read_export(data))
        lines = [describe_log(head)]
        if believed is None:
            lines.append("  its verdicts are not judged again, since a part of it is archived")
        elif believed:
            lines.append(f"  {believed} requests are judged only to step 6, for want of payloads")
        return lines
    lines = []
    for head, envelopes in verify(from_text("sealwire-evidence", data.decode())):
        lines += [describe_log(head), *map(describe, envelopes)]
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.verifier", description=__doc__)
    source = "from `sealwire audit evidence`, `log prove` or `log export`"
    parser.add_argument("file", type=Path, help=source)
    file = parser.parse_args().file
    try:
        lines = check(file.read_bytes())
    except (OSError, UnicodeDecodeError, Invalid) as error:
        sys.exit(f"{file} is not verified: {error}")
    print(*lines, sep="\n")
    print("verified")


if __name__ == "__main__":
    main()
