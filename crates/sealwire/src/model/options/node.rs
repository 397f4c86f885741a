//! The options of a node, as they were written. `sealwire.toml`, `NodeBuilder`, the command and Python
//! all fill this struct, and it alone checks them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sealwire_proto::{ParseError, Pattern};
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::limits::{HANDLERS_AT_ONCE, MAX_LOG_BYTES_MIN, RELAYS_MAX, task_share};
use crate::model::peer::check_address;
use crate::model::postgres_url::hide_postgres_urls;
use crate::model::relay::RelaySettings;
use crate::model::text::parse_size;
use crate::{Aliases, Config, Grant, Peer};

/// Each is described at the `NodeBuilder` method of its name. It has no `Debug`, since `postgres` may
/// hold a password.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct NodeOptions {
    pub listen: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub relay: Vec<String>,
    pub relay_grant: Option<Grant>,
    pub relay_ca: Option<PathBuf>,
    pub relay_only: bool,
    pub monitor: Option<String>,
    pub postgres: Option<String>,
    pub pool: bool,
    /// Each name, with `ID` or `ID@host:port`.
    pub peers: BTreeMap<String, String>,
    /// Each root as it was named, since its alias may be in `sealwire.toml`, with its patterns.
    #[serde(deserialize_with = "patterns_by_root")]
    pub trust: BTreeMap<String, Vec<String>>,
    pub witnesses: Vec<String>,
    #[serde(deserialize_with = "size_as_text")]
    pub max_log_size: Option<String>,
    pub archive_to: Option<PathBuf>,
    // The rest belong to one run, and `sealwire.toml` refuses them.
    pub handlers_at_once: Option<usize>,
    pub handlers_per_task: Option<usize>,
    pub new_log_if_missing: bool,
    pub without_serving: bool,
    /// The service as it was named, and the member grant.
    pub member_of: Option<(String, Grant)>,
    /// It neither joins the node that runs in its directory, nor stands by for it.
    pub is_alone: bool,
    /// It dials relays without the proxy that the environment names, as tests and benchmarks must.
    pub ignores_proxy: bool,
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

    /// A relative `directory` is taken from the working directory as it is now.
    pub fn set_archive_to(&mut self, directory: &Path) {
        self.archive_to = Some(std::path::absolute(directory).unwrap_or_else(|_| directory.into()));
    }

    /// A relative `file` is taken from the working directory as it is now.
    pub fn set_relay_ca(&mut self, file: &Path) {
        self.relay_ca = Some(std::path::absolute(file).unwrap_or_else(|_| file.into()));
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
        let is_services = self.listen.is_some() || self.postgres.is_some() || self.pool;
        let has_relay = !self.relay.is_empty() || self.relay_grant.is_some();
        if self.member_of.is_some() && (is_services || has_relay || !self.witnesses.is_empty()) {
            let why = "it has no address or log of its own; leave out `listen`, `postgres`, `pool`, \
                `relay`, `relay_grant` and `witnesses`";
            return Err(mistake("a member under a grant", why));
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
        config.pool |= self.pool;
        self.apply_relays(&mut config.relays)?;
        self.apply_size_limit(&mut config)?;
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

    fn apply_relays(&self, settings: &mut RelaySettings) -> Result<(), ParseError> {
        for url in self.relay.iter().flat_map(|urls| urls.split(',')) {
            let url = url.parse().map_err(|error| mistake("relay", error))?;
            if !settings.urls.contains(&url) {
                settings.urls.push(url);
            }
        }
        if settings.urls.len() > RELAYS_MAX {
            return Err(mistake("relay", format!("a node has at most {RELAYS_MAX}")));
        }
        if let Some(file) = &self.relay_ca {
            let why = || format!("{file:?} is not an absolute path, such as /etc/company/root.pem");
            let path = file.to_str().filter(|_| file.is_absolute());
            settings.ca = Some(path.ok_or_else(|| mistake("relay_ca", why()))?.into());
        }
        settings.grant = self.relay_grant.clone().or(settings.grant.take());
        settings.is_only |= self.relay_only;
        settings.ignores_proxy |= self.ignores_proxy;
        Ok(())
    }

    fn apply_size_limit(&self, config: &mut Config) -> Result<(), ParseError> {
        if let Some(size) = &self.max_log_size {
            let bytes = parse_size(size).map_err(|error| mistake("max_log_size", error))?;
            if bytes < MAX_LOG_BYTES_MIN {
                let least = MAX_LOG_BYTES_MIN / 1_000_000;
                let why = format!("it must be at least {least}MB, and {size:?} is {bytes} bytes");
                return Err(mistake("max_log_size", why));
            }
            config.max_log_size = Some(bytes);
        }
        let Some(directory) = &self.archive_to else { return Ok(()) };
        // Or a command, which knows only the file's size, would drop what a program archives.
        if self.max_log_size.is_none() {
            return Err(mistake("archive_to", "it needs max_log_size beside it"));
        }
        if !directory.is_absolute() {
            let why = format!("{directory:?} is not an absolute path, such as /archives/tools");
            return Err(mistake("archive_to", why));
        }
        config.archive_to = Some(directory.clone());
        Ok(())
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

fn size_as_text<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a size in quotes, such as \"10GB\"")]
    enum Size {
        Text(String),
        Bytes(u64),
    }

    Ok(Option::deserialize(input)?.map(|size| match size {
        Size::Text(text) => text,
        Size::Bytes(bytes) => bytes.to_string(),
    }))
}

fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a URL in quotes, or a list of them")]
    enum Urls {
        One(String),
        Many(Vec<String>),
    }

    Ok(match Urls::deserialize(input)? {
        Urls::One(url) => vec![url],
        Urls::Many(urls) => urls,
    })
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
