//! Scanning peers' descriptions, and pinning them in this node's log, which all its members share.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use sealwire_log::LogError;
use sealwire_log::internal::{ReaderExt, Topic};
use sealwire_proto::history::History;
use sealwire_proto::record::Event;
use sealwire_scan::descriptor::Descriptor;
use sealwire_scan::scan::{Finding, Scanner};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Offer;
use crate::engine::tool_registers::{APPROVED, PINNED, WITHHELD};
use crate::engine::{Command, Query};
use crate::model::limits::WITHHELD_TTL;
use crate::model::runtime::blocking;
use crate::node::approvals::ID_DIGITS;
use crate::{Description, Digest, Error, Identity, Node, Pattern, Result, Swap};

/// Clean descriptions that a process remembers, so that each task need not scan them again.
const CLEAN_MAX: usize = 1 << 16;

/// A description that no model is shown until a person approves it. Its texts are safe to print.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Withheld {
    /// What `sealwire approvals` calls it. It names this very text.
    pub id: String,
    /// Who wrote it.
    pub peer: Identity,
    /// What it describes.
    pub pattern: Pattern,
    /// What the scanner found in it, a line each.
    pub findings: Vec<String>,
    /// From the description that was in use, if there was one: lines that start with `-` or `+` differ.
    pub diff: String,
    /// All of it. A line with a finding starts with `!`.
    pub review: String,
    description: Description,
    /// The one that was in use.
    #[serde(skip)]
    pub(super) earlier: Option<Description>,
}

/// What a register holds.
#[derive(Clone, Serialize, Deserialize)]
struct Seen {
    peer: Identity,
    pattern: Pattern,
    about: Description,
}

/// The registers of one peer's pattern.
struct Known {
    pinned: Option<String>,
    approved: Option<String>,
    withheld: Option<String>,
}

impl Seen {
    fn register(&self, kind: &str) -> String {
        format!("{kind}{}", Digest::of(&[&self.peer.0, self.pattern.as_str().as_bytes()]))
    }

    fn text(&self) -> String {
        serde_json::to_string(self).expect("its keys are text")
    }

    /// With its name, which the peer has chosen too.
    fn descriptor(&self) -> Result<Descriptor> {
        self.about.to_json(&self.pattern)?;
        let mut value = json!(self.about);
        value["name"] = self.pattern.as_str().into();
        Descriptor::from_value(&value).map_err(|error| Error::Invalid(error.to_string()))
    }

    /// What a register of the same peer and pattern holds. A remote member may have written anything.
    fn read_other(&self, text: Option<&String>) -> Option<Self> {
        let about = serde_json::from_str::<Self>(text?).map(|it| it.about).unwrap_or_default();
        Some(Self { about, ..self.clone() })
    }

    fn is_same(&self, other: &Self) -> bool {
        let pin = |seen: &Self| seen.descriptor().ok().map(|it| it.unordered_pin());
        self.about == other.about || pin(self).is_some_and(|own| Some(own) == pin(other))
    }

    /// It blocks. `siblings` are the peer's other capabilities, which it may speak of.
    fn scan(&self, siblings: &[String]) -> Result<Vec<Finding>> {
        static CLEAN: LazyLock<Mutex<HashSet<Digest>>> = LazyLock::new(Mutex::default);
        let descriptor = self.descriptor()?;
        let name = Digest::of(&[&self.peer.0, &descriptor.pin().0]);
        if CLEAN.lock().contains(&name) {
            return Ok(Vec::new());
        }
        let findings = Scanner::new(siblings.iter().map(String::as_str)).scan(&descriptor);
        let mut clean = CLEAN.lock();
        if clean.len() >= CLEAN_MAX {
            clean.clear();
        }
        clean.extend(findings.is_empty().then_some(name));
        Ok(findings)
    }

    fn withhold(self, earlier: Option<&Self>, findings: &[Finding]) -> Result<Withheld> {
        let descriptor = self.descriptor()?;
        let in_use = earlier.map(|earlier| earlier.about.clone());
        let earlier = earlier.and_then(|earlier| earlier.descriptor().ok());
        let id = Digest::of(&[&self.peer.0, &descriptor.unordered_pin().0]).to_string();
        Ok(Withheld {
            id: id[..ID_DIGITS].into(),
            findings: findings.iter().map(Finding::summary).collect(),
            diff: earlier.map(|earlier| earlier.diff(&descriptor)).unwrap_or_default(),
            review: descriptor.review(findings),
            peer: self.peer,
            pattern: self.pattern,
            description: self.about,
            earlier: in_use,
        })
    }
}

/// Takes out of `offers` the descriptions that no model may see. One that was not said, since its
/// member is away, is taken to be as it was.
pub async fn screen(
    node: &Node,
    peer: Identity,
    offers: Vec<Offer>,
    are_said: Vec<bool>,
) -> Result<Vec<Offer>> {
    let names = offers.iter().map(|offer| offer.pattern.to_string());
    let siblings = Vec::from_iter(names.flat_map(|name| [name.replace('.', "_"), name]));
    let mut all = Vec::new();
    for offer in &offers {
        all.push(Seen { peer, pattern: offer.pattern.clone(), about: offer.description.clone() });
    }
    let known = try_join_all(all.iter().map(|seen| node.known(seen))).await?;
    let scan = move || {
        let scan_one = |((seen, known), is_said): ((Seen, Known), bool)| {
            let earlier = seen.read_other(known.approved.as_ref().or(known.pinned.as_ref()));
            let seen = earlier.filter(|_| !is_said).unwrap_or(seen);
            Ok((seen.scan(&siblings)?, seen, known, is_said))
        };
        all.into_iter().zip(known).zip(are_said).map(scan_one).collect::<Result<Vec<_>>>()
    };
    let judged = blocking(scan).await?.into_iter().zip(offers);
    try_join_all(judged.map(|((findings, seen, known, is_said), offer)| async move {
        let description = seen.about.clone();
        let withheld = node.judge(seen, known, &findings, is_said).await?;
        let description = if withheld.is_some() { Description::default() } else { description };
        Ok(Offer { description, withheld, ..offer })
    }))
    .await
}

