//! The options of a node, as they were written. `sealwire.toml`, `NodeBuilder`, the command and Python
//! all fill this struct, and it alone checks them.

use std::collections::BTreeMap;

use sealwire_proto::{ParseError, Pattern};
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::limits::{HANDLERS_AT_ONCE, task_share};
use crate::model::peer::check_address;
use crate::model::postgres_url::hide_postgres_urls;
use crate::{Aliases, Config, Peer};

/// Each is described at the `NodeBuilder` method of its name. It has no `Debug`, since `postgres` may
/// hold a password.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct NodeOptions {
    pub listen: Option<String>,
    pub monitor: Option<String>,
    pub postgres: Option<String>,
    /// Each name, with `ID` or `ID@host:port`.
    pub peers: BTreeMap<String, String>,
    /// Each root as it was named, since its alias may be in `sealwire.toml`, with its patterns.
    #[serde(deserialize_with = "patterns_by_root")]
    pub trust: BTreeMap<String, Vec<String>>,
    pub witnesses: Vec<String>,
    // The rest belong to one run, and `sealwire.toml` refuses them.
    pub handlers_at_once: Option<usize>,
    pub handlers_per_task: Option<usize>,
    pub new_log_if_missing: bool,
    pub without_serving: bool,
}

impl NodeOptions {
    /// Names `peer`, which may be a name that was added before.
    pub fn add_peer(&mut self, name: &str, peer: &str) {
        let alias = peer.trim().to_lowercase();
        let named = self.peers.iter().find(|(known, _)| known.to_lowercase() == alias);
        let peer = named.map_or(peer, |(_, spelt)| spelt).to_owned();
        self.peers.insert(name.into(), peer);
    }

    /// Adds to what `root` may grant.
    pub fn add_trust(&mut self, root: String, patterns: impl IntoIterator<Item = String>) {
        self.trust.entry(root).or_default().extend(patterns);
    }

    pub(crate) fn serves(&self) -> bool {
        !self.without_serving
    }

    pub(crate) fn handlers_at_once(&self) -> usize {
        self.handlers_at_once.unwrap_or(HANDLERS_AT_ONCE)
    }

    pub(crate) fn handlers_per_task(&self) -> usize {
        self.handlers_per_task.unwrap_or(task_share(self.handlers_at_once()))
    }

    /// Finds each mistake that shows without `sealwire.toml`, so before a directory is made.
    pub(crate) fn check(&self) -> Result<(), ParseError> {
        for pattern in self.trust.values().flatten() {
            parse_pattern(pattern)?;
        }
        let unnamed = Self { trust: BTreeMap::new(), witnesses: Vec::new(), ..self.clone() };
        unnamed.apply(Config::default())?;
        Ok(())
    }

    /// `config` with these options, which add to its lists and win over its single values.
    pub(crate) fn apply(&self, mut config: Config) -> Result<Config, ParseError> {
        if self.handlers_at_once == Some(0) {
            return Err(mistake("handlers_at_once", "it must be at least 1"));
        }
        if self.handlers_per_task == Some(0) {
            return Err(mistake("handlers_per_task", "it must be at least 1"));
        }
        if let Some(address) = &self.listen {
            config.listen_at(address).map_err(|error| mistake("listen", error))?;
        }
        if let Some(address) = &self.monitor {
            let address = check_address(address.trim());
            config.monitor = Some(address.map_err(|error| mistake("monitor", error))?);
        }
        if let Some(url) = &self.postgres {
            config.postgres = Some(url.parse()?);
        }
        for (name, peer) in self.aliases()?.iter() {
            config.peers.insert(name, peer.clone())?;
        }
        for (root, patterns) in &self.trust {
            let root = config.peers.resolve(root).map_err(|error| mistake("[trust]", error))?;
            for pattern in patterns {
                config.trust.push((root.identity(), parse_pattern(pattern)?));
            }
        }
        config.witnesses.extend(self.witnesses.iter().cloned());
        config.resolve_witnesses().map_err(|error| mistake("witnesses", error))?;
        Ok(config)
    }

    fn aliases(&self) -> Result<Aliases, ParseError> {
        let mut aliases = Aliases::default();
        for (name, peer) in &self.peers {
            let peer = peer.trim().parse::<Peer>();
            let peer = peer.map_err(|error| mistake(&format!("peer {name:?}"), error))?;
            if aliases.remove(name).is_some() {
                return Err(ParseError(format!(
                    "two peers are named {name:?}; letter case does not tell them apart"
                )));
            }
            aliases.insert(name, peer)?;
        }
        Ok(aliases)
    }
}

/// `cause` may quote a database's URL that was given in the wrong place.
fn mistake(option: &str, cause: impl std::fmt::Display) -> ParseError {
    ParseError(hide_postgres_urls(&format!("{option}: {cause}")))
}

fn parse_pattern(pattern: &str) -> Result<Pattern, ParseError> {
    pattern.trim().parse().map_err(|error| mistake("[trust]", error))
}

fn patterns_by_root<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a pattern in quotes, or a list of them")]
    enum Patterns {
        One(String),
        Many(Vec<String>),
    }

    let roots = BTreeMap::<String, Patterns>::deserialize(input)?;
    let listed = roots.into_iter().map(|(root, patterns)| match patterns {
        Patterns::One(pattern) => (root, vec![pattern]),
        Patterns::Many(patterns) => (root, patterns),
    });
    Ok(listed.collect())
}
