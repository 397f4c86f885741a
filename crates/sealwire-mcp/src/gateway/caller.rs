//! One principal: its task, what that task has done, its grants and what it has used of its quotas.
//! All of it outlasts sessions and restarts, because all of it comes from the log.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use sealwire::internal::GrantBuilderExt;
use sealwire::internal::options::{GrantOptions, RuleOptions};
use sealwire::internal::proto::admission::check_reach;
use sealwire::internal::proto::internal::{GrantExt, PayloadExt};
use sealwire::log::{Direction, EnvelopeKind, Filter};
use sealwire::{
    Capability, Code, Digest, Identity, Node, Outcome, Pattern, Payload, Peer, Result, Swap, Task,
    Time, Verdict, hours,
};
use tokio::sync::Mutex;

use super::Gateway;
use super::view::{Entry, Settings};
use crate::binding::{DESCRIBE, Decision};
use crate::config::{Allow, LOCAL, Quota};
use crate::limits::CALL_TIMEOUT;
use crate::{Kind, Labels, invalid};

const GRANT_TTL: Duration = hours(24);

pub struct Caller {
    node: Node,
    pub name: String,
    pub record: Mutex<Record>,
}

pub struct Record {
    /// How often its task has been reset.
    resets: u64,
    pub done: Labels,
    /// What the register holds.
    stored: Option<String>,
    /// By server, with the settings that they were issued under.
    authority: HashMap<String, (Arc<Settings>, Time, Authority)>,
    calls: HashMap<Bucket, VecDeque<Time>>,
}

/// A principal's grant for one server.
#[derive(Clone)]
pub struct Authority {
    pub task: Task,
    pub host: Peer,
}

/// What one principal's calls are counted by: issuer, tool, resource and window.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Bucket(Identity, Capability, Option<Digest>, Duration);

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
            Record { resets, done, stored, authority: HashMap::new(), calls: HashMap::new() };
        let caller = Caller { node: self.0.node.clone(), name: name.into(), record: record.into() };
        Ok(self.0.callers.lock().entry(name.into()).or_insert(Arc::new(caller)).clone())
    }

    /// Gives a principal a new task, which has done nothing. Returns that task's name.
    pub async fn reset(&self, principal: &str) -> Result<String> {
        self.check_principal(principal)?;
        let caller = self.caller(principal).await?;
        let mut record = caller.record.lock().await;
        let resets = record.resets + 1;
        caller.store(&mut record, resets, Labels::NONE).await?;
        record.authority.clear();
        Ok(caller.task_name(&record))
    }

    /// An error unless `mcp.toml` has this principal, or it is the default.
    pub fn check_principal(&self, name: &str) -> Result<()> {
        match name == LOCAL || self.view()?.settings.config.principals.contains_key(name) {
            true => Ok(()),
            false => Err(invalid(format!("mcp.toml has no principal named {name:?}"))),
        }
    }

    pub(super) async fn authority(
        &self,
        caller: &Caller,
        settings: &Arc<Settings>,
        server: &str,
    ) -> Result<Authority> {
        let mut record = caller.record.lock().await;
        let now = self.0.node.issuer().now();
        match record.authority.get(server) {
            Some((under, until, authority)) if Arc::ptr_eq(under, settings) && now < *until => {
                return Ok(authority.clone());
            }
            _ => {}
        }
        let task = caller.open(&record, settings, server, rules(settings, &caller.name, server))?;
        let authority = Authority { task, host: self.host(settings, server)? };
        // Renewed while any call that it begins can still finish under it.
        let until = now + (GRANT_TTL - 2 * CALL_TIMEOUT);
        record.authority.insert(server.into(), (settings.clone(), until, authority.clone()));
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
    fn task_name(&self, record: &Record) -> String {
        format!("mcp-{}-{}", self.name, record.resets)
    }

    /// With no rules, the task's grant covers nothing that a client can ask for.
    pub fn open(
        &self,
        record: &Record,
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
            task: Some(self.task_name(record)),
            principal: Some(self.name.clone()),
            ttl: parent.is_none().then_some(GRANT_TTL),
            parent,
            rules: Some(rules),
            ..GrantOptions::default()
        };
        self.node.join(&self.node.grant(self.node.identity()).options(&options)?.issue()?)
    }

    /// Durable before the call leaves, so that no crash can make a task forget.
    pub async fn mark(&self, record: &mut Record, labels: Labels) -> Result<()> {
        match record.done.with(labels) {
            done if done == record.done => Ok(()),
            done => self.store(record, record.resets, done).await,
        }
    }

    async fn store(&self, record: &mut Record, resets: u64, done: Labels) -> Result<()> {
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

    /// The buckets that a call would be counted in, or the quota that has no room for it.
    pub async fn check_quotas<'a>(
        &self,
        record: &mut Record,
        quotas: &'a [Quota],
        authority: &Authority,
        entry: &Entry,
    ) -> Result<Result<Vec<Bucket>, &'a Quota>> {
        let mut buckets = Vec::new();
        for quota in quotas.iter().filter(|quota| quota.tools.matches(&entry.capability)) {
            let is_resource = matches!(entry.pinned.kind, Kind::Resource | Kind::Template);
            let resource = is_resource.then(|| entry.pinned.descriptor.pin());
            let issuer = authority.task.grants()[0].chain().root();
            let bucket = Bucket(issuer, entry.capability.clone(), resource, quota.per.0);
            let since = self.node.issuer().now() - quota.per.0;
            if !record.calls.contains_key(&bucket) {
                record
                    .calls
                    .insert(bucket.clone(), Box::pin(self.logged_calls(&bucket, since)).await?);
            }
            let calls = record.calls.get_mut(&bucket).expect("it was just filled");
            calls.drain(..calls.partition_point(|time| *time < since));
            if calls.len() >= quota.calls {
                return Ok(Err(quota));
            } else if !buckets.contains(&bucket) {
                buckets.push(bucket);
            }
        }
        Ok(Ok(buckets))
    }

    async fn logged_calls(
        &self,
        Bucket(issuer, tool, resource, _): &Bucket,
        since: Time,
    ) -> Result<VecDeque<Time>> {
        let filter = Filter {
            principal: Some(self.name.clone()),
            capability: Some(tool.clone().into()),
            direction: Some(Direction::Out),
            kind: Some(EnvelopeKind::Request),
            since: Some(since),
            ..Filter::default()
        };
        let rows = self.node.query(filter).await?.into_iter().filter(|row| {
            let field = |name| Decision::field(row.key.as_deref()?, name);
            row.root == Some(*issuer)
                && matches!(field("decision"), Some(Decision::GRANTED | Decision::CONFIRMED))
                && resource.is_none_or(|pin| field("pin") == Some(&pin.to_string()))
                && row.verdict.is_none_or(|verdict| verdict == Code::Admitted)
                && row.outcome != Some(Outcome::Failed)
        });
        Ok(rows.map(|row| row.time).collect())
    }
}

impl Record {
    pub fn spend(&mut self, buckets: &[Bucket], now: Time) {
        buckets
            .iter()
            .for_each(|bucket| self.calls.entry(bucket.clone()).or_default().push_back(now));
    }

    /// For a call that turned out never to reach its server.
    pub fn refund(&mut self, buckets: &[Bucket]) {
        for bucket in buckets {
            self.calls.get_mut(bucket).and_then(VecDeque::pop_back);
        }
    }
}
