"""The verifier, which knows only the docs, agrees with every test vector."""

import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from verifier.admission import Receiver
from verifier.authority import Authority
from verifier.basics import task_uuid
from verifier.codec import Invalid, decode, encode, from_text
from verifier.crypto import did_key, leaf_hash, parse_did_key, sealed_bytes, tree_root
from verifier.entries import Entry
from verifier.envelopes import Burst, Frame, Payload, Target, check_seal, split_section
from verifier.facts import Facts
from verifier.grants import Bundle, Grant
from verifier.heads import Answer, Head, Hello, Receipt

VECTORS = Path(__file__).parents[1] / "vectors"
unhex = bytes.fromhex


def load(path):
    return json.loads((VECTORS / path).read_text(encoding="utf-8"))


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


ENCODINGS, LOG, RECEIPTS = map(load, ["encodings.json", "log.json", "receipts.json"])
INVALID = load("invalid.json")
ADMISSION = [case for path in sorted(VECTORS.glob("admission/*")) for case in load(path)]


def test_no_vector_is_left_out():
    files = {
        "README.md",
        "admission",
        "encodings.json",
        "invalid.json",
        "log.json",
        "receipts.json",
    }
    assert {path.name for path in VECTORS.iterdir()} == files
    assert set(ENCODINGS) == {"answers", "burst", "commitment", "grant", "hellos", "keys", "tasks"}
    assert set(INVALID) == {*READERS, "sizes"}
    assert ADMISSION


@named(ADMISSION)
def test_admission(case):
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
                node.send(Frame(unhex(step["burst"]), unhex(step["payloads"])))
            case "revoke":
                target = decode(Target, unhex(step["target"]))
                node.authority.revocations.add((node.identity, target))
            case "finish":
                node.at_position[step["position"]].ended_safe_to_retry = step["safe_to_retry"]
            case "erase":
                node.at_position[step["position"]].payload = None
            case "recover":
                node.recover()
            case unknown:
                pytest.fail(f"no such step: {unknown}")


def receive(node, step):
    frame = unhex(step["burst"]), unhex(step["payloads"])
    verdicts = node.receive(step["entry"], parse_did_key(step["carrier"]), *frame)
    details = [{k: v for k, v in each._asdict().items() if v is not None} for each in verdicts]
    assert details == step["verdicts"], f"entry {step['entry']}"
    is_garbled = verdicts[0].code in ("malformed", "unsupported_version")
    digests = [] if is_garbled else [header.digest.hex() for header in Frame(*frame).headers]
    assert digests == step.get("digests", [])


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


@pytest.mark.parametrize("number", range(len(LOG["entries"])))
def test_entry(number):
    vector = LOG["entries"][number]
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


def test_head():
    head = decode(Head, unhex(LOG["head"]))
    head.check_signature()
    leaves = [unhex(entry["leaf_hash"]) for entry in LOG["entries"]]
    assert (head.size, head.root, head.note) == (len(leaves), tree_root(leaves), LOG["note"])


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


def read_grant(text):
    groups, last = decode(Grant, from_text("sealwire-grant", text)).chain
    bundle = Bundle(groups)
    bundle.check_seals()
    bundle.check_holds_exactly([last])
    return bundle.chain(last)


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


READERS = {
    "identities": parse_did_key,
    "grants": read_grant,
    "hellos": lambda text: decode(Hello, unhex(text)),
    "answers": lambda text: decode(Answer, unhex(text)),
    "entries": lambda text: decode(Entry, unhex(text)),
    "notes": Head.from_note,
}


@named([{**case, "kind": kind} for kind in READERS for case in INVALID[kind]["invalid"]])
def test_invalid(case):
    read = READERS[case["kind"]]
    read(INVALID[case["kind"]]["valid"])
    with pytest.raises(Invalid):
        read(case["input"])


@named(INVALID["sizes"])
def test_size(case):
    with pytest.raises(Invalid) as refusal:
        Frame(bytes(case["burst"]), bytes(case["payloads"]))
    assert refusal.value.code == case["code"]
