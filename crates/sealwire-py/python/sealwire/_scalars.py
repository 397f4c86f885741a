"""Types that travel as text, spelt as Pydantic spells them."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from uuid import UUID

from ._kinds import KINDS, Misfit

_SPAN = re.compile(
    r"(-?)P(?=.)(?:(\d+)Y)?(?:(\d+)W)?(?:(\d+)D)?"
    r"(?:T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d{1,6}))?S)?)?",
    re.ASCII,
)
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}")


class Scalar(NamedTuple):
    words: str
    format: str
    """In JSON Schema."""
    write: Callable[[Any], str]
    read: Callable[[str], Any]


def _write_moment(moment: datetime | time) -> str:
    return re.sub(r"\+00:00$", "Z", moment.isoformat())


def _write_span(span: timedelta) -> str:
    sign, span = "-" * (span.days < 0), abs(span)
    seconds = f"{span.seconds % 60}.{span.microseconds:06}".rstrip("0").rstrip(".")
    days = [(span.days // 365, "Y"), (span.days % 365, "D")]
    clock = [(span.seconds // 3600, "H"), (span.seconds // 60 % 60, "M"), (seconds, "S")]
    long, short = (
        "".join(f"{n}{unit}" for n, unit in part if n not in (0, "0")) for part in (days, clock)
    )
    return f"{sign}P{long}" + (f"T{short or '0S'}" if short or not long else "")


def _read_span(text: str) -> timedelta:
    sign, *counts, fraction = _match(_SPAN, text).groups("")
    years, weeks, days, hours, minutes, seconds = (int(count or 0) for count in counts)
    span = timedelta(
        365 * years + days, seconds, int(fraction.ljust(6, "0")), 0, minutes, hours, weeks
    )
    return -span if sign else span


def _write_decimal(number: Decimal) -> str:
    if not number.is_finite():
        raise TypeError(f"a Decimal must be finite, and this is {number}")
    return str(number)


def _match(form: re.Pattern[str], text: str) -> re.Match[str]:
    """Python's own parsers also take spaces, underscores and other scripts' digits."""
    if found := form.fullmatch(text):
        return found
    raise ValueError(text)


# A `datetime` is also a `date`, so it comes first.
SCALARS: dict[type, Scalar] = {
    datetime: Scalar(
        "a date and time in ISO 8601", "date-time", _write_moment, datetime.fromisoformat
    ),
    date: Scalar("a date such as 2027-01-31", "date", date.isoformat, date.fromisoformat),
    time: Scalar("a time such as 09:30:00", "time", _write_moment, time.fromisoformat),
    timedelta: Scalar("a duration such as PT90S", "duration", _write_span, _read_span),
    UUID: Scalar("a UUID", "uuid", str, lambda text: UUID(_match(_UUID, text)[0])),
    Decimal: Scalar(
        "a decimal number",
        "decimal",
        _write_decimal,
        lambda text: Decimal(_match(_DECIMAL, text)[0]),
    ),
    Path: Scalar("a path", "path", str, Path),
    PurePath: Scalar("a path", "path", str, PurePath),
}


def read_scalar(kind: type, value: Any) -> Any:
    scalar = SCALARS[kind]
    if kind is Decimal and type(value) in (int, float):
        return Decimal(repr(value))
    if type(value) is not str:
        raise Misfit(f"expected {scalar.words} as text, not {KINDS[type(value)]}")
    try:
        return scalar.read(value)
    except (ValueError, OverflowError):
        raise Misfit(f"expected {scalar.words}") from None
