import asyncio
import os
import shutil

import pytest
import sealwire


@pytest.fixture
def url(spawn):
    server = spawn(os.environ["SEALWIRE_TEST_POSTGRES"])
    yield server.stdout.readline().strip()
    server.communicate()


async def test_a_standby_takes_over_with_all_that_the_log_knows(tmp_path, url):
    runs = []

    def tools(name):
        node = sealwire.Node(tmp_path / name, postgres=url, listen="127.0.0.1:0", trust=trust)
        node.handle("count")(lambda request: runs.append(name) or len(runs))
        return node

    async with sealwire.Node(tmp_path / "alice") as alice:
        trust, task = {alice: "count"}, alice.task("steps")
        first = await tools("first").start()
        assert await task.call(first, "count", None, key="one") == 1
        for name in ["second", "unwanted"]:
            (tmp_path / name).mkdir()
            shutil.copy(tmp_path / "first/key.pem", tmp_path / name)

        # One that nobody waits for any more must not take the log later.
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(tools("unwanted").start(), 1)
        standby = asyncio.ensure_future(tools("second").start())
        assert await task.call(first, "count", None) == 2
        assert not standby.done()
        await first.close()
        second = await standby
        assert await task.call(second, "count", None) == 3
        assert len(await second.query(direction="in", kind="request")) == 3
        await second.close()
    assert runs == ["first", "first", "second"]
    assert not (tmp_path / "first/log").exists()


def test_no_error_or_repr_shows_the_password(tmp_path, url):
    wrong = url.replace("@", "-hush@")
    for url, says in [(wrong, "authentication failed"), (wrong + "?sslmode=allow", "verify-full")]:
        node = sealwire.Node(tmp_path, postgres=url)
        with pytest.raises(sealwire.Error, match=says) as raised, node:
            pass
        assert "hush" not in f"{raised.value} {raised.value!r} {node!r} {vars(node)}"
