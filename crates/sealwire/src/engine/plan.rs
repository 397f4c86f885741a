//! Whom a revocation must reach from this node, going by where the log shows that authority went.
//!
//! | The peer | Is asked to |
//! |---|---|
//! | is the audience of a grant that this node handed over, or saw this node use one | enforce it |
//! | holds a grant with a rule that has no audience | pass it on, since only it knows where that went |
//! | holds any other | hear of it, if it can be reached |

use std::collections::btree_map::Entry as Slot;
use std::collections::{BTreeMap, BTreeSet};

use sealwire_log::internal::Topic;
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::grant::{Chain, Link};
use sealwire_proto::history::{Fact, History, HistoryError, Stories};
use sealwire_proto::internal::GrantExt;
use sealwire_proto::limits::CLOCK_TOLERANCE;
use sealwire_proto::record::{Logged, Loss};
use sealwire_proto::revocation::{Duty, Recipient, Revoked, Target};
use sealwire_proto::{Code, Identity, Position, Time, wire_enum, wire_struct};

use crate::model::limits::EXPIRED_GRANT_TELLING;
use crate::{Grant, Peer};

pub struct Plan {
    revoked: Revoked,
    own: Identity,
    now: Time,
    recipients: BTreeMap<Identity, Recipient>,
    reach: Reach,
    /// For a grant that another issued: the link by which that issuer holds it from this node.
    issuers_link: Option<LoneChain>,
    /// Those whom only that grant leads to, and nothing in this node's log. Its issuer knows them too.
    known_to_issuer: Vec<Identity>,
    /// The latest grant that shows the signer's standing, for those who were never part of a chain.
    standing: Option<LoneChain>,
    /// For peers that the log may have no address of.
    addresses: Vec<(Identity, Vec<String>)>,
}
wire_struct!(Plan {
    revoked,
    own,
    now,
    recipients,
    reach,
    issuers_link,
    known_to_issuer,
    standing,
    addresses
});

/// How a revocation bears on what has left this node, expired or not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nothing,
    /// Its holder may have delegated a grant to whom the revocation names.
    Possible,
    Certain,
}
wire_enum!(Reach { 0 => Nothing, 1 => Possible, 2 => Certain });

impl Plan {
    pub fn new(revoked: Revoked, own: Identity, now: Time) -> Self {
        Self {
            revoked,
            own,
            now,
            recipients: BTreeMap::new(),
            reach: Reach::Nothing,
            issuers_link: None,
            known_to_issuer: Vec::new(),
            standing: None,
            addresses: Vec::new(),
        }
    }

    pub fn revoked(&self) -> Revoked {
        self.revoked
    }

    pub fn reach(&self) -> Reach {
        self.reach
    }

    /// Reads every entry that may bear on it, which can be many.
    pub fn search(&mut self, history: &impl History) -> Result<(), HistoryError> {
        let Revoked { target, signer } = self.revoked;
        // A stranger can ask for this, and must not cost a search.
        if signer != self.own && history.first_posting(Topic::InChain(signer).fact())?.is_none() {
            return Ok(());
        }
        match target {
            Target::Grant(digest) => self.note_postings(history, &[Fact::grant(&digest)]),
            Target::Identity(identity) => {
                let other = if identity == self.own { signer } else { identity };
                self.note_postings(
                    history,
                    &[Topic::InChain(other).fact(), Topic::Delegable.fact()],
                )
            }
            Target::Task(task) if task.originator == self.own => {
                self.note_postings(history, &[Fact::task(&task.uuid)])
            }
            Target::Task(task) => {
                let originator = Topic::InChain(task.originator).fact();
                self.note_postings(
                    history,
                    &[Fact::task(&task.uuid), originator, Topic::Delegable.fact()],
                )
            }
        }
    }

    fn note_postings(
        &mut self,
        history: &impl History,
        facts: &[Fact],
    ) -> Result<(), HistoryError> {
        let mut numbers = BTreeSet::new();
        for &fact in facts {
            numbers.extend(history.postings(fact)?);
        }
        // What was still in force when an entry was archived has been logged again.
        numbers
            .range(history.archived()?..)
            .try_for_each(|&number| self.note_entry(history, number))
    }

