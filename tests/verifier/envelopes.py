"""Headers, payloads and bursts: steps 1 and 2 of admission."""

from typing import Annotated, Literal, NamedTuple

from .basics import Bytes16, Capability, Digest, Identity, Name, Signature, Task
from .codec import (
    U64_MAX,
    Value,
    between,
    check_version,
    decode,
    decode_value,
    encode,
    require,
    sized,
)
from .crypto import is_signed, leaf_hash, sealed_bytes, sha256, tree_root
from .extensions import Extensions, critical_only, find, has_unknown_critical, known
from .grants import Bundle, Grant, Group

NOTICE, LATE, STARTED, ANSWERS = 1, 6, 8, 10
Lane = tuple[Bytes16, Literal[0, 1, 2, 3, 4]]
Ending = tuple[Literal[0, 1, 2, 3], bool] | tuple[Literal[2], bool, Literal[0, 1, 2, 3]]
Index = Annotated[int, between(0, 2**16 - 1)]
Target = tuple[Literal[0, 2], Digest] | tuple[Literal[1], Task]
Revocation = tuple[Target, Identity]
Chains = Annotated[list[Digest], sized(0, 64)]


class Route(NamedTuple):
    version: Literal[1]
    sender: Identity
    receiver: Identity
    lane: Lane
    time: int


class Scope(NamedTuple):
    task: Task
    capability: Capability
    chain: Digest | None


class Request(NamedTuple):
    tag: Literal[0]
    wants_reply: bool


class Reply(NamedTuple):
    tag: Literal[1]
    request: Digest
    part: int
    ending: Ending | None


class Follower(NamedTuple):
    """A cancel (2) or a renewal (3)."""

    tag: Literal[2, 3]
    request: tuple[Digest, Lane, int]


class Revoke(NamedTuple):
    tag: Literal[4]
    target: Target


class Notice(NamedTuple):
    signer: Identity
    signature: Signature
    pass_on: bool


class Place(NamedTuple):
    root: Digest
    number: Index


class Extras(NamedTuple):
    key: Name | None
    cause: Digest | None
    traceparent: Name | None
    grants: Chains
    approvals: Chains
    extensions: Annotated[
        Extensions,
        known(NOTICE, Notice),
        known(LATE, Annotated[bool, bool]),
        known(STARTED, bool),
        known(ANSWERS, Place),
    ] = ()

    @property
    def notice(self) -> Notice | None:
        return find(self.extensions, NOTICE, Notice)

    @property
    def answers(self) -> Place | None:
        return find(self.extensions, ANSWERS, Place)

    @property
    def is_understood(self) -> bool:
        return not has_unknown_critical(self.extensions, [NOTICE])


NO_EXTRAS = Extras(None, None, None, [], [])


class Own(NamedTuple):
    kind: Request | Reply | Follower | Revoke
    deadline: int
    payload_type: Literal[0, 1]
    commitment: Digest
    extras: Annotated[Extras, lambda extras: extras != NO_EXTRAS] | None


class Header(NamedTuple):
    route: Route
    scope: Scope
    sequence: int
    own: Own

    @property
    def digest(self) -> bytes:
        return leaf_hash(encode(self))

    @property
    def extras(self) -> Extras:
        return self.own.extras or NO_EXTRAS

    @property
    def chains(self) -> list[bytes]:
        own = [self.scope.chain] if self.scope.chain else []
        return own + self.extras.grants + self.extras.approvals

    @property
    def signer(self) -> bytes:
        """Of a revocation."""
        notice = self.extras.notice
        return notice.signer if notice else self.route.sender

    def check_notice(self) -> None:
        if isinstance(self.own.kind, Revoke) and (notice := self.extras.notice):
            signed = b"sealwire revocation 1\0" + encode(self.own.kind.target)
            holds = is_signed(notice.signer, notice.signature, signed)
            require(holds, "a notice lacks its signer's signature", "bad_signature")

    def check_fields_of_kind(self, bundle: Bundle) -> None:
        kind, stream, scope = self.own.kind, self.route.lane[1], self.scope
        require(stream in {0: (0, 1), 1: (2, 3)}.get(kind.tag, (4,)), "a kind on the wrong stream")
        require(isinstance(kind, Revoke) or not self.extras.notice, "a notice of no revocation")
        is_onward_call = kind == (0, True) and self.extras.cause
        require(is_onward_call or STARTED not in dict(self.extras.extensions), "nobody started it")
        is_last_reply = isinstance(kind, Reply) and kind.ending
        require(is_last_reply or not self.extras.answers, "only a last reply has a place")
        if isinstance(kind, Request):
            return
        allowed = NO_EXTRAS._replace(grants=self.extras.grants) if kind.tag == 3 else NO_EXTRAS
        require(self.extras[:-1] == allowed[:-1], "extras that this kind does not have")
        require(kind.tag != 3 or allowed.grants, "a renewal has no grants")
        if not isinstance(kind, Revoke):
            require(scope.chain is None, "a chain that this kind does not have")
            return
        task = Task(self.route.sender, bytes(16))
        if isinstance(kind.target[1], Task):
            task = kind.target[1]
        elif kind.target[0] == 0 and scope.chain:
            task = bundle.chain(scope.chain)[-1].task or task
        require(scope[:2] == (task, "sealwire.revoke"), "a revocation has another scope")


