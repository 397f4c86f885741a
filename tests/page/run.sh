#!/usr/bin/env bash
# The pages in headless Chromium, served by the debug build of `sealwire`.
set -euo pipefail
cd "$(dirname "$0")"
cargo build --locked --workspace --bins
npm ci --no-audit --no-fund
node --test --test-concurrency=2 answers.test.js page.test.js mcp.test.js approvals.test.js
