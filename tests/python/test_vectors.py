"""The verifier, which knows only the docs, agrees with every test vector."""

import json
from pathlib import Path

import pytest
import sealwire
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from verifier.admission import Receiver
from verifier.authority import Authority
from verifier.basics import Verdict, task_uuid
from verifier.codec import Invalid, decode, encode, from_text
from verifier.crypto import did_key, is_signed, leaf_hash, parse_did_key, sealed_bytes, tree_root
from verifier.endings import Endings
from verifier.entries import Entry
from verifier.envelopes import (
    ApprovalRequest,
    Burst,
    Ending,
    Frame,
    Notice,
    Payload,
    Target,
    check_seal,
    split_section,
)
from verifier.facts import Facts
from verifier.grants import read_grant
from verifier.heads import Answer, Head, Hello, Question, Receipt
from verifier.logs import apply_entry, judge_again

VECTORS = Path(__file__).parents[1] / "vectors"
unhex = bytes.fromhex


def load(path):
    return json.loads((VECTORS / path).read_text(encoding="utf-8"))


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


ENCODINGS, LOG, RECEIPTS = map(load, ["encodings.json", "log.json", "receipts.json"])
INVALID = load("invalid.json")
ADMISSION = [case for path in sorted(VECTORS.glob("admission/*")) for case in load(path)]
ENCODINGS_2, LOG_2, INVALID_2 = map(load, ["v2/encodings.json", "v2/log.json", "v2/invalid.json"])
ENDINGS, ENDINGS_LOG = map(load, ["v2/endings.json", "v2/endings-log.json"])
ADMISSION_2 = [case for path in sorted(VECTORS.glob("v2/admission/*")) for case in load(path)]
OUTCOMES = ["done", "failed", "cancelled", "interrupted"]
CAUSES = ["cancel", "revocation", "deadline", "expiry"]
CHANGED = {(each["case"], each["entry"]): each["verdicts"] for each in load("v2/changed.json")}


def test_no_vector_is_left_out():
    files = {
        "README.md",
        "admission",
        "encodings.json",
        "invalid.json",
        "log.json",
        "receipts.json",
        "v2",
    }
    assert {path.name for path in VECTORS.iterdir()} == files
    assert set(ENCODINGS) == {"answers", "burst", "commitment", "grant", "hellos", "keys", "tasks"}
    assert {*INVALID, *INVALID_2} == {*READERS, "sizes"}
    assert ADMISSION
    files = {"admission", "changed.json", "encodings.json", "invalid.json", "log.json"}
    files |= {"endings.json", "endings-log.json", "members.json"}
    assert {path.name for path in (VECTORS / "v2").iterdir()} == files
    assert set(ENCODINGS_2) == {"answers", "approval_request", "hellos", "notice"}
    assert ADMISSION_2
    assert set(ENDINGS) == {*ENDINGS_READERS, "signed"}


@named(ADMISSION + ADMISSION_2)
def test_admission(case):
    take_steps(case)


@named(ADMISSION)
def test_a_case_of_version_1_under_the_rules_of_version_2(case):
    steps = [{"do": "rules", "version": 2, "time": case["born"]}]
    for step in case["steps"]:
        verdicts = CHANGED.get((case["name"], step["entry"]))
        steps.append({**step, "verdicts": verdicts} if verdicts else step)
    take_steps({**case, "steps": steps})


def test_each_changed_verdict_is_a_change():
    steps = {(case["name"], step["entry"]): step for case in ADMISSION for step in case["steps"]}
    assert all(steps[key]["verdicts"] != verdicts for key, verdicts in CHANGED.items())


