//! Runs each case for a moment at a small size. The JetStream cases need `nats-server`, and
//! `commands` needs the command, which `cargo test --workspace` builds.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn bench(dir: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sealwire-bench"));
    command.args(arguments).arg("--dir").arg(dir).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// What a short run prints. It must leave no file behind.
fn run(arguments: &[&str]) -> String {
    run_in(scratch(), arguments)
}

fn run_in(dir: TempDir, arguments: &[&str]) -> String {
    let output =
        bench(dir.path(), arguments).args(["--seconds=0.05", "--size=0.002"]).output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(dir.path().read_dir().unwrap().count(), 0, "{arguments:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_figures(report: &Value, prefix: &str) {
    let figure = |name| report[format!("{prefix}{name}")].as_f64().unwrap_or(0.0);
    assert!(figure("per_second") > 0.0, "{prefix} in {report}");
    assert!(0.0 < figure("p50_us") && figure("p50_us") <= figure("p99_us"), "{prefix} in {report}");
}

#[test]
fn each_case_gives_the_figures_that_its_rows_need() {
    let with_baseline = [
        "members",
        "authorize",
        "large",
        "isolation",
        "flood",
        "delay",
        "relay",
        "scale",
        "audit-live",
        "commands",
    ];
    let others = [
        "send",
        "send-64",
        "slow-disk",
        "jetstream",
        "jetstream-signed",
        "call",
        "call-64",
        "lone-call",
        "keyed",
        "floor",
        "scoped",
        "many-tasks",
        "many-peers",
        "idle",
        "stream",
        "audit",
        "collect",
        "churn",
        "absent",
    ];
    let dir = scratch();
    let chart = dir.path().join("chart.svg");
    let options = ["--json", "--rounds=1", "--svg", chart.to_str().unwrap()];
    let table: Value =
        serde_json::from_str(&run(&[&with_baseline[..], &others, &options].concat())).unwrap();

    let round = &table["rounds"][0];
    with_baseline.iter().chain(&others).for_each(|case| assert_figures(&round[case], ""));
    with_baseline.iter().for_each(|case| assert_figures(&round[case], "baseline_"));

    let (rows, chart) =
        (table["rows"].as_array().unwrap(), std::fs::read_to_string(chart).unwrap());
    let ratio =
        |figure| round["call"][figure].as_f64().unwrap() / round["send"][figure].as_f64().unwrap();
    let row = rows.iter().find(|row| row["name"] == "call / send").unwrap();
    assert_eq!(row["median"], ratio("per_second"));
    for row in rows {
        assert!(row["median"].is_f64(), "{row}");
        assert_eq!(chart.contains(row["name"].as_str().unwrap()), row["met"].is_boolean(), "{row}");
    }
}

/// The server does not run as root, so it may not reach the checkout.
#[test]
fn the_postgres_case_gives_its_rates_and_times() {
    let printed = run_in(tempfile::tempdir_in("/var/tmp").unwrap(), &["postgres", "--json"]);
    let report: Value = serde_json::from_str(&printed).unwrap();
    ["", "receiver_only_"].iter().for_each(|prefix| assert_figures(&report, prefix));
    for figure in ["failover_after_kill_ms", "failover_after_pause_ms"] {
        assert!(report[figure].as_f64().unwrap() > 0.0, "{report}");
    }
}

#[test]
fn one_case_prints_one_object_or_text() {
    assert_figures(&serde_json::from_str(&run(&["send", "--json"])).unwrap(), "");
    assert!(run(&["send"]).contains("\n  per second "));
    assert!(run(&["lone-call", "--rounds=1"]).contains("at most 3"));
}

#[test]
fn a_directory_in_memory_is_refused() {
    let output = bench(Path::new("/dev/shm"), &["floor"]).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("choose a real disk"));
}

#[test]
fn the_mcp_case_says_how_to_install_its_baseline() {
    let dir = scratch();
    let absent = dir.path().join("absent");
    let output = bench(dir.path(), &["mcp"]).env("SEALWIRE_MCP_PROXY", absent).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("cargo install mcp-proxy@0.6.0"));
}

/// Whether some process was given a path under `dir`, as `nats-server` is.
fn is_serving_from(dir: &Path) -> bool {
    let store = format!("--store_dir\0{}", dir.display());
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let mut commands =
        processes.flat_map(|process| std::fs::read_to_string(process.path().join("cmdline")));
    commands.any(|command| command.contains(&store))
}

#[test]
fn no_child_outlives_a_killed_run() {
    let dir = scratch();
    let mut running =
        bench(dir.path(), &["jetstream", "--seconds=600", "--size=0.002"]).spawn().unwrap();
    while !is_serving_from(dir.path()) {
        assert!(running.try_wait().unwrap().is_none(), "the run has ended by itself");
        std::thread::sleep(Duration::from_millis(20));
    }
    running.kill().unwrap();
    running.wait().unwrap();
    // Every child in a role holds this pipe open.
    running.stderr.unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert!(!is_serving_from(dir.path()));
}
