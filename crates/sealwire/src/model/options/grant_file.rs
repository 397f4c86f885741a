//! Reading a grant's options from TOML. `docs/cli.md` describes the keys.

use std::str::FromStr;

use sealwire_proto::ParseError;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::form::keys_of;
use super::{GrantOptions, RuleOptions};
use crate::model::text::check_keys;

/// What a file calls [`RuleOptions::approvals_needed`].
const APPROVALS: &str = "approvals";

impl FromStr for GrantOptions {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut table = text.parse::<Table>().map_err(|error| ParseError(error.to_string()))?;
        let rule_keys = rule_keys();
        check_keys(table.keys(), &[grant_keys(), rule_keys.clone()].concat())?;
        let to = take(&mut table, "to")?;
        let rules: Option<Vec<Table>> = match table.get("rule") {
            Some(Value::Table(_)) => take(&mut table, "rule")?.map(|rule| vec![rule]),
            _ => take(&mut table, "rule")?,
        };
        let (rule, own): (Table, Table) =
            table.into_iter().partition(|(key, _)| rule_keys.contains(&key.as_str()));
        // A limit up there would seem to bind every rule.
        if let Some(key) = rule.keys().next().filter(|_| rules.is_some()) {
            return Err(ParseError(format!("{key:?} belongs in each [[rule]] that it is for")));
        }
        let rules = rules.map(|rules| rules.into_iter().map(read_rule).collect()).transpose()?;
        Ok(Self { to, rule: read_rule(rule)?, rules, ..read(own)? })
    }
}

/// A parent is signed and expires, so it is no part of a file.
fn grant_keys() -> Vec<&'static str> {
    let fields = keys_of::<GrantOptions>().iter().copied();
    fields.filter(|key| !["parent", "rules"].contains(key)).chain(["to", "rule"]).collect()
}

fn rule_keys() -> Vec<&'static str> {
    let fields = keys_of::<RuleOptions>().iter();
    fields.map(|&key| if key == "approvals_needed" { APPROVALS } else { key }).collect()
}

fn read_rule(mut table: Table) -> Result<RuleOptions, ParseError> {
    if let Some(key) = grant_keys().into_iter().find(|key| table.contains_key(*key)) {
        return Err(ParseError(format!("{key:?} belongs above the first [[rule]]")));
    }
    check_keys(table.keys(), &rule_keys())?;
    if table.get("payload").is_some_and(has_date) {
        return Err(ParseError("payload: put its dates in quotes".into()));
    }
    let approvals_needed = take(&mut table, APPROVALS)?;
    Ok(RuleOptions { approvals_needed, ..read(table)? })
}

/// JSON has no dates, so no call could match one.
fn has_date(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_date),
        Value::Table(table) => table.values().any(has_date),
        value => value.is_datetime(),
    }
}

/// An error ends with the key that it is in.
fn read<T: DeserializeOwned>(table: Table) -> Result<T, ParseError> {
    let one_line = |error: toml::de::Error| error.to_string().trim_end().replace('\n', ", ");
    Value::Table(table).try_into().map_err(|error| ParseError(one_line(error)))
}

fn take<T: DeserializeOwned>(table: &mut Table, key: &str) -> Result<Option<T>, ParseError> {
    let value = table.remove(key).map(Value::try_into).transpose();
    value.map_err(|error| ParseError(format!("{}, in `{key}`", error.message())))
}
