//! The settings, the lock file and what the servers offer, joined: what is served and what is not.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use aws_lc_rs::hmac;
use sealwire::{Capability, Digest, Grant, Result};
use serde_json::{Value, json};

use super::offers::Reach;
use super::unmatched::{self, Unmatched};
use crate::config::Config;
use crate::descriptor::{Descriptor, visible};
use crate::files::{self, Stamp, stamp};
use crate::host::server::expand;
use crate::labels::Caution;
use crate::lock::{Approval, Lock, Loosened};
use crate::names::{exposed, prefixed};
use crate::schema::Pinned;
use crate::strict;
use crate::uri::{Place, fits_template};
use crate::{Files, Kind, invalid, links, rpc, secrets};

/// A shared key is hashed once, so it must be hard to guess by itself.
const STATE_KEY_BYTES_MIN: usize = 32;

#[derive(Default)]
pub struct Settings {
    pub config: Config,
    /// The approvals that are in force.
    pub lock: Lock,
    pub loosened: Loosened,
    /// The version of all that a decision depends on.
    pub policy: Digest,
    /// Standing grants, by server.
    pub grants: BTreeMap<String, Grant>,
    pub state_key: Option<hmac::Key>,
    /// Why the files cannot be used.
    pub problem: Option<String>,
    /// Each file, as it stood before it was read.
    sources: Vec<(PathBuf, Stamp)>,
}

impl Settings {
    pub fn read(files: &Files, own_secret: Digest) -> Self {
        let mut settings = Self::default();
        settings.problem = settings.fill(files, own_secret).err().map(|error| error.to_string());
        settings
    }

    fn fill(&mut self, files: &Files, own_secret: Digest) -> Result<()> {
        let mut watched = |path: PathBuf| {
            self.sources.push((path.clone(), stamp(&path)));
            path
        };
        watched(files.config_path().into());
        let config = files.config()?;
        let (lock, loosened) = files.approvals(&config, &mut watched)?;
        // A peer's grant is for its host's onward calls.
        let hosted = config.servers.iter().filter(|(_, server)| server.peer.is_none());
        for (name, path) in hosted.filter_map(|(n, s)| Some((n, s.grant.as_ref()?))) {
            let path = watched(files.directory().join(path));
            let grant = files::read(&path)?.trim().parse();
            let unfit = |error| invalid(format!("{} holds no grant: {error}", path.display()));
            self.grants.insert(name.clone(), grant.map_err(unfit)?);
        }
        let secret = match config.state_key.as_deref().map(expand).transpose().map_err(invalid)? {
            Some(secret) if secret.len() < STATE_KEY_BYTES_MIN => {
                return Err(invalid(format!(
                    "`state_key` needs {STATE_KEY_BYTES_MIN} bytes or more"
                )));
            }
            Some(secret) => {
                secrets::add(&secret);
                secret.into_bytes()
            }
            None => own_secret.0.into(),
        };
        let secret = Digest::of(&[b"sealwire mcp state\0", &secret]);
        self.state_key = Some(hmac::Key::new(hmac::HMAC_SHA256, &secret.0));
        let allowed =
            Vec::from_iter(config.principals.iter().map(|(name, one)| (name, &one.allow)));
        let approved =
            Vec::from_iter(lock.iter().map(|(name, a)| (name, a.pin, a.labels, a.confirm)));
        self.policy = Digest::of(&[rpc::text(&(allowed, &config.quotas, approved)).as_bytes()]);
        self.config = config;
        self.lock = lock;
        self.loosened = loosened;
        Ok(())
    }

    pub fn is_stale(&self) -> bool {
        self.sources.iter().any(|(path, seen)| stamp(path) != *seen)
    }
}

/// Whether a descriptor is served.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Approved,
    /// Nobody has approved it.
    Unpinned,
    /// Another text was approved under its name.
    Changed,
    /// It was approved, and its server is down or no longer offers it.
    Absent,
    /// Clients could not tell it from this other one.
    Collides(String),
    Invalid(String),
}

pub struct Entry {
    pub server: String,
    pub qualified: String,
    /// What clients call it.
    pub exposed: String,
    pub capability: Capability,
    pub pinned: Arc<Pinned>,
    pub standing: Standing,
    /// It is a resource that no list has, and `qualified` names what led to it.
    is_linked: bool,
    place: OnceLock<Place>,
}

