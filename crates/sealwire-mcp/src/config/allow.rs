//! What a principal may use, as the rules of its grant.

use sealwire::internal::GrantBuilderExt;
use sealwire::internal::options::{GrantOptions, RuleOptions};
use sealwire::internal::proto::Keypair;
use sealwire::{Aliases, Issuer, Pattern, Result, hours};
use serde::{Deserialize, Serialize};

use super::Config;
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

impl Config {
    /// The pattern of each rule, with its principal, and of each quota.
    pub(crate) fn patterns(&self) -> impl Iterator<Item = (Option<&str>, &Pattern)> {
        let rules = self.principals.iter().flat_map(|(name, principal)| {
            principal.allow.iter().map(|allow| (Some(name.as_str()), allow.pattern()))
        });
        rules.chain(self.quotas.iter().map(|quota| (None, &quota.tools)))
    }

    /// A limit on no server would limit nothing. The rest of a name is checked once its server is up.
    pub(super) fn check_patterns(&self) -> Result<(), String> {
        for (principal, pattern) in self.patterns() {
            let text = pattern.as_str();
            let server = text.split_once('.').map(|(server, _)| server);
            if text == "*" || server.is_some_and(|server| self.servers.contains_key(server)) {
                continue;
            }
            let meant = self.servers.keys().find_map(|server| {
                let (start, rest) = text.split_at_checked(server.len())?;
                let own = rest.strip_prefix("__").or(rest.strip_prefix('.'));
                let own = own.or(rest.is_empty().then_some("*"))?;
                start.eq_ignore_ascii_case(server).then(|| format!("write \"{server}.{own}\""))
            });
            let servers = Vec::from_iter(self.servers.keys().map(String::as_str)).join(", ");
            let remedy = meant.unwrap_or(format!("write SERVER.TOOL, with one of: {servers}"));
            return Err(format!(
                "{} names no server; {remedy}",
                describe_limit(principal, pattern)
            ));
        }
        Ok(())
    }
}

pub(crate) fn describe_limit(principal: Option<&str>, pattern: &Pattern) -> String {
    match principal {
        Some(principal) => format!("the rule \"{pattern}\" of principal {principal:?}"),
        None => format!("the quota on \"{pattern}\""),
    }
}
