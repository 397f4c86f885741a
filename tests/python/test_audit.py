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
