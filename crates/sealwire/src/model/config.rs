//! `sealwire.toml`: where a node listens, its peers' names, and whom it trusts.

mod removals;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use sealwire_proto::{Identity, ParseError, Pattern, Time};
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml_edit::{Array, DocumentMut, Item, Key, RawString, value};

use crate::model::options::node::NodeOptions;
use crate::model::peer::check_address;
use crate::model::postgres_url::hide_postgres_urls;
use crate::model::relay::RelaySettings;
use crate::model::text::{check_age, check_keys, parse_span};
use crate::{Aliases, Peer, PostgresUrl};
pub(crate) use removals::{Listing, LoggedTrust};

const SETTINGS: [&str; 16] = [
    "archive_to",
    "listen",
    "max_log_size",
    "monitor",
    "peers",
    "pool",
    "postgres",
    "relay",
    "relay_ca",
    "relay_grant",
    "relay_only",
    "retention",
    "trust",
    "trust_as_of",
    "version",
    "witnesses",
];

/// TOML puts one of these into the section that it follows.
const ABOVE_SECTIONS: [&str; 8] = [
    "archive_to",
    "listen",
    "max_log_size",
    "monitor",
    "postgres",
    "retention",
    "trust_as_of",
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
    /// See [`NodeBuilder::pool`](crate::NodeBuilder::pool).
    pub pool: bool,
    /// The `[peers]` section.
    pub peers: Aliases,
    /// Each root, with a pattern that it may grant.
    pub trust: Vec<(Identity, Pattern)>,
    /// How long a serving node keeps payloads. With none, it keeps them for ever.
    pub retention: Option<Duration>,
    /// In bytes. See [`NodeBuilder::max_log_size`](crate::NodeBuilder::max_log_size).
    pub max_log_size: Option<u64>,
    /// See [`NodeBuilder::archive_to`](crate::NodeBuilder::archive_to).
    pub archive_to: Option<PathBuf>,
    /// The last logged removal of trust that these settings know of. The node writes it. What a
    /// root lost later, they do not give back.
    pub trust_as_of: Option<Time>,
    /// Aliases or peers. See [`NodeBuilder::witness`](crate::NodeBuilder::witness).
    pub witnesses: Vec<String>,
    pub(crate) relays: RelaySettings,
    /// What a logged removal has taken out of `trust`. Its lines stay in the file as comments.
    pub(crate) withheld: Vec<(Identity, Pattern)>,
}

/// The format of the whole directory. It is read first, since a later one may change the rest.
#[derive(Deserialize)]
struct Versioned {
    version: Option<std::num::NonZeroU64>,
}

