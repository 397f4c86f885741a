"""Identities, strict Ed25519, and RFC 6962 trees."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from .codec import Invalid, require

BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
# RFC 8032, section 5.1.
P = 2**255 - 19
D = -121665 * pow(121666, -1, P) % P
ORDER = 2**252 + 27742317777372353535851937790883648493
NEUTRAL = (1).to_bytes(32, "little")

Point = tuple[int, int, int, int]


def sha256(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def did_key(identity: bytes) -> str:
    number, digits = int.from_bytes(b"\xed\x01" + identity), ""
    while number:
        number, digit = divmod(number, 58)
        digits = BASE58[digit] + digits
    return "did:key:z" + digits


def parse_did_key(text: str) -> bytes:
    number = 0
    for digit in text.removeprefix("did:key:z"):
        number = number * 58 + BASE58.find(digit)
    identity = (number % 2**256).to_bytes(32)
    require(did_key(identity) == text, "not the did:key of an Ed25519 key")
    return identity


@cache
def is_signed(key: bytes, signature: bytes, message: bytes) -> bool:
    try:
        # OpenSSL checks that S is reduced, and compares R byte for byte.
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except InvalidSignature:
        return False
    return signature[:32] != NEUTRAL and _has_prime_order(key)


@cache
def _has_prime_order(key: bytes) -> bool:
    # The sign of x is left out, since a point and its negative have the same order.
    y = int.from_bytes(key, "little") % 2**255
    square = (y * y - 1) * pow(D * y * y + 1, -1, P) % P
    x = pow(square, (P + 3) // 8, P)
    if x * x % P != square:
        x = x * pow(2, (P - 1) // 4, P) % P
    if y >= P or x == 0 or x * x % P != square:
        return False
    total: Point = (0, 1, 1, 0)
    for bit in f"{ORDER:b}":
        total = _add(total, total)
        if bit == "1":
            total = _add(total, (x, y, 1, x * y))
    return total[0] == 0 and total[1] == total[2]


def _add(p: Point, q: Point) -> Point:
    a, b = (p[1] - p[0]) * (q[1] - q[0]), (p[1] + p[0]) * (q[1] + q[0])
    c, d = 2 * D * p[3] * q[3], 2 * p[2] * q[2]
    e, f, g, h = b - a, d - c, d + c, b + a
    return e * f % P, g * h % P, f * g % P, e * h % P


def sealed_bytes(what: str, size: int, root: bytes) -> bytes:
    """What a seal of `size` "envelopes" or "grants" signs."""
    return f"sealwire {what} 1\0".encode() + size.to_bytes(4) + root


def leaf_hash(encoding: bytes) -> bytes:
    return sha256(b"\0", encoding)


def tree_root(leaves: Sequence[bytes]) -> bytes:
    return proven_root(len(leaves), dict(enumerate(leaves)), [])


def proven_root(size: int, leaves: Mapping[int, bytes], proof: Sequence[bytes]) -> bytes:
    """The root over some leaves, and the subtrees that hold none of them from left to right."""
    hashes = list(proof)

    def root(start: int, size: int, carried: list[int]) -> bytes:
        if not carried:
            require(hashes, "a proof has too few hashes")
            return hashes.pop(0)
        if size == 1:
            return leaves[start]
        half = _left_size(size)
        left = root(start, half, [leaf for leaf in carried if leaf < start + half])
        right = root(start + half, size - half, [leaf for leaf in carried if leaf >= start + half])
        return _node(left, right)

    require(all(leaf < size for leaf in leaves), "a leaf lies beyond its tree")
    found = root(0, size, list(leaves))
    require(not hashes, "a proof has too many hashes")
    return found


def is_included(leaf: bytes, index: int, path: Sequence[bytes], size: int, root: bytes) -> bool:
    """RFC 6962's audit path, which runs from the leaf up."""

    def climb(index: int, size: int, path: Sequence[bytes]) -> bytes:
        require(bool(path) == (size > 1), "a path has the wrong length")
        if size == 1:
            return leaf
        half = _left_size(size)
        if index < half:
            return _node(climb(index, half, path[:-1]), path[-1])
        return _node(path[-1], climb(index - half, size - half, path[:-1]))

    try:
        return index < size < 2**62 and climb(index, size, path) == root
    except Invalid:
        return False


def is_consistent(
    old_size: int, old_root: bytes, proof: Sequence[bytes], size: int, root: bytes
) -> bool:
    """RFC 6962's consistency proof."""

    def roots(old: int, size: int, proof: Sequence[bytes], leftmost: bool) -> tuple[bytes, bytes]:
        if old == size:
            require(len(proof) == (0 if leftmost else 1), "a proof has the wrong length")
            return (old_root, old_root) if leftmost else (proof[0], proof[0])
        require(proof, "a proof has too few hashes")
        half = _left_size(size)
        if old <= half:
            before, after = roots(old, half, proof[:-1], leftmost)
            return before, _node(after, proof[-1])
        before, after = roots(old - half, size - half, proof[:-1], False)
        return _node(proof[-1], before), _node(proof[-1], after)

    try:
        return 0 < old_size <= size < 2**62 and roots(old_size, size, proof, True) == (
            old_root,
            root,
        )
    except Invalid:
        return False


def _left_size(size: int) -> int:
    return 1 << (size - 1).bit_length() - 1


def _node(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1", left, right)