def take_steps(case):
    trust = [(parse_did_key(root), pattern) for root, pattern in case["trust"]]
    node = Receiver(Authority(parse_did_key(case["node"]), trust), case["handlers"], case["born"])
    for step in case["steps"]:
        if step["do"] == "step_clock":
            node.clock.step(step["from"], step["time"])
            continue
        node.clock.run(step["time"])
        match step["do"]:
            case "receive":
                receive(node, step)
            case "send":
                node.outbox.send(
                    step["entry"], Frame(unhex(step["burst"]), unhex(step["payloads"]))
                )
            case "revoke":
                target = decode(Target, unhex(step["target"]))
                node.authority.revocations.add((node.identity, target))
            case "finish":
                cause = [CAUSES.index(step["cause"])] if "cause" in step else []
                ending = OUTCOMES.index(step["outcome"]), step["safe_to_retry"], *cause
                node.finish(step["position"], ending)
            case "erase":
                node.at_position[step["position"]].payload = None
            case "recover":
                node.recover()
            case "rules":
                node.adopt_rules(step["version"])
            case "restore":
                node.clock.restore(step["keeps_grants"])
            case "refund":
                node.refund(step["requests"], totals(step["totals"]))
            case "false_refund":
                with pytest.raises(Invalid):
                    node.refund(step["requests"], totals(step["totals"]))
            case "log":
                apply_entry(node, step["entry"], decode(Entry, unhex(step["encoding"])), b"")
            case "false_log":
                entry = decode(Entry, unhex(step["encoding"]))
                with pytest.raises(Invalid):
                    apply_entry(node, step["entry"] + 1, entry, b"")
            case unknown:
                pytest.fail(f"no such step: {unknown}")


def totals(pairs):
    return [(unhex(fact), total) for fact, total in pairs]


def receive(node, step):
    frame = unhex(step["burst"]), unhex(step["payloads"])
    verdicts = node.receive(step["entry"], parse_did_key(step["carrier"]), *frame)
    details = [{k: v for k, v in each._asdict().items() if v is not None} for each in verdicts]
    assert details == step["verdicts"], f"entry {step['entry']}"
    is_garbled = verdicts[0] in (Verdict("malformed"), Verdict("unsupported_version"))
    digests = [] if is_garbled else [header.digest.hex() for header in Frame(*frame).headers]
    assert digests == step.get("digests", [])
    if "counts" in step:
        assert node.totals_charged(step["entry"]) == totals(step["counts"])


@named(RECEIPTS["cases"])
def test_receipt(case):
    receipt, peer = decode(Receipt, unhex(case["receipt"])), parse_did_key(RECEIPTS["peer"])
    if case["result"] == "false":
        with pytest.raises(Invalid):
            receipt.check(peer)
        return
    receipt.check(peer)
    sent = [decode(Burst, unhex(burst)) for burst in RECEIPTS["sent"]]
    result, settled = receipt.settle(decode(Head, unhex(RECEIPTS["held"])), case["first"], sent)
    codes = [{"burst": n, "codes": [v.code for v in verdicts]} for n, verdicts in settled.items()]
    assert (result, codes) == (case["result"], case["settled"])


@pytest.mark.parametrize(
    ("number", "vector"),
    [each for log in (LOG, LOG_2, ENDINGS_LOG) for each in enumerate(log["entries"])],
)
def test_entry(number, vector):
    entry = decode(Entry, unhex(vector["entry"]))
    assert encode(entry.leaf()).hex() == vector["leaf"]
    assert leaf_hash(encode(entry.leaf())).hex() == vector["leaf_hash"]
    facts = Facts(entry, number)
    assert {fact.hex(): value for fact, value in facts.latest.items()} == vector["latest"]
    assert sorted(fact.hex() for fact in facts.postings) == vector["postings"]
    if section := unhex(vector["payloads"]):
        headers = entry.event[1].burst.headers()
        for header, (salts, payload) in zip(headers, split_section(section), strict=True):
            if salts:
                payload.check_commitment(header)
            else:
                assert not any(payload.data)


@pytest.mark.parametrize(
    "log", [LOG, LOG_2, ENDINGS_LOG], ids=["version 1", "version 2", "endings"]
)
def test_head(log):
    head = decode(Head, unhex(log["head"]))
    head.check_signature()
    leaves = [unhex(entry["leaf_hash"]) for entry in log["entries"]]
    assert (head.size, head.root, head.note) == (len(leaves), tree_root(leaves), log["note"])


