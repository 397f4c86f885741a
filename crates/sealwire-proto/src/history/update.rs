//! What one entry changes in the stories of envelopes, in a form that is small enough to index.

use super::Story;
use super::story::{Note, notes};
use crate::limits::BURST_ENVELOPES_MAX;
use crate::member::Name;
use crate::record::{Entry, Event, Loss};
use crate::{Ending, Position, Verdict, wire_enum, wire_struct};

/// One change to neighbours in a burst.
#[derive(Clone, Debug)]
pub struct Update {
    pub first: Position,
    pub count: u16,
    pub change: Change,
}
wire_struct!(Update { first, count, change });

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Judged(Verdict),
    Lost(Loss),
    Assigned(Option<Name>),
    Called(Name),
    /// `reply` is the index of the first one's last reply, in the entry that says this. The others'
    /// replies follow it.
    Ended {
        ending: Ending,
        reply: Option<u16>,
    },
}
wire_enum!(Change {
    0 => Judged(verdict),
    1 => Lost(loss),
    2 => Assigned(member),
    3 => Called(member),
    4 => Ended { ending, reply },
});

impl Update {
    /// Those of entry `number`, in order. Its verdicts on its own envelopes come first.
    pub fn all_in(number: u64, entry: &Entry) -> Vec<Self> {
        let mut all = Vec::new();
        let first = Position::new(number, 0);
        match entry.event() {
            Event::Received(received) => Self::judge(&mut all, first, &received.judgement.verdicts),
            Event::Garbled { verdict, .. } => {
                Self::judge(&mut all, first, std::slice::from_ref(verdict))
            }
            _ => {}
        }
        notes(entry, |first, note| {
            let change = match note {
                Note::Receipt(verdicts) => return Self::judge(&mut all, first, verdicts),
                Note::BurstLost(loss) => {
                    let count = BURST_ENVELOPES_MAX as u16;
                    return all.push(Self { first, count, change: Change::Lost(loss) });
                }
                Note::Claim | Note::Reply(_, None) => return,
                Note::CallLost => Change::Lost(Loss::Unknown),
                Note::Assigned(member) => Change::Assigned(Some(member)),
                Note::Released => Change::Assigned(None),
                Note::Called(member) => Change::Called(member),
                Note::Reply(at, Some(ending)) => Change::Ended { ending, reply: Some(at as u16) },
                Note::End(ending) => Change::Ended { ending, reply: None },
            };
            match all.last_mut() {
                Some(last) if last.goes_on_with(first, &change) => last.count += 1,
                _ => all.push(Self { first, count: 1, change }),
            }
        });
        all
    }

    fn judge(all: &mut Vec<Self>, mut first: Position, verdicts: &[Verdict]) {
        for alike in verdicts[..verdicts.len().min(BURST_ENVELOPES_MAX)].chunk_by(|a, b| a == b) {
            let count = alike.len() as u16;
            all.push(Self { first, count, change: Change::Judged(alike[0].clone()) });
            first.0 = first.0.saturating_add(count.into());
        }
    }

    #[inline]
    fn goes_on_with(&self, next: Position, change: &Change) -> bool {
        let is_alike = match self.change {
            Change::Ended { ending, reply: Some(reply) } => {
                *change == Change::Ended { ending, reply: Some(reply + self.count) }
            }
            _ => *change == self.change,
        };
        is_alike && next.index() > 0 && next.0.checked_sub(self.first.0) == Some(self.count.into())
    }

    /// Changes `stories`, which are those of entry `about`. Entry `number` has this update.
    pub fn apply(&self, number: u64, about: u64, stories: &mut [Story]) {
        if self.first.entry() != about {
            return;
        }
        let changed = stories.iter_mut().skip(self.first.index()).take(self.count.into());
        for (offset, story) in changed.enumerate() {
            match self.change {
                Change::Judged(ref verdict) => {
                    story.verdict = Some(verdict.clone());
                    story.receipt = (number != about).then_some(number);
                }
                Change::Lost(loss) => story.loss = Some(loss),
                Change::Assigned(member) => story.member = member,
                Change::Called(member) => story.member = story.member.or(Some(member)),
                Change::Ended { ending, reply } => {
                    story.ending = Some(ending);
                    story.last_reply =
                        reply.map(|at| Position::new(number, usize::from(at) + offset));
                }
            }
        }
    }
}
