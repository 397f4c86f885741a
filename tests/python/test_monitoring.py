import asyncio
import json
import urllib.request

from prometheus_client.openmetrics.parser import text_string_to_metric_families


async def test_status_and_metrics_that_prometheus_can_read(world):
    tools = world.swarm.node(trust={world.alice: "*"}, monitor="127.0.0.1:0")
    began = asyncio.Event()

    @tools.handle("hold")
    async def hold(request):
        began.set()
        await asyncio.Event().wait()

    task = await world.start()
    await task.send(tools, "hold")
    await began.wait()
    status = await tools.status()
    assert (status.identity, status.state) == (tools.identity, "serving")
    [peer] = status.peers
    assert peer.identity == world.alice.identity and peer.backlog.running == 1
    assert (await world.alice.status()).monitor is None

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{status.monitor}/metrics") as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    values = {(it.name, *it.labels.values()): it.value for f in families for it in f.samples}
    assert values["sealwire_received_total", "admitted"] == 1
    assert values["sealwire_requests_running",] == values["sealwire_ready",] == 1


def test_opentelemetry_shows_one_trace_across_agents(script):
    program = script("""
        import json
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from sealwire.testing import Swarm

        exporter, provider = InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        span = trace.get_tracer("test").start_as_current_span

        async def main(swarm):
            alice = swarm.node()
            tools, worker = (swarm.node(trust={alice: "*"}) for _ in range(2))

            @tools.handle("search")
            def search(request):
                with span("index"):
                    return 1

            @tools.handle("fail")
            async def fail(request):
                raise sealwire.HandlerError(request.args)

            @worker.handle("work")
            async def work(request):
                with span("think"):
                    return await request.task.call(tools, "search")

            with span("start"):
                await swarm.start()
            task = alice.task("report", allow="*")
            with span("plan"):
                await task.call(worker, "work", delegate=task.grant(worker))
            try:
                await task.call(tools, "fail", "PAYLOAD")
            except sealwire.Failed:
                pass

        with Swarm() as swarm:
            asyncio.run(main(swarm))
        print(json.dumps([json.loads(it.to_json()) for it in exporter.get_finished_spans()]))
    """)
    output, errors = program.communicate()
    assert program.returncode == 0, errors
    spans = {span["name"]: span for span in json.loads(output)}
    chain = [spans[name] for name in ["plan", "work", "think", "search", "index"]]
    assert len({span["context"]["trace_id"] for span in chain}) == 1
    assert [it["parent_id"] for it in chain[1:]] == [it["context"]["span_id"] for it in chain[:-1]]
    assert spans["work"]["kind"] == "SpanKind.SERVER"
    assert spans["fail"]["parent_id"] is None and spans["fail"]["status"]["status_code"] == "ERROR"
    assert "PAYLOAD" not in output


def test_a_program_without_opentelemetry_does_not_import_it(script):
    program = script("""
        from sealwire.testing import Swarm
        with Swarm() as swarm:
            alice = swarm.node()
            tools = swarm.node(trust={alice: "*"})
            tools.handle("tell")(lambda request: request.traceparent)
            swarm.start().wait()
            print(alice.task().call(tools, "tell").wait(), "opentelemetry" in sys.modules)
    """)
    assert program.communicate() == ("None False\n", "")


async def test_requests_for_an_absent_peer_get_one_warning_with_the_cause(world, caplog):
    task = await world.start()
    world.swarm.isolate(world.tools)
    for _ in range(3):
        await task.post(world.tools, "note")
    async with asyncio.timeout(120):
        while not caplog.records:
            await asyncio.sleep(0.05)
    [record] = caplog.records
    assert record.levelname == "WARNING" and "nothing answers on UDP" in record.getMessage()


async def test_a_standing_grant_that_nears_its_end_is_warned_of_once(world, paid, caplog):
    await world.start()
    standing = world.alice.grant(world.worker, allow="pay.*", ttl="30d")

    async def warnings():
        task = world.worker.task("job", under=standing, ttl="2d")
        await task.call(world.tools, "pay.send")
        return [each for each in caplog.messages if "standing grant" in each]

    assert await warnings() == []
    world.swarm.advance("29d")
    while not await warnings():
        await asyncio.sleep(0.01)
    [warning] = await warnings()
    assert "expires in 24h" in warning
    [shown] = (await world.worker.status()).standing_grants
    assert (shown.digest, shown.expires) == (standing.digest, standing.expires)
    assert shown.needs_renewal
