//! The entries of a log.

mod copies;
mod issued;
mod notes;
mod summary;

use std::sync::Arc;

use bytes::Bytes;

pub use copies::Copies;
pub use issued::{Issued, Outflow};
pub use notes::{Note, Notes, abridged, without_tracebacks};
pub use summary::{Part, Summary};

use crate::burst::{Burst, Message};
use crate::cbor::{Malformed, Wire, put_array};
use crate::endings::{Endings, Span};
use crate::envelope::Kind;
use crate::extension::{Extensions, Present, Skipped};
use crate::grant::bundle::LoneChain;
use crate::history::Fact;
use crate::ledger::Saved;
use crate::limits::RULES;
use crate::member::{Loan, Member, MemberId, Name};
use crate::payload::Section;
use crate::receipt::{Leaf, Receipt};
use crate::revocation::{Recipient, Revoked, Target};
use crate::{
    Code, Digest, Ending, Head, Identity, LogId, Pattern, Position, Time, Verdict, wire_enum,
    wire_extensible, wire_struct,
};

/// One leaf of a log: something that happened, and when by the node's clock.
#[derive(Debug)]
pub struct Entry {
    time: Time,
    event: Event,
    bytes: Bytes,
    digest: Digest,
}

#[derive(Debug)]
pub enum Event {
    /// A log begins, or is recovered under a new id. `with_key`: the identity had no earlier log.
    Born {
        identity: Identity,
        log: LogId,
        with_key: bool,
    },
    /// The node starts to serve. Every claim that names no member is orphaned.
    Started {
        handlers: Vec<Pattern>,
    },
    /// All that the node trusts from here on.
    Trusted {
        roots: Vec<(Identity, Pattern)>,
    },
    /// The clock ran until `from`, and then read this entry's time.
    ClockStepped {
        from: Time,
    },
    Received(Box<Received>),
    /// Bytes that were no burst.
    Garbled {
        carrier: Identity,
        verdict: Verdict,
        digest: Digest,
    },
    Sent(Box<Sent>),
    /// Where a peer is dialled.
    Addressed {
        peer: Identity,
        addresses: Vec<String>,
    },
    /// A session begins. From here on, all that has no receipt may have reached this log of the peer.
    Linked {
        head: Box<Head>,
    },
    /// For each of the receipt's bursts, `settles` is the entry that sent it.
    Receipted {
        receipt: Box<Receipt>,
        settles: Vec<u64>,
    },
    /// These requests' handlers may run. Only version 1 writes it.
    Claimed {
        requests: Vec<Position>,
    },
    /// The ends of received requests that get no reply.
    Finished {
        requests: Vec<(Position, Ending)>,
    },
    /// The node stops sending these entries' bursts, and stops waiting for these calls.
    Abandoned {
        peer: Identity,
        bursts: Vec<(u64, Loss)>,
        calls: Vec<(Position, Digest)>,
    },
    /// The node's own revocation, and who must be told. Only version 1 writes it.
    Revoked {
        target: Target,
        standing: Option<LoneChain>,
        notify: Vec<Identity>,
    },
    /// An operator asks for an interrupted request to run again.
    Reopened {
        request: Position,
    },
    /// A peer showed a head of this log that the log lacks.
    RolledBack {
        witness: Identity,
        head: Box<Head>,
    },
    /// A peer signed `head`, which does not extend the last one that it signed.
    Forked {
        head: Box<Head>,
    },
    /// Bursts from strangers that got no verdict, since the last such entry.
    StrangersDropped {
        bursts: u64,
    },
    /// These payloads are about to be erased: an entry, and indices in its burst or its notes.
    Erased {
        payloads: Vec<(u64, Vec<u16>)>,
    },
    /// No entry before `from` has a payload any more, so erasure by age goes on from there.
    Retained {
        from: u64,
    },
    /// These entries are about to be replaced by their summaries, which together have this digest.
    Archived {
        part: Part,
        digest: Digest,
    },
    /// Never appended: it takes the place of an archived entry.
    Summary(Box<Summary>),
    /// A compare-and-set gives `name` this value until `expires`.
    Set {
        name: String,
        value: String,
        expires: Time,
    },
    /// What follows is judged by the rules of this version.
    Rules {
        version: u64,
    },
    /// The log was restored, and may have lost revocations, so older grants are refused. With
    /// `keeps_grants` it takes back the last such refusal, and no earlier one.
    Restored {
        keeps_grants: bool,
    },
    /// These requests ended safe to retry. `totals` has all that each count has been given back.
    Refunded {
        requests: Vec<Position>,
        totals: Vec<(Fact, u64)>,
    },
    /// Who must be told of a revocation, besides those in earlier entries. The node's own binds it.
    Telling {
        revoked: Revoked,
        recipients: Vec<Recipient>,
    },
    /// A peer says that all to whom it had to pass a revocation on have it.
    PassedOn {
        peer: Identity,
        revoked: Revoked,
    },
    Issued(Box<Issued>),
    Skipped(Skipped),
    /// The roots that the settings file gives, and those that its operator has just taken out.
    Listed {
        roots: Vec<(Identity, Pattern)>,
        removed: Vec<(Identity, Pattern)>,
    },
    /// A peer's word on requests that want no reply. `settles` has what was news in it, by the entry
    /// that sent the burst.
    Ended {
        endings: Box<Endings>,
        settles: Vec<(u64, Span)>,
    },
    /// The node stops waiting to hear how these requests ended.
    Unheard {
        peer: Identity,
        requests: Vec<Position>,
    },
    /// These requests' handlers never began, so their claims are void.
    Released {
        requests: Vec<Position>,
    },
    /// These leave the ledger, which had this of them.
    Forgotten(Box<Saved>),
    /// These were forgotten, and are in the ledger again.
    Recalled(Box<Saved>),
    /// An operator has a dropped request run after all. Its key is bound and its counts charged again.
    Revived {
        request: Position,
        counts: Vec<(Fact, u64)>,
    },
    /// A process becomes a member, or joins in another way. A holder ends the one before it.
    Joined(Box<Member>),
    /// This member has gone, and its claims are orphaned.
    Left {
        member: MemberId,
    },
    /// These requests' handlers may run in this member.
    Assigned {
        member: Name,
        requests: Vec<Position>,
    },
    /// A remote member had these requests sent, or repeated their keys.
    Called {
        member: Name,
        requests: Vec<Position>,
    },
    /// All that the node serves from here on.
    Serves {
        handlers: Vec<Pattern>,
    },
    /// These grants were signed for a remote member, and end when it no longer has their requests.
    Lent {
        loans: Vec<Loan>,
    },
    Noted(Box<Notes>),
}
wire_enum!(Event {
    0 => Born { identity, log, with_key },
    1 => Started { handlers },
    2 => Trusted { roots },
    3 => ClockStepped { from },
    4 => Received(received),
    5 => Garbled { carrier, verdict, digest },
    6 => Sent(sent),
    7 => Addressed { peer, addresses },
    8 => Linked { head },
    9 => Receipted { receipt, settles },
    10 => Claimed { requests },
    11 => Finished { requests },
    12 => Abandoned { peer, bursts, calls },
    13 => Revoked { target, standing, notify },
    14 => Reopened { request },
    15 => RolledBack { witness, head },
    16 => Forked { head },
    17 => StrangersDropped { bursts },
    18 => Erased { payloads },
    19 => Retained { from },
    20 => Archived { part, digest },
    21 => Summary(summary),
    22 => Set { name, value, expires },
    23 => Rules { version },
    24 => Restored { keeps_grants },
    25 => Refunded { requests, totals },
    26 => Telling { revoked, recipients },
    27 => PassedOn { peer, revoked },
    28 => Issued(issued),
    29 => Skipped(extension),
    30 => Listed { roots, removed },
    31 => Ended { endings, settles },
    32 => Unheard { peer, requests },
    33 => Released { requests },
    34 => Forgotten(saved),
    35 => Recalled(saved),
    36 => Revived { request, counts },
    37 => Joined(member),
    38 => Left { member },
    39 => Assigned { member, requests },
    40 => Called { member, requests },
    41 => Serves { handlers },
    42 => Lent { loans },
    43 => Noted(notes),
});

