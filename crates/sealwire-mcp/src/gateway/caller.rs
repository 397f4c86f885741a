//! One principal: its tasks, what they have done, its grants and what it has used of its quotas.
//! All of it outlasts sessions and restarts, because all of it comes from the log.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use sealwire::internal::GrantBuilderExt;
use sealwire::internal::options::{GrantOptions, RuleOptions};
use sealwire::internal::proto::admission::check_reach;
use sealwire::internal::proto::internal::{GrantExt, PayloadExt};
use sealwire::{
    Capability, Node, Pattern, Payload, Peer, Result, Swap, Task, Time, Verdict, hours,
};
use tokio::sync::Mutex;

use super::Gateway;
use super::conversation::Conversations;
use super::quota::Usage;
use super::view::Settings;
use crate::binding::DESCRIBE;
use crate::config::{Allow, LOCAL};
use crate::limits::CALL_TIMEOUT;
use crate::{Labels, invalid};

const GRANT_TTL: Duration = hours(24);

pub struct Caller {
    node: Node,
    pub name: String,
    pub record: Mutex<Record>,
    pub conversations: Arc<parking_lot::Mutex<Conversations>>,
}

pub struct Record {
    /// How often a person has begun a new task for it.
    pub resets: u64,
    /// By all of its conversations together.
    pub done: Labels,
    /// What the register holds.
    stored: Option<String>,
    /// By task and server, with the settings that they were issued under.
    pub authority: HashMap<(u64, String), (Arc<Settings>, Time, Authority)>,
    pub usage: Usage,
}

/// A principal's grant for one server.
#[derive(Clone)]
pub struct Authority {
    pub task: Task,
    pub host: Peer,
}

impl Gateway {
    pub(super) async fn caller(&self, name: &str) -> Result<Arc<Caller>> {
        if let Some(caller) = self.0.callers.lock().get(name) {
            return Ok(caller.clone());
        }
        let stored = self.0.node.register(&register(name)).await?;
        let unreadable =
            || invalid(format!("the register {} was set by something else", register(name)));
        let (resets, done) =
            stored.as_deref().unwrap_or("0 none").split_once(' ').ok_or_else(unreadable)?;
        let (resets, done) = resets.parse().ok().zip(done.parse().ok()).ok_or_else(unreadable)?;
        let record =
            Record { resets, done, stored, authority: HashMap::new(), usage: Usage::default() };
        let caller = Caller {
            node: self.0.node.clone(),
            name: name.into(),
            record: record.into(),
            conversations: Arc::new(Conversations::new(resets, done).into()),
        };
        Ok(self.0.callers.lock().entry(name.into()).or_insert(Arc::new(caller)).clone())
    }

    /// An error unless `mcp.toml` has this principal, or it is the default.
    pub fn check_principal(&self, name: &str) -> Result<()> {
        match name == LOCAL || self.view()?.settings.config.principals.contains_key(name) {
            true => Ok(()),
            false => Err(invalid(format!("mcp.toml has no principal named {name:?}"))),
        }
    }

    /// For judging what a principal may see, which is the same in all of its tasks.
    pub(super) async fn authority(
        &self,
        caller: &Caller,
        settings: &Arc<Settings>,
        server: &str,
    ) -> Result<Authority> {
        let task = caller.record.lock().await.resets;
        self.authority_in(task, caller, settings, server).await
    }

    pub(super) async fn authority_in(
        &self,
        task: u64,
        caller: &Caller,
        settings: &Arc<Settings>,
        server: &str,
    ) -> Result<Authority> {
        let mut record = caller.record.lock().await;
        let now = self.0.node.issuer().now();
        let key = (task, server.to_owned());
        match record.authority.get(&key) {
            Some((under, until, authority)) if Arc::ptr_eq(under, settings) && now < *until => {
                return Ok(authority.clone());
            }
            _ => {}
        }
        let task = caller.open(task, settings, server, rules(settings, &caller.name, server))?;
        let authority = Authority { task, host: self.host(settings, server)? };
        // Renewed while any call that it begins can still finish under it.
        let until = now + (GRANT_TTL - 2 * CALL_TIMEOUT);
        record.authority.insert(key, (settings.clone(), until, authority.clone()));
        Ok(authority)
    }
}

