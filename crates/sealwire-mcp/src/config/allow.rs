//! What a principal may use, as the rules of its grant.

use sealwire::internal::proto::Keypair;
use sealwire::{Aliases, GrantBuilder, Issuer, Pattern, Result, hours};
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

    /// Adds it to `grant` as the rule for `pattern`, which is its own or a narrower one.
    pub(crate) fn add_to(&self, grant: GrantBuilder, pattern: &Pattern) -> GrantBuilder {
        let mut rule = grant.allow(pattern.as_str());
        let Self::Only { conditions, other_arguments, overrides, .. } = self else {
            return rule.and();
        };
        if let Some(conditions) = conditions {
            for condition in conditions {
                rule = rule.when(condition);
            }
            rule = rule.when(&format!("{CARRIED} any"));
        }
        if *other_arguments {
            rule = rule.other_arguments();
        }
        if *overrides {
            rule = rule.overrides();
        }
        rule.and()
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
    let mut grant = issuer.grant(issuer.identity()).ttl(hours(1));
    for allow in rules {
        grant = allow.add_to(grant, allow.pattern());
    }
    grant.issue().map(drop)
}