crate::words!(
    /// What a sender knows of an envelope that it gave up on.
    #[warn(missing_docs)]
    Loss, "a loss" {
    /// It never left, and never will.
    0 => Undelivered "undelivered",
    /// It may have arrived.
    1 => Unknown "unknown",
});

#[derive(Debug)]
pub struct Received {
    /// Whose connection brought it.
    pub carrier: Identity,
    pub burst: Burst,
    pub judgement: Judgement,
}
wire_struct!(Received { carrier, burst, judgement } where Received::check);

/// The decisions about one burst.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    /// How many envelopes, from the first, did not move their lane.
    pub stale: u16,
    pub verdicts: Vec<Verdict>,
    /// For each envelope, the logged one that it repeats, answers, cancels or renews.
    pub about: Vec<Option<Position>>,
    /// The new totals of the uses and budgets that were charged.
    pub counts: Vec<(Fact, u64)>,
    /// Whether any new envelope had a valid and current chain, or an open request, behind it.
    pub shows_standing: bool,
    /// It binds keys, and those belong to their tasks. In version 1 each belonged to its sender too.
    pub binds_task_keys: Option<Present>,
    pub unknown: Extensions,
}
wire_extensible!(Judgement {
    stale, verdicts, about, counts, shows_standing
} and { 1 => binds_task_keys });

