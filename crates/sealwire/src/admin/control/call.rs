//! Commands that send requests.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use sealwire_proto::admission::Policy;
use sealwire_proto::check_name;
use sealwire_proto::envelope::Scope;
use sealwire_proto::internal::{GrantExt, VerdictExt};
use sealwire_proto::limits::CLOCK_TOLERANCE;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::{Command, Host, Output, frame};
use crate::model::limits::JOB_DEADLINE;
use crate::model::options::CallOptions;
use crate::node::call::CallExt;
use crate::tools::Offer;
use crate::{
    Capability, Code, Context, Error, Grant, Identity, Node, Pattern, Payload, Peer, Position,
    Refusal, Remaining, Replies, Result, Task, TaskBuilder, TaskId, Verdict,
};

/// The running requests that commands may act for, by their receiver and position.
static LENT: Mutex<BTreeMap<(Identity, Position), Context>> = Mutex::new(BTreeMap::new());

/// While it lives, commands can make onward calls for a request.
pub struct Loan((Identity, Position));

/// Lets a handler that runs as another process make onward calls, by naming its request in
/// [`Origin::request`].
pub fn lend(context: &Context) -> Loan {
    let name = (context.node().identity(), context.position());
    LENT.lock().insert(name, context.clone());
    Loan(name)
}

impl Drop for Loan {
    fn drop(&mut self) {
        let context = LENT.lock().remove(&self.0);
        drop(context);
    }
}

/// In which task, and on what authority, a command's request is sent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// Grants of one task, or one standing grant. With none, the node issues itself one.
    pub grants: Vec<Grant>,
    /// The task's name or UUID.
    pub task: Option<String>,
    /// The receiver and position of the request whose handler runs this command. Unless a task or a
    /// grant is given, only what was delegated with that request is used.
    pub request: Option<(Identity, Position)>,
}

/// What an [`Origin`] needs to know of the request.
struct Purpose<'a> {
    peer: &'a Peer,
    capability: Capability,
    /// With one, a grant that the node issues itself is message-scoped.
    payload: Option<&'a Payload>,
    ttl: Duration,
    /// The task's name, if nothing else gives one.
    name: Option<String>,
}

impl Origin {
    fn open(self, node: &Node, purpose: Purpose<'_>) -> Result<Task> {
        let own = node.identity();
        if let Some(name) = &self.task {
            check_name("a task's name", name)?;
        }
        let ended =
            || Error::Invalid("the request that this command was started for has ended".into());
        let request = self.request.filter(|(receiver, _)| *receiver == own);
        let context = request.map(|request| LENT.lock().get(&request).cloned().ok_or_else(ended));
        let onward = context.transpose()?.map(|context| context.task());
        let cause = onward.as_ref().and_then(|task| task.0.cause.clone());
        let bound = self.grants.first().and_then(|grant| grant.terms().task);
        if self.grants.iter().skip(1).any(|grant| bound.is_none() || grant.terms().task != bound) {
            return Err(Error::Invalid("several grants must all be bound to the same task".into()));
        }
        if let Some(id) = bound {
            if let Some(name) = self.task.filter(|name| TaskId::uuid_of(name) != id.uuid) {
                return Err(Error::Invalid(format!(
                    "the grant is bound to task {}, which is not {name:?}; name no task, and the grant's is used",
                    id.uuid
                )));
            }
            return Ok(Task::new(node.clone(), id, self.grants.into(), cause));
        }
        if let Some(onward) = onward.filter(|_| self.task.is_none() && self.grants.is_empty()) {
            return Ok(onward);
        }
        let unnamed = || uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string();
        let name = self.task.or(purpose.name.clone()).unwrap_or_else(unnamed);
        let id = TaskId::named(own, &name);
        if let Some(standing) = self.grants.first() {
            check_standing(node, standing, id, &purpose)?;
            return TaskBuilder::new(node.clone(), Some(&name), cause).under(standing).open();
        }
        // It must still hold at a receiver whose clock is ahead.
        let grant = node.grant(own).task(&name).ttl(purpose.ttl.saturating_add(CLOCK_TOLERANCE));
        let grant = match purpose.payload {
            Some(payload) => grant.once(purpose.peer, purpose.capability.as_str(), payload)?,
            None => grant.allow("*").at(purpose.peer).issue()?,
        };
        Ok(Task::new(node.clone(), id, [grant].into(), cause))
    }
}

