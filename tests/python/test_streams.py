"""A stream's reader that leaves."""

import asyncio
import contextlib

import pytest
import sealwire


@pytest.fixture
def release(world):
    """Has `world.tools` serve `tokens`, which yields 1, and 2 once this event is set."""
    released = asyncio.Event()

    @world.tools.handle("tokens")
    async def tokens(request):
        yield 1
        await released.wait()
        yield 2

    return released


async def assert_cancelled(stream):
    with pytest.raises(sealwire.Cancelled):
        await (await stream.handle()).reply()


@pytest.mark.parametrize("within", [lambda stream: stream, contextlib.aclosing])
async def test_leaving_the_block_stops_the_handler(world, release, within):
    stream = (await world.start()).stream(world.tools, "tokens")
    async with within(stream) as tokens:
        assert await anext(tokens) == 1
    assert [token async for token in stream] == []
    await assert_cancelled(stream)


@pytest.mark.parametrize("within", [lambda stream: stream, contextlib.closing])
async def test_a_blocking_reader_stops_the_handler(world, release, within):
    stream = (await world.start()).stream(world.tools, "tokens")

    def read():
        with within(stream) as tokens:
            return next(tokens)

    assert await asyncio.to_thread(read) == 1
    await assert_cancelled(stream)


async def test_closing_ends_a_read_that_is_sending_the_request(world, release):
    stream = (await world.start()).stream(world.tools, "tokens")

    async def read():
        return [token async for token in stream]

    reading = asyncio.create_task(read())
    await asyncio.sleep(0)
    await stream.aclose()
    assert await reading in ([], [1])
    with pytest.raises((sealwire.Cancelled, sealwire.Undelivered)):
        await (await stream.handle()).reply()


async def test_a_stream_that_is_closed_unread_is_never_sent(world, release):
    stream = (await world.start()).stream(world.tools, "tokens")
    await stream.aclose()
    assert [token async for token in stream] == []
    with pytest.raises(sealwire.Invalid, match="never sent"):
        await stream.handle()


async def test_a_stream_with_a_key_or_from_a_handle_can_be_read_again(world, release):
    task = await world.start()
    call = await task.start(world.tools, "tokens")
    readers = [lambda: task.stream(world.tools, "tokens", key="step"), call.replies]
    for reader in readers:
        async with reader() as tokens:
            assert await anext(tokens) == 1
    release.set()
    for reader in readers:
        assert [token async for token in reader()] == [1, 2]