impl Received {
    fn check(&self) -> Result<(), Malformed> {
        let Judgement { stale, verdicts, about, unknown, .. } = &self.judgement;
        if unknown.has_critical() {
            return Err(crate::UNSUPPORTED_VERSION);
        }
        let count = self.burst.count();
        let fits = verdicts.len() == count && about.len() == count && usize::from(*stale) <= count;
        fits.then_some(()).ok_or(Malformed("the verdicts do not fit the burst"))
    }

    /// Whether the signer brought it to the right node, so that its verdicts are final.
    pub fn earns_receipt(&self) -> bool {
        let code = self.judgement.verdicts[0].code;
        !matches!(code, Code::BadSignature | Code::WrongReceiver | Code::Replay)
    }

    /// The envelopes that this entry admitted, or joined to an earlier one by idempotency key.
    #[inline]
    pub fn accepted(&self) -> impl Iterator<Item = (Message<'_>, Option<Position>)> {
        let Judgement { stale, verdicts, about, .. } = &self.judgement;
        let fresh = self.burst.messages().skip(usize::from(*stale));
        let accepted = fresh.filter(|message| verdicts[message.index].refusal().is_none());
        accepted.map(|message| (message, about[message.index]))
    }
}

#[derive(Debug)]
pub struct Sent {
    pub burst: Burst,
    /// Whether a session was open, so that it may have reached the peer's current log.
    pub offered: bool,
    /// For each envelope: the request that it answers, cancels or renews, the received request that
    /// caused it, or where the telling of the revocation that it carries began.
    pub about: Vec<Option<Position>>,
}
wire_struct!(Sent { burst, offered, about } where Sent::check);

impl Sent {
    fn check(&self) -> Result<(), Malformed> {
        let fits = self.about.len() == self.burst.count();
        fits.then_some(()).ok_or(Malformed("the references do not fit the burst"))
    }

    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = (Message<'_>, Option<Position>)> {
        self.burst.messages().zip(self.about.iter().copied())
    }

    /// Whether it only answers an auditor. Such payloads copy the log, so the log does not store them.
    pub fn answers_auditor(&self) -> bool {
        self.burst.messages().all(|message| {
            matches!(message.envelope.kind, Kind::Reply { .. })
                && message.scope.capability.reads_log()
        })
    }
}

