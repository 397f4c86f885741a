//! Several rounds of several cases, and each ratio beside its target.

mod chart;
mod targets;

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::cases::{self, Case};
use crate::harness::child::{Child, Parent, Role};
use crate::harness::load::median;
use crate::harness::{Bench, Options, rounded};
use targets::{Bound, TARGETS, Target};

/// Each case gets a new process, so that none inherits another's memory or threads.
pub const ROLE: Role = Role { name: "case", run: |parent| Box::pin(run_case(parent)) };

/// Each case's report, by its name.
type Round = BTreeMap<&'static str, Value>;

#[derive(Serialize)]
pub struct Table {
    rows: Vec<Row>,
    rounds: Vec<Round>,
    pub failures: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    name: &'static str,
    median: f64,
    least: f64,
    greatest: f64,
    target: Option<Bound>,
    met: Option<bool>,
}

async fn run_case(mut parent: Parent) -> Result<()> {
    let (name, options): (String, Options) = parent.receive().await?;
    let report = (cases::named(&name).run)(&Bench::new(&options)?).await;
    parent.tell(&report.map_err(|error| format!("{error:#}")))
}

/// A case that fails costs only its own rows.
pub async fn measure(cases: &[&Case], count: u16, options: &Options) -> Result<Table> {
    let (mut rounds, mut failures) = (Vec::new(), Vec::new());
    for number in 1..=count {
        let mut round = Round::new();
        for case in cases {
            eprint!("round {number} of {count}: {:<18}", case.name);
            let child = Child::start(&ROLE, &(case.name, options))?;
            let report: Result<Value, String> =
                child.receive().await.unwrap_or_else(|error| Err(error.to_string()));
            match report {
                Ok(report) => {
                    let rate = report["per_second"].as_f64().unwrap_or(f64::NAN);
                    eprintln!("{:>9} a second", rounded(rate));
                    round.insert(case.name, report);
                }
                Err(error) => {
                    eprintln!("failed: {error}");
                    failures.push(format!("{} in round {number}: {error}", case.name));
                }
            }
        }
        rounds.push(round);
    }
    let rows = TARGETS.iter().filter_map(|target| Row::new(target, &rounds).transpose());
    Ok(Table { rows: rows.collect::<Result<_>>()?, rounds, failures })
}

impl Row {
    /// `None` if no round ran the cases that it needs.
    fn new(target: &Target, rounds: &[Round]) -> Result<Option<Self>> {
        let values = rounds.iter().filter_map(|round| target.value(round).transpose());
        let mut values: Vec<f64> = values.collect::<Result<_>>()?;
        Ok(median(&mut values).map(|median| Self {
            name: target.name,
            median,
            least: values[0],
            greatest: values[values.len() - 1],
            target: target.bound,
            met: target.bound.map(|bound| bound.margin(median) >= 1.0),
        }))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.rows.iter().map(|row| row.name.len()).max().unwrap_or(0);
        let mut line = |[name, median, range, target, met]: [&str; 5]| {
            let line = format!("{name:width$}  {median:>8}  {range:<18}  {target:<14}  {met}");
            writeln!(f, "{}", line.trim_end())
        };
        line(["", "median", "range", "target", ""])?;
        self.rows.iter().try_for_each(|row| {
            let range = format!("{} to {}", rounded(row.least), rounded(row.greatest));
            let target = row.target.map(|bound| bound.to_string()).unwrap_or_default();
            let met = row.met.map_or("", |met| if met { "met" } else { "MISSED" });
            line([row.name, &rounded(row.median), &range, &target, met])
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn round(ours: f64, theirs: f64) -> Round {
        [("ours", json!({ "rate": ours })), ("theirs", json!({ "rate": theirs }))].into()
    }

    fn row(target: Target) -> Result<Option<Row>> {
        Row::new(&target, &[round(10.0, 10.0), round(20.0, 5.0), round(90.0, 30.0)])
    }

    #[test]
    fn a_ratio_is_taken_within_each_round_before_the_median() {
        let ratio = || Target::ratio("", "ours.rate", "theirs.rate");
        let met = row(ratio().at_least(3.0)).unwrap().unwrap();
        assert_eq!((met.median, met.least, met.greatest, met.met), (3.0, 1.0, 4.0, Some(true)));
        for missed in [ratio().at_least(3.1), ratio().at_most(2.9)] {
            assert_eq!(row(missed).unwrap().unwrap().met, Some(false));
        }
    }

    #[test]
    fn an_absent_case_has_no_row_and_an_absent_figure_is_an_error() {
        assert!(row(Target::ratio("", "ours.rate", "absent.rate")).unwrap().is_none());
        assert!(row(Target::figure("", "ours.misspelt")).is_err());
    }
}
