#!/usr/bin/env bash
# Outside the checkout, installs the command, the library and the wheel, first from packages and
# then from a git URL, and runs the README's first call and log query with each.
# All builds share one target directory. It is new, so that every build script runs.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
outside=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$outside"' EXIT
export CARGO_TARGET_DIR=$outside/target CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false
export MATURIN_PEP517_ARGS="--profile dev" PIP_NO_CACHE_DIR=1 REPOSITORY=file://$outside/repository
crates=(sealwire-os sealwire-proto sealwire-log sealwire-scan sealwire sealwire-mcp sealwire-cli)

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

# Builds find only these programs: no cmake, make, perl, pkg-config, pg_config or C++ compiler.
mkdir "$outside/bin"
for program in cargo rustc cc as ld ar git; do
    ln -s "$(command -v $program)" "$outside/bin"
done
bare() { PATH=$outside/bin "$@"; }

links_only_libc() {
    local others
    others=$(ldd "$1" | sed -E '/vdso|ld-linux|lib(c|m|dl|rt|util|pthread|gcc_s)\.so/d')
    [ -z "$others" ] || fail "$1 needs $others"
}

# block PAGE LANGUAGE TEXT prints the code block that holds TEXT, on a free port.
port=$(python3 -c 'import socket as s; u = s.socket(type=s.SOCK_DGRAM); u.bind(("127.0.0.1", 0)); print(u.getsockname()[1])')
block() {
    awk -v fence='```'"$2" -v text="$3" '
        /^```/ { if (wanted && index(code, text)) { printf "%s", code; found = 1; exit }
                 wanted = index($0, fence) == 1; code = ""; next }
        { code = code $0 "\n" }
        END { exit !found }' "$root/$1" | sed "s/7401/$port/g"
}

# Runs a command, which must print the call's reply and its verdict.
first_call() {
    local printed
    printed=$("$@")
    [[ $printed == *HELLO*[Aa]dmitted* ]] || fail "$* printed: $printed"
}

enter() {
    printf -- '-- %s, at %d s\n' "$1" $SECONDS
    mkdir "$outside/${1// /-}"
    cd "$outside/${1// /-}"
}

try_command() {
    links_only_libc bin/sealwire
    block README.md sh 'serve --exec' >first-call.sh
    PATH=$PWD/bin:$PATH first_call bash -ec "trap 'jobs -p | xargs -r kill' EXIT; . ./first-call.sh"
}

# The lock file keeps to the versions that are already built.
new_program() {
    cargo init --quiet --vcs none --name program
    cp "$root/Cargo.lock" .
    block README.md rust 'fn main' >src/main.rs
}

try_library() {
    bare cargo build --quiet
    cargo tree --quiet --prefix none >dependencies
    if grep postgres dependencies; then fail "the library needs these without its feature"; fi
    links_only_libc "$CARGO_TARGET_DIR/debug/program"
    first_call "$CARGO_TARGET_DIR/debug/program"
}

try_wheel() {
    local PATH=$PWD/environment/bin:$PATH
    links_only_libc environment/lib/*/site-packages/sealwire/_native*.so
    compgen -G 'environment/lib/*/site-packages/sealwire-*/licenses/LICENSE' >/dev/null || fail "no licence"
    grep -q '^# Sealwire' environment/lib/*/site-packages/sealwire-*/METADATA || fail "no README"
    block README.md python tools.py >tools.py
    block README.md python alice.py >alice.py
    python tools.py "$(sealwire -d alice init)" &
    until [ -S tools/control.sock ]; do kill -0 $! && sleep 0.1; done
    first_call python alice.py "$(sealwire -d tools id)@127.0.0.1:$port"
    kill $!
    wait $! || true
}

enter repository
(cd "$root" && tar --create --exclude=./.git --exclude=./target --exclude=node_modules .) | tar --extract --no-same-owner
git init --quiet
git add --all
git -c user.name=test -c user.email=test@example.com commit --quiet --no-gpg-sign --message 'The working tree'

# Installing them is the verification.
cargo package --quiet --locked --no-verify --target-dir "$outside" "${crates[@]/#/--package=}"
enter crates
mkdir .cargo
echo '[patch.crates-io]' >.cargo/config.toml
for crate in "${crates[@]}"; do
    mkdir "$crate"
    tar --extract --file "$outside/package/$crate"-[0-9]*.crate --strip-components 1 --directory "$crate"
    cmp "$root/README.md" "$crate/README.md"
    cmp "$root/LICENSE" "$crate/LICENSE"
    echo "$crate.path = '$PWD/$crate'" >>.cargo/config.toml
done

enter 'command from its crate'
bare cargo install --quiet --debug --locked --root . --path ../crates/sealwire-cli
try_command

enter 'library from its crate'
new_program
cp -r ../crates/.cargo .
cargo add --quiet sealwire --path ../crates/sealwire
cargo add --quiet tokio --features macros,rt-multi-thread
try_library

enter 'wheel from the sdist'
python3 -m venv environment
environment/bin/pip install --quiet build
bare environment/bin/python -m build --sdist --outdir . ../repository/crates/sealwire-py >build.log 2>&1 ||
    fail "$(cat build.log)"
bare environment/bin/pip wheel --quiet sealwire-*.tar.gz
environment/bin/pip install --quiet --no-index sealwire-*.whl
try_wheel

enter 'command from git'
bare cargo install --quiet --debug --locked --root . --git "$REPOSITORY" sealwire-cli
try_command

enter 'library from git'
new_program
CARGO_TERM_QUIET=true eval "$(block docs/building.md sh 'cargo add')"
try_library

enter 'wheel from git'
python3 -m venv environment
pip() { bare environment/bin/pip --quiet "$@"; }
eval "$(block docs/python.md sh 'pip install' | grep REPOSITORY)"
try_wheel
echo "-- done, at $SECONDS s"