pub struct View {
    pub settings: Arc<Settings>,
    /// In the order of their qualified names.
    pub entries: Vec<Arc<Entry>>,
    by_name: HashMap<Kind, HashMap<String, Arc<Entry>>>,
    pub unmatched: Vec<Unmatched>,
    pub notices: Vec<String>,
    /// The servers that are not up, and those of them that are still starting.
    pub unreached: BTreeSet<String>,
    pub starting: BTreeSet<String>,
}

impl Entry {
    fn new(config: &Config, server: &str, pinned: Arc<Pinned>, standing: Standing) -> Option<Self> {
        let kind = pinned.kind;
        let own = pinned.own_name();
        if config.hide(server)?.descriptor(kind, own) {
            return None;
        }
        let exposed = match kind {
            Kind::Instructions => server.into(),
            Kind::Tool | Kind::Prompt => exposed(prefix(config, server), own),
            _ => own.into(),
        };
        let (capability, standing) = match kind.capability(server, own).parse() {
            Ok(capability) => (capability, standing),
            Err(_) => (
                format!("{server}._").parse().ok()?,
                Standing::Invalid("its name is too long".into()),
            ),
        };
        let qualified = kind.qualified(server, own);
        let server = server.into();
        let place = OnceLock::new();
        Some(Self {
            server,
            qualified,
            exposed,
            capability,
            pinned,
            standing,
            is_linked: false,
            place,
        })
    }

    /// The resource that this links to. It is read under this one's approval, and so has its labels.
    pub fn link(&self, config: &Config, uri: &str) -> Option<Self> {
        let pinned = Arc::new(links::pinned(uri)?);
        let entry = Self::new(config, &self.server, pinned, Standing::Approved)?;
        Some(Self { qualified: self.qualified.clone(), is_linked: true, ..entry })
    }

    /// Of a resource or a template.
    fn place(&self) -> &Place {
        self.place.get_or_init(|| Place::of_template(&self.exposed))
    }

    /// Exactly what a client gets.
    pub fn served(&self) -> Value {
        let mut served = self.pinned.descriptor.value().clone();
        match self.pinned.kind {
            Kind::Tool | Kind::Prompt => served["name"] = self.exposed.as_str().into(),
            Kind::Instructions => {
                let text = served["instructions"].as_str().unwrap_or_default();
                served = json!({"instructions": format!("## {}\n\n{text}", self.server)});
            }
            _ => {}
        }
        strict::fit(self.pinned.kind, &mut served);
        served
    }

    pub fn diff(&self, approval: &Approval) -> String {
        let old = Descriptor::from_value(&approval.descriptor);
        old.map(|old| old.diff(&self.pinned.descriptor)).unwrap_or_default()
    }
}

fn prefix<'a>(config: &Config, server: &'a str) -> Option<&'a str> {
    Some(server).filter(|_| config.unprefixed.as_deref() != Some(server))
}

impl View {
    pub fn new(settings: Arc<Settings>, reach: &BTreeMap<String, Reach>) -> Self {
        let mut entries = gather(&settings, reach);
        mark_collisions(&mut entries, &settings.lock);
        let entries: Vec<_> = entries.into_iter().map(Arc::new).collect();
        let mut by_name = HashMap::<_, HashMap<_, _>>::new();
        // Of several with one name, at most one is approved, and it goes in last.
        let mut ranked: Vec<_> = entries.iter().collect();
        ranked.sort_by_key(|entry| {
            (entry.standing == Standing::Approved, settings.lock.contains_key(&entry.qualified))
        });
        for entry in ranked {
            by_name
                .entry(entry.pinned.kind)
                .or_default()
                .insert(entry.exposed.clone(), entry.clone());
        }
        // A program may know a name at its full length.
        for entry in
            entries.iter().filter(|one| matches!(one.pinned.kind, Kind::Tool | Kind::Prompt))
        {
            let own = entry.pinned.own_name();
            let server = prefix(&settings.config, &entry.server);
            let whole = server.map_or_else(|| own.into(), |server| prefixed(server, own));
            if entry.standing == Standing::Approved {
                by_name.entry(entry.pinned.kind).or_default().entry(whole).or_insert(entry.clone());
            }
        }
        let unmatched = unmatched::find(&settings, reach);
        let mut notices = notices(&settings, reach, &entries);
        notices.extend(unmatched.iter().map(|limit| format!("error: {}", limit.problem)));
        let servers = |holds: fn(&Reach) -> bool| {
            reach.iter().filter(|(_, one)| holds(one)).map(|(name, _)| name.clone()).collect()
        };
        let unreached = servers(|one| !matches!(one, Reach::Up(_)));
        Self {
            settings,
            entries,
            by_name,
            unmatched,
            notices,
            unreached,
            starting: servers(Reach::is_starting),
        }
    }

