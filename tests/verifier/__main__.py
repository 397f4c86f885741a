"""Verifies an evidence file, and lists the envelopes that it proves."""

import argparse
import sys
from pathlib import Path
from uuid import UUID

from .codec import Invalid, from_text
from .crypto import did_key
from .evidence import Proven, verify
from .grants import find_break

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
    if proven.chain:
        state = "a broken" if find_break(proven.chain) else "an unbroken"
        lines.append(f"{state} chain of {len(proven.chain)} from {did_key(proven.chain[0].issuer)}")
    if proven.payload:
        lines.append(f"payload {proven.payload.read(proven.header)!a}")
    return "\n    ".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.verifier", description=__doc__)
    parser.add_argument("file", type=Path, help="from `sealwire audit evidence` or `log prove`")
    file = parser.parse_args().file
    try:
        logs = verify(from_text("sealwire-evidence", file.read_text(encoding="utf-8")))
    except (OSError, UnicodeDecodeError, Invalid) as error:
        sys.exit(f"{file} is not verified: {error}")
    for head, envelopes in logs:
        print(f"log {head.log_id.hex()} of {did_key(head.owner)}, with {head.size} entries")
        for proven in envelopes:
            print(describe(proven))
    print("verified")


if __name__ == "__main__":
    main()
