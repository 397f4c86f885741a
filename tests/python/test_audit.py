import subprocess
import time

import pytest
import sealwire
from sealwire import audit


@pytest.fixture
def nodes(tmp_path):
    """Alice has had the worker call the tools. All three still run."""
    alice = sealwire.Node(tmp_path / "alice")
    settings = {"listen": "127.0.0.1:0", "trust": {alice: ["*", "sealwire.audit.*"]}}
    worker, tools = (sealwire.Node(tmp_path / name, **settings) for name in ("worker", "tools"))
    tools.handle("notes.read")(lambda request: b"\x00note")
    worker.handle("work")(lambda request: request.task.call(tools, "notes.read", request.args))
    with alice, worker, tools:
        task = alice.task("report", allow="*", principal="ada")
        task.call(worker, "work", {"id": 7}, key="step", delegate=task.grant(worker)).wait()
        yield alice, worker, tools


def test_a_trace_leads_from_the_action_to_its_originator(nodes):
    alice, worker, tools = nodes
    trace = audit.trace("report", alice, worker.directory, audit.Log.remote(alice, tools)).wait()
    [step] = [it for it in trace.steps if (it.kind, it.capability) == ("request", "notes.read")]
    assert (step.sender, step.originator, step.principal) == (
        worker.identity,
        alice.identity,
        "ada",
    )
    assert (step.depth, step.parent, step.outcome) == (1, trace.steps[0].digest, "done")
    assert [link["holder"] for link in step.grants] == [alice.identity, worker.identity]
    assert not step.has_payload and trace.warnings == []


def test_a_log_reads_the_same_from_anywhere(nodes):
    alice, _, tools = nodes
    conditions = {"task": "report", "kind": "request"}
    [row] = tools.query(**conditions).wait()
    assert audit.Log.remote(alice, tools).query(**conditions).wait() == [row]
    with pytest.raises(sealwire.Refused):
        audit.Log.remote(nodes[1], tools).query().wait()
    tools.close().wait()
    assert audit.Log(tools).query(**conditions).wait() == [row]


def test_verifying_notices_a_missing_and_a_changed_log(nodes):
    for node in nodes:
        node.close().wait()
    assert audit.verify(*nodes).wait() == (True, True, [])
    report = audit.verify(*nodes[:2]).wait()
    assert not report and (report.findings[0].kind, report.findings[0].node) == (
        "missing",
        nodes[2].identity,
    )
    for file in (nodes[2].directory / "log/journal").iterdir():
        file.write_bytes(file.read_bytes().replace(b"notes.read", b"notes.reap", 1))
    assert not audit.verify(*nodes).wait().is_sound
    with pytest.raises(sealwire.Invalid, match="at least one"):
        audit.verify()


def test_evidence_is_checked_offline_and_has_payloads_only_if_asked(nodes):
    assert audit.evidence("report", *nodes).wait().disclosure["payloads"] == 0
    text = str(audit.evidence("report", *nodes, with_payloads=True).wait())
    payloads = [step.payload for step in audit.Evidence(text).trace.steps]
    assert payloads == [{"id": 7}, {"id": 7}, b"\x00note", b"\x00note"]
    with pytest.raises(sealwire.Invalid):
        audit.Evidence(text[:100] + "AB"[text[100] == "A"] + text[101:])


def test_erased_payloads_are_gone_and_their_step_never_runs_again(nodes):
    alice, worker, _ = nodes
    for unknown in ({"task": "report", "originator": worker}, {"task": "reprot"}):
        with pytest.raises(sealwire.Invalid, match="has no task"):
            alice.erase(**unknown).wait()
    erased = alice.erase(task="report").wait()
    payloads, in_use = erased
    assert (payloads, in_use) == erased == (2, 0)
    assert erased.left == (sealwire.Remnant("principal", None, 1), sealwire.Remnant("key", None, 1))
    assert [row.payload_bytes for row in alice.query(task="report").wait()] == [None, None]
    with pytest.raises(sealwire.Refused, match="erased"):
        alice.task("report").call(worker, "work", {"id": 7}, key="step").wait()


def test_retention_holds_for_a_program_that_only_calls(nodes, tmp_path):
    alice, _, _ = nodes
    alice.close().wait()
    (tmp_path / "alice/sealwire.toml").write_text('retention = "1s"')
    time.sleep(1.2)
    with sealwire.Node(tmp_path / "alice", serves=False) as caller:
        assert [row.payload_bytes for row in caller.query(task="report").wait()] == [None, None]


def test_git_takes_nothing_from_a_nodes_directory(nodes, tmp_path):
    script = "git init -q && git add -A && git ls-files"
    staged = subprocess.check_output(script, shell=True, cwd=tmp_path, text=True).split()
    assert staged == ["alice/.gitignore", "tools/.gitignore", "worker/.gitignore"]


def test_queries_choose_by_arguments_and_name_tasks_from_their_originators_log(nodes):
    alice, worker, tools = nodes
    [row] = tools.query(where="id = 7", carrier=worker).wait()
    assert (row.has_payload, row.task_name) == (False, None)
    assert tools.query(where=["id = 7", "id > 7"]).wait() == tools.query(refused=True).wait() == []
    rows = audit.query(alice, tools.directory, capability="notes.*", payloads=True).wait()
    assert [(it.node, it.task_name, it.payload) for it in rows] == [
        (tools.identity, "report", {"id": 7}),
        (tools.identity, "report", b"\x00note"),
    ]
    assert rows.warnings == []
    with pytest.raises(sealwire.Invalid, match="cannot read the condition"):
        tools.query(where="id >> 7")


def test_an_answer_that_erasure_may_have_cut_says_so(nodes, caplog):
    _, _, tools = nodes
    while tools.erase(task="report").wait().in_use:
        time.sleep(0.01)
    rows = tools.query(where="id = 7", kind="request").wait()
    assert rows == [] and "may be missing" in rows.warnings[0]
    assert caplog.messages[-1] == rows.warnings[0]


def test_a_failed_row_leads_to_its_traceback_and_its_logging_record(tmp_path, caplog):
    desk = sealwire.Node(tmp_path / "desk")
    orders = sealwire.Node(tmp_path / "orders", listen="127.0.0.1:0", trust={desk: "*"})

    @orders.handle("orders.get")
    def get(request):
        raise KeyError("not in shard eu-3")

    with desk, orders:
        with pytest.raises(sealwire.Failed) as told:
            desk.task("ticket").call(orders, "orders.get", {"id": 7}).wait()
        [row] = orders.query(outcome="failed", kind="request").wait()
        details = audit.show(row.position, orders, desk).wait()
        [step, _] = audit.trace("ticket", desk, orders, with_payloads=True).wait().steps
    assert "eu-3" not in str(told.value)
    assert details.row.traceback.endswith("KeyError: 'not in shard eu-3'\n")
    assert (details.row.error, details.replies[0].payload) == ("it raised KeyError",) * 2
    assert (details.row.task_name, details.row.payload) == ("ticket", {"id": 7})
    assert (step.task_name, step.traceback) == ("ticket", details.row.traceback)
    assert ", in get" in str(details)
    [record] = [it for it in caplog.records if it.exc_info]
    assert (record.task, record.position) == (row.task, row.position)