    /// Whether clients are shown it. Many ask only once, so what was approved is shown while its server
    /// starts. Instructions cannot be announced later, and are shown while it is down too.
    pub fn is_shown(&self, entry: &Entry) -> bool {
        let awaited =
            if entry.pinned.kind == Kind::Instructions { &self.unreached } else { &self.starting };
        match entry.standing {
            Standing::Approved => true,
            Standing::Absent => awaited.contains(&entry.server),
            _ => false,
        }
    }

    pub fn get(&self, kind: Kind, exposed: &str) -> Option<&Arc<Entry>> {
        self.by_name.get(&kind)?.get(exposed)
    }

    /// A listed resource, or else the narrowest approved template that `uri` fits, if only one server
    /// has any.
    pub fn resource(&self, uri: &str) -> Option<&Arc<Entry>> {
        let listed = self.get(Kind::Resource, uri);
        if listed.is_some_and(|entry| self.approval(entry).is_some()) {
            return listed;
        }
        let fitting = Vec::from_iter(self.entries.iter().filter(|entry| {
            entry.pinned.kind == Kind::Template
                && self.approval(entry).is_some()
                && fits_template(&entry.exposed, uri)
        }));
        let narrowest = fitting.iter().copied().reduce(|best, next| {
            if best.place().is_wider_than(next.place()) { next } else { best }
        });
        let is_open = |template: &&Arc<Entry>| {
            let hide = self.settings.config.hide(&template.server);
            fitting.iter().all(|other| other.server == template.server)
                && hide.is_some_and(|hide| !hide.read(&template.exposed, uri))
        };
        narrowest.filter(is_open).or(listed)
    }

    /// Only a server knows where a `uri` read through a template leads. So what the operator said of
    /// each approved resource that it may be counts too, and of each template that is not wider.
    pub fn caution(&self, entry: &Entry, uri: Option<&str>) -> Caution {
        let own = Caution::of(self.approval(entry));
        let is_indirect = entry.pinned.kind == Kind::Template || entry.is_linked;
        let Some(uri) = uri.filter(|_| is_indirect) else { return own };
        let uri = Place::of(uri);
        let others = self.entries.iter();
        let may_be = |other: &&Arc<Entry>| {
            let counts = match other.pinned.kind {
                Kind::Resource | Kind::Template if entry.is_linked => true,
                Kind::Resource => self.approval(other).is_some(),
                Kind::Template => !other.place().is_wider_than(entry.place()),
                _ => false,
            };
            other.server == entry.server && counts && other.place().covers(&uri)
        };
        others.filter(may_be).fold(own, |all, other| all.with(Caution::of(self.approval(other))))
    }

    fn approval(&self, entry: &Entry) -> Option<&Approval> {
        self.settings.lock.get(&entry.qualified)
    }
}

/// What is offered, and what was approved and is not offered now.
fn gather(settings: &Settings, reach: &BTreeMap<String, Reach>) -> Vec<Entry> {
    let Settings { config, lock, .. } = settings;
    let mut entries = Vec::new();
    let mut unoffered = BTreeMap::from_iter(lock);
    for (server, reach) in reach {
        let Reach::Up(offer) = reach else { continue };
        for pinned in &offer.pinned {
            let approval = lock.get(&pinned.kind.qualified(server, pinned.own_name()));
            let (pinned, standing) = match approval.map(|one| as_approved(pinned, one)) {
                None => (pinned.clone(), Standing::Unpinned),
                Some(Some(approved)) => (approved, Standing::Approved),
                Some(None) => (pinned.clone(), Standing::Changed),
            };
            entries.extend(Entry::new(config, server, pinned, standing));
        }
    }
    for entry in &entries {
        unoffered.remove(&entry.qualified);
    }
    entries.extend(unoffered.into_iter().filter_map(|(qualified, approval)| {
        let pinned = Pinned::new(approval.kind, Descriptor::from_value(&approval.descriptor).ok()?);
        Entry::new(config, qualified.split_once('.')?.0, Arc::new(pinned.ok()?), Standing::Absent)
    }));
    entries.sort_by(|a, b| a.qualified.cmp(&b.qualified));
    entries
}

