"""The bank. Its node checks the budget and the manager's approval before this code runs."""

from dataclasses import dataclass
from pathlib import Path

import sealwire

node = sealwire.Node("bank")
books = Path("refunds")
books.mkdir(exist_ok=True)


@dataclass
class Refund:
    order: int
    cents: int


@node.handle("pay.refund", idempotent=True)
def refund(request: sealwire.Request[Refund]) -> str:
    """Refunds an amount for an order."""
    # The request's place in the log names the entry, so a run after a crash pays nothing more.
    entry = books / f"{request.position}.txt"
    entry.write_text(f"{request.principal} {request.args.order} {request.args.cents}")
    return f"We have refunded ${request.args.cents / 100:.2f}."


node.serve().wait()
