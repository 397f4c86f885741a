import collections
import enum
import json
import random
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import pydantic
import pytest
import sealwire
from sealwire import Request


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Tree:
    size: float
    colour: Colour = Colour.RED
    children: "list[Tree]" = field(default_factory=list)
    span: tuple[int, int] | None = None


class Options(TypedDict):
    mode: Literal["safe", 1]
    note: NotRequired[str]


class Order(pydantic.BaseModel):
    amount: int = pydantic.Field(gt=0, alias="sum")
    when: datetime
    extra: Any = None


async def echoing(world, declared=None):
    world.tools.handle("echo", args=declared)(lambda request: request.args)
    task = await world.start()
    return lambda args, **options: task.call(world.tools, "echo", args, **options)


def any_value(rng, depth=3):
    scalars = [None, True, False, 0, 1, 1.0, -0.0, 0.1, 2**64 - 1, -(2**63), 1e300, "", "é\0😀"]
    items = [any_value(rng, depth - 1) for _ in range(rng.randrange(5) if depth else 0)]
    return rng.choice([rng.choice(scalars), items, {"k" * rng.randrange(30): it for it in items}])


async def test_values_come_back_exactly(world):
    echo, rng = await echoing(world), random.Random(1)
    values = [any_value(rng) for _ in range(300)] + [{f"key {n}": n for n in range(3000)}]
    assert json.dumps(await echo(values), sort_keys=True) == json.dumps(values, sort_keys=True)
    large = rng.randbytes(1 << 20)
    for data in (b"", large, bytearray(b"ab"), memoryview(b"abcd")[::2]):
        assert await echo(data) == bytes(data)
    alike = [(1, 2), collections.OrderedDict(a=1), Colour.RED, enum.IntEnum("Level", "LOW").LOW]
    assert await echo(alike) == [[1, 2], {"a": 1}, "red", 1]


def nested_in_itself():
    value = []
    value.append(value)
    return value


def order(extra):
    return Order(sum=1, when=datetime.now(UTC), extra=extra)


