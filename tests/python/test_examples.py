import json
import re
import socket
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMAND = Path(sys.executable).with_name("sealwire")
EXAMPLES = ROOT / "examples/python"
LAST_WORDS = {
    "budget.py": "left: ('amount', 50)",
    "delegation.py": "the diary was refused: constraint_failed",
    "streaming.py": "the handler has stopped",
    "support_desk/demo.py": "refunds: ['ada 101 1200', 'bob 102 14000']",
    "purchase/demo.py": "payments: ['order-7 120']",
}


@pytest.mark.parametrize(
    "path", [*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*/demo.py")], ids=lambda path: path.stem
)
def test_example(spawn, path):
    example = spawn(sys.executable, path)
    output, errors = example.communicate()
    assert (errors, example.returncode) == ("", 0)
    assert output.splitlines()[-1] == LAST_WORDS[path.relative_to(EXAMPLES).as_posix()]


def test_the_purchase_pays_once_wherever_its_planner_is_killed(spawn, tmp_path):
    services = spawn(sys.executable, EXAMPLES / "purchase/services.py", tmp_path)
    assert services.stdout.readline() == "ready\n"
    killer = spawn(sys.executable, Path(__file__).with_name("kill_planner.py"), EXAMPLES, tmp_path)
    output, errors = killer.communicate()
    assert (errors, killer.returncode) == ("", 0)

    kills = re.findall(r"^(\S+) killed at (.+) with (\d) paid, then got receipt \d+$", output, re.M)
    assert len(kills) == len(output.splitlines())
    payments = (tmp_path / "payments.txt").read_text().splitlines()
    for order, _, _ in kills:
        assert payments.count(f"{order} 120") == 1
    moments = {moment for _, moment, _ in kills}
    assert {f"sending {step}" for step in ("quote", "ask", "pay")} <= moments
    assert {f"saving {field}" for field in ("amount", "question", "approval", "receipt")} <= moments
    assert ("saving receipt", "1") in [kill[1:] for kill in kills]


def test_the_readmes_first_call(spawn, tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    processes = []
    for name in ("alice", "tools"):
        assert spawn(COMMAND, "-d", name, "init").wait() == 0
    for block in blocks:
        lines = block.replace("7401", port).splitlines()
        assert len(lines) <= 8
        command = lines[0].removeprefix("# ")
        (tmp_path / command.split()[1]).write_text("\n".join(lines))
        processes.append(spawn("sh", "-c", f'PATH="$0:$PATH"; exec {command}', COMMAND.parent))
    _, caller = processes
    rows = [("request", "admitted"), ("reply", "admitted")]
    assert caller.communicate() == (f"HELLO\n{rows}\n", "")


@pytest.mark.parametrize("page", ["python.md", "tools.md", "approvals.md"])
def test_the_guides_code(script, page):
    guide = (ROOT / "docs" / page).read_text()
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", guide, re.M | re.S))
    flags = "__import__('ast').PyCF_ALLOW_TOP_LEVEL_AWAIT"
    process = script(f"asyncio.run(eval(compile(sys.argv[1], 'guide', 'exec', {flags})))", code)
    assert (process.communicate()[1], process.returncode) == ("", 0)


@pytest.mark.parametrize("name", ["run.py", "members.py"])
def test_the_benchmark_runs(spawn, tmp_path, name):
    options = {"seconds": 0.05, "size": 0.01, "seed": 1, "dir": str(tmp_path)}
    bench = spawn(sys.executable, ROOT / "crates/sealwire-bench/python" / name, json.dumps(options))
    output, errors = bench.communicate()
    assert bench.returncode == 0, errors
    assert json.loads(output)["per_second"] > 0 and json.loads(output)["baseline_p50_us"] > 0
