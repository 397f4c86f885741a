"""The verifier, which knows only the docs, checks fresh evidence and exports."""

import asyncio
import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import cbor2
import pytest
import sealwire
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from verifier.codec import Invalid, decode, encode, from_text
from verifier.envelopes import ApprovalRequest
from verifier.evidence import Evidence, verify
from verifier.exports import read_export, verify_export
from verifier.grants import read_grant

COMMAND = Path(sys.executable).with_name("sealwire")
ROOT = Path(__file__).parents[2]
NODES = ["user", "planner", "worker", "tools"]


def command(folder, *arguments):
    done = subprocess.run([COMMAND, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def query(folder, node):
    lines = command(folder, "-d", node, "log", "query", "--json").splitlines()
    return [json.loads(line) for line in lines]


def parse(text):
    return decode(Evidence, from_text("sealwire-evidence", text))


def run_verifier(file):
    arguments = [sys.executable, "-m", "tests.verifier", file]
    return subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    command(folder, "demo")
    return folder / "sealwire-demo"


@pytest.fixture(scope="module")
def rows(demo):
    """What each node's own log says."""
    return {node: query(demo, node) for node in NODES}


@pytest.fixture(scope="module")
def text(demo, rows):
    return command(demo, "audit", "evidence", "--payloads", rows["user"][0]["task"], *NODES)


@pytest.fixture
def evidence(text):
    return parse(text)


def test_it_proves_what_the_logs_say(evidence, rows):
    logs = verify(encode(evidence))
    proven = {
        (each.position, each.header.digest.hex(), each.verdict and each.verdict.code)
        for _, envelopes in logs
        for each in envelopes
    }
    logged = [row for node in NODES for row in rows[node] if row["task"] == rows["user"][0]["task"]]
    assert proven == {(row["position"], row["digest"], row["verdict"]) for row in logged}
    assert {"admitted", "bad_signature", "expired", "replay"} <= {code for _, _, code in proven}
    assert max(len(each.chain) for _, envelopes in logs for each in envelopes) > 1


def alterations(item):
    """Copies with one change each: a bit in a string, a number, or an array's length."""
    if isinstance(item, list):
        yield from (item[:-1], [*item, item[-1]]) if item else ([bytes(32)],)
        for index, part in enumerate(item):
            for altered in alterations(part):
                yield [*item[:index], altered, *item[index + 1 :]]
    elif isinstance(item, bytes):
        for index in {0, len(item) // 2, len(item) - 1} if item else ():
            yield item[:index] + bytes([item[index] ^ 1]) + item[index + 1 :]
    elif isinstance(item, int):
        yield from (item + 1, item - 1)


def assert_refused(head, extracts=(), entries=(), reason=None):
    with pytest.raises(Invalid, match=reason):
        verify(encode([1, [[head, extracts, entries]]]))


def altered(record):
    return alterations(cbor2.loads(encode(record)))


def assert_no_part_can_be_changed(head, extracts, entries):
    verify(encode([1, [[head, extracts, entries]]]))
    for other in altered(head):
        assert_refused(other, extracts, entries)
    for other in (other for extract in extracts for other in altered(extract)):
        assert_refused(head, extracts=[other])
    for other in (other for entry in entries for other in altered(entry)):
        assert_refused(head, entries=[other])


def test_no_part_can_be_changed(evidence):
    for proofs in evidence.logs:
        assert_no_part_can_be_changed(*proofs)


async def test_one_envelope_of_a_burst_and_an_entry_that_ends_a_request(tmp_path):
    alice = sealwire.Node(tmp_path / "alice")
    tools = sealwire.Node(tmp_path / "tools", listen="127.0.0.1:0", trust={alice: "*"})
    tools.handle("note", serial=True)(lambda request: None)
    async with alice, tools:
        many, few = alice.task("many"), alice.task("few")
        # So many at once share bursts.
        await asyncio.gather(*(many.send(tools.peer, "note") for _ in range(300)))
        await few.send(tools.peer, "note")
        await few.call(tools.peer, "note")

    [proofs] = parse(command(tmp_path, "audit", "evidence", "few", "tools")).logs
    assert proofs.entries
    assert_no_part_can_be_changed(*proofs)
    for node in ["alice", "tools"]:
        position = next(row["position"] for row in query(tmp_path, node) if row["position"] % 1000)
        proof = command(tmp_path, "-d", node, "log", "prove", "--payload", str(position))
        [proofs] = parse(proof).logs
        assert proofs.bursts[0].proof
        assert_no_part_can_be_changed(*proofs)


def test_true_parts_cannot_be_put_together_falsely(evidence):
    found = [(proofs.head, extract) for proofs in evidence.logs for extract in proofs.bursts]
    receipted = [(head, extract) for head, extract in found if extract.receipt]
    head, sent = next((head, extract) for head, extract in receipted if extract.grants)
    for _, other in receipted:
        if other is not sent:
            reason = "not the receiver's|for another burst"
            assert_refused(head, [sent._replace(receipt=other.receipt)], reason=reason)
    assert_refused(head, [sent._replace(seal=None)], reason="sender's seal")
    assert_refused(head, [sent._replace(grants=[])], reason="named but not carried")
    assert_refused(head, reason="proves nothing")

    head, reply = next((head, e) for head, e in found if e.seal and not e.grants and not e.receipt)
    assert_refused(head, [reply._replace(grants=sent.grants)], reason="carried but not named")
    assert_refused(head, [reply._replace(receipt=sent.receipt)], reason="has a receipt")
    head, forgery = next((head, extract) for head, extract in found if not extract.seal)
    assert_refused(head, [forgery._replace(seal=sent.seal)], reason="a forgery has")
    assert_refused(head, [forgery._replace(grants=sent.grants)], reason="a forgery has")


def test_nobody_else_can_vouch_for_a_burst_or_its_receipt(evidence):
    def copied(head):
        key = Ed25519PrivateKey.generate()
        head = head._replace(owner=key.public_key().public_bytes_raw())
        return head._replace(signature=key.sign(head.checkpoint.encode()))

    head, sent = next((log.head, e) for log in evidence.logs for e in log.bursts if e.receipt)
    assert_refused(copied(head), [sent], reason="not from the log's owner")
    receipt = copied(sent.receipt[0]), sent.receipt[1]
    assert_refused(head, [sent._replace(receipt=receipt)], reason="not the receiver's")


def export(folder, node, *options):
    arguments = [COMMAND, "-d", node, "log", "export", *options]
    return subprocess.run(arguments, cwd=folder, capture_output=True, check=True).stdout


def kinds(export):
    return {entry.event[0] for entry, _ in export.entries}


@pytest.mark.parametrize("options", [(), ("--payloads",)])
@pytest.mark.parametrize("node", NODES)
def test_it_judges_a_whole_log_again(demo, node, options):
    data = export(demo, node, *options)
    assert data.startswith(b"sealwire export 2\n")
    verify_export(read_export(data))


def test_an_export_cannot_be_changed_or_cut(demo):
    data = export(demo, "tools", "--payloads")
    whole = read_export(data)
    for number in range(whole.header.head.size):
        entries = whole.entries.copy()
        entry, section = entries[number]
        entries[number] = entry._replace(time=entry.time + 1), section
        with pytest.raises(Invalid, match="do not give the head's root"):
            verify_export(whole._replace(entries=entries))
    number, (entry, section) = next(each for each in enumerate(whole.entries) if each[1][1])
    whole.entries[number] = entry, section[:6] + bytes([section[6] ^ 1]) + section[7:]
    with pytest.raises(Invalid, match="commitment"):
        verify_export(whole)
    for changed in (data[:-1], data + bytes(4), data.replace(b"export 2", b"export 3", 1)):
        with pytest.raises(Invalid):
            read_export(changed)


@pytest.mark.parametrize("name", ["tools.export", "report.evidence"])
def test_what_version_1_wrote_is_verified(name):
    done = run_verifier(ROOT / "tests/fixtures/v1" / name)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "verified")


async def test_a_log_of_version_1_that_version_2_went_on_with(tmp_path):
    for name in ("tools", "worker"):
        shutil.copytree(ROOT / "tests/fixtures/v1" / name, tmp_path / name)
    grant = sealwire.Grant((ROOT / "tests/fixtures/v1/standing.grant").read_text())
    tools = sealwire.Node(tmp_path / "tools", listen="127.0.0.1:0")
    tools.handle("notes.add")(lambda request: None)
    async with tools, sealwire.Node(tmp_path / "worker") as worker:
        await worker.task("upgrade", under=grant).call(tools.peer, "notes.add", key="step-1")
    upgraded = read_export(export(tmp_path, "tools", "--payloads"))
    verify_export(upgraded)
    bursts = [entry.event[1] for entry, _ in upgraded.entries if entry.event[0] == 4]
    assert (bursts[0].judgement.binds_task_keys, bursts[-1].judgement.binds_task_keys) == (
        False,
        True,
    )


async def test_a_refund_an_approval_and_a_notice_of_running_nodes(tmp_path):
    alice, bob = sealwire.Node(tmp_path / "alice"), sealwire.Node(tmp_path / "bob")
    worker = sealwire.Node(tmp_path / "worker", listen="127.0.0.1:0")
    tools = sealwire.Node(tmp_path / "tools", listen="127.0.0.1:0", trust={alice: "*"})
    other = sealwire.Node(tmp_path / "other", listen="127.0.0.1:0", trust={alice: "*"})
    other.handle("note")(lambda request: None)
    failures = [sealwire.HandlerError("busy", safe_to_retry=True)]

    @tools.handle("pay")
    def pay(request):
        if failures:
            raise failures.pop()

    async with alice, worker, tools, other:
        task = alice.task("pay")
        rule = sealwire.Rule(allow="pay", at=tools.peer, budget={"amount": 5}, approvers=bob)
        # A rule with no receiver makes the worker pass a revocation on.
        work = worker.join(task.grant(worker.peer, rules=[rule, {"allow": "note"}], ttl=600))
        await work.call(other.peer, "note")
        with pytest.raises(sealwire.ApprovalRequired) as refusal:
            await work.call(tools.peer, "pay", {"amount": 5.0})
        request = refusal.value.request
        approval = bob.approve(request)
        with pytest.raises(sealwire.Failed):
            await work.call(tools.peer, "pay", {"amount": 5.0}, approvals=[approval])
        await work.call(tools.peer, "pay", {"amount": 5}, approvals=[approval])
        await task.revoke()

    asked = decode(ApprovalRequest, from_text("sealwire-approval-request", str(request)))
    assert read_grant(str(approval))[0].rules[0].count_name == asked.count_name
    found = set()
    for node in ("alice", "worker", "tools", "other"):
        for options in [(), ("--payloads",)]:
            log = read_export(export(tmp_path, node, *options))
            verify_export(log)
            found |= kinds(log)
    assert {23, 25, 26, 27, 28} <= found
    file = tmp_path / "pay.evidence"
    file.write_text(command(tmp_path, "audit", "evidence", "pay", "other"))
    assert f"signed by {alice.identity}" in run_verifier(file).stdout


def test_a_user_verifies_a_file_as_an_editor_saved_it(text, tmp_path):
    file = tmp_path / "report.evidence"
    file.write_text(
        "\r\n".join(textwrap.wrap(text.replace("sealwire", "Sealwire", 1))), "utf-8-sig"
    )
    done = run_verifier(file)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "verified")
    assert "received request files.read: bad_signature" in done.stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "does not start with `sealwire-evidence:`"),
        ("sealwire-evidence:gg!", "not base64url"),
        ("sealwire-evidence:ggGB", "not CBOR"),
        ("sealwire-evidence:gQI", "version 2 is not supported"),
    ],
)
def test_a_user_hears_why_a_file_fails(content, cause, tmp_path):
    (tmp_path / "file").write_text(content)
    done = run_verifier(tmp_path / "file")
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
