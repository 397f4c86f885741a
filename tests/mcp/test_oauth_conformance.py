"""The official suite's client scenarios for authorization."""

import json
import re
import subprocess
import sys

import pytest
from support import HERE, NODE, PACKAGES

PACKAGE = PACKAGES / "conformance"
# In these the right end is a refusal.
REFUSALS = {
    # After three refusals its server answers 410.
    "auth/scope-retry-limit": "was not given|HTTP 410",
    "auth/resource-mismatch": "which is not its `url`",
    "auth/iss-supported-missing": "without the `iss`",
    "auth/iss-wrong-issuer": "from another issuer",
    "auth/iss-unexpected": "from another issuer",
    "auth/iss-normalized": "from another issuer",
    "auth/metadata-issuer-mismatch": "is of another issuer",
}


def required(version, count):
    text = (PACKAGE / f"requirements/{version}.yaml").read_text()
    scenarios = re.findall(r"^  - (auth/\S+)$", text, re.M)
    assert len(scenarios) == count
    return [(version, scenario) for scenario in scenarios]


@pytest.mark.parametrize(
    "version, scenario",
    [
        *required("2026-07-28", 25),
        *required("2025-11-25", 14),
        ("2025-03-26", "auth/2025-03-26-oauth-metadata-backcompat"),
        ("2025-03-26", "auth/2025-03-26-oauth-endpoint-fallback"),
    ],
)
def test_each_authorization_scenario_passes(tmp_path, version, scenario):
    client = f"{sys.executable} {HERE / 'oauth_client.py'} {tmp_path}"
    command = [NODE, PACKAGE / "dist/index.js", "client", "--command", client, "-o", tmp_path]
    command += ["--scenario", scenario, "--spec-version", version, "--timeout", "200000"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=240)

    (file,) = tmp_path.rglob("checks.json")
    checks = json.loads(file.read_text())
    assert [check for check in checks if check["status"] in ("FAILURE", "WARNING")] == []
    assert any(check["status"] == "SUCCESS" for check in checks)
    assert ran.returncode == 0, ran.stderr[-3000:]
    outcome = (tmp_path / "outcome").read_text()
    assert re.search(REFUSALS.get(scenario, "^test$"), outcome), outcome
