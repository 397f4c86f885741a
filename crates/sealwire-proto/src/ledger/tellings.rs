//! The revocations that this node tells others of, its own and those that it passes on, and how far
//! each has got.
//!
//! A delivery goes from `Due` over `Sent` to `Receipted`. It is due again if its burst is given up,
//! if the peer's log is new, or if a session begins while the peer has yet to say that it has passed
//! the revocation on.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::{Ledger, Unreceipted};
use crate::grant::bundle::LoneChain;
use crate::record::Logged;
use crate::revocation::{Duty, Notice, Recipient, Revoked, Target};
use crate::{Code, Identity, Position, Signature, Time, Verdict, wire_enum, wire_struct};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    Due,
    Sent,
    Receipted(Verdict),
}
wire_enum!(Stage { 0 => Due, 1 => Sent, 2 => Receipted(verdict) });

#[derive(Clone, Debug)]
pub struct Delivery {
    pub recipient: Recipient,
    pub stage: Stage,
    has_passed_on: bool,
}
wire_struct!(Delivery { recipient, stage, has_passed_on });

impl Delivery {
    pub fn refusal(&self) -> Option<Code> {
        if let Stage::Receipted(verdict) = &self.stage { verdict.refusal() } else { None }
    }

    /// Whether the peer has logged the revocation, and obeys it.
    pub fn is_accepted(&self) -> bool {
        matches!(&self.stage, Stage::Receipted(verdict) if verdict.refusal().is_none())
    }

    /// Whether the peer is asked to pass the revocation on, and has not said that it has.
    pub fn is_passing_on(&self) -> bool {
        self.recipient.duty == Duty::PassOn && !self.has_passed_on
    }

    /// Whether the peer has done all that was asked of it.
    pub fn is_done(&self) -> bool {
        self.is_accepted() && !self.is_passing_on()
    }

    /// Whether something could still be admitted for want of it.
    pub fn is_missing(&self, now: Time) -> bool {
        self.recipient.duty != Duty::Hear && self.recipient.until > now && !self.is_done()
    }
}

/// How another's revocation came to be passed on from here.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The revocation's own.
    pub signature: Signature,
    /// The first asker that the signer waits for, and when it stops waiting.
    pub first: Option<(Identity, Time)>,
    /// Whether that asker could be answered at some time. It does not ask again.
    was_complete: bool,
}
wire_struct!(Origin { signature, first, was_complete });

impl Origin {
    /// Whether the signer has no way of waiting for those whom this node asks now.
    pub fn is_late(&self) -> bool {
        self.first.is_none() || self.was_complete
    }
}

#[derive(Clone, Debug)]
pub struct Telling {
    pub revoked: Revoked,
    pub origin: Option<Origin>,
    /// Whether the node has worked out whom to tell since it was last asked.
    pub is_planned: bool,
    /// In the order of their peers.
    deliveries: Vec<Delivery>,
}
wire_struct!(Telling { revoked, origin, is_planned, deliveries });

impl Telling {
    fn new(revoked: Revoked) -> Self {
        Self { revoked, origin: None, is_planned: false, deliveries: Vec::new() }
    }

    pub fn deliveries(&self) -> &[Delivery] {
        &self.deliveries
    }

    pub fn delivery(&self, peer: &Identity) -> Option<&Delivery> {
        self.find(peer).ok().map(|place| &self.deliveries[place])
    }

    pub fn is_complete(&self, now: Time) -> bool {
        self.is_planned && !self.deliveries.iter().any(|delivery| delivery.is_missing(now))
    }

    /// Whether `peer` would have to hear of it again, now or for a later grant, were its log new.
    pub fn concerns(&self, peer: &Identity, now: Time) -> bool {
        self.delivery(peer).is_some_and(|delivery| {
            delivery.recipient.until > now || self.revoked.bears_on_any_grant()
        })
    }

    /// Whether it would change what is asked of anybody, or for how long they are waited for.
    pub fn is_news(&self, recipient: &Recipient) -> bool {
        self.delivery(&recipient.peer).is_none_or(|known| {
            let lasts_longer = recipient.until > known.recipient.until;
            recipient.duty > known.recipient.duty || (lasts_longer && !known.is_done())
        })
    }