    pub fn note_entry(&mut self, history: &impl History, number: u64) -> Result<(), HistoryError> {
        let entry = history.entry(number)?;
        let mut used = Vec::new();
        entry.each_outflow(|outflow| {
            if outflow.is_handed_over() && may_end(&self.revoked, outflow.chain) {
                self.note_handed_over(outflow.chain);
            } else if self.revoked.ends(outflow.chain) {
                used.push(outflow);
            }
        });
        let mut stories = Stories::default();
        for outflow in used {
            self.note_match(outflow.chain);
            let mut until = outflow.chain.expires() + CLOCK_TOLERANCE;
            let request = outflow
                .request
                .and_then(|at| Logged::new(Position::new(number, at), entry.clone()));
            if let Some(request) = request {
                // Its handler may run for longer than its grant lasts.
                until = until.max(request.message().envelope.deadline);
                if until <= self.now || self.is_told(&outflow.peer, until) {
                    continue;
                }
                let story = stories.get(history, &request)?;
                let refusal = story.verdict.as_ref().and_then(|verdict| verdict.refusal());
                if story.loss == Some(Loss::Undelivered) || refusal == Some(Code::UntrustedRoot) {
                    continue;
                }
            }
            self.add(outflow.peer, Duty::Enforce, self.signers_link(outflow.chain), until);
        }
        Ok(())
    }

    pub fn note_handed_over(&mut self, chain: &Chain) {
        self.note_match(chain);
        let terms = chain.terms();
        // It holds only here, and its members hear on their links.
        if terms.member.is_some() {
            return;
        }
        let until = chain.expires() + CLOCK_TOLERANCE;
        let standing = self.signers_link(chain);
        for rule in &terms.rules {
            match rule.audience {
                Some(audience) => {
                    self.add(audience, Duty::Enforce, standing, until);
                    self.add(terms.holder, Duty::Hear, standing, until);
                }
                // It may trust no root at all, and listens to those above it in its own chain.
                None => self.add(terms.holder, Duty::PassOn, Some(chain), until),
            }
        }
    }

    /// For a grant that is issued after the revocation. A holder that only has to hear is told if its
    /// own grant is ended, or each new worker would hear of all who were revoked before it.
    pub fn note_issued_later(&mut self, chain: &Chain) {
        let holder = chain.terms().holder;
        let was_told = self.recipients.contains_key(&holder);
        self.note_handed_over(chain);
        let only_hears = self.recipients.get(&holder).is_some_and(|one| one.duty == Duty::Hear);
        if only_hears && !was_told && !self.revoked.ends(chain) {
            self.recipients.remove(&holder);
        }
    }

    /// The very grant that is revoked. A handler may still be running under one that has expired.
    pub fn note_target(&mut self, grant: &Grant) {
        let chain = grant.chain();
        if self.revoked.ends(chain) {
            let in_log: BTreeSet<_> = self.recipients.keys().copied().collect();
            self.note_handed_over(chain);
            let mut above = std::iter::successors(chain.parent(), |link| link.parent());
            let is_issuers = |link: &&Chain| {
                link.terms().issuer == self.own && link.terms().holder == chain.terms().issuer
            };
            self.issuers_link = above.find(is_issuers).cloned().map(LoneChain);
            for audience in chain.terms().rules.iter().filter_map(|rule| rule.audience) {
                self.add(
                    audience,
                    Duty::Hear,
                    self.signers_link(chain),
                    self.now + EXPIRED_GRANT_TELLING,
                );
            }
            self.known_to_issuer =
                self.recipients.keys().filter(|peer| !in_log.contains(peer)).copied().collect();
        }
    }

    /// Leaves those who cannot be reached from here to the grant's issuer, which has met them.
    pub fn route_by_issuer(&mut self, can_reach: impl Fn(&Identity) -> bool) {
        let Some(LoneChain(link)) = self.issuers_link.take() else { return };
        let issuer = link.terms().holder;
        let known = std::mem::take(&mut self.known_to_issuer);
        let is_far = |one: &Recipient| {
            one.duty != Duty::Hear && known.contains(&one.peer) && !can_reach(&one.peer)
        };
        let far = self.recipients.values().filter(|one| is_far(one));
        let Some(until) = far.map(|one| one.until).max() else { return };
        if issuer != self.own && can_reach(&issuer) {
            self.recipients.retain(|_, one| !is_far(one));
            self.add(issuer, Duty::PassOn, Some(&link), until);
        }
    }

    fn note_match(&mut self, chain: &Chain) {
        let terms = chain.terms();
        let reach = match self.revoked.target {
            // An approver does not stand above the task that it approves a call in.
            Target::Task(_) if terms.is_approval => Reach::Nothing,
            Target::Task(task) if terms.holder == task.originator => Reach::Certain,
            _ if self.revoked.ends(chain) => Reach::Certain,
            _ => Reach::Possible,
        };
        self.reach = self.reach.max(reach);
        self.note_standing(chain);
    }

