//! What a principal may use, as the rules of its grant.

use sealwire::internal::GrantBuilderExt;
use sealwire::internal::options::{GrantOptions, RuleOptions};
use sealwire::internal::proto::Keypair;
use sealwire::{Aliases, Issuer, Pattern, Result, hours};
use serde::{Deserialize, Serialize};

use crate::binding::CARRIED;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, try_from = "toml::Value")]
pub enum Allow {
    Any(Pattern),
    Only {
        tools: Pattern,
        #[serde(rename = "where")]
        conditions: Option<Vec<String>>,
        other_arguments: bool,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        overrides: bool,
    },
}

/// Deriving this would say only that no variant fits, and not which key is wrong.
impl TryFrom<toml::Value> for Allow {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        #[serde(
            expecting = "a pattern such as \"notes.*\", or { tools = PATTERN, where = [CONDITION] }"
        )]
        struct Only {
            tools: Pattern,
            r#where: Option<Vec<String>>,
            #[serde(default)]
            other_arguments: bool,
            #[serde(default)]
            overrides: bool,
        }
        let explain = |error: toml::de::Error| error.message().to_owned();
        if value.is_str() {
            return value.try_into().map(Self::Any).map_err(explain);
        }
        let Only { tools, r#where, other_arguments, overrides } =
            value.try_into().map_err(explain)?;
        if r#where.is_none() && !overrides {
            return Err("missing field `where`".into());
        }
        Ok(Self::Only { tools, conditions: r#where, other_arguments, overrides })
    }
}

impl Allow {
    pub fn pattern(&self) -> &Pattern {
        match self {
            Self::Any(pattern) | Self::Only { tools: pattern, .. } => pattern,
        }
    }

    /// As the rule for `pattern`, which is its own or a narrower one.
    pub(crate) fn rule(&self, pattern: &Pattern) -> RuleOptions {
        let mut rule =
            RuleOptions { allow: Some(vec![pattern.to_string()]), ..RuleOptions::default() };
        if let Self::Only { conditions, other_arguments, overrides, .. } = self {
            rule.conditions = conditions.clone();
            rule.other_arguments = *other_arguments;
            rule.overrides = *overrides;
        }
        if let Some(conditions) = &mut rule.conditions {
            conditions.push(format!("{CARRIED} any"));
        }
        rule
    }
}

/// Issues the rules that reach `server` under a key that nobody trusts, so that a mistake shows
/// when the file is read and not at a principal's first call.
pub(super) fn check_rules(allowed: &[Allow], server: &str) -> Result<()> {
    let whole: Pattern = format!("{server}.*").parse()?;
    let reaches = |allow: &&Allow| allow.pattern().covers(&whole) || whole.covers(allow.pattern());
    let rules: Vec<_> = allowed.iter().filter(reaches).collect();
    if rules.iter().all(|allow| matches!(allow, Allow::Any(_))) {
        return Ok(());
    }
    let issuer = Issuer::new(Keypair::from_seed(&rand::random()), Aliases::default());
    let rules = rules.iter().map(|allow| allow.rule(allow.pattern())).collect();
    let options =
        GrantOptions { ttl: Some(hours(1)), rules: Some(rules), ..GrantOptions::default() };
    issuer.grant(issuer.identity()).options(&options)?.issue().map(drop)
}