@pytest.mark.parametrize(
    ("value", "inner", "words"),
    [
        (float("nan"), "", "finite"),
        (2**64, "", "send it as text"),
        (-(10**5000), "", "send it as text"),
        (object(), "", "object"),
        (1j, "", "complex"),
        ("\ud800", "", "surrogate"),
        ({1: "one"}, "", "a key must be text"),
        (nested_in_itself(), "[0]" * 62, "nested too deeply"),
        (Tree(1, children=[Tree(float("inf"))]), ".children[0].size", "finite"),
        (order([float("nan")]), ".extra[0]", "finite"),
        (order(pydantic.SecretStr("hunter2")), ".extra", "SecretStr"),
        (order({1: "a", "1": "b"}), ".extra", "a key must be text"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_what_cannot_be_carried_is_an_error_naming_the_field(world, value, inner, words):
    echo = await echoing(world)
    with pytest.raises(sealwire.PayloadError, match=words) as error:
        echo({"items": [0, value]})
    assert error.value.field == "items[1]" + inner
    assert await world.alice.query() == []


async def test_a_reply_that_cannot_be_carried_fails_the_call(world, caplog):
    @world.tools.handle("bad")
    async def bad(request):
        return {"tags": object()}

    with pytest.raises(sealwire.Failed, match="it raised PayloadError"):
        await (await world.start()).call(world.tools, "bad")
    assert "field `tags`: " in caplog.text


async def test_ctrl_c_while_converting_stays_ctrl_c(world):
    class Impatient(list):
        def __iter__(self):
            raise KeyboardInterrupt

    echo = await echoing(world)
    with pytest.raises(KeyboardInterrupt):
        echo([Impatient()])


async def test_handlers_and_callers_declare_classes(world):
    @world.tools.handle("grow")
    async def grow(request: "Request[Tree]") -> "NotImportedHere":  # noqa: F821
        return [request.args, *request.args.children]

    @world.tools.handle("order")
    def take(request: Request[Order]):
        return request.args.model_copy(update={"amount": request.args.when.year})

    task, tree = await world.start(), Tree(2, children=[Tree(1.5, span=(1, 2))])
    assert await task.call(world.tools, "grow", tree, returns=list[Tree]) == [tree, *tree.children]
    sent = order({"a": [1]})
    reply = await task.call(world.tools, "order", sent, returns=Order)
    assert (reply.amount, reply.when, reply.extra) == (sent.when.year, sent.when, sent.extra)
    with pytest.raises(sealwire.PayloadError, match="expected a map, not a list"):
        await task.call(world.tools, "grow", tree, returns=Tree)
    with pytest.raises(TypeError, match="no payload can be"):
        task.call(world.tools, "grow", tree, returns=complex)


@pytest.mark.parametrize(
    ("declared", "args", "words"),
    [
        (Tree, {}, "`size`: it is missing"),
        (Tree, {"size": "1"}, "`size`: expected a number, not text"),
        (Tree, {"size": 2**53 + 1}, "`size`: expected a number"),
        (Tree, {"size": 1, "ad\nmin": 1}, r'`"ad\\nmin"`: Tree has no such field'),
        (Tree, {"size": 1, "children": [{"size": 1, "colour": "blue"}]}, r"`children\[0\].colour`"),
        (Tree, {"size": 1, "span": [1, True]}, r"`span\[1\]`: expected an integer, not a boolean"),
        (Tree, {"size": 1, "span": [1]}, "`span`: expected 2 items"),
        (Tree, b"", "expected a map, not bytes"),
        (Options, {"mode": True}, "`mode`: expected one of"),
        (dict[str, int], {"a": 1.0}, "`a`: expected an integer"),
        (
            Order,
            {"sum": "5", "when": "2027-01-01T00:00:00Z"},
            "`sum`: Input should be a valid integer",
        ),
        (
            list[Order],
            [{"sum": 0, "when": "2027-01-01T00:00:00Z"}],
            r"`\[0\].sum`: .*greater than 0",
        ),
    ],
)
async def test_arguments_that_do_not_fit_are_not_coerced(world, declared, args, words):
    echo = await echoing(world, declared)
    with pytest.raises(sealwire.Failed, match=words) as failed:
        await echo(args)
    assert failed.value.safe_to_retry


@dataclass
class Not:
    of: "Not | Same | None"
    kind: Literal["not"]


@dataclass
class Same:
    of: "Not | Same | None"
    kind: Literal["same"]


async def test_deep_tagged_unions_take_no_time(world):
    echo, value = await echoing(world, Not | Same), None
    for _ in range(60):
        value = Same(value, "same")
    assert await echo(value, returns=Same) == value


async def test_a_model_changes_nothing_in_silence(world):
    class Renamed(pydantic.BaseModel):
        dry_run: bool = pydantic.Field(False, serialization_alias="dryRun")
        size: float = 0

    echo = await echoing(world)
    assert await echo(Renamed(dry_run=True), returns=Renamed) == Renamed(dry_run=True)
    with pytest.raises(sealwire.PayloadError, match="`size`: expected a number"):
        await echo({"size": 2**53 + 1}, returns=Renamed)
    with pytest.raises(sealwire.PayloadError, match=r"`extra\[0\]`"):
        await echo(Order(sum=1, when=datetime.now(), extra=[{1: 2}]))
    assert (await echo(order([b"x"]), returns=Order)).extra == [b"x"]
    kinds = {"a": (dict[int, set[int]], ...), "b": (bytes, ...)}
    typed = pydantic.create_model("Typed", **kinds)(a={1: {2}}, b=b"x")
    assert await echo(typed, returns=type(typed)) == typed


async def test_a_models_sets_are_sent_sorted(world):
    class Labels(pydantic.BaseModel):
        tags: set[str] = pydantic.Field(alias="Tags")
        sizes: dict[str, list[frozenset[float]]]
        groups: set[tuple[int, int, frozenset[str]]]
        steps: list[int]

    class Issue(pydantic.BaseModel):
        labels: Labels | None

    words = ["", "B", "a", "aa", "b", "bug", "docs", "é", "\uffff", "\U00010000"]
    numbers = [-300, -1, 0.5, 2, 8, 10, 1000]
    groups = {(n, 0, frozenset(words[n:])) for n in range(8)}
    labels = Labels(Tags=set(words), sizes={"a": [frozenset(numbers)]}, groups=groups, steps=[2, 1])
    echo = await echoing(world)
    assert (await echo(Issue(labels=labels)))["labels"] == {
        "Tags": words,
        "sizes": {"a": [numbers]},
        "groups": [[n, 0, words[n:]] for n in range(8)],
        "steps": [2, 1],
    }
    assert await echo(labels, returns=Labels) == labels
    assert await echo(pydantic.RootModel[set[str]](set(words))) == words
    mixed = pydantic.RootModel[set[tuple[int, int] | frozenset[int]]]({(2, 1), frozenset({3, 4})})
    with pytest.raises(sealwire.PayloadError, match="both sets and tuples"):
        await echo(mixed)


async def test_a_union_gives_the_class_that_was_sent(world):
    pay, refund = (pydantic.create_model(name, amount=(int, ...)) for name in ("Pay", "Refund"))
    pay_later = pydantic.create_model("PayLater", amount=(int, ...), days=(int, 1))
    echo = await echoing(world)
    for sent in (pay(amount=1), pay_later(amount=1, days=30)):
        assert await echo(sent, returns=pay | pay_later) == sent
    with pytest.raises(TypeError, match="no payload tells Pay from Refund"):
        echo(refund(amount=1), returns=pay | refund)


async def test_a_limit_that_nothing_would_check_is_refused(world):
    positive = Annotated[int, pydantic.Field(gt=0)]
    unchecked = [
        make_dataclass("Pay", [("amount", positive)]),
        make_dataclass("Pay", [("amounts", list[pydantic.PositiveInt] | None)]),
        make_dataclass("Pay", [("amount", int, pydantic.Field(le=5))]),
        TypedDict("Pay", {"to": NotRequired[Annotated[str, pydantic.AfterValidator(str.lower)]]}),
        positive,
    ]
    for declared in unchecked:

        def handler(request: Request[declared]): ...

        for function, args in [(handler, None), (lambda request: None, declared)]:
            with pytest.raises(TypeError, match="nothing would check"):
                world.tools.handle("pay", args=args)(function)

    @pydantic.dataclasses.dataclass
    class Checked:
        amount: positive

    @dataclass
    class Described:
        amount: Annotated[int, "in cents", pydantic.Field(description="How much")]

    echo = await echoing(world)
    assert await echo({"amount": 0}, returns=Described) == Described(0)
    with pytest.raises(sealwire.PayloadError, match="greater than 0"):
        await echo({"amount": 0}, returns=Checked)
