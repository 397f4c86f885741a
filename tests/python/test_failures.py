"""A caller learns of a failure only what the handler chose to tell it."""

import asyncio

import pytest
import sealwire
from outcomes import raised

SECRET = "row_7731"


class OwnError(sealwire.Error):
    pass


@pytest.fixture
def backend(world):
    """Fails, or answers, with the secret."""

    @world.tools.handle("db.fail")
    async def fail(request):
        raise sealwire.HandlerError(SECRET)

    world.tools.handle("db.read")(lambda request: {SECRET: "text"})
    return world.tools


async def own_call(request, backend):
    await request.own_task("own").call(backend, "db.fail")


async def own_refusal(request, backend):
    await request.own_task("own").call(backend, SECRET)


async def own_grant_in_the_callers_task(request, backend):
    grant = request.own_task("own").grants[0]
    await request.task.call(backend, SECRET, grant=grant)


async def own_handle(request, backend):
    await (await request.own_task("own").start(backend, "db.fail")).reply()


async def own_stream(request, backend):
    await anext(request.own_task("own").stream(backend, "db.fail"))


async def group(request, backend):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(own_call(request, backend))


async def chained(request, backend):
    try:
        await own_call(request, backend)
    except sealwire.Failed as error:
        raise LookupError(str(error)) from error


async def unfit_result(request, backend):
    await request.own_task("own").call(backend, "db.read", returns=dict[str, int])


async def unfit_reply(request, backend):
    return {SECRET: 1j}


async def unfit_detail(request, backend):
    raise sealwire.HandlerError({SECRET: 1j})


async def unknown_peer(request, backend):
    await request.task.call(SECRET, "db.read")


async def own_class(request, backend):
    raise OwnError(SECRET)


@pytest.mark.parametrize(
    ("work", "name"),
    [
        (own_call, "Failed"),
        (own_refusal, "Refused"),
        (own_grant_in_the_callers_task, "Refused"),
        (own_handle, "Failed"),
        (own_stream, "Failed"),
        (group, "ExceptionGroup"),
        (chained, "LookupError"),
        (unfit_result, "PayloadError"),
        (unfit_reply, "PayloadError"),
        (unfit_detail, "PayloadError"),
        (unknown_peer, "Invalid"),
        (own_class, "OwnError"),
    ],
)
async def test_only_the_operator_learns_more_than_the_class(world, backend, caplog, work, name):
    @world.worker.handle("work")
    async def serve(request):
        return await work(request, backend)

    task = await world.start()
    await backend.trust(world.worker, "db.*")
    failure = await raised(sealwire.Failed, task.call(world.worker, "work"))
    assert failure.detail == f"it raised {name}"
    assert SECRET in caplog.text


async def test_a_handler_error_tells_nothing_of_its_cause(world):
    @world.tools.handle("work")
    async def work(request):
        raise sealwire.HandlerError("try later") from ValueError(SECRET)

    failure = await raised(sealwire.Failed, (await world.start()).call(world.tools, "work"))
    assert failure.detail == "try later" and SECRET not in str(failure)


async def test_what_befalls_the_callers_own_grant_is_passed_on(world, backend):
    world.worker.handle("work")(lambda request: request.task.call(backend, request.args))
    task = await world.start()
    grant = task.grant(world.worker, allow="db.fail")
    for capability, words in [("db.fail", SECRET), ("db.read", "not_granted")]:
        call = task.call(world.worker, "work", capability, delegate=grant)
        assert words in (await raised(sealwire.Failed, call)).detail


async def test_a_caller_is_told_of_its_own_path_but_not_of_the_disk(world, tmp_path):
    world.tools.handle("read")(lambda request: request.open(request.args["path"]))
    task = await world.start()
    args = {"path": f"{tmp_path}/absent"}
    failure = await raised(sealwire.Failed, task.call(world.tools, "read", args))
    assert "does not keep this path under any folder" in failure.detail
    work = world.worker.join(task.grant(world.worker, where=f"path under {tmp_path}"))
    failure = await raised(sealwire.Failed, work.call(world.tools, "read", args))
    assert failure.detail == "it raised FileNotFoundError"


def change(**fields):
    return {"name": "lock", "expected": None, "value": "mine", "ttl_ms": 1} | fields


@pytest.mark.parametrize(
    ("capability", "args", "words"),
    [
        ("audit.query", {"sendr": "x"}, "sendr"),
        ("audit.query", {"verdict": "nope"}, "nope"),
        ("audit.query", {"task": " "}, "name is empty"),
        ("audit.query", {"principal": ""}, "principal is empty"),
        ("audit.follow", {"from": "start"}, '"from" does not fit'),
        ("audit.task", {"task": ""}, "name is empty"),
        ("compare_and_set", change(value="x" * 257), "at most 256 bytes"),
        ("compare_and_set", change(name=" "), "name is empty"),
    ],
)
async def test_a_built_in_handler_names_its_callers_mistake(world, capability, args, words):
    await world.start()
    capability = f"sealwire.{capability}"
    await world.tools.trust(world.alice, capability)
    call = world.alice.task(allow=capability).call(world.tools, capability, args)
    assert words in (await raised(sealwire.Failed, call)).detail
