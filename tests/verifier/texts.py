"""The constraints on text: paths, URLs, addresses, globs and regexes."""

import re
import string
import unicodedata
from ipaddress import IPv6Address, ip_address, ip_network
from urllib.parse import quote, unquote

LOOK_ALIKES = "\u2044\u2100\u2101\u2105\u2106\u2215\u2216\ufe68\uff05\uff0f\uff3c"
DOTS = dict.fromkeys(".\u2024\ufe52\uff0e", 1) | dict.fromkeys("\u2025\u2026\ufe19\ufe30", 2)
DEFAULT_PORTS = {"http": "80", "https": "443", "ws": "80", "wss": "443", "ftp": "21"}
URL = re.compile(
    r"([a-z][a-z0-9+.-]*)://((?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:]+\])(?::(0|[1-9]\d{0,4}))?"
    r"(?:(/[^?#]*)(?:[?#].*)?|[?#][^@/]*(?:/.*)?)?",
    re.ASCII | re.IGNORECASE,
)
# What Python's `re` reads as Rust's `regex` does.
PLAIN_REGEX = re.compile(
    r"(\\[dwsDWS.\\/+*?()\[\]{}|^$-]|\[\^?(\\[dws.\\-]|\w-\w|[\w ./@:+])+-?\]|\((\?:|(?!\?))"
    r"|([*+?]|\{\d+(,\d*)?\})(?![*+{])|[^\\\[({*+?$])*+"
)
GLOB_PIECE = re.compile(rb"(?<![^/])\*\*(?:/|\Z)|\\.|\[[!^]?.[^]]*\]|.", re.DOTALL)


def is_under_path(path: str, directory: str) -> bool:
    inside = (path + "/").startswith(directory.removesuffix("/") + "/")
    return inside and path.startswith("/") and _is_plain(path)


def is_under_url(url: str, base: str) -> bool:
    found, wanted = _parse_url(url), _parse_url(base)
    if not found or not wanted or "*" in found[1]:
        return False
    (origin, host, path), (base_origin, hosts, directory) = found, wanted
    is_host = host.endswith(hosts[1:]) if hosts.startswith("*.") else host == hosts
    return origin == base_origin and is_host and is_under_path(path, directory)


def is_within(text: str, network: str) -> bool:
    try:
        address = ip_address(text)
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return "%" not in text and address in ip_network(network)
    except ValueError:
        return False


def matches_glob(text: str, glob: str) -> bool:
    regex, depth = b"", 0
    for piece in GLOB_PIECE.findall(glob.encode()):
        depth += (piece == b"{") - (piece == b"}")
        special = {b"**/": b"(.*/)?", b"**": b".*", b"*": b"[^/]*", b"?": b"[^/]"}
        special |= {b"{": b"(", b"}": b")", b",": b"|" if depth else b","}
        if piece.startswith(b"["):
            members = re.escape(piece[1:-1]).replace(rb"\-", b"-")
            regex += b"(?!/)[" + re.sub(rb"^(!|\\\^)", b"^", members) + b"]"
        else:
            regex += special.get(piece, re.escape(piece[-1:]))
    try:
        found = re.fullmatch(regex, text.encode(), re.DOTALL)
    except re.error:
        return False
    return bool(found) and _is_plain(text) and not _has_dot_segment(text)


def matches_regex(text: str, regex: str) -> bool:
    if not PLAIN_REGEX.fullmatch(regex):
        raise NotImplementedError(f"Python may read this regex otherwise: {regex!r}")
    try:
        return bool(re.fullmatch(regex, text, re.ASCII))
    except re.error:
        return False


def _parse_url(url: str) -> tuple[tuple[str, str | None], str, str] | None:
    """Its scheme and port, host and path, if no parser could read them differently."""
    found = URL.fullmatch(url)
    if not found or any(c.isspace() or _is_control(c) or c == "\\" for c in url):
        return None
    scheme, host, port, path = found[1].lower(), found[2].lower(), found[3], found[4] or "/"
    if int(port or 0) > 65535 or _has_dot_segment(path):
        return None
    if "xn--" in host:
        raise NotImplementedError(f"only IDNA can tell whether this is a host: {host!r}")
    # To WHATWG, a host whose last label is a number is an IPv4 address.
    if re.fullmatch(r"\[.*|(.*\.)?(\d+|0x[0-9a-f]*)", host):
        try:
            if str(ip_address(host.strip("[]"))) != host.strip("[]"):
                return None
        except ValueError:
            return None
    return (scheme, port or DEFAULT_PORTS.get(scheme)), host, quote(path, "!$%&'()*+,/:;=@[]|")


def _has_dot_segment(path: str) -> bool:
    return any(unquote(segment) == "." for segment in path.split("/"))


def _is_control(character: str) -> bool:
    return unicodedata.category(character) == "Cc"


def _is_plain(path: str) -> bool:
    for segment in path.split("/"):
        try:
            decoded = unquote(segment, errors="strict")
        except UnicodeDecodeError:
            return False
        if any(_is_control(c) or c in "/\\" + LOOK_ALIKES for c in decoded):
            return False
        if _reads_as_parent(segment) or _reads_as_parent(decoded):
            return False
        if re.search(r"%([0-9a-f]{2}|u[0-9a-f]{4})", decoded, re.IGNORECASE):
            return False
    return "//" not in path


def _reads_as_parent(segment: str) -> bool:
    dots = 0
    for character in segment:
        if character in DOTS:
            dots += DOTS[character]
        elif character.isalnum():
            return False
        elif character in string.punctuation:
            break
    return dots >= 2