impl Event {
    #[inline]
    pub fn burst(&self) -> Option<&Burst> {
        match self {
            Self::Received(received) => Some(&received.burst),
            Self::Sent(sent) => Some(&sent.burst),
            _ => None,
        }
    }

    /// Its payloads, if it is of a kind that has any.
    #[inline]
    pub fn section(&self) -> Option<&Section> {
        match self {
            Self::Noted(notes) => Some(&notes.texts),
            _ => self.burst().map(Burst::payloads),
        }
    }
}

impl Entry {
    pub fn new(time: Time, event: Event) -> Self {
        let burst_bytes = event.burst().map_or(0, |burst| burst.bytes().len() + 8 * burst.count());
        let mut bytes = Vec::with_capacity(256 + burst_bytes);
        put_array(&mut bytes, 2);
        time.put(&mut bytes);
        event.put(&mut bytes);
        Self { time, event, digest: Digest::of(&[&bytes]), bytes: bytes.into() }
    }

    /// Reads what [`Self::bytes`] and [`Self::payloads`] gave. It checks no seal.
    pub fn decode(bytes: Bytes, payloads: Bytes) -> Result<Self, Malformed> {
        let (time, mut event) = <(Time, Event)>::decode(&bytes)?;
        match &mut event {
            Event::Received(received) => received.burst.set_payloads(payloads)?,
            Event::Sent(sent) => sent.burst.set_payloads(payloads)?,
            Event::Noted(notes) => notes.set_texts(payloads)?,
            Event::Rules { version } if *version > RULES => return Err(crate::UNSUPPORTED_VERSION),
            _ if payloads.is_empty() => {}
            _ => return Err(Malformed("payloads without a burst")),
        }
        Ok(Self { time, event, digest: Digest::of(&[&bytes]), bytes })
    }

    pub fn time(&self) -> Time {
        self.time
    }

    #[inline]
    pub fn event(&self) -> &Event {
        &self.event
    }

    #[inline]
    pub fn burst(&self) -> Option<&Burst> {
        self.event.burst()
    }

    /// The encoding, which holds no payloads.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The payload section, which may be empty.
    pub fn payloads(&self) -> Bytes {
        self.event.section().map(|section| section.bytes().clone()).unwrap_or_default()
    }

    /// The payload section that the log keeps.
    pub fn stored_payloads(&self) -> Bytes {
        match &self.event {
            Event::Sent(sent) if sent.answers_auditor() => Bytes::new(),
            _ => self.payloads(),
        }
    }

    /// A payload section of the same length, without the payloads at the chosen indices.
    pub fn erase(&self, chosen: impl FnMut(usize) -> bool) -> Vec<u8> {
        self.event.section().map(|section| section.erased(chosen)).unwrap_or_default()
    }

    pub fn leaf(&self) -> Leaf {
        let verdicts = match &self.event {
            Event::Received(received) => received.judgement.verdicts.clone(),
            Event::Summary(summary) => return summary.leaf.clone(),
            _ => Vec::new(),
        };
        let burst = self.burst().map(|burst| burst.seal().root);
        Leaf { time: self.time, burst, verdicts, entry: self.digest }
    }
}

/// An envelope in this node's log.
#[derive(Clone, Debug)]
pub struct Logged {
    position: Position,
    entry: Arc<Entry>,
    /// Its place in `entry`, which differs from its position's in a member's [`Copies`].
    index: u16,
}

impl Logged {
    /// `None` if `entry` has no envelope at that index.
    #[inline]
    pub fn new(position: Position, entry: Arc<Entry>) -> Option<Self> {
        let index = position.index();
        (index < entry.burst()?.count()).then_some(Self { position, entry, index: index as u16 })
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

    pub fn entry(&self) -> &Arc<Entry> {
        &self.entry
    }

    #[inline]
    pub fn message(&self) -> Message<'_> {
        let message = self.entry.burst().and_then(|burst| burst.message(self.index.into()));
        message.expect("the index was checked")
    }
}
