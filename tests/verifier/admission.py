"""A receiver that keeps its whole history in memory, and so never archives."""

from collections import Counter
from collections.abc import Iterable, Sequence

from .authority import Authority
from .basics import Verdict, matches
from .clock import TOLERANCE, Clock
from .codec import Invalid, is_rising, require
from .counts import SPENT, Charges, Counts, amount_of, cost, count_key
from .envelopes import Ending, Follower, Frame, Header, Lane, Reply, Request, Revoke
from .grants import Bundle, Terms
from .outbox import Outbox
from .requests import ADMITTED, Keys, Received

Totals = list[tuple[bytes, int]]


class Receiver:
    def __init__(self, authority: Authority, handlers: Sequence[str], born: int) -> None:
        self.authority, self.handlers, self.clock = authority, handlers, Clock(born)
        self.identity = authority.node
        self.rules = 1
        self.believed = 0
        self.at_position: dict[int, Received] = {}
        self._last_numbers: dict[tuple[bytes, Lane], int] = {}
        self._numbered: dict[tuple[bytes, Lane, int], Received] = {}
        self.outbox = Outbox()
        self._keys, self._counts = Keys(), Counts()
        self._charged_in_entry: dict[int, set[bytes]] = {}

    def adopt_rules(self, version: int) -> None:
        if self.rules < version:
            self._keys.share_earlier()
            self.rules = version

    def recover(self) -> None:
        self._counts.known_from = self.clock.now + TOLERANCE
        self.outbox.give_up(lambda _: True)

    def finish(self, position: int, ending: Ending) -> None:
        require(position in self.at_position, f"there is no request {position}")
        request = self.at_position[position]
        request.ending = ending
        request.is_due_a_refund = request.ended_safe_to_retry and self.rules >= 2

    def revive(self, position: int, totals: Totals) -> None:
        """Applies a `revived` entry, or raises and changes nothing."""
        request = self.at_position.get(position)
        if not request or request.verdict != ADMITTED or not request.was_dropped:
            raise Invalid(f"{position} was not dropped")
        refusal = self.authority.judge_chain(request.header, request.bundle, self.rules)
        require(not refusal, "a revived request has lost its authority")
        has_key = request.header.extras.key is None or self._keys.was_last_bound_by(request)
        require(has_key, "a revived request has lost its key")
        if request.payload:
            ruling, charges = request.ruling, Charges()
            refusal = _first(self._judge_counts(request, link, n, charges) for n, link in ruling)
            refusal = refusal or _first(
                self._judge_approvals(request, n, charges) for n, _ in ruling
            )
            require(not refusal, "a revived request does not pass step 9")
            due = [(key, self._counts.totals[key] + charges[key]) for key in sorted(charges)]
            require(totals == due, "a revival's counts are false")
        else:
            self.believed += 1
        self._counts.totals |= Counter(dict(totals))
        request.ending = 3, False

    def totals_charged(self, entry: int) -> Totals:
        """The `counts` of the entry that was judged last."""
        keys = sorted(self._charged_in_entry.get(entry, ()))
        return [(key, self._counts.totals[key]) for key in keys]

    def believe_totals(self, entry: int, totals: Totals) -> None:
        """For a burst whose payloads are gone."""
        self._counts.totals |= Counter(dict(totals))
        self._charged_in_entry[entry] = {key for key, _ in totals}

    def refund(self, positions: Sequence[int], totals: Totals) -> None:
        """Applies a `refunded` entry, or raises and changes nothing."""
        require(is_rising(positions), "refunded requests are out of order")
        require(is_rising(key for key, _ in totals), "refunded counts are out of order")
        due, uncertain = Counter[bytes](), set[bytes]()
        for position in positions:
            due.update(self._refund_of(position, uncertain))
        claimed, counts = dict(totals), self._counts
        require(claimed.keys() == due.keys(), "a refund is to other counts")
        for key, total in totals:
            least = counts.refunded[key] + due[key]
            most = counts.totals[key] if key in uncertain else least
            require(least <= total <= most, "a refund has a false total")
        counts.refunded |= Counter(claimed)
        for position in positions:
            self.at_position[position].is_due_a_refund = False

    def _refund_of(self, position: int, uncertain: set[bytes]) -> Charges:
        """It adds to `uncertain` each budget whose amount went with the payload."""
        request = self.at_position.get(position)
        if not request or request.verdict != ADMITTED or not request.is_due_a_refund:
            raise Invalid(f"{position} is due no refund")
        refund = Charges()
        for _, link in request.ruling:
            if rule := request.rule_in(link):
                amount = amount_of(rule, request.arguments, self.rules) if request.payload else 0
                refund |= cost(link, rule, amount or 0)
                if rule.budget and not request.payload:
                    uncertain.add(count_key(link, rule, SPENT))
        entry = position // 1000
        approvals = request.approval_counts & self._charged_in_entry.get(entry, set())
        for other in map(self.at_position.get, range(entry * 1000, entry * 1000 + 1000)):
            if other and other is not request and other.verdict == ADMITTED:
                approvals -= other.approval_counts
        return refund | dict.fromkeys(approvals, 1)

    def receive(self, entry: int, carrier: bytes, burst: bytes, section: bytes) -> list[Verdict]:
        try:
            frame = Frame(burst, section)
        except Invalid as error:
            return [Verdict(error.code)]
        return self.judge(entry, carrier, frame)

    def judge(
        self, entry: int, carrier: bytes, frame: Frame, logged: Sequence[Verdict] = ()
    ) -> list[Verdict]:
        """Steps 2 to 9. A `logged` verdict is believed where it rests on a payload that is gone."""
        size, forged = len(frame.headers), Verdict("bad_signature")
        try:
            frame.check_seals()
        except Invalid:
            return [forged] * size
        if not frame.is_whole and forged in logged:
            return [forged] * size
        if frame.burst.route.receiver != self.identity:
            return [Verdict("wrong_receiver")] * size
        if frame.burst.route.sender != carrier:
            return [Verdict("replay")] * size
        return [
            self._judge_number(frame, entry, index, logged[index] if logged else None)
            for index in range(size)
        ]

    def _judge_number(
        self, frame: Frame, entry: int, index: int, logged: Verdict | None
    ) -> Verdict:
        header = frame.headers[index]
        lane = header.route.sender, header.route.lane
        if header.sequence <= self._last_numbers.get(lane, -1):
            earlier = self._numbered.get((*lane, header.sequence))
            if not earlier or earlier.header != header:
                return Verdict("conflict", field="sequence")
            first = earlier.verdict.code
            kept = earlier.verdict.first if first in ("admitted", "retry") else first
            return earlier.verdict._replace(code="retry", first=kept)

        received = Received(header, frame.bundle, frame.payloads[index], self.rules)
        refusal: Verdict | None
        match kind := header.own.kind:
            case _ if not header.extras.is_understood:
                refusal = Verdict("unsupported_version", field="extensions")
            case Request():
                refusal = self._judge_authority(received)
                if not refusal and frame.is_whole:
                    refusal = self._admit(received, entry, logged)
                elif not refusal:
                    refusal = self._believe(logged)
                if refusal in (None, ADMITTED):
                    self._keys.bind(received, self.rules)
            case Reply():
                refusal = self.outbox.admit_reply(header, kind, entry, self.rules)
            case Follower():
                refusal = self._judge_follower(header, kind, frame.bundle)
            case Revoke():
                refusal = self.authority.judge_standing(header, frame.bundle, self.rules)
                if not refusal:
                    self.authority.revocations.add((header.signer, kind.target))
        received.verdict = refusal or ADMITTED
        self._last_numbers[lane] = header.sequence
        self._numbered[*lane, header.sequence] = self.at_position[entry * 1000 + index] = received
        return received.verdict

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

    def _judge_authority(self, request: Received) -> Verdict | None:
        """Steps 5 and 6."""
        return (
            self.authority.judge_request(request.header, request.bundle, self.rules)
            or _first(self.clock.judge_link(link, n) for n, link in enumerate(request.chain))
            or self.clock.judge_envelope(request.header, self.rules)
        )

    def _believe(self, logged: Verdict | None) -> Verdict | None:
        require(logged and logged.is_of_steps_7_to_9, "a request passes steps 5 and 6")
        self.believed += 1
        return logged

    def _admit(self, request: Received, entry: int, logged: Verdict | None) -> Verdict | None:
        """Steps 7 to 9."""
        ruling, charges = request.ruling, Charges()
        if refusal := _first(request.judge_rule(link, n, self.rules) for n, link in ruling):
            return refusal
        if request.is_ask and not request.has_key_of_an_ask:
            return Verdict("conflict", field="key")
        if bound := self._keys.holder(request.header):
            # The payload may have been erased after this was judged.
            if not bound.payload and logged in (Verdict("retry"), Verdict("conflict", None, "key")):
                return self._believe(logged)
            return request.judge_repeat(bound, self.rules)

        counts = (self._judge_counts(request, link, n, charges) for n, link in ruling)
        approvals = (self._judge_approvals(request, n, charges) for n, _ in ruling)
        is_served = any(matches(each, request.header.scope.capability) for each in self.handlers)
        handler = None if is_served or request.is_ask else Verdict("no_handler")
        if self.rules >= 2:
            refusal = _first(counts) or handler or _first(approvals)
        else:
            refusal = _first(approvals) or _first(counts) or handler
        if not refusal:
            self._counts.totals.update(charges)
            self._charged_in_entry.setdefault(entry, set()).update(charges)
        return refusal

    def _judge_approvals(self, request: Received, number: int, charges: Charges) -> Verdict | None:
        above = request.chain[: number + 1]
        asking = request.rule_in(above[-1])
        if not asking or not asking.approvers:
            return None
        if asking.waiver and not asking.waiver.failing_field(request.arguments, None):
            return None
        needed, among = asking.approvers
        approved, verdict = set(), Verdict("approval_required", number)
        for approval in request.approvals:
            if approval.issuer not in among or not request.is_approved_by(approval, self.rules):
                continue
            if refusal := (
                Verdict("revoked", number)
                if self.authority.is_revoked(approval, True, above)
                else self.clock.judge_link(approval, number)
                or self._judge_counts(request, approval, number, charges)
            ):
                verdict = refusal._replace(field="approvals")
            else:
                approved.add(approval.issuer)
        return None if len(approved) >= needed else verdict

    def _judge_counts(
        self, request: Received, link: Terms, number: int, charges: Charges
    ) -> Verdict | None:
        """It also notes what admission would cost in `charges`."""
        rule = request.rule_in(link)
        if not rule or not rule.is_counted:
            return None
        amount = amount_of(rule, request.arguments, self.rules)
        return self._counts.judge(link, rule, number, amount, charges, self.rules)


def _first(refusals: Iterable[Verdict | None]) -> Verdict | None:
    return next(filter(None, refusals), None)
