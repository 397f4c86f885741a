"""Where a node's clock has been, and step 6 of admission."""

from .basics import SECOND, Verdict
from .envelopes import Header
from .grants import Terms

TOLERANCE = 30 * SECOND
FURTHEST_DEADLINE = 30 * 24 * 3600 * SECOND


class Clock:
    def __init__(self, born: int) -> None:
        self.now = self._start = self._end = born
        self._closed: list[tuple[int, int]] = []
        self._steps_back: list[tuple[int, int]] = []
        self._restored = self._restored_before = 0

    def restore(self, keeps_grants: bool) -> None:
        if keeps_grants:
            self._restored = self._restored_before
        else:
            self._restored_before = self._restored
            self._restored = max(self._restored, self.now)

    def run(self, to: int) -> None:
        self.now, self._end = to, max(self._end, to)

    def step(self, ran_until: int, to: int) -> None:
        self.run(ran_until)
        self._closed = _furthest([*self._closed, (self._start, self._end)])
        if to < self._end:
            self._steps_back = _furthest([*self._steps_back, (to, self._end)])
        self.now = self._start = self._end = to

    def judge_link(self, link: Terms, number: int) -> Verdict | None:
        if self._has_passed(link.expires, made=link.issued):
            return Verdict("expired", number, gap=max(0, self.now - link.expires))
        if link.not_before > self.now + TOLERANCE:
            return Verdict("not_yet_valid", number, gap=link.not_before - self.now)
        if link.issued < self._restored:
            return Verdict("log_reset", number, "restored", self._restored - link.issued)
        return None

    def judge_envelope(self, header: Header, rules: int) -> Verdict | None:
        time, deadline = header.route.time, header.own.deadline
        is_recent = rules >= 2 and time + TOLERANCE >= self._start
        if deadline <= self.now if is_recent else self._has_passed(deadline, made=time):
            return Verdict("expired", field="deadline", gap=max(0, self.now - deadline))
        if time > self.now + TOLERANCE:
            return Verdict("not_yet_valid", field="time", gap=time - self.now)
        if deadline > self.now + FURTHEST_DEADLINE:
            return Verdict("deadline_too_far", field="deadline", gap=deadline - self.now)
        return None

    def _has_passed(self, expiry: int, made: int) -> bool:
        return (
            expiry <= self.now
            or any(start <= expiry <= end for start, end in self._closed)
            or any(made < to and expiry <= came_from for to, came_from in self._steps_back)
        )


def _furthest(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return sorted(spans, key=lambda span: span[1])[-64:]
