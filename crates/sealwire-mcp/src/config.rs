//! `mcp.toml`: the servers, who may use them, and how often.

mod allow;
mod edit;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use sealwire::internal::proto::check_name;
use sealwire::internal::proto::constraint::Condition;
use sealwire::internal::text::{check_keys, parse_span};
use sealwire::{Digest, Pattern, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use allow::Allow;
pub(crate) use allow::describe_limit;

use crate::files::Versioned;
use crate::hide::Hide;
use crate::limits::{ANSWER_WITHIN, ANSWER_WITHIN_MAX};
use crate::names::segment;
use crate::{Files, files, invalid};

/// The principal of a stdio client that names none. Unless it is configured, it may use everything.
pub const LOCAL: &str = "local";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Of the format. A file that names none is of the first.
    version: Option<u64>,
    pub servers: BTreeMap<String, Server>,
    pub principals: BTreeMap<String, Principal>,
    pub quotas: Vec<Quota>,
    /// The one server whose tools and prompts keep their own names.
    pub unprefixed: Option<String>,
    /// Where the lock file is, if not `mcp.lock` beside this file.
    pub lock: Option<PathBuf>,
    /// A secret that gateways share, so that one can check another's `requestState`.
    pub state_key: Option<String>,
    /// How long a person has to answer a question: ten minutes by default, and at most a day.
    answer_within: Option<Span>,
    /// Names in the `Host` header, besides loopback's.
    pub http_hosts: Vec<String>,
    /// Origins that may call, besides loopback's.
    pub http_origins: Vec<String>,
    /// The identity provider whose tokens name HTTP callers.
    pub jwt: Option<crate::jwt::Settings>,
}

/// One of `command`, `url`, `host` and `peer` says where it is. Text may hold `${NAME}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    pub cwd: Option<String>,
    /// The folders that it was imported from. With any, only their clients get it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub projects: Vec<PathBuf>,
    /// With either of these, it has only them and the system's own files.
    pub folders: Option<Vec<String>>,
    pub read_only: Option<Vec<String>>,
    pub network: Option<bool>,
    /// False for a server that cannot run confined.
    pub confine: Option<bool>,
    pub url: Option<String>,
    /// A peer that runs `sealwire mcp host` with a server of this name.
    pub host: Option<String>,
    /// A peer whose own capabilities are served as tools.
    pub peer: Option<String>,
    /// A file with a standing grant, for a host or peer that trusts its root and not the gateway.
    pub grant: Option<PathBuf>,
    /// Names, URIs and templates of what is never shown, reviewed or reached. `*` is any text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hide: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    pub oauth: Option<crate::oauth::Settings>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Principal {
    pub allow: Vec<Allow>,
    /// The SHA-256 of its bearer token.
    pub token_sha256: Option<Digest>,
}

/// At most `calls` in any span of `per`, for each principal, of all that `tools` matches together.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    pub tools: Pattern,
    pub calls: usize,
    pub per: Span,
}

/// Written such as `30s`, `1 hour` or `7d`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match parse_span(&text).map_err(|error| error.0)? {
            Duration::ZERO => Err(format!("{text:?} is not a span of time above zero")),
            span => Ok(Self(span)),
        }
    }
}

impl Files {
    /// The defaults, if there is no `mcp.toml`.
    pub fn config(&self) -> Result<Config> {
        self.parse_config(&files::read(self.config_path())?)
    }

    fn parse_config(&self, text: &str) -> Result<Config> {
        let config = parse::<Versioned>(text)
            .and_then(Versioned::check)
            .and_then(|()| parse::<Config>(text))
            .and_then(|config| config.check().map(|()| config));
        config.map_err(|problem| invalid(format!("{}: {problem}", self.config_path().display())))
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    // The parser's own words quote the line, which may hold a secret.
    toml::from_str(text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        format!(
            "line {}: {}",
            before.split(|byte| *byte == b'\n').count(),
            suggest(error.message())
        )
    })
}

/// serde names an unknown field and then all known ones, each in backticks.
fn suggest(message: &str) -> String {
    let names = message.strip_prefix("unknown field").unwrap_or_default();
    let names: Vec<_> = names.split('`').skip(1).step_by(2).collect();
    let problem = names
        .split_first()
        .and_then(|(unknown, known)| check_keys([&unknown.to_string()], known).err());
    problem.map_or_else(|| message.into(), |problem| problem.0)
}

impl Server {
    pub(crate) fn is_narrowed(&self) -> bool {
        self.folders.is_some() || self.read_only.is_some() || self.network == Some(false)
    }
}

impl Config {
    fn check(&self) -> Result<(), String> {
        for (name, server) in &self.servers {
            if name.is_empty() || *name != segment(name) || name == "sealwire" {
                return Err(format!(
                    "{name:?} is not a server's name: use letters, digits, `-` and `_`, and not `sealwire`"
                ));
            }
            if [&server.command, &server.url, &server.host, &server.peer]
                .into_iter()
                .flatten()
                .count()
                != 1
            {
                return Err(format!(
                    "server {name} needs exactly one of `command`, `url`, `host` and `peer`"
                ));
            }
            let checked = server.oauth.iter().try_for_each(|oauth| oauth.check(server));
            checked.map_err(|problem| format!("server {name}: {problem}"))?;
            if server.is_narrowed() && (server.command.is_none() || server.confine == Some(false)) {
                return Err(format!(
                    "server {name}: `folders`, `read_only` and `network` can hold only a `command` that is confined"
                ));
            }
        }
        self.jwt.iter().try_for_each(crate::jwt::Settings::check)?;
        if let Some(name) = self.unprefixed.as_ref().filter(|n| !self.servers.contains_key(*n)) {
            return Err(format!("`unprefixed` names {name:?}, which is not among the servers"));
        }
        let mut tokens = std::collections::BTreeSet::new();
        for (name, principal) in &self.principals {
            if check_name("a principal", name).is_err() || name.len() > 128 {
                return Err(format!(
                    "{name:?} is not a principal's name: use 1 to 128 bytes, not all blank"
                ));
            }
            if principal.allow.is_empty() {
                return Err(format!("principal {name:?} needs `allow`, such as [\"notes.*\"]"));
            }
            if principal.token_sha256.is_some_and(|token| !tokens.insert(token)) {
                return Err(format!("principal {name:?} has another principal's token"));
            }
            let mut patterns = std::collections::BTreeSet::new();
            for allow in &principal.allow {
                if !patterns.insert(allow.pattern()) {
                    return Err(format!("principal {name:?} lists {} twice", allow.pattern()));
                }
                let Allow::Only { conditions: Some(conditions), .. } = allow else { continue };
                let parse = |text: &String| text.parse::<Condition>().map(drop);
                let checked = conditions.iter().try_for_each(parse);
                checked.map_err(|error| format!("principal {name:?}: {error}"))?;
            }
            for server in self.servers.keys() {
                let checked = allow::check_rules(&principal.allow, server);
                checked.map_err(|error| format!("principal {name:?}: {error}"))?;
            }
        }
        self.check_patterns()?;
        match self.answer_within() > ANSWER_WITHIN_MAX {
            true => Err("`answer_within` is at most a day".into()),
            false => Ok(()),
        }
    }

    pub(crate) fn hide<'a>(&'a self, server: &'a str) -> Option<Hide<'a>> {
        Some(Hide { server, patterns: &self.servers.get(server)?.hide })
    }

    pub fn answer_within(&self) -> Duration {
        self.answer_within.map_or(ANSWER_WITHIN, |span| span.0)
    }
}