    pub fn note_standing(&mut self, chain: &Chain) {
        if let Some(link) = self
            .signers_link(chain)
            .filter(|link| is_later(link, self.standing.as_ref().map(|it| &it.0)))
        {
            self.standing = Some(LoneChain(link.clone()));
        }
    }

    /// Whether its signer is in a chain that this node has noted.
    pub fn knows_signer(&self, chain: &Link) -> bool {
        chain.is_under(&self.revoked.signer) || chain.terms().holder == self.revoked.signer
    }

    /// A peer that the log does not lead to. It is told for as long as any other, or for ever.
    pub fn notify(&mut self, peer: &Peer) {
        let last = self.recipients.values().map(|recipient| recipient.until).max();
        let until = match self.revoked.target {
            Target::Identity(_) => Time::NEVER,
            _ => last.unwrap_or(Time::NEVER),
        };
        self.notify_until(peer, until);
    }

    pub fn notify_until(&mut self, peer: &Peer, until: Time) {
        self.addresses.push((peer.identity(), peer.addresses().to_vec()));
        let standing = self.standing.clone().map(|it| it.0);
        self.add(peer.identity(), Duty::Enforce, standing.as_ref(), until);
    }

    /// Shows this to all who are not shown a chain of their own.
    pub fn set_standing(&mut self, chain: &Chain) {
        let link = self.signers_link(chain).cloned().map(LoneChain);
        for recipient in self.recipients.values_mut().filter(|one| one.duty != Duty::PassOn) {
            recipient.standing = link.clone();
        }
    }

    pub fn take_addresses(&mut self) -> Vec<(Identity, Vec<String>)> {
        std::mem::take(&mut self.addresses)
    }

    pub fn into_recipients(self) -> Vec<Recipient> {
        self.recipients.into_values().collect()
    }

    /// The least of `chain` that shows the signer's standing. A root needs none.
    fn signers_link<'a>(&self, chain: &'a Chain) -> Option<&'a Chain> {
        let signer = self.revoked.signer;
        let ancestry = std::iter::successors(Some(chain), |link| link.parent());
        ancestry
            .filter(|link| link.terms().holder == signer)
            .last()
            .filter(|_| chain.root() != signer)
    }

    fn is_told(&self, peer: &Identity, until: Time) -> bool {
        self.recipients
            .get(peer)
            .is_some_and(|known| known.duty != Duty::Hear && known.until >= until)
    }

    fn add(&mut self, peer: Identity, duty: Duty, standing: Option<&Chain>, until: Time) {
        if until <= self.now || peer == self.own || peer == self.revoked.signer {
            return;
        }
        self.known_to_issuer.retain(|known| *known != peer);
        let shown = || standing.cloned().map(LoneChain);
        let known = match self.recipients.entry(peer) {
            Slot::Occupied(known) => known.into_mut(),
            Slot::Vacant(slot) => {
                slot.insert(Recipient { peer, duty, standing: shown(), until });
                return;
            }
        };
        // One who only has to hear must not keep the revocation waiting for longer.
        if duty != Duty::Hear || known.duty == Duty::Hear {
            known.until = if known.duty == Duty::Hear && duty != Duty::Hear {
                until
            } else {
                known.until.max(until)
            };
        }
        let is_better =
            standing.is_some_and(|chain| is_later(chain, known.standing.as_ref().map(|it| &it.0)));
        if duty > known.duty || (duty == known.duty && is_better) {
            known.duty = duty;
            known.standing = shown();
        }
    }
}

/// Whether `revoked` ends `chain`, or something that its holder may make of it.
pub fn may_end(revoked: &Revoked, chain: &Link) -> bool {
    let terms = chain.terms();
    let may_lead_there = match revoked.target {
        Target::Grant(_) => false,
        Target::Identity(_) => terms.depth > 0,
        Target::Task(task) => {
            terms.task.is_none() && (terms.holder == task.originator || terms.depth > 0)
        }
    };
    revoked.ends(chain) || (may_lead_there && chain.is_under(&revoked.signer))
}

/// An earlier grant may have been revoked since.
fn is_later(chain: &Link, than: Option<&Chain>) -> bool {
    than.is_none_or(|other| chain.terms().issued > other.terms().issued)
}
