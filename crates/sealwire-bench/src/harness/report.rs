//! What a case found.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value};

use super::load::Measured;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    measured: Measured,
    #[serde(flatten)]
    details: Map<String, Value>,
}

impl From<Measured> for Report {
    fn from(measured: Measured) -> Self {
        Self { measured, details: Map::new() }
    }
}

impl Report {
    /// Adds a figure or a fact. A figure's name ends in its unit.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.details.insert(name.into(), value.into());
        self
    }

    /// Adds another measurement, as `NAME_per_second`, `NAME_p50_us` and `NAME_p99_us`. The one that
    /// the case is compared with is named `baseline`.
    pub fn beside(self, name: &str, other: Measured) -> Self {
        let figures = other.figures().into_iter();
        figures
            .fold(self, |report, (figure, value)| report.with(&format!("{name}_{figure}"), value))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let main = self.measured.figures().map(|(name, value)| (name, Value::from(value)));
        let details = self.details.iter().map(|(name, value)| (name.as_str(), value.clone()));
        main.into_iter().chain(details).try_for_each(|(name, value)| {
            let value = match value {
                Value::String(text) => text,
                Value::Number(number) if number.is_f64() => rounded(number.as_f64().unwrap_or(0.0)),
                other => other.to_string(),
            };
            writeln!(f, "  {:<35} {value}", name.replace('_', " "))
        })
    }
}

/// Three significant digits, or all before the point.
pub fn rounded(number: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| number.abs() < bound).count();
    format!("{number:.decimals$}")
}
