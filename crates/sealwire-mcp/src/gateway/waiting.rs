//! Confirmations that a client could not put to a person, who answers them elsewhere.
//!
//! The call is denied at once, since clients do not wait long. A yes lets the same conversation make
//! exactly that call once more. All of this is in memory, so a crash forgets a yes and never repeats one.

use sealwire::{Digest, Result, Time};

use super::Gateway;
use super::call::Call;
use crate::descriptor::visible;
use crate::limits::WAITING_MAX;
use crate::operator::{Confirmation, new_id};
use crate::{Labels, invalid};

/// Oldest first.
#[derive(Default)]
pub struct Waiting(Vec<Held>);

struct Held {
    /// Of the conversation, and of all that `requestState` is sealed over.
    call: Digest,
    policy: Digest,
    shown: Confirmation,
}

impl Waiting {
    pub fn forget_conversation(&mut self, id: &str) {
        self.0.retain(|held| held.shown.conversation != id);
    }

    fn expire(&mut self, now: Time, policy: Digest) {
        self.0.retain(|held| now < held.shown.expires && held.policy == policy);
    }
}

impl Call {
    fn digest(&self) -> Digest {
        Digest::of(&[self.sealed_over(&self.conversation.id).as_bytes()])
    }

    /// Shows this call to the operator, unless it is there already.
    pub fn wait_for_person(&self, done: Labels) {
        let settings = &self.view.settings;
        let asked = self.gateway.now();
        let call = self.digest();
        let shown = Confirmation {
            id: new_id(),
            principal: self.caller.name.clone(),
            conversation: self.conversation.id.clone(),
            name: visible(&self.entry.qualified),
            reason: self.reason(done),
            arguments: self.argument_lines().collect(),
            asked,
            expires: asked + settings.config.answer_within(),
            answer: None,
        };
        let mut waiting = self.gateway.0.waiting.lock();
        waiting.expire(asked, settings.policy);
        if waiting.0.iter().any(|held| held.call == call) {
            return;
        }
        let is_own = |held: &Held| held.shown.principal == shown.principal;
        if waiting.0.iter().filter(|held| is_own(held)).count() >= WAITING_MAX {
            let oldest = waiting.0.iter().position(is_own).expect("there are some");
            waiting.0.remove(oldest);
        }
        let notice = format!("{} is waiting for `sealwire mcp confirm`", shown.name);
        self.gateway.0.notices.send(notice).ok();
        waiting.0.push(Held { call, policy: settings.policy, shown });
    }

    /// Uses up a person's yes or no to this call.
    pub fn take_answer(&self) -> Option<bool> {
        let call = self.digest();
        let mut waiting = self.gateway.0.waiting.lock();
        waiting.expire(self.gateway.now(), self.view.settings.policy);
        let is_answered = |held: &Held| held.call == call && held.shown.answer.is_some();
        let index = waiting.0.iter().position(is_answered)?;
        waiting.0.remove(index).shown.answer
    }

    /// For a call that was answered in a form after all.
    pub fn stop_waiting(&self) {
        let call = self.digest();
        self.gateway.0.waiting.lock().0.retain(|held| held.call != call);
    }
}

impl Gateway {
    /// Those that a call could still use.
    pub(crate) fn confirmations(&self) -> Result<Vec<Confirmation>> {
        let policy = self.view()?.settings.policy;
        let open = self.conversations();
        let mut waiting = self.0.waiting.lock();
        waiting.expire(self.now(), policy);
        waiting.0.retain(|held| open.iter().any(|one| one.id == held.shown.conversation));
        Ok(waiting.0.iter().map(|held| held.shown.clone()).collect())
    }

    /// An answer can be changed until its call has used it.
    pub(crate) fn answer_confirmation(&self, id: &str, is_yes: bool) -> Result<Confirmation> {
        self.confirmations()?;
        let expires = self.now() + self.view()?.settings.config.answer_within();
        let mut waiting = self.0.waiting.lock();
        let Some(held) = waiting.0.iter_mut().find(|held| held.shown.id == id) else {
            return Err(invalid(format!(
                "no call is waiting as {id:?}: it has run or expired, its conversation has ended, or \
                 the policy has changed"
            )));
        };
        held.shown.answer = Some(is_yes);
        held.shown.expires = expires;
        Ok(held.shown.clone())
    }
}
