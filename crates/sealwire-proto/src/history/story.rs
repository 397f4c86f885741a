//! What became of a logged envelope, gathered from the entries that follow it.

use std::sync::Arc;

use super::{Fact, History, HistoryError, Row, Update};
use crate::burst::Message;
use crate::envelope::Kind;
use crate::member::Name;
use crate::record::{Entry, Event, Logged, Loss};
use crate::{Ending, Outcome, Position, Verdict};

/// A longer story may have a stream of gigabytes, so the index is asked which entries to pass over.
const SHORT_STORY_ENTRIES: usize = 8;

/// What the log knows about one envelope, sent or received.
#[derive(Clone, Debug, Default)]
pub struct Story {
    /// This node's own for a received envelope, and the receipt's for a sent one.
    pub verdict: Option<Verdict>,
    /// The entry that holds the receipt.
    pub receipt: Option<u64>,
    /// The latest, since an operator may run a request again.
    pub ending: Option<Ending>,
    /// The reply that has an ending.
    pub last_reply: Option<Position>,
    pub loss: Option<Loss>,
    /// The last that was given a received request, or the remote one that had one sent.
    pub member: Option<Name>,
}

/// One thing that an entry says about earlier envelopes.
pub(super) enum Note<'a> {
    Receipt(&'a [Verdict]),
    BurstLost(Loss),
    CallLost,
    Claim,
    Assigned(Name),
    Released,
    Called(Name),
    Reply(usize, Option<Ending>),
    End(Ending),
}

/// Calls `note` with the envelope that each note is about, or the first of a whole burst.
pub(super) fn notes<'a>(entry: &'a Entry, mut note: impl FnMut(Position, Note<'a>)) {
    let mut reply = |(message, about): (Message<'_>, Option<Position>)| {
        if let (Kind::Reply { ending, .. }, Some(request)) = (&message.envelope.kind, about) {
            note(request, Note::Reply(message.index, *ending));
        }
    };
    match entry.event() {
        Event::Received(received) => received.accepted().for_each(&mut reply),
        Event::Sent(sent) => sent.messages().for_each(&mut reply),
        Event::Receipted { receipt, settles } => {
            for (burst, &sent) in receipt.bursts.iter().zip(settles) {
                note(Position::new(sent, 0), Note::Receipt(&burst.leaf.verdicts));
            }
        }
        Event::Claimed { requests } => requests.iter().for_each(|&at| note(at, Note::Claim)),
        Event::Assigned { member, requests } => {
            requests.iter().for_each(|&at| note(at, Note::Assigned(*member)));
        }
        Event::Released { requests } => requests.iter().for_each(|&at| note(at, Note::Released)),
        Event::Called { member, requests } => {
            requests.iter().for_each(|&at| note(at, Note::Called(*member)));
        }
        Event::Finished { requests } => {
            requests.iter().for_each(|&(at, ending)| note(at, Note::End(ending)));
        }
        Event::Abandoned { bursts, calls, .. } => {
            calls.iter().for_each(|&(at, _)| note(at, Note::CallLost));
            for &(sent, loss) in bursts {
                note(Position::new(sent, 0), Note::BurstLost(loss));
            }
        }
        Event::Reopened { request } => note(*request, Note::Claim),
        // As it stays if the node stops before the handler ends.
        Event::Revived { request, .. } => note(*request, Note::End(Outcome::Interrupted.into())),
        Event::Ended { settles, .. } => {
            for (sent, span) in settles {
                span.positions(*sent).for_each(|at| note(at, Note::End(span.ending)));
            }
        }
        Event::Unheard { requests, .. } => requests.iter().for_each(|&at| note(at, Note::CallLost)),
        _ => {}
    }
}