class Payload(NamedTuple):
    salt: Bytes16
    data: bytes

    def commitment(self, payload_type: int) -> bytes:
        return sha256(self.salt, bytes([payload_type]), self.data)

    def read(self, header: Header) -> Value | bytes:
        return decode_value(self.data) if header.own.payload_type == 1 else self.data

    def check_commitment(self, header: Header) -> None:
        holds = self.commitment(header.own.payload_type) == header.own.commitment
        require(holds, "a payload does not give its commitment", "bad_signature")


class ApprovalRequest(NamedTuple):
    receiver: Identity
    capability: Capability
    payload: tuple[Literal[0, 1], bytes]
    salt: Bytes16
    grant: Grant
    extensions: Annotated[Extensions, known(0, Digest), critical_only()] = ()

    @property
    def count_name(self) -> bytes:
        refused = find(self.extensions, 0, bytes)
        return sha256(b"sealwire approval\0", self.salt, encode(refused))[:16]


class Burst(NamedTuple):
    route: Route
    first_sequence: int
    grants: list[Group]
    scopes: Annotated[list[Scope], sized(1)]
    envelopes: Annotated[list[tuple[int, Own]], sized(1, 1000)]
    signature: Signature

    def headers(self) -> list[Header]:
        used = list(dict.fromkeys(scope for scope, _ in self.envelopes))
        require(used == list(range(len(self.scopes))), "scopes are not in the order of their use")
        require(self.first_sequence + len(self.envelopes) <= U64_MAX, "numbers overflow")
        numbered = enumerate(self.envelopes, self.first_sequence)
        return [Header(self.route, self.scopes[scope], n, own) for n, (scope, own) in numbered]

    def root(self) -> bytes:
        return tree_root([header.digest for header in self.headers()])


def check_seal(sender: bytes, signature: bytes, size: int, root: bytes) -> None:
    holds = is_signed(sender, signature, sealed_bytes("envelopes", size, root))
    require(holds, "envelopes lack their sender's seal", "bad_signature")


def split_section(section: bytes) -> list[tuple[int, Payload]]:
    """Each slot's number of salts, which is 0 if it is erased, and its payload."""
    slots, start = [], 0
    while start < len(section):
        length, salts = int.from_bytes(section[start : start + 4]), section[start + 4 : start + 6]
        body, count = section[start + 6 : start + 6 + length], int.from_bytes(salts)
        start += 6 + length
        require(start <= len(section) and 16 * count <= length, "a slot is cut short")
        require(length - 16 * count <= 64 << 20, "a payload is over 64 MiB", "too_large")
        slots.append((count, Payload(body[:16], body[16 * count :])))
    return slots


class Frame:
    """A burst and payload section that have passed step 1. In a log, payloads may be gone."""

    def __init__(self, burst: bytes, section: bytes, is_logged: bool = False) -> None:
        require(len(burst) <= 4 << 20, "a burst is over 4 MiB", "too_large")
        require(len(section) <= 66 << 20, "a section is over 66 MiB", "too_large")
        check_version(burst, depth=2)
        self.burst = decode(Burst, burst)
        self.bundle = Bundle(self.burst.grants)
        self.headers = self.burst.headers()
        self.bundle.check_holds_exactly(last for header in self.headers for last in header.chains)
        matchers = sum(link.matchers for link in self.bundle.links.values())
        require(matchers <= 1024, "a burst has over 1,024 regexes and globs")

        slots = split_section(section)
        if is_logged and not section:
            slots = [(0, Payload(b"", b""))] * len(self.headers)
        require(len(slots) == len(self.headers), "there is not one slot for each envelope")
        self.payloads = [payload if salts else None for salts, payload in slots]
        self.is_whole = all(self.payloads)
        for header, (salts, payload) in zip(self.headers, slots, strict=True):
            header.check_fields_of_kind(self.bundle)
            if is_logged and not salts and not any(payload.data):
                continue
            require(1 <= salts <= (257 if header.extras.grants else 1), "a wrong number of salts")
            is_null = payload.read(header) is None
            require(is_null or isinstance(header.own.kind, Request | Reply), "a needless payload")

    def check_seals(self) -> None:
        burst = self.burst
        check_seal(burst.route.sender, burst.signature, len(self.headers), burst.root())
        self.bundle.check_seals()
        for header in self.headers:
            header.check_notice()
        self.check_commitments()

    def check_commitments(self) -> None:
        for header, payload in zip(self.headers, self.payloads, strict=True):
            if payload:
                payload.check_commitment(header)