    /// Call it before anything that can make it incomplete again.
    fn note_completion(&mut self, now: Time) {
        let is_complete = self.is_complete(now);
        if let Some(origin) = self.origin.as_mut().filter(|origin| origin.first.is_some()) {
            origin.was_complete |= is_complete;
        }
    }

    fn unsend(&mut self) {
        for delivery in self.deliveries.iter_mut().filter(|it| it.stage == Stage::Sent) {
            delivery.stage = Stage::Due;
        }
    }

    fn find(&self, peer: &Identity) -> Result<usize, usize> {
        self.deliveries.binary_search_by_key(peer, |delivery| delivery.recipient.peer)
    }

    fn delivery_mut(&mut self, peer: &Identity) -> Option<&mut Delivery> {
        self.find(peer).ok().map(|place| &mut self.deliveries[place])
    }

    /// A peer is told again if it refused, or if there is more that it may have to pass on.
    fn add(&mut self, recipient: Recipient) {
        let place = match self.find(&recipient.peer) {
            Ok(place) => place,
            Err(place) => {
                let delivery = Delivery { recipient, stage: Stage::Due, has_passed_on: false };
                return self.deliveries.insert(place, delivery);
            }
        };
        let known = &mut self.deliveries[place];
        let is_more = recipient.duty == Duty::PassOn && known.recipient.duty != Duty::PassOn;
        if is_more || known.refusal().is_some() {
            known.stage = Stage::Due;
        }
        known.recipient.until = known.recipient.until.max(recipient.until);
        if recipient.duty >= known.recipient.duty {
            known.recipient.duty = recipient.duty;
            known.recipient.standing = recipient.standing;
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Tellings {
    /// By where in the log each began.
    pub all: BTreeMap<Position, Telling>,
    places: HashMap<Revoked, Position>,
    /// Each delivery, by its peer.
    told: BTreeSet<(Identity, Position)>,
    /// Rises whenever one may have become complete.
    progress: u64,
}

impl Tellings {
    pub fn insert(&mut self, place: Position, telling: Telling) {
        self.places.insert(telling.revoked, place);
        self.told.extend(telling.deliveries.iter().map(|it| (it.recipient.peer, place)));
        self.all.insert(place, telling);
    }

    pub fn forget(&mut self, place: Position) {
        let Some(telling) = self.all.remove(&place) else { return };
        for delivery in &telling.deliveries {
            self.told.remove(&(delivery.recipient.peer, place));
        }
        if self.places.get(&telling.revoked) == Some(&place) {
            self.places.remove(&telling.revoked);
        }
    }

    fn places_for(&self, peer: Identity) -> impl Iterator<Item = Position> {
        self.told.range((peer, Position(0))..=(peer, Position(u64::MAX))).map(|(_, place)| *place)
    }

    /// What became of its bursts meanwhile was not noted.
    pub fn recall(&mut self, place: Position, mut telling: Telling) {
        telling.unsend();
        self.insert(place, telling);
    }

    fn get_or_begin(&mut self, place: Position, revoked: Revoked) -> &mut Telling {
        let place = *self.places.entry(revoked).or_insert(place);
        self.all.entry(place).or_insert_with(|| Telling::new(revoked))
    }

    pub fn add(&mut self, number: u64, revoked: Revoked, recipients: &[Recipient], now: Time) {
        self.progress += 1;
        let telling = self.get_or_begin(Position::new(number, 0), revoked);
        telling.note_completion(now);
        telling.is_planned = true;
        for recipient in recipients {
            telling.add(recipient.clone());
        }
        let place = self.places[&revoked];
        self.told.extend(recipients.iter().map(|recipient| (recipient.peer, place)));
    }

    /// Each of its entries is a telling of its own, which is how its envelopes name them.
    pub fn add_version_1(
        &mut self,
        number: u64,
        revoked: Revoked,
        standing: Option<&LoneChain>,
        notify: &[Identity],
    ) {
        let until = match (revoked.target, standing) {
            (Target::Grant(_), Some(chain)) => chain.0.expires(),
            _ => Time::NEVER,
        };
        let mut telling = Telling { is_planned: true, ..Telling::new(revoked) };
        for &peer in notify {
            telling.add(Recipient {
                peer,
                duty: Duty::Enforce,
                standing: standing.cloned(),
                until,
            });
        }
        self.insert(Position::new(number, 0), telling);
    }

    pub fn note_asked(&mut self, request: &Logged, notice: &Notice, now: Time) {
        let message = request.message();
        let revoked = message.revoked().expect("only a revocation has a notice");
        let telling = self.get_or_begin(request.position(), revoked);
        telling.note_completion(now);
        let new = Origin { signature: notice.signature, first: None, was_complete: false };
        let origin = telling.origin.get_or_insert(new);
        if message.envelope.extras().is_late.is_none() {
            origin.first.get_or_insert((message.burst.route.sender, message.envelope.deadline));
        }
        telling.is_planned = false;
    }

    pub fn note_passed_on(&mut self, peer: &Identity, revoked: &Revoked) {
        self.progress += 1;
        let telling = self.places.get(revoked).and_then(|place| self.all.get_mut(place));
        if let Some(delivery) = telling.and_then(|telling| telling.delivery_mut(peer)) {
            delivery.has_passed_on = true;
        }
    }

    pub fn note_sent(&mut self, peer: &Identity, burst: &Unreceipted) {
        self.set(peer, burst, |_| Stage::Sent);
    }

    /// With no verdicts, the burst was abandoned.
    pub fn note_settled(
        &mut self,
        peer: &Identity,
        burst: &Unreceipted,
        verdicts: Option<&[Verdict]>,
    ) {
        self.set(peer, burst, |index| match verdicts.and_then(|verdicts| verdicts.get(index)) {
            Some(verdict) => Stage::Receipted(verdict.clone()),
            None => Stage::Due,
        });
    }

    /// A peer says that it has passed a revocation on only in the session that asked it to.
    pub fn note_linked(&mut self, peer: &Identity, is_new_log: bool, now: Time) {
        if is_new_log {
            self.all.values_mut().for_each(|telling| telling.note_completion(now));
        }
        for place in Vec::from_iter(self.places_for(*peer)) {
            let delivery = self.all.get_mut(&place).and_then(|it| it.delivery_mut(peer));
            let Some(delivery) = delivery else { continue };
            delivery.has_passed_on &= !is_new_log;
            let is_receipted = matches!(delivery.stage, Stage::Receipted(_));
            if (is_receipted && is_new_log) || (delivery.is_accepted() && !delivery.is_done()) {
                delivery.stage = Stage::Due;
            }
        }
    }

    pub fn note_outbox_cleared(&mut self) {
        self.all.values_mut().for_each(Telling::unsend);
    }

    fn set(&mut self, peer: &Identity, burst: &Unreceipted, stage: impl Fn(usize) -> Stage) {
        for (index, place) in burst.tellings() {
            self.progress += 1;
            if let Some(delivery) = self.all.get_mut(place).and_then(|it| it.delivery_mut(peer)) {
                delivery.stage = stage(usize::from(*index));
            }
        }
    }
}

impl Ledger {
    /// The tellings that are not forgotten, by where in the log each began.
    pub fn tellings(&self) -> &BTreeMap<Position, Telling> {
        &self.tellings.all
    }

    pub fn telling(&self, revoked: &Revoked) -> Option<(Position, &Telling)> {
        let place = *self.tellings.places.get(revoked)?;
        Some((place, self.tellings.all.get(&place)?))
    }

    /// Those of [`tellings`](Self::tellings) that go to `peer`.
    pub fn deliveries_to(
        &self,
        peer: Identity,
    ) -> impl Iterator<Item = (Position, &Telling, &Delivery)> {
        self.tellings.places_for(peer).filter_map(move |place| {
            let telling = self.tellings.all.get(&place)?;
            Some((place, telling, telling.delivery(&peer)?))
        })
    }

    /// A number that changes whenever a telling may have become complete.
    pub fn telling_progress(&self) -> u64 {
        self.tellings.progress
    }
}
