"""Evidence files, by the steps of docs/evidence.md."""

from typing import Annotated, Literal, NamedTuple

from .basics import Digest, Signature, Verdict
from .codec import between, check_version, decode, is_rising, require, sized
from .crypto import proven_root
from .entries import Entry, Received, Sent
from .envelopes import Header, Payload, check_seal
from .grants import Bundle, Group, Terms
from .heads import Head, Inclusion


class Extract(NamedTuple):
    inclusion: Inclusion
    size: Annotated[int, between(1, 1000)]
    seal: Signature | None
    envelopes: Annotated[list[tuple[int, bytes, Payload | None]], sized(1)]
    proof: list[Digest]
    grants: list[Group]
    receipt: tuple[Head, Inclusion] | None


class Proofs(NamedTuple):
    head: Head
    bursts: list[Extract]
    entries: list[tuple[Inclusion, bytes | None]]


class Evidence(NamedTuple):
    version: Literal[1]
    logs: Annotated[list[Proofs], sized(1)]


class Proven(NamedTuple):
    """An envelope in a log. A forgery has no chain, and its header is only somebody's claim."""

    position: int
    is_received: bool
    header: Header
    chain: list[Terms]
    verdict: Verdict | None
    payload: Payload | None


def verify(data: bytes) -> list[tuple[Head, list[Proven]]]:
    """Each log's head, and the envelopes that are proven to be under it."""
    check_version(data, depth=1)
    return [(proofs.head, _verify_log(proofs)) for proofs in decode(Evidence, data).logs]


def _verify_log(proofs: Proofs) -> list[Proven]:
    require(proofs.bursts or proofs.entries, "a log proves nothing")
    proofs.head.check_signature()
    for inclusion, encoding in proofs.entries:
        proofs.head.check_includes(inclusion)
        if encoding is not None:
            entry = decode(Entry, encoding)
            require(not isinstance(entry.event[1], Received | Sent), "an entry is a burst")
            require(entry.leaf() == inclusion.leaf, "an entry does not give its leaf")
    return [proven for extract in proofs.bursts for proven in _verify_extract(extract, proofs.head)]


def _verify_extract(extract: Extract, head: Head) -> list[Proven]:
    head.check_includes(extract.inclusion)
    require(is_rising(index for index, _, _ in extract.envelopes), "envelopes are out of order")
    headers = {index: decode(Header, signed) for index, signed, _ in extract.envelopes}
    digests = {index: header.digest for index, header in headers.items()}
    root = proven_root(extract.size, digests, extract.proof)
    require(root == extract.inclusion.leaf.burst_root, "envelopes do not give their leaf's root")
    parties = {(header.route.sender, header.route.receiver) for header in headers.values()}
    require(len(parties) == 1, "a burst has several senders or receivers")
    sender, receiver = parties.pop()

    verdicts = list(map(Verdict.of, extract.inclusion.leaf.verdicts))
    if is_received := bool(verdicts):
        require(len(verdicts) == extract.size, "there is not one verdict for each envelope")
        require(extract.receipt is None, "a received burst has a receipt")
    else:
        require(sender == head.owner, "a sent burst is not from the log's owner")

    bundle = Bundle(extract.grants)
    if is_forgery := any(verdict.code == "bad_signature" for verdict in verdicts):
        require(extract.seal is None and not extract.grants, "a forgery has a seal or grants")
    else:
        check_seal(sender, extract.seal or b"", extract.size, root)
        bundle.check_seals()
        bundle.check_holds_exactly(last for header in headers.values() for last in header.chains)

    if extract.receipt:
        their_head, inclusion = extract.receipt
        require(their_head.owner == receiver, "a receipt is not the receiver's")
        their_head.check_signature()
        their_head.check_includes(inclusion)
        verdicts = list(map(Verdict.of, inclusion.leaf.verdicts))
        is_ours = (inclusion.leaf.burst_root, len(verdicts)) == (root, extract.size)
        require(is_ours, "a receipt is for another burst")

    proven = []
    for index, _, payload in extract.envelopes:
        header, position = headers[index], extract.inclusion.entry * 1000 + index
        if payload:
            payload.check_commitment(header)
            payload.read(header)
        chain = [] if is_forgery else bundle.chain(header.scope.chain)
        verdict = verdicts[index] if verdicts else None
        proven.append(Proven(position, is_received, header, chain, verdict, payload))
    return proven
