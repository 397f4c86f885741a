"""Payloads as Python programs have them, and programs that do not run on asyncio."""

import json
import random
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import numpy
import pydantic
import pytest
import sealwire
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

NOON = datetime(2027, 1, 4, 12, 0, 0, 500, UTC)


@pytest.fixture
def echo(world):
    world.tools.handle("echo")(lambda request: request.args)
    with world.alice, world.tools:
        task = world.alice.task()
        yield lambda value, kind=Any: task.call(world.tools, "echo", value, returns=kind).wait()


@dataclass
class Rich:
    at: datetime
    day: date
    clock: time
    span: timedelta
    id: UUID
    price: Decimal
    tags: set[str]
    numbers: frozenset[int]
    path: Path
    maybe: list[date | None]


def test_a_dataclass_travels_as_pydantic_would_write_it_and_gets_its_types_back(echo):
    dice = random.Random(1)
    for _ in range(100):
        zone = dice.choice([None, UTC, timezone(timedelta(hours=-5, minutes=-30))])
        span = timedelta(
            microseconds=dice.randrange(-9, 9) * dice.choice([1, 10**6, 6 * 10**7, 10**13 + 7])
        )
        at = (NOON + span).replace(tzinfo=zone)
        price = Decimal(dice.choice(["1.10", "-0", "1E+30"]))
        rich = Rich(
            at,
            at.date(),
            at.timetz(),
            span,
            UUID(int=dice.getrandbits(128)),
            price,
            {"a"},
            frozenset([7]),
            Path("/a b"),
            [None, at.date()],
        )
        assert echo(rich) == json.loads(pydantic.TypeAdapter(Rich).dump_json(rich))
        assert repr(echo(rich, Rich)) == repr(rich)
    assert echo({"tags": {"b", "c", "a"}}) == {"tags": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (date, "tomorrow"),
        (date, 5),
        (UUID, "7"),
        (Decimal, "NaN"),
        (Decimal, "1_000"),
        (Decimal, True),
        (timedelta, "P"),
        (bytes, "ab"),
        (set[int], ["5"]),
    ],
)
def test_what_is_not_of_its_type_names_its_field(echo, kind, value):
    with pytest.raises(sealwire.PayloadError, match=r"field `it"):
        echo({"it": value}, dict[str, kind])


def test_a_date_stays_one_beside_a_datetime(echo):
    assert echo([NOON, NOON.date()], list[datetime | date]) == [NOON, NOON.date()]


def test_bytes_within_a_value_stay_bytes(echo):
    value = {"image": b"\xff\x00", "parts": [bytearray(b"a"), memoryview(b"")], "list": [1]}
    assert echo(value) == {"image": b"\xff\x00", "parts": [b"a", b""], "list": [1]}
    assert echo([[1], b"\x01"], list[bytes | list[int]]) == [[1], b"\x01"]
    assert echo([[255, 0]], list[bytes]) == [b"\xff\x00"]


def test_numpys_scalars_travel(echo):
    sent = [numpy.int64(-3), numpy.uint8(7), numpy.float32(0.5), numpy.longdouble(2), numpy.True_]
    sent += [numpy.str_("a"), numpy.datetime64("2027-01-04T12:00:00", "ns")]
    assert repr(echo(sent)) == repr([-3, 7, 0.5, 2.0, True, "a", "2027-01-04T12:00:00"])
    for unfit in (numpy.float32("nan"), numpy.datetime64(1, "ns"), numpy.complex64(1)):
        with pytest.raises(sealwire.PayloadError, match="field `it`"):
            echo({"it": unfit})


class Checked(BaseModel):
    at: datetime
    count: int = 0
    tags: set[int] = set()
    pair: tuple[UUID, Decimal] | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def look(cls, data):
        return data


class Trimmed(BaseModel):
    model_config = ConfigDict(strict=True)
    day: Annotated[date, BeforeValidator(lambda it: it), Field(strict=False)]


class Renamed(BaseModel):
    user_id: int = Field(serialization_alias="userId")


class Wide(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")
    big: int
    limit: float


class Binary(BaseModel):
    data: bytes
    at: datetime
    by_number: dict[int, pydantic.HttpUrl] = {}
    renamed: list[Renamed] = []


class Loose(BaseModel):
    anything: Any
    text: bytes


@pytest.mark.parametrize(
    "model",
    [
        Checked(at=NOON, tags={9, 1, 17}, pair=(UUID(int=1), Decimal("1.50"))),
        Trimmed(day=NOON.date()),
        Renamed(user_id=7),
        Wide(big=10**30, limit=float("inf")),
        Binary(data=b"\xff", at=NOON, by_number={1: "https://example.com/"}),
        Binary(data=b"ok", at=NOON, renamed=[Renamed(user_id=7)]),
        Loose(anything={"a": b"\x01"}, text=b"ok"),
        pydantic.RootModel[list[Checked]]([Checked(at=NOON)]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_that_pydantic_round_trips_arrives(echo, model):
    assert echo(model, type(model)) == model


@pytest.mark.parametrize(
    ("kind", "value", "field"),
    [
        (Checked, {"at": NOON, "count": "5"}, "count"),
        (Checked, {"at": NOON, "count": True}, "count"),
        (Checked, {"at": NOON, "tags": ["5"]}, "tags"),
        (Checked, {"at": 5}, "at"),
        (Wide, {"big": "5", "limit": 1}, "big"),
        (Binary, {"data": b"\xff", "at": 5}, "at"),
        (Renamed, {"userId": "7"}, "user"),
        (Renamed, {"userId": 7, "user_id": 8}, "user"),
    ],
)
def test_nothing_is_coerced_on_the_way(echo, kind, value, field):
    with pytest.raises(sealwire.PayloadError, match=f"field `{field}"):
        echo(value, kind)


@pytest.fixture
def slow(tmp_path):
    """A peer whose handler returns only once two calls are in it."""
    both = threading.Barrier(2)
    trust = {sealwire.Node(tmp_path / "alice").identity: "*"}
    node = sealwire.Node(tmp_path / "tools", listen="127.0.0.1:0", trust=trust)
    node.handle("meet")(lambda request: both.wait(60))
    with node:
        yield node.peer


def test_under_gevent_calls_overlap_and_a_handler_is_refused_at_once(spawn, slow):
    code = """
from gevent import monkey; monkey.patch_all()
import gevent, sys, sealwire
with sealwire.Node("alice") as node:
    calls = [gevent.spawn(node.task().call(sys.argv[1], "meet").wait) for _ in range(2)]
    print(sorted(call.get() for call in calls))
node = sealwire.Node("alice")
node.handle("x")(lambda request: None)
node.start().wait()
"""
    output, errors = spawn(sys.executable, "-c", code, slow).communicate()
    assert output == "[0, 1]\n" and "gevent has patched them" in errors.splitlines()[-1]


def test_under_trio_calls_overlap_and_only_an_async_handler_is_refused(script, slow):
    code = """
        import trio

        async def main():
            node = sealwire.Node("alice", listen="127.0.0.1:0")
            node.handle("upper")(lambda request: request.args.upper())
            async with node, trio.open_nursery() as nursery:
                async def meet():
                    await node.task().call(sys.argv[1], "meet")
                nursery.start_soon(meet)
                await meet()
                print(await node.task().call(node, "upper", "hi"))
            node = sealwire.Node("alice")
            @node.handle("x")
            async def handler(request): ...
            await node.start()

        trio.run(main)
    """
    output, errors = script(code, slow).communicate()
    assert output == "HI\n" and "runs on trio" in errors.splitlines()[-1]