fn register(principal: &str) -> String {
    format!("mcp/task/{principal}")
}

/// What a principal is allowed at one server, cut down to what the gateway's own grant there covers.
fn rules(settings: &Settings, principal: &str, server: &str) -> Vec<(Pattern, Allow)> {
    let whole: Pattern = format!("{server}.*").parse().expect("a server's name is a segment");
    let mut allowed = match settings.config.principals.get(principal) {
        Some(principal) => principal.allow.clone(),
        None => Vec::from_iter((principal == LOCAL).then(|| Allow::Any(whole.clone()))),
    };
    allowed.sort_by_key(|allow| std::cmp::Reverse(allow.pattern().specificity()));
    let held = match settings.grants.get(server) {
        Some(grant) => grant.terms().rules.iter().map(|rule| rule.pattern.clone()).collect(),
        None => vec![whole.clone()],
    };
    let narrower = |a: &Pattern, b: &Pattern| {
        (a.covers(b).then(|| b.clone())).or(b.covers(a).then(|| a.clone()))
    };
    let mut rules = Vec::<(Pattern, Allow)>::new();
    for (allow, held) in allowed.iter().flat_map(|allow| held.iter().map(move |held| (allow, held)))
    {
        let common = narrower(allow.pattern(), held).and_then(|common| narrower(&common, &whole));
        let common = common.filter(|common| rules.iter().all(|(known, _)| known != common));
        rules.extend(common.map(|common| (common, allow.clone())));
    }
    rules
}

impl Authority {
    pub fn covers(&self, capability: &Capability) -> bool {
        let chain = self.task.grants()[0].chain();
        let host = self.host.identity();
        chain.links().all(|link| check_reach(link, &host, capability).is_ok())
    }

    /// The verdict that its host would give on these arguments.
    pub fn check(&self, capability: &Capability, payload: &Payload) -> Result<(), Verdict> {
        self.task.grants()[0].check_rules(&self.host.identity(), capability, payload.view())
    }
}

impl Caller {
    pub fn task_name(&self, task: u64) -> String {
        format!("mcp-{}-{task}", self.name)
    }

    /// With no rules, the task's grant covers nothing that a client can ask for.
    pub fn open(
        &self,
        task: u64,
        settings: &Settings,
        server: &str,
        rules: Vec<(Pattern, Allow)>,
    ) -> Result<Task> {
        let mut rules: Vec<_> = rules.iter().map(|(pattern, allow)| allow.rule(pattern)).collect();
        if rules.is_empty() {
            let allow = Some(vec![format!("{server}.{DESCRIBE}")]);
            rules.push(RuleOptions { allow, ..RuleOptions::default() });
        }
        let parent = settings.grants.get(server).cloned();
        let options = GrantOptions {
            task: Some(self.task_name(task)),
            principal: Some(self.name.clone()),
            ttl: parent.is_none().then_some(GRANT_TTL),
            parent,
            rules: Some(rules),
            ..GrantOptions::default()
        };
        self.node.join(&self.node.grant(self.node.identity()).options(&options)?.issue()?)
    }

    pub async fn store(&self, record: &mut Record, resets: u64, done: Labels) -> Result<()> {
        let name = register(&self.name);
        let value = format!("{resets} {done}");
        // It finds another value only after a store whose request was cancelled halfway.
        while let Swap::Found(found) = self
            .node
            .compare_and_set(&name, record.stored.as_deref(), &value, Duration::MAX)
            .await?
        {
            record.stored = found;
        }
        record.resets = resets;
        record.done = done;
        record.stored = Some(value);
        Ok(())
    }
}