/// No task can be opened under a standing grant that is another's or has expired. That is the same
/// refusal as the receiver would give.
fn check_standing(
    node: &Node,
    standing: &Grant,
    task: TaskId,
    purpose: &Purpose<'_>,
) -> Result<()> {
    let own = node.identity();
    let chain = standing.chain();
    let checked = match standing.terms().holder == own {
        true => Policy::new(own).check_validity(chain, node.issuer().now()),
        false => Err(Verdict::from(Code::WrongHolder).at_link(chain.index())),
    };
    checked.map_err(|verdict| {
        let scope =
            Scope { task, capability: purpose.capability.clone(), chain: Some(chain.clone()) };
        let mut names = node.aliases();
        names.insert("this-node", own.into()).ok();
        Refusal::explain(verdict, own, own, &scope, None, &names).into()
    })
}

/// A node knows its own address, so its handlers can be tried from its own directory.
fn resolve(node: &Node, peer: &str) -> Result<Peer> {
    let peer = node.resolve(peer)?;
    let is_own = peer.identity() == node.identity() && node.address().is_some();
    Ok(if is_own { node.peer() } else { peer })
}

/// How long a command waits if it is not told.
pub const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends a request, and yields its replies.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub origin: Origin,
    pub peer: String,
    pub capability: Capability,
    #[serde(with = "frame::payload")]
    pub payload: Payload,
    /// With no other task, its key also names the task, so that it is found again.
    pub options: CallOptions,
    /// Without it, the command waits only for the receipt.
    pub wants_reply: bool,
}

/// What becomes of a [`Call`].
#[derive(Debug, Serialize, Deserialize)]
pub enum CallNews {
    /// The request is at this position of the caller's log.
    Logged(Position),
    /// Its peer cannot be reached, for this reason. The node keeps trying.
    Unreached(String),
    /// A reply that more follow.
    Part(#[serde(with = "frame::payload")] Payload),
    Last(#[serde(with = "frame::payload")] Payload),
}

impl Command for Call {
    const NAME: &str = "call";
    const IS_SLOW: bool = true;
    type Item = CallNews;

    async fn run(self, host: &mut Host, output: Output<CallNews>) -> Result<()> {
        let node = host.node().await?;
        let Self { origin, peer, capability, payload, mut options, wants_reply } = self;
        options.default_timeout = Some(COMMAND_TIMEOUT);
        let default = if wants_reply { COMMAND_TIMEOUT } else { JOB_DEADLINE };
        let peer = resolve(&node, &peer)?;
        // Before the key can name a task, and a grant is signed for it.
        options.check()?;
        // Approvals and delegated grants hold only in their own task.
        let mut attached = options.approvals.iter().chain(&options.delegate);
        let task = attached.find_map(|grant| grant.terms().task);
        let granted = task.or_else(|| origin.grants.first()?.terms().task);
        if granted.is_some_and(|task| task.originator == node.identity())
            && node.role() != Some(crate::Role::Remote)
        {
            // The task's name waits beside its grant, and a command moves those to the log only here.
            node.log_issued_or_warn().await;
        }
        let purpose = Purpose {
            peer: &peer,
            capability: capability.clone(),
            payload: Some(&payload),
            ttl: options.deadline.or(options.timeout).unwrap_or(default),
            name: task.map(|task| task.uuid.to_string()).or(options.key.clone()),
        };
        let task = origin.open(&node, purpose)?;
        let _warning = pass_on_outage(&node, peer.identity(), &output);
        if !wants_reply {
            return task.send(&peer, capability.as_str(), &payload).options(options).await;
        }
        let stream = task.stream::<Payload>(&peer, capability.as_str(), &payload);
        let mut replies = stream.options(options).await?;
        let passed_on = tokio::select! {
            biased;
            () = output.closed() => Err(Error::Stopped),
            passed_on = pass_on(&mut replies, &output) => passed_on,
        };
        passed_on.map_err(|error| match error {
            Error::Stopped => {
                replies.close();
                Error::Stopped
            }
            Error::Undelivered { reason, .. } => {
                Error::Undelivered { peer: node.aliases().name(&peer.identity()), reason }
            }
            error => error,
        })
    }
}

/// A running node's own warning is not seen by whoever ran the command. Dropping the set ends this.
fn pass_on_outage(node: &Node, peer: Identity, output: &Output<CallNews>) -> JoinSet<Result<()>> {
    let mut passing_on = JoinSet::new();
    if let Some(network) = node.network().filter(|_| !node.core.builder.is_command) {
        let output = Output(output.0.clone());
        passing_on.spawn(async move {
            output.send(CallNews::Unreached(network.next_outage(peer).await)).await
        });
    }
    passing_on
}

/// Fails as `Stopped` if the reader has gone.
async fn pass_on(replies: &mut Replies<Payload>, output: &Output<CallNews>) -> Result<()> {
    output.send(CallNews::Logged(replies.handle().position())).await?;
    while let Some((reply, is_last)) = replies.next_payload().await {
        output.send(if is_last { CallNews::Last(reply?) } else { CallNews::Part(reply?) }).await?;
    }
    Ok(())
}

/// Cancels the request that this node sent at a position, and waits until its receiver is told.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cancel(pub Position, pub Duration);

impl Command for Cancel {
    const NAME: &str = "cancel";
    type Item = ();

    async fn run(self, host: &mut Host, output: Output<()>) -> Result<()> {
        host.node().await?.call_at(self.0).timeout(self.1).cancel().await?;
        output.send(()).await
    }
}

/// Yields the capabilities at a peer that a grant covers. See [`Task::discover`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Discover {
    pub origin: Origin,
    pub peer: String,
    pub timeout: Duration,
}

impl Discover {
    async fn open(self, host: &mut Host) -> Result<(Task, Peer)> {
        let node = host.node().await?;
        let capability = sealwire_proto::capability::DISCOVER;
        let peer = resolve(&node, &self.peer)?;
        let task = self.origin.open(&node, Purpose::built_in(&peer, capability, self.timeout)?)?;
        Ok((task, peer))
    }
}

impl Command for Discover {
    const NAME: &str = "discover";
    type Item = Vec<Pattern>;

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        let options = CallOptions { timeout: Some(self.timeout), ..CallOptions::default() };
        let (task, peer) = self.open(host).await?;
        output.send(task.discover_with(&peer, &options).await?).await
    }
}

