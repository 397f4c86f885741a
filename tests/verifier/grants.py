"""Grants, the bundles that carry them, and chains."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, NamedTuple

from .basics import (
    Byte,
    Bytes16,
    Digest,
    Identity,
    Name,
    Pattern,
    Signature,
    Task,
    Verdict,
    matches,
)
from .codec import between, check_version, decode, encode, from_text, is_rising, require, sized
from .constraints import Arguments, Field, Matcher
from .crypto import is_signed, leaf_hash, proven_root, sealed_bytes
from .extensions import Extensions, find, has_unknown_critical, known

COUNT_NAME = 1
WAIVER = 4
MEMBER = 1


class Rule(NamedTuple):
    pattern: Pattern
    constraints: Arguments | None
    audience: Identity | None
    uses: int | None
    budget: tuple[Annotated[Field, lambda field: None not in field], int] | None
    exact_payload: Digest | None
    approvers: tuple[Byte, Annotated[list[Identity], sized(0, 256)]] | None
    extensions: Annotated[Extensions, known(COUNT_NAME, Bytes16), known(WAIVER, Arguments)] = ()

    @property
    def waiver(self) -> Arguments | None:
        return find(self.extensions, WAIVER, Arguments)

    @property
    def count_name(self) -> bytes | None:
        return find(self.extensions, COUNT_NAME, bytes)

    @property
    def is_counted(self) -> bool:
        return self.uses is not None or self.budget is not None


class Terms(NamedTuple):
    version: Literal[1]
    issuer: Identity
    holder: Identity
    parent: Digest | None
    issued: int
    not_before: int
    expires: int
    depth: Byte
    task: Task | None
    principal: Name | None
    is_approval: bool
    rules: Annotated[list[Rule], sized(1, 256)]
    nonce: Bytes16
    extensions: Annotated[Extensions, known(MEMBER, tuple[bool])] = ()

    @property
    def is_understood(self) -> bool:
        in_rules = (has_unknown_critical(rule.extensions, [COUNT_NAME]) for rule in self.rules)
        return not has_unknown_critical(self.extensions, [MEMBER]) and not any(in_rules)

    @property
    def digest(self) -> bytes:
        return leaf_hash(encode(self))

    @property
    def matchers(self) -> int:
        lists = (it.conditions for r in self.rules for it in (r.constraints, r.waiver) if it)
        return sum(isinstance(each, Matcher) for conditions in lists for _, each in conditions)

    def rule_for(self, capability: str) -> Rule | None:
        matching = (rule for rule in self.rules if matches(rule.pattern, capability))
        return max(matching, key=lambda r: (r.pattern == capability, len(r.pattern)), default=None)


class Group(NamedTuple):
    signature: Signature
    size: Annotated[int, between(1, 4096)]
    grants: Annotated[list[tuple[int, int, bytes]], sized(1)]
    proof: list[Digest]


LoneChain = tuple[list[Group], Digest]


class Grant(NamedTuple):
    chain: LoneChain
    salts: Annotated[list[Bytes16], sized(0, 256)]


class Bundle:
    """Well-formed grants, whose seals are yet to be checked."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.links: dict[bytes, Terms] = {}
        self._seals: list[tuple[bytes, bytes, bytes]] = []
        self._bytes = 0
        for group in groups:
            self._add(group)

    def _add(self, group: Group) -> None:
        require(is_rising(leaf for leaf, _, _ in group.grants), "leaves are out of order")
        previous, leaves = b"", {}
        for leaf, shared, rest in group.grants:
            encoding = previous[:shared] + rest
            require(shared <= len(previous), "a grant shares more than there is")
            require(rest[:1] != previous[shared : shared + 1], "a grant shares less than it could")
            self._bytes += len(encoding)
            require(self._bytes <= 4 << 20, "a bundle's terms are over 4 MiB")
            previous, leaves[leaf] = encoding, leaf_hash(encoding)
            require(leaves[leaf] not in self.links, "a grant is carried twice")
            self.links[leaves[leaf]] = _decode_terms(encoding)
        issuers = {self.links[digest].issuer for digest in leaves.values()}
        require(len(issuers) == 1, "a group has several issuers")
        signed = sealed_bytes("grants", group.size, proven_root(group.size, leaves, group.proof))
        self._seals.append((issuers.pop(), group.signature, signed))

    def chain(self, last: bytes | None) -> list[Terms]:
        """From the root down."""
        chain: list[Terms] = []
        while last is not None:
            require(last in self.links, "a grant is named but not carried")
            require(len(chain) < 16, "a chain has over 16 links")
            chain.insert(0, self.links[last])
            last = chain[0].parent
        return chain

    def check_holds_exactly(self, chains: Iterable[bytes]) -> None:
        named = {link.digest for last in set(chains) for link in self.chain(last)}
        require(named == self.links.keys(), "a grant is carried but not named")

    def check_seals(self) -> None:
        for seal in self._seals:
            require(is_signed(*seal), "a grant lacks its issuer's seal", "bad_signature")


def read_grant(text: str) -> list[Terms]:
    groups, last = decode(Grant, from_text("sealwire-grant", text)).chain
    bundle = Bundle(groups)
    bundle.check_seals()
    bundle.check_holds_exactly([last])
    chain = bundle.chain(last)
    require(all(link.is_understood for link in chain), "a grant has an unknown critical extension")
    return chain


def _decode_terms(encoding: bytes) -> Terms:
    require(len(encoding) <= 16 << 10, "a grant's terms are over 16 KiB")
    check_version(encoding, depth=1)
    terms = decode(Terms, encoding)
    require(terms.matchers <= 16, "a grant has over 16 regexes and globs")
    require(is_rising(rule.pattern for rule in terms.rules), "patterns are out of order")
    for rule in terms.rules:
        require(rule.audience or not rule.is_counted, "a counted rule has no audience")
        require(rule.is_counted or not rule.count_name, "a rule with no count names one")
    return terms


def binds_task(chain: Sequence[Terms], number: int) -> bool:
    return chain[number].task is not None and not any(link.task for link in chain[:number])


def find_break(chain: Sequence[Terms]) -> Verdict | None:
    for number, link in enumerate(chain):
        parent, binds = chain[number - 1] if number else None, binds_task(chain, number)
        is_free = binds and link.holder == link.issuer
        if not link.is_understood:
            return Verdict("unsupported_version", number, "extensions")
        if link.is_approval:
            return Verdict("broken_chain", number, "is_approval")
        if MEMBER in dict(link.extensions):
            return Verdict("broken_chain", number, "member")
        if parent and link.issuer != parent.holder:
            return Verdict("broken_chain", number, "issuer")
        if parent and link.depth >= parent.depth + is_free:
            return Verdict("broken_chain", number, "depth")
        if parent and parent.task and link.task != parent.task:
            return Verdict("wrong_task", number, "task")
        if binds and link.task and link.issuer != link.task.originator:
            return Verdict("wrong_task", number, "originator")
        if link.principal is not None and not binds:
            return Verdict("broken_chain", number, "principal")
    return None
