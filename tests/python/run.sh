#!/usr/bin/env bash
# Checks all Python code, then builds the wheel and tests it as installed outside the checkout.
# Arguments go to pytest.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
cd "$root"
export PYTHONDONTWRITEBYTECODE=1

tools=$root/target/python-tools
[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --requirement tests/python/requirements.txt
"$tools/bin/ruff" format --check
"$tools/bin/ruff" check
"$tools/bin/mypy"
# Apart, since two examples have modules of the same names.
MYPYPATH=crates/sealwire-py/python "$tools/bin/mypy" examples/python/support_desk/*.py

cargo build --quiet --locked --package sealwire-test-postgres
SEALWIRE_TEST_POSTGRES=$(realpath "${CARGO_TARGET_DIR:-target}/debug/test-postgres")
export SEALWIRE_TEST_POSTGRES

outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
# A debug build, which shares its dependencies with the Rust tests.
PATH=$tools/bin:$PATH MATURIN_PEP517_ARGS="--locked --profile dev" \
    pip wheel --quiet --no-build-isolation --wheel-dir "$outside" crates/sealwire-py/
cd "$outside"
python3 -m venv --without-pip environment
python=$outside/environment/bin/python
"$tools/bin/pip" --python "$python" install --quiet --no-index sealwire-*-abi3-*.whl
"$python" -c "import sealwire.testing"

# Only now does it get to see pytest and what the examples import.
packages="import sysconfig; print(sysconfig.get_path('purelib'))"
"$tools/bin/python" -c "$packages" >"$("$python" -c "$packages")/tools.pth"
"$python" -m mypy.stubtest sealwire._native
"$python" -m pytest --quiet "$root/tests/python" "$@"
