//! Everything that the servers offer, as a person reviews it: what `review`, `approve` and `status` show.

use std::collections::BTreeMap;

use sealwire::log::{Direction, EnvelopeKind, Filter};
use sealwire::{Digest, Outcome, Result, Time};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::binding::Decision;
use crate::descriptor::Descriptor;
use crate::gateway::offers::Reach;
pub use crate::gateway::view::Standing;
use crate::gateway::view::{Entry, View};
use crate::labels::advice::advise;
use crate::limits::SERVER_TIMEOUT;
use crate::lock::{Approval, Loosening, Publisher};
use crate::scan::Scanner;
use crate::{Gateway, Kind, Labels, invalid, rpc};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerReport {
    pub name: String,
    /// Why it is down, if it is.
    pub down: Option<String>,
    pub publisher: Option<Publisher>,
    /// Why each descriptor that could not be read was withheld.
    pub unreadable: Vec<String>,
    /// Each rule or quota that matches nothing of it.
    pub errors: Vec<String>,
    pub items: Vec<Item>,
}

/// One descriptor. `review`, `diff`, `loosened` and `findings` are safe to print, and names are not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub name: String,
    pub kind: Kind,
    pub standing: Standing,
    pub pin: Digest,
    /// As approved. `None` if it has none.
    pub labels: Option<Labels>,
    pub confirm: bool,
    pub findings: Vec<String>,
    /// Whether clients get another text than review showed, such as under another name.
    pub differs_from_review: bool,
    pub confirmed_calls: usize,
    pub confirmed_with_hidden_arguments: usize,
    /// What the model would get, with the findings marked.
    pub review: String,
    /// From what was approved, if it has changed.
    pub diff: String,
    /// The pin of what the model would get.
    pub served: Digest,
    pub descriptor: Value,
    /// What the lock file allows that no person here has.
    pub loosened: Option<String>,
    pub proposal: Proposal,
    pub attention: Attention,
    /// Of its name, text, findings, diff and proposal, so that a yes is to what was shown.
    pub shown: Digest,
}

/// What review offers a person to say yes to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    /// `None` only for instructions.
    pub labels: Option<Labels>,
    pub confirm: bool,
    /// Safe to print.
    pub reason: String,
}

impl Item {
    /// Whether what is served is a text that a person has approved as such.
    pub fn is_reviewed(&self) -> bool {
        self.standing == Standing::Approved && !self.differs_from_review
    }

    pub fn can_approve(&self) -> bool {
        matches!(self.standing, Standing::Approved | Standing::Unpinned | Standing::Changed)
    }

    fn attention(&self) -> Attention {
        let is_unlabelled = self.labels.is_none() && self.kind != Kind::Instructions;
        if !self.can_approve() || (self.is_reviewed() && self.loosened.is_none() && !is_unlabelled)
        {
            Attention::None
        } else if self.standing == Standing::Changed
            || (self.standing == Standing::Approved && self.loosened.is_some())
            || (!self.findings.is_empty() && !self.is_reviewed())
        {
            Attention::Alone
        } else {
            Attention::Together
        }
    }

    /// Its entry for the lock file. Nothing that can be called is approved without labels.
    pub fn approval(
        &self,
        server: &ServerReport,
        labels: Option<Labels>,
        confirm: bool,
    ) -> Result<(String, Approval)> {
        let kind = self.kind;
        if labels.is_none() && kind != Kind::Instructions {
            return Err(invalid("it has no labels"));
        }
        let approval = Approval {
            kind,
            pin: self.pin,
            labels,
            confirm,
            approved: Time::from(jiff::Timestamp::now()),
            reviewed: self.served,
            publisher: server.publisher.clone().unwrap_or_default(),
            descriptor: self.descriptor.clone(),
        };
        Ok((self.name.clone(), approval))
    }
}

/// How review puts a descriptor to a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attention {
    /// It has findings, or has changed, or its terms have. It comes first, and needs its own answer.
    Alone,
    /// It can be approved with the rest of its server.
    Together,
    /// It is settled, or cannot be approved.
    None,
}

/// Confirmed calls by capability: how many, and how many of those had hidden arguments.
type Confirmed = BTreeMap<String, (usize, usize)>;

impl Gateway {
    /// Asks every server anew, and scans what it offers. `with_calls` also reads the whole log.
    pub async fn survey(&self, with_calls: bool) -> Result<Vec<ServerReport>> {
        let view = self.fresh_view(SERVER_TIMEOUT + sealwire::seconds(5), true).await?;
        let reach = self.reach();
        let reader = self.node().reader().await?;
        let survey = move || {
            let confirmed = if with_calls { confirmed_calls(&reader)? } else { Confirmed::new() };
            reach.into_iter().map(|(name, reach)| report(&view, &confirmed, name, reach)).collect()
        };
        tokio::task::spawn_blocking(survey).await.map_err(invalid)?
    }
}

