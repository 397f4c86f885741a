//! A grant written down in TOML. `docs/cli.md` describes the keys.

use std::str::FromStr;
use std::time::Duration;

use sealwire_proto::{ParseError, Payload, Time};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::model::clock::Clock;
use crate::model::text::{check_keys, parse_span, parse_time};
use crate::{Error, GrantBuilder, Issuer, Result};

const GRANT_KEYS: [&str; 8] =
    ["to", "ttl", "not_before", "task", "principal", "depth", "key", "rule"];
const RULE_KEYS: [&str; 10] = [
    "allow",
    "at",
    "uses",
    "budget",
    "where",
    "other_arguments",
    "payload",
    "approvers",
    "approvals",
    "overrides",
];

/// A grant that has not been issued, with its peers as they were named. Parse one from the TOML
/// that `docs/cli.md` describes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GrantFile {
    #[doc(hidden)]
    pub to: Option<String>,
    #[doc(hidden)]
    pub ttl: Option<Duration>,
    #[doc(hidden)]
    pub not_before: Option<Time>,
    #[doc(hidden)]
    pub task: Option<String>,
    #[doc(hidden)]
    pub principal: Option<String>,
    #[doc(hidden)]
    pub depth: Option<u8>,
    #[doc(hidden)]
    pub key: Option<String>,
    #[doc(hidden)]
    pub rules: Vec<GrantFileRule>,
}

/// Patterns, and the limits that they share.
#[derive(Clone, Debug, Default, PartialEq)]
#[doc(hidden)]
pub struct GrantFileRule {
    pub allow: Vec<String>,
    pub at: Option<String>,
    pub uses: Option<u64>,
    pub budget: Option<(String, u64)>,
    pub conditions: Vec<String>,
    pub other_arguments: bool,
    pub payload: Option<Payload>,
    pub approvers: Vec<String>,
    /// How many approvers each call needs. By default, all of them.
    pub approvals: Option<u8>,
    pub overrides: bool,
}

impl GrantFile {
    /// Begins the grant. A parent is given with [`GrantBuilder::from`].
    pub fn builder(&self, issuer: &Issuer) -> Result<GrantBuilder> {
        let nobody = || Error::Invalid("the grant has no holder; name one with `to`".into());
        let mut grant = issuer.grant(self.to.as_ref().ok_or_else(nobody)?);
        grant = self.ttl.into_iter().fold(grant, GrantBuilder::ttl);
        grant = self.not_before.into_iter().fold(grant, GrantBuilder::not_before);
        grant = self.task.as_deref().into_iter().fold(grant, GrantBuilder::task);
        grant = self.principal.iter().fold(grant, GrantBuilder::principal);
        grant = self.depth.into_iter().fold(grant, GrantBuilder::depth);
        if let Some(key) = &self.key {
            grant = grant.key(key);
        }
        for (index, rule) in self.rules.iter().enumerate() {
            grant = rule.add_to(if index > 0 { grant.and() } else { grant })?;
        }
        Ok(grant)
    }
}

impl GrantFileRule {
    fn add_to(&self, mut grant: GrantBuilder) -> Result<GrantBuilder> {
        grant = self.allow.iter().fold(grant, |grant, pattern| grant.allow(pattern));
        grant = self.at.iter().fold(grant, GrantBuilder::at);
        grant = self.uses.into_iter().fold(grant, GrantBuilder::uses);
        grant = self.budget.iter().fold(grant, |grant, (field, limit)| grant.budget(field, *limit));
        grant = self.conditions.iter().fold(grant, |grant, condition| grant.when(condition));
        grant = self.payload.iter().fold(grant, |grant, payload| grant.payload(payload));
        if self.other_arguments {
            grant = grant.other_arguments();
        }
        if self.overrides {
            grant = grant.overrides();
        }
        if self.approvers.is_empty() && self.approvals.is_none() {
            return Ok(grant);
        }
        let too_many = |_| Error::Invalid("a rule has too many approvers".into());
        let all = u8::try_from(self.approvers.len()).map_err(too_many)?;
        Ok(grant.approvers(self.approvals.unwrap_or(all), &self.approvers))
    }