impl Node {
    /// The descriptions of tools that this node has kept from its models, and that wait for a person.
    pub async fn withheld(&self) -> Result<Vec<Withheld>> {
        let (reader, now) = (self.reader().await?, self.issuer().now());
        let registers = blocking(move || {
            let mut registers = BTreeSet::new();
            let numbers = reader.postings(Topic::Withheld.fact()).map_err(LogError::from)?;
            for number in numbers.into_iter().rev() {
                let entry = ReaderExt::entry(&reader, number)?;
                match entry.event() {
                    _ if entry.time() + WITHHELD_TTL < now => break,
                    Event::Set { name, .. } => drop(registers.insert(name.clone())),
                    _ => {}
                }
            }
            Ok(registers)
        });
        let mut all = Vec::new();
        for register in registers.await? {
            let text: Option<String> =
                self.queue().query(Query::Register(register.clone())).await?;
            let seen = text.and_then(|text| serde_json::from_str::<Seen>(&text).ok());
            let Some(seen) = seen.filter(|it| it.register(WITHHELD) == register) else { continue };
            let known = self.known(&seen).await?;
            let earlier = seen.read_other(known.approved.as_ref().or(known.pinned.as_ref()));
            let review = move || {
                let findings = seen.scan(&[]);
                Ok(findings.and_then(|findings| seen.withhold(earlier.as_ref(), &findings)).ok())
            };
            all.extend(blocking(review).await?);
        }
        Ok(all)
    }

    /// Lets models see this very description from now on, in place of any earlier one.
    pub async fn approve_description(&self, withheld: &Withheld) -> Result<()> {
        let seen = withheld.seen();
        let mut expected = None;
        let register = seen.register(APPROVED);
        while let Swap::Found(found) =
            self.set(&register, expected, seen.text(), Duration::MAX).await?
        {
            expected = found;
        }
        self.dismiss_description(withheld).await
    }

    /// Takes it off the list until a task meets it again. It stays withheld.
    pub async fn dismiss_description(&self, withheld: &Withheld) -> Result<()> {
        let seen = withheld.seen();
        self.clear_withheld(&seen, Some(seen.text())).await
    }

    async fn known(&self, seen: &Seen) -> Result<Known> {
        let get = |kind| self.queue().query(Query::Register(seen.register(kind)));
        let (pinned, approved, withheld) =
            tokio::try_join!(get(PINNED), get(APPROVED), get(WITHHELD))?;
        Ok(Known { pinned, approved, withheld })
    }

    /// `None` if a model may see it.
    async fn judge(
        &self,
        seen: Seen,
        mut known: Known,
        findings: &[Finding],
        is_said: bool,
    ) -> Result<Option<Withheld>> {
        let is_new = known.approved.is_none() && known.pinned.is_none();
        if is_new && findings.is_empty() && is_said {
            let pinned = self.set(&seen.register(PINNED), None, seen.text(), Duration::MAX).await?;
            // Another member may have been first.
            known.pinned = if let Swap::Found(first) = pinned { first } else { None };
        }
        let earlier = seen.read_other(known.approved.as_ref().or(known.pinned.as_ref()));
        let is_unchanged = earlier.as_ref().is_none_or(|earlier| earlier.is_same(&seen));
        if is_unchanged && (findings.is_empty() || known.approved.is_some()) {
            return self.clear_withheld(&seen, known.withheld).await.map(|()| None);
        }
        if !seen.read_other(known.withheld.as_ref()).is_some_and(|it| it.is_same(&seen)) {
            let _ = self
                .set(&seen.register(WITHHELD), known.withheld, seen.text(), WITHHELD_TTL)
                .await?;
        }
        let withheld = seen.withhold(earlier.as_ref(), findings)?;
        tracing::warn!(
            peer = self.aliases().name(&withheld.peer),
            capability = %withheld.pattern,
            "a tool is withheld, since its description {}; see `sealwire approvals`",
            if is_unchanged { "has a finding" } else { "has changed" },
        );
        Ok(Some(withheld))
    }

    async fn clear_withheld(&self, seen: &Seen, held: Option<String>) -> Result<()> {
        if held.is_some() {
            let _ = self.set(&seen.register(WITHHELD), held, String::new(), Duration::ZERO).await?;
        }
        Ok(())
    }

    async fn set(
        &self,
        name: &str,
        expected: Option<String>,
        value: String,
        ttl: Duration,
    ) -> Result<Swap> {
        let ttl_ms = ttl.as_millis().try_into().unwrap_or(u64::MAX);
        let name = name.into();
        self.queue().command(Command::CompareAndSet { name, expected, value, ttl_ms }).await
    }
}

impl Withheld {
    fn seen(&self) -> Seen {
        Seen { peer: self.peer, pattern: self.pattern.clone(), about: self.description.clone() }
    }
}
