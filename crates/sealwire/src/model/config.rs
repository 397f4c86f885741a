//! `sealwire.toml`: where a node listens, its peers' names, and whom it trusts.

mod removals;

use std::collections::BTreeMap;
use std::time::Duration;

use sealwire_proto::{Identity, ParseError, Pattern, Time};
use serde::Deserialize;
use toml_edit::{Array, DocumentMut, Item, value};

use crate::model::peer::check_address;
use crate::model::postgres_url::hide_postgres_urls;
use crate::model::text::{check_age, check_keys, parse_span};
use crate::{Aliases, Peer, PostgresUrl};
pub(crate) use removals::LoggedTrust;

const SETTINGS: [&str; 9] = [
    "listen",
    "monitor",
    "peers",
    "postgres",
    "retention",
    "trust",
    "trust_as_of",
    "version",
    "witnesses",
];

/// A node's settings.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// `host:port`. With none, the node only dials.
    pub listen: Option<String>,
    /// `host:port`, where a serving node answers HTTP for metrics, health and readiness.
    pub monitor: Option<String>,
    /// The database that holds the log. With none, it is in the directory.
    pub postgres: Option<PostgresUrl>,
    /// The `[peers]` section.
    pub peers: Aliases,
    /// Each root, with a pattern that it may grant.
    pub trust: Vec<(Identity, Pattern)>,
    /// How long a serving node keeps payloads. With none, it keeps them for ever.
    pub retention: Option<Duration>,
    /// The last logged removal of trust that these settings know of. The node writes it. A root that
    /// lost trust later gets no more from them than the log gives it.
    pub trust_as_of: Option<Time>,
    /// Aliases or peers. See [`NodeBuilder::witness`](crate::NodeBuilder::witness).
    pub witnesses: Vec<String>,
}

/// The format of the whole directory. It is read first, since a later one may change the rest.
#[derive(Deserialize)]
struct Versioned {
    version: Option<std::num::NonZeroU64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    listen: Option<String>,
    monitor: Option<String>,
    postgres: Option<String>,
    retention: Option<String>,
    trust_as_of: Option<String>,
    witnesses: Vec<String>,
    peers: BTreeMap<String, String>,
    trust: BTreeMap<String, Patterns>,
    #[serde(flatten)]
    unknown: BTreeMap<String, serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a pattern in quotes, or a list of them")]
enum Patterns {
    One(String),
    Many(Vec<String>),
}

impl std::str::FromStr for Config {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text).map_err(|error| ParseError(hide_postgres_urls(&error.0)))
    }
}

impl Config {
    fn parse(text: &str) -> Result<Self, ParseError> {
        let unfit = |error: toml::de::Error| ParseError(error.to_string());
        let Versioned { version } = toml::from_str(text).map_err(unfit)?;
        if let Some(newer) = version.filter(|version| version.get() > 1) {
            return Err(ParseError(format!(
                "it is of version {newer}, and this Sealwire reads version 1; upgrade Sealwire"
            )));
        }
        let written: Written = toml::from_str(text).map_err(unfit)?;
        check_keys(written.unknown.keys(), &SETTINGS)?;
        let mut config = Self::default();
        written.listen.map(|address| config.listen_at(&address)).transpose()?;
        let monitor = written.monitor.map(|address| check_address(address.trim())).transpose();
        config.monitor = monitor.map_err(|error| ParseError(format!("monitor: {error}")))?;
        config.postgres = written.postgres.map(|url| url.parse()).transpose()?;
        let retention =
            written.retention.as_deref().map(|age| parse_span(check_age(age)?)).transpose();
        config.retention = retention.map_err(|error| ParseError(format!("retention: {error}")))?;
        let as_of = written.trust_as_of.map(|time| time.trim().parse::<Time>()).transpose();
        config.trust_as_of = as_of.map_err(|error| ParseError(format!("trust_as_of: {error}")))?;
        let is_misplaced =
            |name: &&str| written.peers.contains_key(*name) || written.trust.contains_key(*name);
        if let Some(name) =
            ["listen", "monitor", "postgres", "retention", "trust_as_of", "witnesses"]
                .into_iter()
                .find(is_misplaced)
        {
            return Err(ParseError(format!("{name:?} belongs above the first [section]")));
        }
        for (name, peer) in written.peers {
            let peer = peer.trim().parse::<Peer>();
            let peer = peer.map_err(|error| ParseError(format!("peer {name:?}: {error}")))?;
            if config.peers.resolve(&name).is_ok() {
                return Err(ParseError(format!(
                    "two peers are named {name:?}; letter case does not tell them apart"
                )));
            }
            config.peers.insert(&name, peer)?;
        }
        for (root, patterns) in written.trust {
            let root = config
                .peers
                .resolve(&root)
                .map_err(|error| ParseError(format!("[trust]: {error}")))?
                .identity();
            let patterns = match patterns {
                Patterns::One(pattern) => vec![pattern],
                Patterns::Many(patterns) => patterns,
            };
            for pattern in patterns {
                config.trust.push((root, pattern.trim().parse()?));
            }
        }
        config.witnesses = written.witnesses;
        config.resolve_witnesses()?;
        Ok(config)
    }