/// What the file has beside [`NodeOptions`].
#[derive(Default, Deserialize)]
#[serde(default)]
struct FileOnly {
    retention: Option<String>,
    /// Text, or one of TOML's own times.
    trust_as_of: Option<toml::Value>,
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
        let keys: BTreeMap<String, IgnoredAny> = toml::from_str(text).map_err(unfit)?;
        check_keys(keys.keys(), &SETTINGS)?;
        let sections: toml::Table = toml::from_str(text).map_err(unfit)?;
        let mut entries = sections.values().filter_map(toml::Value::as_table).flatten();
        if let Some((name, _)) = entries.find(|(name, value)| is_setting(name, value)) {
            return Err(ParseError(format!("{name:?} belongs above the first [section]")));
        }
        let options: NodeOptions = toml::from_str(text).map_err(unfit)?;
        let is_misplaced =
            |name: &&str| options.peers.contains_key(*name) || options.trust.contains_key(*name);
        if let Some(name) = ABOVE_SECTIONS.into_iter().find(is_misplaced) {
            return Err(ParseError(format!("{name:?} belongs above the first [section]")));
        }
        let mut config = options.apply(Self::default())?;
        let FileOnly { retention, trust_as_of } = toml::from_str(text).map_err(unfit)?;
        if let Some(age) = retention {
            let age = check_age(&age).and_then(parse_span);
            config.retention =
                Some(age.map_err(|error| ParseError(format!("retention: {error}")))?);
        }
        if let Some(time) = trust_as_of {
            let text = time.as_str().map_or_else(|| time.to_string(), str::to_owned);
            let time = text.trim().parse::<Time>();
            config.trust_as_of =
                Some(time.map_err(|error| ParseError(format!("trust_as_of: {error}")))?);
        }
        Ok(config)
    }

    pub(crate) fn resolve_witnesses(&self) -> Result<Vec<Peer>, ParseError> {
        self.witnesses.iter().map(|witness| self.peers.resolve(witness.trim())).collect()
    }

    /// The URLs of `relay`. See [`NodeBuilder::relay`](crate::NodeBuilder::relay).
    pub fn relays(&self) -> Vec<String> {
        self.relays.urls.iter().map(ToString::to_string).collect()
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
        if self.pool != old.pool {
            document["pool"] = self.pool.then_some(true).map_or(Item::None, value);
        }
        if self.retention != old.retention {
            let spelt = |age: Duration| match age.as_secs() {
                ..3600 => format!("{}s", age.as_secs()),
                _ => crate::model::text::span(age),
            };
            document["retention"] = self.retention.map(spelt).map_or(Item::None, value);
        }
        if self.max_log_size != old.max_log_size {
            let size = self.max_log_size.map(|bytes| bytes.to_string());
            document["max_log_size"] = size.map_or(Item::None, value);
        }
        if self.archive_to != old.archive_to {
            let path = self.archive_to.as_ref().map(|path| path.display().to_string());
            document["archive_to"] = path.map_or(Item::None, value);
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
            for name in &stale {
                peers.remove(name);
            }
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
        let mut comments = String::new();
        for name in &stale {
            let is_withheld = self.withheld.iter().any(|(it, _)| identity(old, name) == Some(*it));
            if let Some((key, patterns)) = trust.get_key_value(name).filter(|_| is_withheld) {
                comments += &commented_out(key, patterns);
            }
            trust.remove(name);
        }
        for root in changed.iter().filter(|root| !self.patterns(root).is_empty()) {
            trust.insert(&root.to_string(), value(Array::from_iter(self.patterns(root))));
        }
        add_to_trust_section(document, &comments);
    }

    fn patterns(&self, root: &Identity) -> std::collections::BTreeSet<&str> {
        self.trust
            .iter()
            .filter(|(of, _)| of == root)
            .map(|(_, pattern)| pattern.as_str())
            .collect()
    }
}

/// Whether a line in a section is a setting. A peer may have such a name, but not such a value.
fn is_setting(name: &str, value: &toml::Value) -> bool {
    let has = |part| value.to_string().to_lowercase().contains(part);
    match name {
        "pool" | "relay_only" => value.is_bool(),
        "relay" => has("://") && !has("did:key:"),
        "relay_ca" => has("/") && !has("did:key:"),
        "relay_grant" => has("sealwire-grant:"),
        _ => false,
    }
}

fn section<'a>(
    document: &'a mut DocumentMut,
    name: &str,
) -> Option<&'a mut dyn toml_edit::TableLike> {
    document.entry(name).or_insert_with(toml_edit::table).as_table_like_mut()
}

/// A line of `[trust]` with the comments above it. Each line of the result follows a line break.
fn commented_out(key: &Key, patterns: &Item) -> String {
    let above = key.leaf_decor().prefix().and_then(RawString::as_str).unwrap_or_default();
    let mut text = String::new();
    for line in above.lines().filter(|line| !line.trim().is_empty()) {
        text += &format!("\n{line}");
    }
    text += "\n# Withheld, since the log has a later removal:";
    for line in format!("{} = {}", key.display_repr(), patterns.to_string().trim()).lines() {
        text += &format!("\n# {line}");
    }
    text
}

/// Puts `comments` under the header of `[trust]`, or at the end of a file that has no such header.
fn add_to_trust_section(document: &mut DocumentMut, comments: &str) {
    if comments.is_empty() {
        return;
    }
    if let Some(table) = document["trust"].as_table_mut().filter(|table| !table.is_dotted()) {
        let before = table.decor().suffix().and_then(RawString::as_str).unwrap_or_default();
        let suffix = format!("{before}{comments}");
        table.decor_mut().set_suffix(suffix);
    } else {
        let before = document.trailing().as_str().unwrap_or_default();
        document.set_trailing(format!("{before}{comments}\n"));
    }
}
