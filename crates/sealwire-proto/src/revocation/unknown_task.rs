//! Telling a revocation's signer that the task which it names is not known here.
//!
//! A root cannot see the tasks of a planner under it, so only receivers can show that it mistyped one.

use super::{Revoked, Target};
use crate::grant::Link;
use crate::history::{Fact, History, HistoryError};
use crate::limits::{STRANGER_TASK_SEARCHES_MAX, TASK_SEARCH_ENTRIES};
use crate::record::{Entry, Event, Received};
use crate::{Code, TaskId, Verdict};

const UNKNOWN_TASK: &str = "unknown task";

/// Whether a revocation was admitted with the remark that it ends nothing which its receiver has seen.
pub fn is_remarked(verdict: &Verdict) -> bool {
    verdict.field() == Some(UNKNOWN_TASK)
}

/// The verdict that admission gave, before any remark.
pub(crate) fn unremarked(verdict: &Verdict) -> Verdict {
    if *verdict == remarked() { Verdict::ADMITTED } else { verdict.clone() }
}

fn remarked() -> Verdict {
    Verdict::ADMITTED.in_field(UNKNOWN_TASK)
}

/// Adds the remark to each admitted revocation that has earned it. `ends_unlogged` says whether one
/// ends a grant of its task that is still on its way to the log.
pub fn remark(
    received: &mut Received,
    history: &impl History,
    mut ends_unlogged: impl FnMut(&Revoked, TaskId) -> bool,
) -> Result<(), HistoryError> {
    for message in received.burst.messages() {
        let Some(revoked) = message.revoked() else { continue };
        let Target::Task(task) = revoked.target else { continue };
        let verdict = &mut received.judgement.verdicts[message.index];
        if verdict.code != Code::Admitted {
            continue;
        }
        let may_search =
            received.judgement.shows_standing || message.index < STRANGER_TASK_SEARCHES_MAX;
        let is_known = may_search
            && (ends_any(&revoked, Fact::task(&task.uuid), history)?
                || ends_unlogged(&revoked, task));
        if !is_known {
            *verdict = remarked();
        }
    }
    Ok(())
}

/// Only chains below the signer count, so it learns nothing of other people's tasks.
fn ends_any(revoked: &Revoked, task: Fact, history: &impl History) -> Result<bool, HistoryError> {
    let mut numbers = history.postings(task)?;
    let archived = history.archived()?;
    numbers.retain(|&number| number >= archived);
    let (oldest, rest) = numbers.split_at(numbers.len().min(TASK_SEARCH_ENTRIES));
    for &number in oldest.iter().chain(rest.iter().rev().take(TASK_SEARCH_ENTRIES)) {
        if has_chain(&*history.entry(number)?, |chain| revoked.ends(chain)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn has_chain(entry: &Entry, is_wanted: impl Fn(&Link) -> bool) -> bool {
    if let Event::Received(received) = entry.event() {
        let mut chains =
            received.accepted().filter_map(|(message, _)| message.scope.chain.as_ref());
        return chains.any(|chain| is_wanted(chain));
    }
    let mut is_found = false;
    entry.each_outflow(|outflow| is_found |= is_wanted(outflow.chain));
    is_found
}
