#!/usr/bin/env bash
# Every check of the project. On Debian it first installs what is missing.
set -euo pipefail
cd "$(dirname "$0")/.."

# Each is COMMAND:PACKAGE.
# Debian keeps nats-server and pgbouncer here, which is not on every user's PATH.
PATH=$PATH:/usr/sbin
needs=(/usr/sbin/nats-server:nats-server /usr/sbin/pgbouncer:pgbouncer chromium:chromium git:git go:golang-go npm:npm cc:build-essential openssl:openssl ssh-keygen:openssh-client script:bsdutils tinyproxy:tinyproxy-bin ip:iproute2 /usr/sbin/nft:nftables)

# Auditors' commands keep indexes here.
export XDG_CACHE_HOME=$PWD/target/tmp/cache

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

step() {
    printf '\n== %s\n' "$*"
    "$@"
}

missing=()
for need in "${needs[@]}"; do
    command -v "${need%%:*}" >/dev/null || missing+=("${need#*:}")
done
python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || command -v initdb >/dev/null || missing+=(postgresql)
[ -d /usr/share/gocode/src/golang.org/x/mod ] || missing+=(golang-golang-x-mod-dev)
if [ ${#missing[@]} -gt 0 ]; then
    command -v apt-get >/dev/null || { echo "install these first: ${missing[*]}" >&2; exit 1; }
    step as_root apt-get update
    step as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}"
fi
command -v cargo >/dev/null || { echo "install Rust 1.95 or later first, with rustup" >&2; exit 1; }
cargo fmt --version >/dev/null 2>&1 || step rustup component add rustfmt
cargo clippy --version >/dev/null 2>&1 || step rustup component add clippy

step cargo fmt --all --check
step cargo clippy --locked --workspace --all-targets -- -D warnings
step env RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps --lib
step cargo test --locked --workspace
step tests/python/run.sh
step tests/tlog/check.sh "${CARGO_TARGET_DIR:-target}/debug/sealwire"
step tests/page/run.sh

# The gateway's tests keep one core busy, and installing has a build directory of its own.
installing=$(mktemp)
trap 'jobs -p | xargs -r kill; rm -f "$installing"' EXIT
nice tests/install.sh >"$installing" 2>&1 &
step tests/mcp/run.sh
status=0
wait $! || status=$?
printf '\n== tests/install.sh\n'
cat "$installing"
exit $status
