"""Signals, exit, fork and logging, in real processes."""

import os
import signal

import pytest
import sealwire

SERVER = """
node = sealwire.Node("tools", listen=sys.argv[2], trust={sys.argv[1]: "*"})
@node.handle("finish")
def finish(request):
    print("began")
    time.sleep(0.5)
    return "finished"
@node.handle("stuck")
def stuck(request):
    print("began")
    threading.Event().wait()
@node.handle("stuck_async")
async def stuck_async(request):
    print("began")
    await asyncio.Event().wait()
@node.handle("fork")
def fork(request):
    if child := os.fork():
        return child
    time.sleep(100)
    os._exit(0)
async def main():
    print((await node.start()).peer)
    await node.serve()
"""
WAYS = {
    "asyncio": "asyncio.run(main())",
    "blocking": "print(node.start().wait().peer); node.serve().wait()",
}


@pytest.fixture
def alice(tmp_path):
    with sealwire.Node(tmp_path / "alice") as node:
        yield node


@pytest.fixture
def serve(script, alice):
    def serve(way, former="@127.0.0.1:0"):
        server = script(SERVER + way, alice.identity, former.split("@")[1])
        peer = server.stdout.readline().strip()
        assert peer, server.stderr.read()
        return server, peer

    return serve


def begin(alice, server, peer, capability):
    call = alice.task().start(peer, capability).wait()
    assert server.stdout.readline() == "began\n"
    return call


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_handlers_finish(alice, serve, way, number):
    server, peer = serve(WAYS[way])
    call = begin(alice, server, peer, "finish")
    server.send_signal(number)
    assert call.reply(timeout=30).wait() == "finished"
    errors = server.communicate()[1]
    assert server.returncode == -number
    assert errors == ""


@pytest.mark.parametrize("way", WAYS)
def test_ctrl_c_can_be_caught_and_other_errors_keep_their_traceback(alice, serve, way):
    server, peer = serve(f"try: {WAYS[way]}\nexcept KeyboardInterrupt: raise OSError('later')")
    begin(alice, server, peer, "finish").reply(timeout=30).wait()
    server.send_signal(signal.SIGINT)
    assert server.communicate()[1].endswith("OSError: later\n")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("capability", ["stuck", "stuck_async"])
def test_a_second_ctrl_c_interrupts_them(alice, serve, way, capability):
    server, peer = serve(WAYS[way])
    call = begin(alice, server, peer, capability)
    server.send_signal(signal.SIGINT)
    with pytest.raises(Exception, match="timed out"):
        server.wait(0.5)
    server.send_signal(signal.SIGINT)
    assert server.wait() == -signal.SIGINT
    serve(WAYS[way], peer)
    with pytest.raises(sealwire.Interrupted):
        call.reply(timeout=30).wait()


def test_the_end_of_its_loop_interrupts_a_handler_and_closes_the_node(alice, serve):
    server, peer = serve(
        "async def brief():\n print((await node.start()).peer); await asyncio.to_thread(input)\n"
        "asyncio.run(brief()); print(node.is_running)"
    )
    call = begin(alice, server, peer, "stuck_async")
    assert server.communicate("\n") == ("False\n", "")
    serve(WAYS["asyncio"], peer)
    with pytest.raises(sealwire.Interrupted):
        call.reply(timeout=30).wait()


EXITS = """
@node.handle("exit.def")
def leave(request): sys.exit(3)
@node.handle("exit.async")
async def leave_async(request): sys.exit(3)
@node.handle("exit.stream")
async def leave_stream(request): sys.exit(3); yield
node.handle("exit.wrapped")(lambda request: leave_async(request))
@node.handle("exit.task")
async def leave_task(request): await asyncio.gather(leave_async(request))
"""


@pytest.mark.parametrize("way", WAYS)
def test_an_exit_in_a_handler_fails_only_its_request(alice, serve, way):
    server, peer = serve(EXITS + WAYS[way])
    for kind in ["def", "async", "stream", "wrapped"] + ["task"] * (way == "blocking"):
        with pytest.raises(sealwire.Failed, match="it raised SystemExit"):
            alice.task().call(peer, f"exit.{kind}", timeout=30).wait()
    assert alice.task().call(peer, "finish", timeout=30).wait() == "finished"
    if way == "asyncio":
        # On the program's own loop, asyncio lets any task end the program.
        alice.task().post(peer, "exit.task").wait()
        server.communicate()
        assert server.returncode == 3


