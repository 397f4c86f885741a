"""Uses and budgets: which count a rule draws on, what fits, and what is refunded."""

from collections import Counter

from .basics import Verdict
from .codec import U64_MAX, Value, encode, normal_form
from .constraints import field_name, select
from .crypto import sha256
from .grants import Rule, Terms

USES, SPENT = 1, 2
Charges = dict[bytes, int]


def count_key(link: Terms, rule: Rule, what: int) -> bytes:
    """The Uses or Spent fact."""
    if rule.count_name is None:
        key = bytearray(link.digest[:16])
        key[0] ^= what
        key[1] ^= link.rules.index(rule)
        return bytes(key)
    owner = link.holder if link.is_approval else link.issuer
    named = bytes([link.is_approval]) + owner + rule.count_name + encode(link.task)
    if what == SPENT and rule.budget:
        return sha256(b"S", named, encode(rule.budget[0]))[:16]
    return sha256(b"U", named)[:16]


def amount_of(rule: Rule, arguments: Value | bytes, rules: int) -> int | None:
    if not rule.budget:
        return None
    amount = next(select(arguments, rule.budget[0]))
    if rules >= 2 and isinstance(amount, float):
        amount = normal_form(amount)
    return amount if type(amount) is int and amount >= 0 else None


def cost(link: Terms, rule: Rule, amount: int) -> Charges:
    charges = {}
    if rule.uses is not None:
        charges[count_key(link, rule, USES)] = 1
    if rule.budget:
        charges[count_key(link, rule, SPENT)] = amount
    return charges


class Counts:
    def __init__(self) -> None:
        self.totals, self.refunded = Counter[bytes](), Counter[bytes]()
        self.known_from = 0

    def judge(
        self, link: Terms, rule: Rule, number: int, amount: int | None, charges: Charges, rules: int
    ) -> Verdict | None:
        """Step 9.1. It notes in `charges` each use and amount that fits."""
        if rule.uses is not None:
            key = count_key(link, rule, USES)
            if not self._fits(key, 1, rule.uses):
                return Verdict("exhausted", number, "uses")
            charges[key] = 1
        if rule.budget:
            key, (field, limit) = count_key(link, rule, SPENT), rule.budget
            if amount is None:
                return Verdict("constraint_failed", number, field_name(field))
            if not self._fits(key, amount, limit):
                verdict = Verdict("exhausted", number, field_name(field))
                if rules < 2 or link.is_approval:
                    return verdict
                return verdict._replace(left=max(0, limit - self.totals[key] + self.refunded[key]))
            charges[key] = amount
        if link.issued < self.known_from:
            return Verdict("log_reset", number, gap=self.known_from - link.issued)
        return None

    def _fits(self, key: bytes, amount: int, limit: int) -> bool:
        total = self.totals[key] + amount
        return total <= U64_MAX and total - self.refunded[key] <= limit