/// The same, with descriptions and conditions. See [`ToolsBuilder::offers`](crate::tools::ToolsBuilder::offers).
#[derive(Debug, Serialize, Deserialize)]
pub struct Describe(pub Discover);

impl Command for Describe {
    const NAME: &str = "describe";
    type Item = Vec<Offer>;

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        let timeout = self.0.timeout;
        let (task, peer) = self.0.open(host).await?;
        output.send(task.tools(peer).timeout(timeout).offers().await?).await
    }
}

/// Asks a peer what is left of a grant's uses and budgets. See [`Task::remaining`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Left {
    pub grant: Grant,
    pub peer: String,
    pub timeout: Duration,
}

impl Command for Left {
    const NAME: &str = "left";
    type Item = Vec<Remaining>;

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        let node = host.node().await?;
        let capability = sealwire_proto::capability::REMAINING;
        let peer = resolve(&node, &self.peer)?;
        let own = node.identity();
        // It asks under the part of the chain that it holds, or else as the root.
        let chain = self.grant.chain();
        let mut above = std::iter::successors(Some(chain), |link| link.parent());
        let held = above.find(|link| link.terms().holder == own).filter(|_| chain.root() != own);
        let grants = Vec::from_iter(held.map(|held| Grant::new(held.clone(), Vec::new())));
        let origin = Origin { grants, ..Origin::default() };
        let task = origin.open(&node, Purpose::built_in(&peer, capability, self.timeout)?)?;
        output.send(task.remaining(&peer, &self.grant).timeout(self.timeout).await?).await
    }
}

impl<'a> Purpose<'a> {
    fn built_in(peer: &'a Peer, capability: &str, ttl: Duration) -> Result<Self> {
        Ok(Self { peer, capability: capability.parse()?, payload: None, ttl, name: None })
    }
}
