"""Whom a node trusts and what is revoked: step 5 of admission, and a revocation's standing."""

from collections.abc import Collection, Sequence

from .basics import Verdict, matches
from .envelopes import Header, Target
from .grants import Bundle, Terms, binds_task, find_break

DESCRIPTIVE = ("sealwire.discover", "sealwire.remaining")
ASK = "sealwire.approve"


class Authority:
    def __init__(self, node: bytes, trust: Sequence[tuple[bytes, str]]) -> None:
        self.node, self.trust = node, trust
        self.revocations: set[tuple[bytes, Target]] = set()

    def judge_request(self, header: Header, bundle: Bundle, rules: int) -> Verdict | None:
        return self.judge_chain(header, bundle, rules) or self.judge_delegated(header, bundle)

    def judge_chain(self, header: Header, bundle: Bundle, rules: int) -> Verdict | None:
        chain, capability = bundle.chain(header.scope.chain), header.scope.capability
        is_free = capability in DESCRIPTIVE or (capability == ASK and rules >= 2)
        return (
            self._judge_root(chain, None if is_free else capability)
            or find_break(chain)
            or _judge_end(chain, header.route.sender, header)
            or self._find_revoked(chain)
        )

    def judge_delegated(self, header: Header, bundle: Bundle) -> Verdict | None:
        for chain in map(bundle.chain, header.extras.grants):
            if refusal := (
                find_break(chain)
                or _judge_end(chain, self.node, header)
                or (Verdict("wrong_holder") if chain[-1].issuer != header.route.sender else None)
                or self._find_revoked(chain)
            ):
                return refusal._replace(field="grants")
        return None

    def judge_standing(self, header: Header, bundle: Bundle, rules: int) -> Verdict | None:
        chain, signer = bundle.chain(header.scope.chain), header.signer
        if (self.node, (2, signer)) in self.revocations:
            return Verdict("revoked")
        if self._trusts(signer, None):
            return None
        is_held = chain and not find_break(chain) and chain[-1].holder == self.node
        if rules >= 2 and is_held and any(link.issuer == signer for link in chain):
            return None
        if refusal := self._judge_root(chain, None) or find_break(chain):
            return refusal
        holders = [link.holder for link in chain]
        if signer not in holders:
            return Verdict("wrong_holder")
        return self._find_revoked(chain[: holders.index(signer) + 1])

    def is_revoked(self, link: Terms, binds: bool, above: Collection[Terms]) -> bool:
        targets: list[Target] = [(0, link.digest), (2, link.holder), (2, link.issuer)]
        if binds and link.task:
            targets.append((1, link.task))
        signers = {self.node, link.issuer, *(each.issuer for each in above)}
        return any((signer, target) in self.revocations for signer in signers for target in targets)

    def _find_revoked(self, chain: Sequence[Terms]) -> Verdict | None:
        for number, link in enumerate(chain):
            if self.is_revoked(link, binds_task(chain, number), chain[:number]):
                return Verdict("revoked", number)
        return None

    def _judge_root(self, chain: Sequence[Terms], capability: str | None) -> Verdict | None:
        if not chain:
            return Verdict("untrusted_root")
        return None if self._trusts(chain[0].issuer, capability) else Verdict("untrusted_root", 0)

    def _trusts(self, identity: bytes, capability: str | None) -> bool:
        """With no capability, any pattern will do."""
        return identity == self.node or any(
            root == identity and (capability is None or matches(pattern, capability))
            for root, pattern in self.trust
        )


def _judge_end(chain: Sequence[Terms], holder: bytes, header: Header) -> Verdict | None:
    if chain[-1].holder != holder:
        return Verdict("wrong_holder", len(chain) - 1)
    if chain[-1].task != header.scope.task:
        return Verdict("wrong_task", len(chain) - 1)
    return None