    pub(crate) fn resolve_witnesses(&self) -> Result<Vec<Peer>, ParseError> {
        let peers = self.witnesses.iter().map(|witness| self.peers.resolve(witness.trim()));
        peers.collect::<Result<_, _>>().map_err(|error| ParseError(format!("witnesses: {error}")))
    }

    /// Sets where the node listens, from its next start.
    pub fn listen_at(&mut self, address: &str) -> Result<(), ParseError> {
        self.listen = Some(check_address(address.trim())?);
        Ok(())
    }

    /// Changes `document`, which reads as `old`, to read as this. Comments and order survive wherever
    /// nothing changed.
    pub(crate) fn write_over(&self, old: &Self, document: &mut DocumentMut) {
        if self.listen != old.listen {
            document["listen"] = self.listen.as_ref().map_or(Item::None, value);
        }
        if self.monitor != old.monitor {
            document["monitor"] = self.monitor.as_ref().map_or(Item::None, value);
        }
        if self.postgres != old.postgres {
            document["postgres"] =
                self.postgres.as_ref().map_or(Item::None, |url| value(&url.text));
        }
        if self.retention != old.retention {
            let spelt = |age: Duration| match age.as_secs() {
                ..3600 => format!("{}s", age.as_secs()),
                _ => crate::model::text::span(age),
            };
            document["retention"] = self.retention.map(spelt).map_or(Item::None, value);
        }
        if self.trust_as_of != old.trust_as_of {
            let time = self.trust_as_of.map(|time| time.to_string());
            document["trust_as_of"] = time.map_or(Item::None, value);
        }
        if self.witnesses != old.witnesses {
            document["witnesses"] = value(Array::from_iter(&self.witnesses));
        }
        if let Some(peers) = section(document, "peers") {
            let is_kept =
                |name: &str| self.peers.resolve(name).ok() == old.peers.resolve(name).ok();
            let stale: Vec<_> = peers
                .iter()
                .map(|(name, _)| name.to_owned())
                .filter(|name| !is_kept(name))
                .collect();
            stale.iter().for_each(|name| drop(peers.remove(name)));
            for (name, peer) in self.peers.iter().filter(|(name, _)| !is_kept(name)) {
                peers.insert(name, value(peer.to_string()));
            }
        }
        let Some(trust) = section(document, "trust") else { return };
        let identity =
            |config: &Self, root: &str| config.peers.resolve(root).ok().map(|peer| peer.identity());
        // Trust is in an identity, so it is spelt out when its alias goes or comes to mean another.
        let mut changed: Vec<_> =
            self.trust.iter().chain(&old.trust).map(|(root, _)| *root).collect();
        changed.retain(|root| self.patterns(root) != old.patterns(root));
        let renamed = trust.iter().filter(|(root, _)| identity(old, root) != identity(self, root));
        changed.extend(renamed.filter_map(|(root, _)| identity(old, root)));
        let is_stale =
            |root: &String| identity(old, root).is_some_and(|root| changed.contains(&root));
        let stale: Vec<_> =
            trust.iter().map(|(root, _)| root.to_owned()).filter(is_stale).collect();
        stale.iter().for_each(|root| drop(trust.remove(root)));
        for root in changed.iter().filter(|root| !self.patterns(root).is_empty()) {
            trust.insert(&root.to_string(), value(Array::from_iter(self.patterns(root))));
        }
    }

    fn patterns(&self, root: &Identity) -> std::collections::BTreeSet<&str> {
        self.trust
            .iter()
            .filter(|(of, _)| of == root)
            .map(|(_, pattern)| pattern.as_str())
            .collect()
    }
}

fn section<'a>(
    document: &'a mut DocumentMut,
    name: &str,
) -> Option<&'a mut dyn toml_edit::TableLike> {
    document.entry(name).or_insert_with(toml_edit::table).as_table_like_mut()
}