def entries_of(log):
    return [(decode(Entry, unhex(it["entry"])), unhex(it["payloads"])) for it in log["entries"]]


def without_counts(event):
    received = event[1]
    return 4, received._replace(judgement=received.judgement._replace(counts=[]))


@pytest.mark.parametrize("log", [LOG_2, ENDINGS_LOG], ids=["upgraded", "endings"])
def test_a_log_is_judged_again(log):
    assert judge_again(entries_of(log)) == 0


@pytest.mark.parametrize(
    ("kind", "event", "reason"),
    [
        (4, without_counts, "its counts are false"),
        (23, lambda event: (23, 1), "its keys are misfiled"),
        (24, lambda event: (24, True), "passes steps 5 and 6"),
        (25, lambda event: (25, event[1], [(k, n + 1) for k, n in event[2]]), "false total"),
        (25, lambda event: (25, [3000], event[2]), "due no refund"),
        (26, lambda event: (17, 1), "passes steps 5 and 6"),
    ],
    ids=["counts", "rules", "restored", "a refund's totals", "a refund's request", "telling"],
)
def test_a_log_with_a_changed_entry_is_not(kind, event, reason):
    with pytest.raises(Invalid, match=reason):
        judge_again(changed(LOG_2, kind, event))


def changed(log, kind, event):
    return [
        (entry._replace(event=event(entry.event)) if entry.event[0] == kind else entry, section)
        for entry, section in entries_of(log)
    ]


def each_settled(change):
    return lambda event: (31, event[1], [change(*each) for each in event[2]])


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (lambda event: (31, event[1]._replace(signature=bytes(64)), event[2]), "not signed"),
        (each_settled(lambda sent, span: (0, span)), "sent no burst"),
        (each_settled(lambda sent, span: (sent, span._replace(ending=(3, False)))), "do not show"),
        (each_settled(lambda sent, span: (sent, span._replace(length=9))), "do not show"),
    ],
    ids=["signature", "burst", "ending", "span"],
)
def test_nor_is_one_with_changed_endings(event, reason):
    with pytest.raises(Invalid, match=reason):
        judge_again(changed(ENDINGS_LOG, 31, event))


@named(ENCODINGS["keys"])
def test_key(case):
    key = Ed25519PrivateKey.from_private_bytes(unhex(case["seed"])).public_key().public_bytes_raw()
    assert (key.hex(), did_key(key)) == (case["key"], case["identity"])


@named(ENCODINGS["tasks"])
def test_task(case):
    assert str(task_uuid(case["name"])) == case["uuid"]


def test_commitment():
    vector = ENCODINGS["commitment"]
    payload = Payload(unhex(vector["salt"]), unhex(vector["data"]))
    assert payload.commitment(vector["type"]).hex() == vector["commitment"]


def test_grant():
    chain = read_grant(ENCODINGS["grant"]["text"])
    links = [{"digest": t.digest.hex(), "terms": encode(t).hex()} for t in chain]
    assert links == ENCODINGS["grant"]["links"]


def test_burst():
    vector = ENCODINGS["burst"]
    burst = decode(Burst, unhex(vector["burst"]))
    envelopes = [{"digest": h.digest.hex(), "header": encode(h).hex()} for h in burst.headers()]
    assert (envelopes, burst.root().hex()) == (vector["envelopes"], vector["root"])
    assert sealed_bytes("envelopes", len(envelopes), burst.root()).hex() == vector["signed"]
    check_seal(burst.route.sender, burst.signature, len(envelopes), burst.root())


def test_messages_of_a_session():
    assert [bool(decode(Hello, unhex(hello))[1]) for hello in ENCODINGS["hellos"]] == [False, True]
    *others, rolled_back = (decode(Answer, unhex(answer)) for answer in ENCODINGS["answers"])
    assert [answer[0] for answer in others] + [rolled_back] == [0, 1, 2, 3, 4]
    receipt = others[0][1]
    receipt.check(receipt.head.owner)


