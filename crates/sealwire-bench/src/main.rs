//! Sealwire's benchmarks and their baselines. `docs/performance.md` gives each one's method.

mod cases;
mod harness;
mod table;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};
use tokio::signal::unix::{SignalKind, signal};

use harness::{Bench, Options, child};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ALL: &str = "all";

/// Measures Sealwire, on default settings, in separate processes over loopback.
#[derive(Parser)]
struct Arguments {
    /// One case prints its figures. Several, or `all`, print each ratio beside its target
    #[arg(value_parser = case_names(), required = true, value_name = "CASE")]
    cases: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print the table, of the median of this many rounds [default for several cases: 3]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Also write the table to this file, as a chart
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

fn case_names() -> PossibleValuesParser {
    let names = cases::all().map(|case| PossibleValue::new(case.name).help(case.about));
    names.chain([PossibleValue::new(ALL).help("every case")]).into()
}

#[tokio::main]
async fn main() -> Result<()> {
    if let Some((role, parent)) = child::own_role(cases::roles()) {
        return (role.run)(parent).await;
    }
    if std::env::args_os().nth(1).is_some_and(|flag| flag == cases::mcp::echo::STDIO_FLAG) {
        return cases::mcp::echo::serve_stdio();
    }
    let arguments = Arguments::parse();
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Dropping the run ends its children and removes its files.
    tokio::select! {
        result = run(&arguments) => result,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn run(Arguments { cases: names, json, rounds, svg, options }: &Arguments) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("warning: this build is not optimized; measure with `cargo run --release`");
    }
    let bench = Bench::new(options)?;
    let is_chosen = |case: &&cases::Case| names.iter().any(|name| name == case.name || name == ALL);
    let chosen: Vec<_> = cases::all().filter(is_chosen).collect();
    if let ([case], None, None) = (&chosen[..], rounds, svg) {
        let report = (case.run)(&bench).await?;
        match json {
            true => println!("{}", serde_json::to_string(&report)?),
            false => print!("{}: {}\n{report}", case.name, case.about),
        }
        return Ok(());
    }

    let options = Options { dir: bench.path(""), ..options.clone() };
    let table = table::measure(&chosen, rounds.unwrap_or(3), &options).await?;
    match json {
        true => println!("{}", serde_json::to_string(&table)?),
        false => print!("{table}"),
    }
    if let Some(path) = svg {
        let written = std::fs::write(path, table.chart());
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(table.failures.is_empty(), "some cases failed: {}", table.failures.join("; "));
    Ok(())
}
