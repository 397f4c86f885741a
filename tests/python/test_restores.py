"""What was taken back stays so, through old settings, copies and snapshots."""

import asyncio
import shutil

import pytest
import sealwire


def tool_server(directory, **settings):
    tools = sealwire.Node(directory, listen="127.0.0.1:0", **settings)
    tools.handle("echo")(lambda request: request.args)
    return tools


async def settled(node):
    async with asyncio.timeout(240):
        while (state := (await node.status()).state) in ("awaiting_witnesses", "starting"):
            await asyncio.sleep(0.01)
    return state


async def test_an_old_settings_file_does_not_bring_a_removed_root_back(tmp_path):
    async with sealwire.Node(tmp_path / "alice") as alice:
        trusting = f'[trust]\n"{alice.identity}" = "echo"\n'
        (tmp_path / "tools").mkdir()
        for settings in trusting, "", trusting:
            (tmp_path / "tools/sealwire.toml").write_text(settings)
            async with tool_server(tmp_path / "tools"):
                pass
        task = alice.task("job", allow="echo")
        async with tool_server(tmp_path / "tools") as tools:
            with pytest.raises(sealwire.Refused, match="untrusted_root"):
                await task.call(tools, "echo", 1)
        async with tool_server(tmp_path / "tools", trust={alice: "echo"}) as tools:
            assert await task.call(tools, "echo", 1) == 1


@pytest.mark.parametrize("told", [{"moved": True}, {"keep_grants": True}, {}])
async def test_a_copy_starts_only_once_told_what_it_is(tmp_path, told):
    async with sealwire.Node(tmp_path / "alice") as alice:
        task = alice.task("job", allow="echo")
        async with tool_server(tmp_path / "tools", trust={alice: "echo"}) as tools:
            await task.call(tools, "echo", 1)
            first_log = (await tools.status()).log
        shutil.copytree(tmp_path / "tools", tmp_path / "copy")

        copy = tool_server(tmp_path / "copy", trust={alice: "echo"})
        with pytest.raises(sealwire.Invalid, match="log recover --moved"):
            await copy.start()
        assert (await copy.recover(**told) == first_log) == ("moved" in told)
        async with copy:
            await alice.connect(copy)
            if not told:
                with pytest.raises(sealwire.Refused, match="log_reset"):
                    await task.call(copy, "echo", 2)
                await copy.recover(keep_grants=True)
            async with sealwire.Node(tmp_path / "worker") as worker:
                older = worker.join(task.grant(worker.identity))
                assert await older.call(copy, "echo", 3) == 3


async def test_a_witness_is_waited_for_and_notices_a_snapshot(tmp_path):
    witness = sealwire.Node(tmp_path / "witness", listen="127.0.0.1:0")
    async with tool_server(tmp_path / "tools", witnesses=[witness.identity]) as tools:
        status = await tools.status()
        assert (status.state, status.awaited_witnesses) == (
            "awaiting_witnesses",
            [witness.identity],
        )
    shutil.copytree(tmp_path / "tools", tmp_path / "snapshot")

    async with witness:
        async with tool_server(tmp_path / "tools", witnesses=[witness]) as tools:
            assert await settled(tools) == "serving"
        snapshot = tool_server(tmp_path / "snapshot", witnesses=[witness])
        await snapshot.recover(moved=True)
        async with snapshot:
            assert await settled(snapshot) == "rolled_back"
            await snapshot.recover()
            assert await settled(snapshot) == "serving"
