//! What one principal has used of its quotas. It is read back from the log, so it outlasts restarts.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use sealwire::internal::proto::internal::GrantExt;
use sealwire::log::{Direction, EnvelopeKind, Filter};
use sealwire::{Code, Digest, Identity, Node, Outcome, Pattern, Result, Time};

use super::call::Call;
use crate::Kind;
use crate::binding::Decision;
use crate::config::Quota;

/// The times of the calls in each bucket's window, oldest first.
#[derive(Default)]
pub struct Usage(HashMap<Bucket, VecDeque<Time>>);

/// The calls that are counted together.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Bucket {
    issuer: Identity,
    tools: Pattern,
    /// The pin of a resource or template, under a quota on exactly `resources.read`.
    resource: Option<Digest>,
    window: Duration,
}

impl Usage {
    /// The buckets that a call would be counted in, or the quota that has no room for it.
    pub async fn check<'a>(&mut self, call: &'a Call) -> Result<Result<Vec<Bucket>, &'a Quota>> {
        let Call { entry, authority, caller, view, gateway, .. } = call;
        let quotas = &view.settings.config.quotas;
        // Nothing is counted while a quota is out of the settings, so it is read anew if it returns.
        self.0.retain(|bucket, _| {
            quotas.iter().any(|quota| quota.tools == bucket.tools && quota.per.0 == bucket.window)
        });
        let mut buckets = Vec::new();
        for quota in quotas.iter().filter(|quota| quota.tools.matches(&entry.capability)) {
            let is_by_resource = matches!(entry.pinned.kind, Kind::Resource | Kind::Template)
                && quota.tools.as_str() == entry.capability.as_str();
            let bucket = Bucket {
                issuer: authority.task.grants()[0].chain().root(),
                tools: quota.tools.clone(),
                resource: is_by_resource.then(|| entry.pinned.descriptor.pin()),
                window: quota.per.0,
            };
            let since = gateway.now() - bucket.window;
            if !self.0.contains_key(&bucket) {
                let logged = Box::pin(bucket.logged(gateway.node(), &caller.name, since)).await?;
                self.0.insert(bucket.clone(), logged);
            }
            let calls = self.0.get_mut(&bucket).expect("it was just filled");
            calls.drain(..calls.partition_point(|time| *time < since));
            if calls.len() >= quota.calls {
                return Ok(Err(quota));
            } else if !buckets.contains(&bucket) {
                buckets.push(bucket);
            }
        }
        Ok(Ok(buckets))
    }

    pub fn spend(&mut self, buckets: &[Bucket], now: Time) {
        for bucket in buckets {
            self.0.entry(bucket.clone()).or_default().push_back(now);
        }
    }

    /// For a call that turned out never to reach its server.
    pub fn refund(&mut self, buckets: &[Bucket]) {
        for bucket in buckets {
            self.0.get_mut(bucket).and_then(VecDeque::pop_back);
        }
    }
}

impl Bucket {
    async fn logged(&self, node: &Node, principal: &str, since: Time) -> Result<VecDeque<Time>> {
        let filter = Filter {
            principal: Some(principal.into()),
            capability: Some(self.tools.clone()),
            direction: Some(Direction::Out),
            kind: Some(EnvelopeKind::Request),
            since: Some(since),
            ..Filter::default()
        };
        let rows = node.query(filter).await?.into_iter().filter(|row| {
            let field = |name| Decision::field(row.key.as_deref()?, name);
            row.root == Some(self.issuer)
                && matches!(field("decision"), Some(Decision::GRANTED | Decision::CONFIRMED))
                && self.resource.is_none_or(|pin| field("pin") == Some(&pin.to_string()))
                && row.verdict.is_none_or(|verdict| verdict == Code::Admitted)
                && row.outcome != Some(Outcome::Failed)
        });
        Ok(rows.map(|row| row.time).collect())
    }
}
