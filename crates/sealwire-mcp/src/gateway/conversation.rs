//! What each of a principal's connections has done, for the rule of two.
//!
//! A new connection may resume any earlier conversation, so it begins with what all of them have done.
//! That sum is in the log, and after a restart it stands for the conversations that have ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sealwire::{Result, Time};
use serde_json::Value;

use super::Gateway;
use super::caller::{Caller, Record};
use crate::descriptor::visible;
use crate::limits::CLIENT_NAME_CHARACTERS_MAX;
use crate::operator::{ConversationReport, new_id};
use crate::{Labels, invalid};

/// One connection. Dropping it ends the conversation, and later ones inherit what it has done.
pub struct Conversation {
    all: Arc<Mutex<Conversations>>,
    pub id: String,
}

/// Those of one principal.
pub struct Conversations {
    ended: Labels,
    /// The number of the task that a new one joins.
    task: u64,
    open: BTreeMap<String, Open>,
    /// HTTP requests that have no session cannot be told apart, so they are one conversation, which
    /// never ends. Any of them may resume another, so it takes on what the others do.
    sessionless: Option<String>,
}

struct Open {
    client: String,
    task: u64,
    done: Labels,
    began: Time,
    last_call: Option<(Time, String)>,
}

impl Conversations {
    pub fn new(task: u64, ended: Labels) -> Self {
        Self { ended, task, open: BTreeMap::new(), sessionless: None }
    }

    fn inherited(&self) -> Labels {
        self.open.values().fold(self.ended, |all, one| all.with(one.done))
    }

    fn begin(&mut self, client: String, began: Time) -> String {
        let id = new_id();
        let open = Open { client, task: self.task, done: self.inherited(), began, last_call: None };
        self.open.insert(id.clone(), open);
        id
    }
}

impl Conversation {
    pub fn done(&self) -> Labels {
        self.all.lock().open[&self.id].done
    }

    pub fn task(&self) -> u64 {
        self.all.lock().open[&self.id].task
    }

    /// So that a person can tell this conversation from others.
    pub fn note_call(&self, time: Time, name: &str) {
        if let Some(open) = self.all.lock().open.get_mut(&self.id) {
            open.last_call = Some((time, name.into()));
        }
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        let mut all = self.all.lock();
        if all.sessionless.as_ref() != Some(&self.id)
            && let Some(open) = all.open.remove(&self.id)
        {
            all.ended = all.ended.with(open.done);
        }
    }
}

impl Gateway {
    /// Begins the conversation of a connection. `client` is its `clientInfo`, which is only shown.
    pub(crate) async fn converse(
        &self,
        principal: &str,
        client: Option<&Value>,
    ) -> Result<Arc<Conversation>> {
        let name = client.and_then(|info| info["name"].as_str()).unwrap_or("a client");
        let name = visible(&String::from_iter(name.chars().take(CLIENT_NAME_CHARACTERS_MAX)));
        let all = self.caller(principal).await?.conversations.clone();
        let id = all.lock().begin(name, self.now());
        Ok(Arc::new(Conversation { all, id }))
    }

    /// Every principal's open conversations, oldest first.
    pub(crate) fn conversations(&self) -> Vec<ConversationReport> {
        let mut reports = Vec::new();
        for caller in self.0.callers.lock().values() {
            let all = caller.conversations.lock();
            reports.extend(all.open.iter().map(|(id, open)| ConversationReport {
                id: id.clone(),
                principal: caller.name.clone(),
                client: open.client.clone(),
                done: open.done,
                began: open.began,
                last_call: open.last_call.as_ref().map(|(time, name)| (*time, visible(name))),
            }));
        }
        reports.sort_by_key(|report| report.began);
        reports
    }

    /// What ended conversations have left, for each principal that has connected since the start.
    pub(crate) fn ended_conversations(&self) -> BTreeMap<String, Labels> {
        let callers = self.0.callers.lock();
        let ended = callers.values().map(|one| (one.name.clone(), one.conversations.lock().ended));
        ended.filter(|(_, labels)| *labels != Labels::NONE).collect()
    }

    /// Takes a person's word that an open conversation is new, or with no `id` that none of those that
    /// have ended will be resumed. Returns the name of the new task.
    pub(crate) async fn reset(&self, principal: &str, id: Option<&str>) -> Result<String> {
        let caller = self.caller(principal).await?;
        let mut record = caller.record.lock().await;
        let task = record.resets + 1;
        // A crash before the second store leaves more inherited than need be, and never less.
        let done = record.done;
        caller.store(&mut record, task, done).await?;
        let inherited = {
            let mut all = caller.conversations.lock();
            match id {
                None => all.ended = Labels::NONE,
                Some(id) => {
                    let open = all.open.get_mut(id);
                    let open = open.ok_or_else(|| invalid("that conversation has ended"))?;
                    open.task = task;
                    open.done = Labels::NONE;
                    self.0.waiting.lock().forget_conversation(id);
                }
            }
            all.task = task;
            all.inherited()
        };
        caller.store(&mut record, task, inherited).await?;
        record.authority.clear();
        Ok(caller.task_name(task))
    }
}

impl Caller {
    pub fn sessionless(&self, now: Time) -> Arc<Conversation> {
        let mut all = self.conversations.lock();
        let known = all.sessionless.clone();
        let id = known.unwrap_or_else(|| all.begin("HTTP requests with no session".into(), now));
        all.sessionless = Some(id.clone());
        Arc::new(Conversation { all: self.conversations.clone(), id })
    }

    /// Durable before the call leaves, so that no crash can make a conversation forget.
    pub async fn mark(
        &self,
        record: &mut Record,
        conversation: &Conversation,
        labels: Labels,
    ) -> Result<()> {
        {
            let all = &mut *self.conversations.lock();
            for id in all.sessionless.iter().chain([&conversation.id]) {
                let open = all.open.get_mut(id).expect("both are open");
                open.done = open.done.with(labels);
            }
        }
        match record.done.with(labels) {
            done if done == record.done => Ok(()),
            done => self.store(record, record.resets, done).await,
        }
    }
}
