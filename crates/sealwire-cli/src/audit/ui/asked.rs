//! A request's parameters, read as the command reads its options.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use sealwire::log::Filter;
use sealwire::{Digest, Time};

use crate::audit::{Opened, short};
use crate::input;
use crate::log::query::Conditions;

/// The options of [`Conditions`] that mean the same in every log.
#[rustfmt::skip]
const OPTIONS: [&str; 15] = [
    "task", "originator", "principal", "sender", "receiver", "carrier", "capability", "grant",
    "direction", "kind", "verdict", "outcome", "since", "until", "where",
];

pub struct Asked(BTreeMap<String, String>);

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Options {
    #[command(flatten)]
    conditions: Conditions,
}

impl Asked {
    pub fn of(query: Option<&str>) -> Self {
        Self(url::form_urlencoded::parse(query.unwrap_or("").as_bytes()).into_owned().collect())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|text| !text.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.text(name).with_context(|| format!("{name}: none is given"))
    }

    pub fn parsed<T: FromStr<Err: Into<anyhow::Error>>>(&self, name: &str) -> Result<Option<T>> {
        let value = self.text(name).map(|text| text.parse().map_err(Into::into));
        value.transpose().with_context(|| name.to_owned())
    }

    /// The filter as options of `audit query`.
    pub fn options(&self) -> Vec<String> {
        let option = |name| {
            Some(match (name, self.text(name)?) {
                ("verdict", "refused") => "--refused".into(),
                ("since" | "until", time) => format!("--{name}={}", in_utc(time.trim())),
                (_, value) => format!("--{name}={value}"),
            })
        };
        OPTIONS.into_iter().filter_map(option).collect()
    }

    pub fn filter(&self, logs: &Opened, has_payloads: bool) -> Result<Filter> {
        ensure!(
            has_payloads || self.text("where").is_none(),
            "a condition reads payloads; start the page with --payloads"
        );
        // The command would also take a file's name, and the page opens no files.
        let is_digest = |text: &str| short::is_grant(text) || text.parse::<Digest>().is_ok();
        ensure!(self.text("grant").is_none_or(is_digest), "grant: write its digest");
        let options = Options::try_parse_from(self.options()).map_err(|error| {
            let message = error.to_string();
            let message = message.split("\n\n").next().unwrap_or_default();
            anyhow!("{}", message.trim_start_matches("error: "))
        })?;
        options.conditions.filter_in(logs)
    }
}

/// The page shows times in UTC, so it reads those that name no zone in UTC too.
fn in_utc(time: &str) -> String {
    let has_zone = time.contains('[') || time.replace('/', "-").parse::<Time>().is_ok();
    let marked = format!("{time} UTC");
    if !has_zone && input::time(&marked).is_ok() { marked } else { time.into() }
}