    fn read(mut keys: Keys) -> Result<Self, ParseError> {
        if let Some(key) = GRANT_KEYS.iter().find(|key| keys.0.contains_key(**key)) {
            return Err(ParseError(format!("{key:?} belongs above the first [[rule]]")));
        }
        check_keys(keys.0.keys(), &RULE_KEYS)?;
        let budget: Option<std::collections::BTreeMap<_, _>> = keys.take("budget")?;
        if budget.as_ref().is_some_and(|budget| budget.len() != 1) {
            return Err(ParseError("a rule has one budget, as in { amount = 500 }".into()));
        }
        let payload = keys.0.remove("payload").map(|payload| match payload {
            Value::String(json) => Payload::from_json(&json).map_err(|error| error.to_string()),
            value if has_date(&value) => Err("put its dates in quotes".into()),
            value => Payload::value(&value).map_err(|error| error.to_string()),
        });
        Ok(Self {
            allow: keys.list("allow")?,
            at: keys.take("at")?,
            uses: keys.take("uses")?,
            budget: budget.and_then(|mut budget| budget.pop_first()),
            conditions: keys.list("where")?,
            other_arguments: keys.take("other_arguments")?.unwrap_or(false),
            payload: payload.transpose().map_err(in_key("payload"))?,
            approvers: keys.list("approvers")?,
            approvals: keys.take("approvals")?,
            overrides: keys.take("overrides")?.unwrap_or(false),
        })
    }
}

/// JSON has no dates, so no call could match one.
fn has_date(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_date),
        Value::Table(table) => table.values().any(has_date),
        value => value.is_datetime(),
    }
}

impl FromStr for GrantFile {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut keys = Keys(text.parse::<Table>().map_err(|error| ParseError(error.to_string()))?);
        check_keys(keys.0.keys(), &[&GRANT_KEYS[..], &RULE_KEYS].concat())?;
        let now = Clock::system().now();
        let mut file = Self {
            to: keys.take("to")?,
            ttl: keys.spelt("ttl", parse_span)?,
            not_before: keys.spelt("not_before", |text| parse_time(text, now))?,
            task: keys.take("task")?,
            principal: keys.take("principal")?,
            depth: keys.take("depth")?,
            key: keys.take("key")?,
            rules: Vec::new(),
        };
        let mut rules: Vec<Table> = keys.list("rule")?;
        // A limit up there would seem to bind every rule, and bind none.
        if let Some(key) = keys.0.keys().next().filter(|_| !rules.is_empty()) {
            return Err(ParseError(format!("{key:?} belongs in each [[rule]] that it is for")));
        }
        rules.extend(Some(keys.0).filter(|rule| !rule.is_empty()));
        file.rules =
            rules.into_iter().map(Keys).map(GrantFileRule::read).collect::<Result<_, _>>()?;
        Ok(file)
    }
}

struct Keys(Table);

fn in_key<E: ToString>(key: &str) -> impl Fn(E) -> ParseError {
    move |error| ParseError(format!("{key}: {}", error.to_string().trim_end()))
}

impl Keys {
    fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, ParseError> {
        self.0.remove(key).map(Value::try_into).transpose().map_err(in_key(key))
    }

    /// One item or several.
    fn list<T: DeserializeOwned>(&mut self, key: &str) -> Result<Vec<T>, ParseError> {
        match self.0.get(key) {
            // Read as "no limit" or "as the parent", it would allow more than it seems to.
            Some(Value::Array(items)) if items.is_empty() => {
                Err(in_key(key)("the list is empty; fill it in, or leave it out"))
            }
            Some(Value::Array(_)) => Ok(self.take(key)?.unwrap_or_default()),
            _ => Ok(Vec::from_iter(self.take(key)?)),
        }
    }

    /// A value that may be written with quotes or without.
    fn spelt<T>(
        &mut self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, ParseError>,
    ) -> Result<Option<T>, ParseError> {
        let text = |value| if let Value::String(text) = value { text } else { value.to_string() };
        self.0.remove(key).map(|value| parse(&text(value))).transpose().map_err(in_key(key))
    }
}