pub(super) fn rows(entry: &Entry, number: u64, mut add: impl FnMut(Row)) {
    let mut followed = Vec::new();
    let mut has_only_parts = true;
    notes(entry, |about, note| {
        has_only_parts &= matches!(note, Note::Reply(_, None));
        if followed.last() != Some(&about.entry()) {
            followed.push(about.entry());
        }
    });
    if has_only_parts && !followed.is_empty() {
        add(Row::Latest(Fact::only_parts(number), 1));
    }
    followed.sort_unstable();
    followed.dedup();
    followed.into_iter().for_each(|earlier| add(Row::Posting(Fact::follows(earlier))));
}

impl Story {
    /// The entries whose stories `entry` adds to, in rising order.
    pub fn followed_by(entry: &Entry) -> Vec<u64> {
        let mut followed = std::collections::BTreeSet::new();
        notes(entry, |about, _| {
            followed.insert(about.entry());
        });
        followed.into_iter().collect()
    }

    /// The story of each envelope in `entry`, which is number `number`.
    pub fn of_burst(
        history: &impl History,
        number: u64,
        entry: &Entry,
    ) -> Result<Vec<Self>, HistoryError> {
        let mut stories = vec![Self::default(); entry.burst().map_or(0, |burst| burst.count())];
        let mut read = |later: u64, entry: &Entry| {
            Update::all_in(later, entry)
                .iter()
                .for_each(|it| it.apply(later, number, &mut stories));
        };
        read(number, entry);
        let followers = history.postings(Fact::follows(number))?;
        let is_long = followers.len() > SHORT_STORY_ENTRIES;
        for later in followers {
            if !is_long || history.latest(Fact::only_parts(later))?.is_none() {
                read(later, &*history.entry(later)?);
            }
        }
        Ok(stories)
    }

    /// Whether the request surely had no effect, so that its idempotency key is free.
    pub fn frees_key(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.refusal().is_some())
            || self.ending.is_some_and(|ending| ending.safe_to_retry)
            || self.loss == Some(Loss::Undelivered)
    }

    /// Yields each request that `entry` ends.
    pub fn each_ending(entry: &Entry, mut ended: impl FnMut(Position, Outcome)) {
        notes(entry, |about, note| {
            if let Note::End(ending) | Note::Reply(_, Some(ending)) = note {
                ended(about, ending.outcome);
            }
        });
    }
}

/// Looks stories up one at a time, reading each burst's once if they come in order. It goes stale
/// when the log grows.
#[derive(Default)]
pub struct Stories(Option<(u64, Vec<Story>)>);

impl Stories {
    pub fn get(&mut self, history: &impl History, logged: &Logged) -> Result<&Story, HistoryError> {
        let number = logged.position().entry();
        let index = logged.position().index();
        let stories = match self.0.take() {
            Some((known, stories)) if known == number => stories,
            _ => Story::of_burst(history, number, logged.entry())?,
        };
        let (_, stories) = self.0.insert((number, stories));
        Ok(&stories[index])
    }
}

/// The replies to `request` that were logged after `after`, in order: about `most`, and whole entries.
pub fn replies_after(
    history: &impl History,
    request: Position,
    after: Position,
    most: usize,
) -> Result<Vec<Logged>, HistoryError> {
    let mut replies = Vec::new();
    let entries = history.postings(Fact::follows(request.entry()))?;
    for &number in &entries[entries.partition_point(|&number| number < after.entry())..] {
        let found = replies_in(number, &history.entry(number)?, request);
        replies.extend(found.into_iter().filter(|reply| reply.position() > after));
        if replies.len() >= most {
            break;
        }
    }
    Ok(replies)
}

/// The replies to `request` in `entry`, which is number `number`.
pub fn replies_in(number: u64, entry: &Arc<Entry>, request: Position) -> Vec<Logged> {
    let mut replies = Vec::new();
    notes(entry, |about, note| {
        if let (true, Note::Reply(index, _)) = (about == request, note) {
            replies.extend(Logged::new(Position::new(number, index), entry.clone()));
        }
    });
    replies
}
