"""A received envelope, and what steps 7 and 8 and a refund make of a request."""

from collections.abc import Sequence
from dataclasses import dataclass

from .authority import ASK, DESCRIPTIVE
from .basics import Task, Verdict
from .codec import Value, encode, normal_form
from .constraints import Arguments, field_name
from .counts import USES, amount_of, count_key
from .crypto import did_key
from .envelopes import Ending, Header, Payload, Request
from .grants import Bundle, Rule, Terms

ADMITTED = Verdict("admitted")


@dataclass
class Received:
    header: Header
    bundle: Bundle
    payload: Payload | None
    rules: int
    verdict: Verdict = ADMITTED
    ending: Ending | None = None
    is_due_a_refund: bool = False

    @property
    def ended_safe_to_retry(self) -> bool:
        return self.ending is not None and self.ending[1]

    @property
    def was_dropped(self) -> bool:
        """Before its handler began, and not at its sender's word."""
        ending = self.ending
        return ending is not None and ending[:2] == (2, True) and ending[2:] != (0,)

    @property
    def chain(self) -> list[Terms]:
        return self.bundle.chain(self.header.scope.chain)

    @property
    def approvals(self) -> list[Terms]:
        return [self.bundle.links[digest] for digest in self.header.extras.approvals]

    @property
    def ruling(self) -> list[tuple[int, Terms]]:
        """The numbered links whose rules apply."""
        binds_task = self.rules >= 2 and self.header.extras.key is not None
        is_free = self.header.scope.capability in DESCRIPTIVE and not binds_task
        return [] if is_free or self.is_ask else list(enumerate(self.chain))

    @property
    def is_ask(self) -> bool:
        return self.rules >= 2 and self.header.scope.capability == ASK

    @property
    def has_key_of_an_ask(self) -> bool:
        key = self.header.extras.key
        return key is None or key.startswith(f"{ASK}/{did_key(self.header.route.sender)}/")

    @property
    def arguments(self) -> Value | bytes:
        assert self.payload
        return self.payload.read(self.header)

    @property
    def normal_data(self) -> bytes:
        arguments = self.arguments
        return arguments if isinstance(arguments, bytes) else encode(normal_form(arguments))

    @property
    def principal(self) -> str | None:
        return next((link.principal for link in self.chain if link.task), None)

    @property
    def wants_reply(self) -> bool:
        return isinstance(self.header.own.kind, Request) and self.header.own.kind.wants_reply

    @property
    def approval_counts(self) -> set[bytes]:
        found = ((link, self.rule_in(link)) for link in self.approvals if link.is_approval)
        return {count_key(link, rule, USES) for link, rule in found if rule}

    def rule_in(self, link: Terms) -> Rule | None:
        return link.rule_for(self.header.scope.capability)

    def matches(self, exact_payload: bytes | None, rules: int) -> bool:
        assert self.payload
        own = self.header.own
        normal = Payload(self.payload.salt, self.normal_data).commitment(own.payload_type)
        return exact_payload == own.commitment or (rules >= 2 and exact_payload == normal)

    def judge_rule(self, link: Terms, number: int, rules: int) -> Verdict | None:
        """Step 7."""
        rule = self.rule_in(link)
        if not rule:
            return Verdict("not_granted", number)
        if rule.audience not in (None, self.header.route.receiver):
            return Verdict("wrong_audience", number)
        if rule.exact_payload and not self.matches(rule.exact_payload, rules):
            return Verdict("constraint_failed", number, "payload")
        budget = rule.budget[0] if rule.budget else None
        if rule.constraints and (field := rule.constraints.failing_field(self.arguments, budget)):
            return Verdict("constraint_failed", number, field)
        if budget and amount_of(rule, self.arguments, rules) is None:
            return Verdict("constraint_failed", number, field_name(budget))
        if rules < 2:
            return None
        is_bare = budget and not rule.constraints
        if is_bare and (field := Arguments([], True).failing_field(self.arguments, budget)):
            return Verdict("constraint_failed", number, field)
        return _find_handing_on(self.chain, number, rule.approvers[1] if rule.approvers else [])

    def is_approved_by(self, approval: Terms, rules: int) -> bool:
        route, rule = self.header.route, self.rule_in(approval)
        return (
            approval.is_approval
            and approval.parent is None
            and approval.is_understood
            and approval.issuer != approval.holder == route.sender
            and approval.task == self.header.scope.task
            and rule is not None
            and (rules == 1 or self._is_for_principal(approval, rule))
            and (rule.audience, rule.uses, rule.constraints) == (route.receiver, 1, None)
            and self.matches(rule.exact_payload, rules)
        )

    def _is_for_principal(self, approval: Terms, rule: Rule) -> bool:
        says_whom = approval.principal is not None or rule.count_name is not None
        return not says_whom or approval.principal == self.principal

    def judge_repeat(self, bound: "Received", rules: int) -> Verdict:
        """Step 8, once `bound` is known to hold the key."""
        if not bound.payload:
            return Verdict("erased", field="key")
        lacks_reply = rules >= 2 and self.wants_reply and not bound.wants_reply
        if lacks_reply or self._step(rules) != bound._step(rules):
            return Verdict("conflict", field="key")
        return Verdict("retry")

    def _step(self, rules: int) -> tuple[object, ...]:
        assert self.payload
        call = self.header.scope.capability, self.header.own.payload_type
        if rules < 2:
            return *call, self.payload.data
        return *call, self.normal_data, self.principal


class Keys:
    """Which request last bound each idempotency key."""

    def __init__(self) -> None:
        self._of_task: dict[tuple[Task, str | None], Received] = {}
        self._of_sender: dict[tuple[bytes, Task, str | None], Received] = {}
        self._earlier_senders: list[bytes] = []

    def share_earlier(self) -> None:
        self._earlier_senders = sorted({sender for sender, _, _ in self._of_sender})

    def bind(self, request: Received, rules: int) -> None:
        header = request.header
        if header.extras.key is None:
            return
        if rules >= 2:
            self._of_task[header.scope.task, header.extras.key] = request
        else:
            self._of_sender[header.route.sender, header.scope.task, header.extras.key] = request

    def was_last_bound_by(self, request: Received) -> bool:
        header = request.header
        key = header.scope.task, header.extras.key
        return self._of_task.get(key, self._of_sender.get((header.route.sender, *key))) is request

    def holder(self, header: Header) -> Received | None:
        key = header.scope.task, header.extras.key
        senders = [header.route.sender, *self._earlier_senders]
        found = [self._of_sender.get((sender, *key)) for sender in senders]
        if key in self._of_task:
            found = [self._of_task[key]]
        return next((each for each in found if each and not each.ended_safe_to_retry), None)


def _find_handing_on(chain: list[Terms], asking: int, approvers: Sequence[bytes]) -> Verdict | None:
    for number, link in enumerate(chain[asking + 1 :], asking + 1):
        if link.issuer in approvers and link.issuer not in (link.holder, chain[asking].issuer):
            return Verdict("broken_chain", number, "approvers")
    return None
