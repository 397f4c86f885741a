//! Python callers and handlers in processes of their own. The scripts in `python/` measure.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use serde_json::{Map, Value, json};
use tokio::process::Command;

use super::Case;
use crate::harness::load::Measured;
use crate::harness::{Bench, Report};

pub const CASES: &[Case] = &[
    Case {
        name: "python",
        about: "calls between two Python processes, beside a2a-sdk; latencies are with one in flight",
        run: |bench| Box::pin(run(bench, "run.py")),
        roles: &[],
    },
    Case {
        name: "members-python",
        about: "calls to a Python handler that computes, in two members, beside one",
        run: |bench| Box::pin(run(bench, "members.py")),
        roles: &[],
    },
];

/// Names an interpreter that has the package and `python/requirements.txt` installed already.
const INTERPRETER_VARIABLE: &str = "SEALWIRE_PYTHON";

async fn run(bench: &Bench, script: &str) -> Result<Report> {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("python");
    let python = match std::env::var_os(INTERPRETER_VARIABLE) {
        Some(python) => python.into(),
        None => install(&scripts).await?,
    };
    const WHOLE: usize = 1 << 20;
    let options = json!({
        "seconds": bench.duration().as_secs_f64(),
        "size": bench.sized(WHOLE) as f64 / WHOLE as f64,
        "seed": bench.random("python").random::<u32>(),
        "dir": bench.path(""),
    });
    let arguments = [scripts.join(script).into_os_string(), options.to_string().into()];
    let mut figures: Map<String, Value> =
        serde_json::from_slice(&output(python, arguments).await?)?;
    let mut take = |name| figures.remove(name).and_then(|it| it.as_f64()).context("no figure");
    let (per_second, p50_us, p99_us) = (take("per_second")?, take("p50_us")?, take("p99_us")?);
    let report = Report::from(Measured { per_second, p50_us, p99_us });
    Ok(figures.into_iter().fold(report, |report, (name, value)| report.with(&name, value)))
}

/// Builds this checkout's package, optimized, into an environment beside this program.
async fn install(scripts: &Path) -> Result<PathBuf> {
    let environment = std::env::current_exe()?.with_file_name("bench-python");
    let python = environment.join("bin/python");
    eprintln!("installing the package and the baseline in {}", environment.display());
    output("python3", [Path::new("-m"), Path::new("venv"), &environment]).await?;
    let pip = ["-m", "pip", "install", "--requirement"].map(PathBuf::from);
    let wanted = [scripts.join("requirements.txt"), scripts.join("../../sealwire-py")];
    output(&python, pip.into_iter().chain(wanted)).await?;
    Ok(python)
}

async fn output(
    program: impl AsRef<OsStr>,
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Result<Vec<u8>> {
    let (mut command, name) = (Command::new(&program), program.as_ref().display());
    command.args(arguments).stdout(Stdio::piped()).kill_on_drop(true);
    let child = command.spawn().with_context(|| format!("cannot run {name}"))?;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "{name} failed ({})", output.status);
    Ok(output.stdout)
}