/// The approved descriptor, if the offered one differs from it at most in the order of its sets.
fn as_approved(offered: &Arc<Pinned>, approval: &Approval) -> Option<Arc<Pinned>> {
    if approval.pin == offered.descriptor.pin() {
        return Some(offered.clone());
    }
    let approved = Descriptor::from_value(&approval.descriptor).ok()?;
    let is_same = approved.unordered_pin() == offered.descriptor.unordered_pin();
    Pinned::new(offered.kind, approved).ok().filter(|_| is_same).map(Arc::new)
}

/// Nothing wins by coming first or by being up. Only a person's approval wins, over what has none, so
/// that one server cannot take another's tool away by copying its name.
fn mark_collisions(entries: &mut [Entry], lock: &Lock) {
    let mut groups = HashMap::<_, Vec<usize>>::new();
    for (index, entry) in entries.iter().enumerate() {
        groups.entry((Some(entry.pinned.kind), entry.exposed.clone())).or_default().push(index);
        groups.entry((None, entry.qualified.clone())).or_default().push(index);
    }
    let mut groups: Vec<_> = groups.into_values().filter(|group| group.len() > 1).collect();
    groups.sort_unstable();
    let is_locked = |entry: &Entry| {
        let approved =
            lock.get(&entry.qualified).and_then(|one| one.kind.own_name(&one.descriptor));
        approved == Some(entry.pinned.own_name())
    };
    for group in groups {
        let locked = Vec::from_iter(group.iter().copied().filter(|&one| is_locked(&entries[one])));
        for &index in group.iter().filter(|&&index| locked != [index]) {
            let other = if group[0] == index { group[1] } else { group[0] };
            let name = match entries[index].qualified == entries[other].qualified {
                true => {
                    let [other, own] = [other, index].map(|one| entries[one].pinned.own_name());
                    format!("its server's {other:?} (this is {own:?})")
                }
                false => entries[other].qualified.clone(),
            };
            entries[index].standing = Standing::Collides(name);
        }
    }
}

fn notices(
    settings: &Settings,
    reach: &BTreeMap<String, Reach>,
    entries: &[Arc<Entry>],
) -> Vec<String> {
    let mut notices =
        Vec::from_iter(settings.problem.iter().map(|p| format!("nothing is served: {p}")));
    for (server, reach) in reach {
        match reach {
            Reach::Down(why) => notices.push(format!("{server} is down: {why}")),
            Reach::Up(offer) => {
                notices.extend(
                    offer
                        .unreadable
                        .iter()
                        .map(|why| format!("{server}: withheld a descriptor: {why}")),
                );
            }
            Reach::Starting => {}
        }
    }
    notices.extend(settings.loosened.iter().map(|(name, loosening)| {
        format!("{}: {}", visible(name), loosening.describe(settings.lock.get(name)))
    }));
    let review = "is withheld until `sealwire mcp review`";
    notices.extend(entries.iter().filter_map(|entry| {
        let name = visible(&entry.qualified);
        Some(match &entry.standing {
            Standing::Approved | Standing::Absent => return None,
            Standing::Unpinned => format!("{name} is new, and {review}"),
            Standing::Changed => {
                let diff = entry.diff(&settings.lock[&entry.qualified]);
                format!("{name} has changed, and {review}:\n{}", diff.trim_end())
            }
            Standing::Collides(other) => {
                format!("{name} is withheld: its name collides with {}", visible(other))
            }
            Standing::Invalid(why) => format!("{name} is withheld: {why}"),
        })
    }));
    notices
}