@pytest.mark.parametrize(
    "on_signal",
    [
        "def stop(*_): sys.exit(7)",
        "def stop(number, frame): del number, frame; sys.exit(7)",
        "def stop(number, frame): signal.signal(number, signal.SIG_IGN); sys.exit(7)",
    ],
)
def test_an_exit_by_a_signal_that_lands_in_a_handler_ends_the_program(alice, serve, on_signal):
    server, peer = serve(
        f"{on_signal}\nsignal.signal(signal.SIGTERM, stop)\n"
        "@node.handle('hit')\nasync def hit(request): signal.raise_signal(signal.SIGTERM)\n"
        + WAYS["asyncio"]
    )
    alice.task().post(peer, "hit").wait()
    server.communicate()
    assert server.returncode == 7


def test_ctrl_c_is_heeded_when_it_lands_on_another_thread(serve):
    server, _ = serve(
        "def interrupt(): input(); time.sleep(0.2); signal.raise_signal(signal.SIGINT)\n"
        "threading.Thread(target=interrupt).start(); asyncio.run(main())"
    )
    assert server.communicate("\n")[1] == "" and server.returncode == -signal.SIGINT


def test_exit_closes_a_node_that_was_left_running(alice, serve):
    server, peer = serve("print(node.start().wait().peer); del node; input()")
    call = begin(alice, server, peer, "finish")
    assert server.communicate("\n") == ("", "") and server.returncode == 0
    assert call.reply(timeout=30).wait() == "finished"


def test_exit_is_quiet_while_other_threads_are_busy(script):
    busy = script("""
        node = sealwire.Node("node", listen="127.0.0.1:0")
        node.handle("echo")(lambda request: request.args)
        task, peer = node.start().wait().task(), node.peer
        def call():
            while True:
                try: task.call(peer, "echo", b"x" * 1000).wait()
                except sealwire.Error: pass
        for _ in range(4):
            threading.Thread(target=call, daemon=True).start()
        time.sleep(0.3)
    """)
    assert busy.communicate() == ("", "") and busy.returncode == 0


def test_ctrl_c_ends_a_blocking_wait_and_the_node_goes_on(script):
    caller = script("""
        node = sealwire.Node("node", listen="127.0.0.1:0")
        @node.handle("slow")
        def slow(request):
            os.kill(os.getpid(), signal.SIGINT)
            interrupted.wait()
            return "the first outcome"
        interrupted = threading.Event()
        with node:
            try:
                node.task("t").call(node, "slow", key="k").wait()
            except KeyboardInterrupt:
                interrupted.set()
                print(node.task("t").call(node, "slow", key="k").wait())
    """)
    assert caller.communicate() == ("the first outcome\n", "")


def test_a_forked_child_gets_a_clear_error_and_leaves_the_parent_alone(script):
    parent = script("""
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        node = sealwire.Node("node", listen="127.0.0.1:0")
        node.handle("ping")(lambda request: "pong")
        with node:
            task = node.task()
            if os.fork() == 0:
                for use in (lambda: task.call(node, "ping"), sealwire.Node("other").start):
                    try: use().wait()
                    except RuntimeError as error: print("spawn" in str(error))
                sys.exit(0)
            print(os.wait()[1], task.call(node, "ping").wait())
    """)
    assert parent.communicate() == ("True\nTrue\n0 pong\n", "")


def test_forked_children_make_different_grants(script):
    parent = script("""
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        from sealwire.testing import Swarm
        node = Swarm().node()
        grant = lambda: os.write(1, node.grant(node, allow="a", ttl=9).digest.encode() + b" ")
        grant()
        for _ in range(2):
            if os.fork() == 0:
                grant(); os._exit(0)
            os.wait()
    """)
    assert len(set(parent.communicate()[0].split())) == 3


def test_a_forked_orphan_keeps_neither_the_log_nor_the_port(alice, serve):
    server, peer = serve(WAYS["blocking"])
    orphan = alice.task().call(peer, "fork").wait()
    try:
        server.kill()
        server.wait()
        assert serve(WAYS["blocking"], peer)[1] == peer
    finally:
        os.kill(orphan, signal.SIGKILL)


def test_native_events_reach_logging(script):
    process = script("""
        import logging, queue, logging.handlers
        records = queue.Queue()
        logging.getLogger("sealwire").addHandler(logging.handlers.QueueHandler(records))
        logging.getLogger("sealwire").setLevel(logging.DEBUG)
        with sealwire.Node("a") as node, sealwire.Node("b", listen="127.0.0.1:0") as other:
            node.task().post(sealwire.Node("c").identity + "@" + other.address, "x").wait()
            while "cannot reach a peer" not in (record := records.get()).message: pass
            print(record.name, record.levelname)
    """)
    assert process.communicate() == ("sealwire.engine.outbound.sessions DEBUG\n", "")
