"""What came of a call, in a form that is easy to compare."""

import asyncio

import pytest
import sealwire


async def outcome(call):
    """The reply, or the code of the refusal."""
    try:
        return await call
    except sealwire.Refused as refusal:
        return refusal.code


async def raised(kind, call):
    with pytest.raises(kind) as caught:
        await call
    return caught.value


async def ticking(swarm, work):
    """Awaits `work` while the swarm's clock runs, so that nodes try again."""
    running = asyncio.ensure_future(work)
    while not (await asyncio.wait([running], timeout=0.02))[0]:
        swarm.advance(1)
    return running.result()