def test_new_messages_of_a_session():
    hellos = [decode(Hello, unhex(hello)) for hello in ENCODINGS_2["hellos"]]
    ours = ["count-names", "endings", "notices"]
    assert [hello.features for hello in hellos] == [ours, ours, ["teleport"], ours]
    assert [decode(Answer, unhex(answer))[0] for answer in ENCODINGS_2["answers"]] == [5, 6]


def test_notice():
    vector = ENCODINGS_2["notice"]
    notice = decode(Notice, unhex(vector["notice"]))
    signed = b"sealwire revocation 1\0" + unhex(vector["target"])
    assert is_signed(notice.signer, notice.signature, signed)


def read_approval_request(text):
    return decode(ApprovalRequest, from_text("sealwire-approval-request", text))


def test_approval_request():
    vector = ENCODINGS_2["approval_request"]
    assert read_approval_request(vector["text"]).count_name.hex() == vector["count_name"]
    assert str(sealwire.ApprovalRequest(vector["text"])) == vector["text"]


@named(INVALID_2["approval_requests"]["invalid"])
def test_sealwire_refuses_an_invalid_approval_request(case):
    sealwire.ApprovalRequest(INVALID_2["approval_requests"]["valid"])
    with pytest.raises(ValueError, match="approval"):
        sealwire.ApprovalRequest(case["input"])


READERS = {
    "approval_requests": read_approval_request,
    "identities": parse_did_key,
    "grants": read_grant,
    "hellos": lambda text: decode(Hello, unhex(text)),
    "answers": lambda text: decode(Answer, unhex(text)),
    "entries": lambda text: decode(Entry, unhex(text)),
    "notes": Head.from_note,
}


@named(
    [
        {**case, "kind": kind, "valid": file[kind]["valid"]}
        for file in (INVALID, INVALID_2)
        for kind in READERS
        if kind in file
        for case in file[kind]["invalid"]
    ]
)
def test_invalid(case):
    read = READERS[case["kind"]]
    read(case["valid"])
    with pytest.raises(Invalid):
        read(case["input"])


def read_endings(text):
    _, endings = decode(Answer, unhex(text))
    endings.check(parse_did_key(ENDINGS["signed"]["receiver"]))


ENDINGS_READERS = {
    "answers": read_endings,
    "endings": lambda text: decode(Ending, unhex(text)),
    "entries": READERS["entries"],
    "questions": lambda text: decode(Question, unhex(text)),
}


@pytest.mark.parametrize("kind", ENDINGS_READERS)
def test_formats_of_endings(kind):
    check_format(ENDINGS_READERS[kind], ENDINGS[kind])


def test_formats_of_members():
    check_format(READERS["entries"], load("v2/members.json")["entries"])


def check_format(read, vectors):
    for text in [vectors["valid"], *vectors["others"]]:
        read(text)
    for case in vectors["invalid"]:
        with pytest.raises(Invalid):
            read(case["input"])


def test_what_endings_sign():
    vector = ENDINGS["signed"]
    assert decode(Endings, unhex(vector["endings"])).signed.hex() == vector["bytes"]


def test_a_note_with_a_witnesss_signature_verifies():
    note = INVALID["notes"]["valid"]
    checkpoint, own = note.split("\n\n")
    witness = f"— witness.example/w1 {'QUJD' * 26}\n"
    for lines in (own + witness, witness + own):
        assert Head.from_note(f"{checkpoint}\n\n{lines}") == Head.from_note(note)
    forged = Head.from_note(note)._replace(signature=bytes(64)).note.split("\n\n")[1]
    for lines in (witness, own + forged, own + "— witness.example/w1\n"):
        with pytest.raises(Invalid):
            Head.from_note(f"{checkpoint}\n\n{lines}")


@named(INVALID["sizes"])
def test_size(case):
    with pytest.raises(Invalid) as refusal:
        Frame(bytes(case["burst"]), bytes(case["payloads"]))
    assert refusal.value.code == case["code"]
