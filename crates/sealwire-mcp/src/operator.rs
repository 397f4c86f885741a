//! What a person asks of a running gateway, by a command or from the page.
//!
//! All text in the answers is safe to print, but for principals' names.

use std::collections::BTreeMap;

use sealwire::log::{Direction, EnvelopeKind, Filter, Reader};
use sealwire::{Digest, Outcome, Position, Result, Time};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::binding::Decision;
use crate::limits::{RECENT_CALLS_MAX, RECENT_ENTRIES_MAX};
use crate::{Gateway, Labels, invalid, rpc};

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Gets an [`Activity`].
    Activity,
    /// Gets what is [`Recent`].
    Calls,
    /// Answers a [`Confirmation`], and gets it back.
    Answer {
        id: String,
        is_yes: bool,
    },
    /// Resets the principal's one open conversation, or its ended ones if none is open. This and the
    /// next two get a [`Reset`].
    Reset {
        principal: String,
    },
    ResetConversation {
        id: String,
    },
    /// Says that none of the principal's ended conversations will be resumed.
    ResetEnded {
        principal: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Activity {
    pub confirmations: Vec<Confirmation>,
    pub conversations: Vec<ConversationReport>,
    /// By principal, the labels that new conversations inherit from those that have ended.
    pub ended: BTreeMap<String, Labels>,
    /// Differs whenever a survey would.
    pub revision: Digest,
}

/// A call that is waiting for a person. Its id is never that of another call, or of other arguments.
#[derive(Clone, Serialize, Deserialize)]
pub struct Confirmation {
    pub id: String,
    pub principal: String,
    pub conversation: String,
    pub name: String,
    pub reason: String,
    /// A line for each, uncut.
    pub arguments: Vec<String>,
    pub asked: Time,
    pub expires: Time,
    /// Set from the person's answer until the call is made again.
    pub answer: Option<bool>,
}

#[derive(Serialize, Deserialize)]
pub struct ConversationReport {
    pub id: String,
    pub principal: String,
    /// What the client calls itself, which proves nothing.
    pub client: String,
    pub done: Labels,
    pub began: Time,
    pub last_call: Option<(Time, String)>,
}

#[derive(Serialize, Deserialize)]
pub enum Reset {
    /// With the name of the new task.
    Conversation(String),
    Ended(String),
    /// Nothing was reset, since all of these are open.
    Which(Vec<ConversationReport>),
}

/// Newest first.
#[derive(Serialize, Deserialize)]
pub struct Recent {
    pub calls: Vec<LoggedCall>,
    /// What was said of marked results since the gateway started.
    pub marks: Vec<(Time, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct LoggedCall {
    pub time: Time,
    pub principal: Option<String>,
    pub name: String,
    pub decision: String,
    pub outcome: Option<Outcome>,
}

/// Random, so that one from before a restart names nothing.
pub(crate) fn new_id() -> String {
    format!("{:012x}", rand::random::<u64>() >> 16)
}

impl Gateway {
    pub async fn answer(&self, question: &Question) -> Result<Value> {
        Ok(match question {
            Question::Activity => json!(self.activity()?),
            Question::Calls => {
                let log = self.node().reader().await?;
                let calls = tokio::task::spawn_blocking(move || recent_calls(&log));
                json!(Recent { calls: calls.await.map_err(invalid)??, marks: self.recent_marks() })
            }
            Question::Answer { id, is_yes } => json!(self.answer_confirmation(id, *is_yes)?),
            Question::Reset { principal } => {
                let mut open = self.conversations();
                open.retain(|one| one.principal == *principal);
                json!(match &open[..] {
                    [] => self.reset_ended(principal).await?,
                    [only] => self.reset_conversation(&only.id).await?,
                    _ => Reset::Which(open),
                })
            }
            Question::ResetConversation { id } => json!(self.reset_conversation(id).await?),
            Question::ResetEnded { principal } => json!(self.reset_ended(principal).await?),
        })
    }

    fn activity(&self) -> Result<Activity> {
        let view = self.view()?;
        let entries = view.entries.iter();
        let entries = Vec::from_iter(entries.map(|it| (it.pinned.descriptor.pin(), &it.standing)));
        let state = rpc::text(&(view.settings.policy, entries, &view.notices));
        Ok(Activity {
            confirmations: self.confirmations()?,
            conversations: self.conversations(),
            ended: self.ended_conversations(),
            revision: Digest::of(&[state.as_bytes()]),
        })
    }

    async fn reset_conversation(&self, id: &str) -> Result<Reset> {
        let open = self.conversations().into_iter().find(|one| one.id == id);
        let open =
            open.ok_or_else(|| invalid(format!("no open conversation has the id {id:?}")))?;
        self.reset(&open.principal, Some(id)).await.map(Reset::Conversation)
    }

    async fn reset_ended(&self, principal: &str) -> Result<Reset> {
        self.check_principal(principal)?;
        self.reset(principal, None).await.map(Reset::Ended)
    }
}

fn recent_calls(log: &Reader) -> Result<Vec<LoggedCall>> {
    let filter = Filter {
        direction: Some(Direction::Out),
        kind: Some(EnvelopeKind::Request),
        ..Filter::default()
    };
    let end = log.size();
    let latest = Position::new(end.saturating_sub(RECENT_ENTRIES_MAX), 0)..Position::new(end, 0);
    let mut calls = Vec::new();
    for row in log.query(&filter.within(latest)) {
        let row = row?;
        let decision = row.key.as_deref().and_then(|key| Decision::field(key, "decision"));
        if let (Some(decision), Some(name)) = (decision, row.capability) {
            calls.push(LoggedCall {
                time: row.time,
                principal: row.principal,
                name: name.to_string(),
                decision: decision.into(),
                outcome: row.outcome,
            });
        }
    }
    Ok(calls.into_iter().rev().take(RECENT_CALLS_MAX).collect())
}
