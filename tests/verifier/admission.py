"""A receiver that keeps its whole history in memory, and so never archives."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .authority import DESCRIPTIVE, Authority
from .basics import Task, Verdict, matches
from .clock import TOLERANCE, Clock
from .codec import Invalid
from .constraints import field_name, select
from .envelopes import Follower, Frame, Header, Lane, Payload, Reply, Request, Revoke
from .grants import Bundle, Rule, Terms

ADMITTED = Verdict("admitted")
# A link's digest, a rule's pattern, and "uses" or "spent".
Totals = Counter[tuple[bytes, str, str]]


@dataclass
class Received:
    header: Header
    payload: Payload | None
    verdict: Verdict = ADMITTED
    ended_safe_to_retry: bool = False


@dataclass
class Call:
    header: Header
    parts: int = 0
    ended_in_entry: int | None = None


class Receiver:
    def __init__(self, authority: Authority, handlers: Sequence[str], born: int) -> None:
        self.authority, self.handlers, self.clock = authority, handlers, Clock(born)
        self.identity = authority.node
        self.at_position: dict[int, Received] = {}
        self._counts_known_from = 0
        self._last_numbers: dict[tuple[bytes, Lane], int] = {}
        self._numbered: dict[tuple[bytes, Lane, int], Received] = {}
        self._keys: dict[tuple[bytes, Task, str | None], Received] = {}
        self._calls: dict[bytes, Call] = {}
        self._totals = Totals()

    def send(self, frame: Frame) -> None:
        for header in frame.headers:
            if isinstance(header.own.kind, Request) and header.own.kind.wants_reply:
                self._calls[header.digest] = Call(header)

    def recover(self) -> None:
        self._counts_known_from = self.clock.now + TOLERANCE
        self._calls.clear()

    def receive(self, entry: int, carrier: bytes, burst: bytes, section: bytes) -> list[Verdict]:
        try:
            frame = Frame(burst, section)
        except Invalid as error:
            return [Verdict(error.code)]
        try:
            frame.check_seals()
        except Invalid as error:
            return [Verdict(error.code)] * len(frame.headers)
        if frame.burst.route.receiver != self.identity:
            return [Verdict("wrong_receiver")] * len(frame.headers)
        if frame.burst.route.sender != carrier:
            return [Verdict("replay")] * len(frame.headers)
        return [self._judge_number(frame, entry, index) for index in range(len(frame.headers))]

    def _judge_number(self, frame: Frame, entry: int, index: int) -> Verdict:
        header, payload = frame.headers[index], frame.payloads[index]
        lane = header.route.sender, header.route.lane
        if header.sequence <= self._last_numbers.get(lane, -1):
            earlier = self._numbered.get((*lane, header.sequence))
            if not earlier or earlier.header != header:
                return Verdict("conflict", field="sequence")
            first = earlier.verdict.code
            kept = earlier.verdict.first if first in ("admitted", "retry") else first
            return earlier.verdict._replace(code="retry", first=kept)

        received = Received(header, payload)
        match kind := header.own.kind:
            case Request():
                refusal = self._admit_request(received, payload, frame.bundle)
            case Reply():
                refusal = self._admit_reply(header, kind, entry)
            case Follower():
                refusal = self._judge_follower(header, kind, frame.bundle)
            case Revoke():
                refusal = self.authority.judge_standing(header, frame.bundle)
                if not refusal:
                    self.authority.revocations.add((header.route.sender, kind.target))
        received.verdict = refusal or ADMITTED
        self._last_numbers[lane] = header.sequence
        self._numbered[*lane, header.sequence] = self.at_position[entry * 1000 + index] = received
        return received.verdict

    def _admit_reply(self, header: Header, reply: Reply, entry: int) -> Verdict | None:
        call = self._calls.get(reply.request)
        if not call or call.header.route.receiver != header.route.sender:
            return Verdict("unknown_request")
        if call.ended_in_entry not in (None, entry):
            return Verdict("unknown_request")
        if header.scope[:2] != call.header.scope[:2]:
            return Verdict("wrong_task", field="task")
        if reply.part != call.parts or call.ended_in_entry is not None:
            return Verdict("conflict", field="part")
        call.parts += 1
        call.ended_in_entry = entry if reply.ending else None
        return None

    def _judge_follower(self, header: Header, kind: Follower, bundle: Bundle) -> Verdict | None:
        digest, lane, sequence = kind.request
        named = self._numbered.get((header.route.sender, lane, sequence))
        if not named or named.header.digest != digest or not named.verdict.is_accepted:
            return Verdict("unknown_request")
        if not isinstance(named.header.own.kind, Request):
            return Verdict("unknown_request")
        if header.scope[:2] != named.header.scope[:2]:
            return Verdict("wrong_task", field="task")
        return self.authority.judge_delegated(header, bundle)

    def _admit_request(self, request: Received, payload: Payload, bundle: Bundle) -> Verdict | None:
        """Steps 5 to 9."""
        header = request.header
        chain, capability = bundle.chain(header.scope.chain), header.scope.capability
        ruling = [] if capability in DESCRIPTIVE else list(enumerate(chain))
        key = header.route.sender, header.scope.task, header.extras.key
        charges = Totals()
        refusal = (
            self.authority.judge_request(header, bundle)
            or _first(self.clock.judge_link(link, n) for n, link in enumerate(chain))
            or self.clock.judge_envelope(header)
            or _first(self._judge_rule(link, n, header, payload) for n, link in ruling)
            or _judge_key(self._keys.get(key), header, payload)
            or _first(self._judge_approvals(n, header, payload, bundle, charges) for n, _ in ruling)
            or _first(self._judge_counts(link, n, header, payload, charges) for n, link in ruling)
        )
        if refusal:
            return refusal
        if not any(matches(pattern, capability) for pattern in self.handlers):
            return Verdict("no_handler")
        self._totals += charges
        if header.extras.key is not None:
            self._keys[key] = request
        return None

    def _judge_rule(
        self, link: Terms, number: int, header: Header, payload: Payload
    ) -> Verdict | None:
        rule = link.rule_for(header.scope.capability)
        if not rule:
            return Verdict("not_granted", number)
        if rule.audience not in (None, self.identity):
            return Verdict("wrong_audience", number)
        if rule.exact_payload not in (None, header.own.commitment):
            return Verdict("constraint_failed", number, "payload")
        budget = rule.budget[0] if rule.budget else None
        if rule.constraints and (
            field := rule.constraints.failing_field(payload.read(header), budget)
        ):
            return Verdict("constraint_failed", number, field)
        if budget and _amount(rule, header, payload) is None:
            return Verdict("constraint_failed", number, field_name(budget))
        return None

    def _judge_approvals(
        self, number: int, header: Header, payload: Payload, bundle: Bundle, charges: Totals
    ) -> Verdict | None:
        above = bundle.chain(header.scope.chain)[: number + 1]
        asking = above[-1].rule_for(header.scope.capability)
        if not asking or not asking.approvers:
            return None
        needed, among = asking.approvers
        approved, verdict = set(), Verdict("approval_required", number)
        for approval in (bundle.links[digest] for digest in header.extras.approvals):
            if approval.issuer not in among or not _is_approval_of(approval, header):
                continue
            if refusal := (
                Verdict("revoked", number)
                if self.authority.is_revoked(approval, True, above)
                else self.clock.judge_link(approval, number)
                or self._judge_counts(approval, number, header, payload, charges)
            ):
                verdict = refusal._replace(field="approvals")
            else:
                approved.add(approval.issuer)
        return None if len(approved) >= needed else verdict

    def _judge_counts(
        self, link: Terms, number: int, header: Header, payload: Payload, charges: Totals
    ) -> Verdict | None:
        """Step 9.2. It also notes what admission would cost in `charges`."""
        rule = link.rule_for(header.scope.capability)
        if not rule or not rule.is_counted:
            return None
        uses, spent = (link.digest, rule.pattern, "uses"), (link.digest, rule.pattern, "spent")
        charges[uses], charges[spent] = 1, _amount(rule, header, payload) or 0
        if rule.uses is not None and self._totals[uses] + 1 > rule.uses:
            return Verdict("exhausted", number, "uses")
        if rule.budget and self._totals[spent] + charges[spent] > rule.budget[1]:
            return Verdict("exhausted", number, field_name(rule.budget[0]))
        if link.issued < self._counts_known_from:
            return Verdict("log_reset", number, gap=self._counts_known_from - link.issued)
        return None


def _first(refusals: Iterable[Verdict | None]) -> Verdict | None:
    return next(filter(None, refusals), None)


def _amount(rule: Rule, header: Header, payload: Payload) -> int | None:
    amount = next(select(payload.read(header), rule.budget[0])) if rule.budget else None
    return amount if type(amount) is int and amount >= 0 else None


def _judge_key(bound: Received | None, header: Header, payload: Payload) -> Verdict | None:
    if not bound or bound.ended_safe_to_retry:
        return None
    if not bound.payload:
        return Verdict("erased", field="key")
    before = bound.header.scope.capability, bound.header.own.payload_type, bound.payload.data
    is_same = before == (header.scope.capability, header.own.payload_type, payload.data)
    return Verdict("retry") if is_same else Verdict("conflict", field="key")


def _is_approval_of(approval: Terms, header: Header) -> bool:
    rule = approval.rule_for(header.scope.capability)
    return (
        approval.is_approval
        and approval.parent is None
        and approval.issuer != approval.holder == header.route.sender
        and approval.task == header.scope.task
        and rule is not None
        and (rule.audience, rule.uses, rule.constraints) == (header.route.receiver, 1, None)
        and rule.exact_payload == header.own.commitment
    )