fn confirmed_calls(log: &sealwire::log::Reader) -> Result<Confirmed> {
    let filter = Filter {
        direction: Some(Direction::Out),
        kind: Some(EnvelopeKind::Request),
        ..Filter::default()
    };
    let mut confirmed = Confirmed::new();
    for row in log.query(&filter) {
        let row = row?;
        // It never reached its server, as when its confirmation was already used.
        if row.outcome == Some(Outcome::Failed) {
            continue;
        }
        if let Some((hidden, tool)) =
            row.key.as_deref().and_then(|key| Decision::field(key, "hidden")).zip(row.capability)
        {
            let (calls, with_hidden) = confirmed.entry(tool.to_string()).or_default();
            *calls += 1;
            *with_hidden += usize::from(hidden != "0");
        }
    }
    Ok(confirmed)
}

fn report(view: &View, confirmed: &Confirmed, name: String, reach: Reach) -> Result<ServerReport> {
    let tools = |is_own| {
        let tools = view.entries.iter().filter(|entry| entry.pinned.kind == Kind::Tool);
        let name = &name;
        tools
            .filter(move |entry| (entry.server == *name) == is_own)
            .map(|entry| entry.pinned.own_name())
    };
    let scanner = Scanner::new(tools(true)).beside(tools(false));
    let entries = view.entries.iter().filter(|entry| entry.server == name);
    let items =
        entries.map(|entry| item(view, &scanner, confirmed, entry)).collect::<Result<_>>()?;
    let (down, publisher, unreadable) = match reach {
        Reach::Up(offer) => (None, Some(offer.publisher.clone()), offer.unreadable.clone()),
        Reach::Down(why) => (Some(why), None, Vec::new()),
        Reach::Starting => (Some("it is starting".into()), None, Vec::new()),
    };
    let errors = view.unmatched.iter().filter(|limit| limit.server == name);
    let errors = errors.map(|limit| limit.problem.clone()).collect();
    Ok(ServerReport { name, down, publisher, unreadable, errors, items })
}

fn item(view: &View, scanner: &Scanner, confirmed: &Confirmed, entry: &Entry) -> Result<Item> {
    let pinned = &entry.pinned;
    let approval = view.settings.lock.get(&entry.qualified);
    let served = Descriptor::from_value(&entry.served()).map_err(|error| error.to_string());
    let standing = match served.as_ref().map_err(String::clone).and(pinned.schema()) {
        Err(why) => Standing::Invalid(why),
        Ok(_) => entry.standing.clone(),
    };
    let served = served.unwrap_or_else(|_| pinned.descriptor.clone());
    let findings = scanner.scan(&served);
    let (confirmed_calls, confirmed_with_hidden_arguments) =
        confirmed.get(entry.capability.as_str()).copied().unwrap_or_default();
    let loosening = view.settings.loosened.get(&entry.qualified);
    let proposal = propose(entry, approval, loosening);
    let diff = approval.map(|approval| entry.diff(approval)).unwrap_or_default();
    let pins = (pinned.descriptor.unordered_pin(), served.unordered_pin());
    let shown = (&entry.qualified, pins, &diff, &proposal);
    let mut item = Item {
        shown: Digest::of(&[rpc::text(&(shown, findings.len())).as_bytes()]),
        loosened: loosening.map(|loosening| loosening.describe(approval)),
        proposal,
        attention: Attention::None,
        name: entry.qualified.clone(),
        kind: pinned.kind,
        pin: pinned.descriptor.pin(),
        labels: approval.and_then(|approval| approval.labels),
        confirm: approval.is_some_and(|approval| approval.confirm),
        differs_from_review: standing == Standing::Approved
            && approval.is_some_and(|approval| !served.has_pin(approval.reviewed)),
        standing,
        confirmed_calls,
        confirmed_with_hidden_arguments,
        review: served.review(&findings),
        findings: findings.iter().map(|finding| finding.summary()).collect(),
        diff,
        served: served.unordered_pin(),
        descriptor: pinned.descriptor.value().clone(),
    };
    item.attention = item.attention();
    Ok(item)
}

/// What a person chose before stands, with whatever a change of the text adds to the advice.
fn propose(entry: &Entry, approval: Option<&Approval>, loosening: Option<&Loosening>) -> Proposal {
    let descriptor = &entry.pinned.descriptor;
    let advise = |descriptor| advise(&entry.server, entry.pinned.kind, descriptor);
    let confirm = approval.is_some_and(|approval| approval.confirm);
    let Some(advice) = advise(descriptor.value()) else {
        let labels = approval.and_then(|approval| approval.labels);
        return Proposal { labels, confirm, reason: "nothing calls instructions".into() };
    };
    let wanted = loosening.and_then(Loosening::wanted);
    if let Some(wanted) = wanted.filter(|wanted| wanted.pin == descriptor.pin())
        && let Some(labels) = wanted.labels
    {
        let reason = match advice.labels.without(labels) {
            Labels::NONE => "from the lock file".into(),
            _ => format!("from the lock file, though its text suggests {}", advice.labels),
        };
        return Proposal { labels: Some(labels), confirm: wanted.confirm, reason };
    }
    let before = approval.and_then(|it| it.labels.zip(advise(&it.descriptor)));
    let (labels, reason) = match before {
        None => (advice.labels, advice.reason.into()),
        Some((chosen, earlier)) => match advice.labels.without(earlier.labels.with(chosen)) {
            Labels::NONE => (chosen, "as approved before".into()),
            added => (chosen.with(added), format!("{added} is new: {}", advice.reason)),
        },
    };
    Proposal { labels: Some(labels), confirm, reason }
}
