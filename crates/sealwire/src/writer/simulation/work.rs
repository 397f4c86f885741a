//! What the simulated agents do: call, cancel, revoke, and handle requests a step at a time.

use std::time::Duration;

use sealwire_proto::burst::Unsealed;
use sealwire_proto::envelope::{Kind, Scope};
use sealwire_proto::grant::Grant;
use sealwire_proto::payload::Slot;
use sealwire_proto::revocation::Target;
use sealwire_proto::{Ending, Identity, Outcome, Payload, Position};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::member::{HANDLERS, Member};
use super::{START, World};
use crate::clock::{Clock, Reading};
use crate::limits::LARGE_PAYLOAD_BYTES;
use crate::writer::command::{
    Command, Emitted, Job, Listener, Outgoing, Report, Step, Then, Waiter,
};
use crate::{Aliases, Issuer, hours};

pub const USES: u64 = 3;
pub const BUDGET: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Authority {
    Plain,
    /// Under one parent that member 1 counts for both other members.
    Counted,
    Brief,
    Revocable,
    /// From a root that nobody trusts.
    Rogue,
}

/// A request's payload, which tells the model and the handler all about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub id: usize,
    pub authority: Authority,
    pub amount: u64,
    pub parts: u64,
    /// Whether its handler calls its sender back, and waits for that.
    calls_back: bool,
    padding: String,
}

/// An order with how it is sent. A keyed one may be sent many times.
#[derive(Clone)]
struct Plan {
    order: Order,
    from: usize,
    to: usize,
    capability: &'static str,
    wants_reply: bool,
    is_keyed: bool,
}

pub struct Caller {
    pub order: Order,
    from: usize,
    pub position: Option<Position>,
    pub parts_heard: u64,
    reports: UnboundedReceiver<Report>,
}

pub struct Handling {
    job: Job,
    order: Order,
    parts_emitted: u64,
    callback: Option<usize>,
}

pub struct Work {
    /// By member, and then in the order of [`Authority`].
    grants: Vec<[Grant; 5]>,
    pub revocable: Grant,
    plans: Vec<Plan>,
    callers: Vec<Caller>,
}

impl Work {
    pub fn new(members: &[Member]) -> Self {
        thread_local! {
            static GRANTS: std::cell::OnceCell<(Vec<[Grant; 5]>, Grant)> = const { std::cell::OnceCell::new() };
        }
        let (grants, revocable) =
            GRANTS.with(|grants| grants.get_or_init(|| issue(members)).clone());
        Self { grants, revocable, plans: Vec::new(), callers: Vec::new() }
    }

    pub fn has_waiters(&self) -> bool {
        !self.callers.is_empty()
    }
}

fn issue(members: &[Member]) -> (Vec<[Grant; 5]>, Grant) {
    let clock =
        Clock::Fake(std::sync::Arc::new(Reading { wall: START, monotonic: Duration::ZERO }.into()));

    let issuer = |key| Issuer::with(key, Aliases::default(), clock.clone(), None);
    let (root, rogue) =
        (issuer(members[0].key.clone()), issuer(sealwire_proto::Keypair::from_seed(&[9; 32])));
    let task = |name| root.grant(root.identity()).task(name).allow("*").ttl(hours(24));
    let plain = task("plain").issue().unwrap();
    let counted = task("counted")
        .at(members[1].identity())
        .uses(USES)
        .budget("amount", BUDGET)
        .issue()
        .unwrap();
    let revocable = task("plain").issue().unwrap();
    let for_member = |member: &Member| {
        let child = |parent| root.grant(member.identity()).from(parent);
        let rogue = rogue.grant(member.identity()).task("rogue").allow("*").ttl(hours(24));
        [
            child(&plain),
            child(&counted),
            child(&plain).ttl(Duration::from_secs(20)),
            child(&revocable),
            rogue,
        ]
        .map(|grant| grant.issue().unwrap())
    };
    (members.iter().map(for_member).collect(), revocable)
}

fn slot(value: &impl Serialize) -> Slot {
    Slot::new(Payload::value(value).unwrap().view(), &rand::random(), &[])
}

impl World {
    pub(super) fn submit(&mut self, from: usize) {
        let keyed: Vec<_> = self.work.plans.iter().filter(|plan| plan.is_keyed).cloned().collect();
        let plan = match keyed.is_empty() || self.pick(4) > 0 {
            true => self.plan(from, None),
            false => keyed[self.pick(keyed.len())].clone(),
        };
        self.send(&plan, None);
    }

    /// A plain request that wants no reply.
    pub(super) fn send_small(&mut self, from: usize, to: usize) {
        let mut plan = self.plan(from, Some(to));
        plan.order = Order { parts: 0, calls_back: false, padding: String::new(), ..plan.order };
        self.send(&Plan { wants_reply: false, ..plan }, None);
    }

    fn plan(&mut self, from: usize, calls_back: Option<usize>) -> Plan {
        use Authority::*;
        let mut authority =
            [Plain, Plain, Plain, Counted, Counted, Counted, Brief, Revocable, Revocable, Rogue]
                [self.pick(10)];
        let to = match (calls_back, authority) {
            (Some(caller), _) => (authority = Plain, caller).1,
            (None, Counted) if from != 1 => 1,
            _ => (from + 1 + self.pick(2)) % 3,
        };
        let wants_reply = calls_back.is_some() || self.pick(3) > 0;
        let order = Order {
            id: self.work.plans.len(),
            authority: if authority == Counted && to != 1 { Plain } else { authority },
            amount: self.pick(6) as u64,
            parts: if wants_reply { self.pick(5).saturating_sub(2) as u64 } else { 0 },
            calls_back: wants_reply && self.pick(5) == 0,
            padding: " ".repeat(if self.pick(150) == 0 { LARGE_PAYLOAD_BYTES } else { 0 }),
        };
        // Serial handlers that wait on each other across nodes can deadlock, as any two locks can.
        let handlers = if calls_back.is_some() || order.calls_back { 2 } else { HANDLERS.len() };
        let (capability, is_keyed) =
            (HANDLERS[self.pick(handlers)].0, calls_back.is_none() && self.pick(3) == 0);
        self.work.plans.push(Plan { order, from, to, capability, wants_reply, is_keyed });
        self.work.plans[self.work.plans.len() - 1].clone()
    }

    fn send(&mut self, plan: &Plan, cause: Option<&Job>) {
        let chain = self.work.grants[plan.from][plan.order.authority as usize].chain().clone();
        let scope = Scope {
            task: chain.terms().task.unwrap(),
            capability: plan.capability.parse().unwrap(),
            chain: Some(chain),
        };
        let patience = Duration::from_secs([15, 600, 600][self.pick(3)]);
        let deadline = self.members[plan.from].wall() + patience;
        let kind = Kind::Request { wants_reply: plan.wants_reply };
        let mut unsealed = Unsealed::new(scope, kind, deadline, slot(&plan.order));
        if plan.is_keyed {
            unsealed.extras_mut().key = Some(plan.order.id.to_string());
        }
        if let Some(cause) = cause {
            unsealed.extras_mut().cause = Some(cause.request.message().digest());
        }
        let (sender, reports) = unbounded_channel();
        let then = Then::Wait(Waiter::new(Listener::Stream(sender, Default::default()), deadline));
        let outgoing =
            Outgoing { unsealed, about: cause.map(|cause| cause.request.position()), then };
        let peer = self.members[plan.to].identity().into();
        self.members[plan.from].push(Command::Submit(peer, outgoing));
        self.work.callers.push(Caller {
            order: plan.order.clone(),
            from: plan.from,
            position: None,
            parts_heard: 0,
            reports,
        });
    }

    pub(super) fn cancel(&mut self) {
        if self.work.has_waiters() {
            let caller = self.pick(self.work.callers.len());
            if let Caller { from, position: Some(position), .. } = self.work.callers[caller] {
                self.members[from].push(Command::run(move |writer| {
                    writer.follow_up(position, None, Then::Nothing)
                }));
            }
        }
    }

    pub(super) fn revoke(&mut self) {
        let (grant, all) = (
            self.work.revocable.clone(),
            self.members.iter().map(Member::identity).collect::<Vec<Identity>>(),
        );
        self.members[0].push(Command::run(move |writer| {
            let signer = writer.ledger().identity();
            let revoked = sealwire_proto::revocation::Revoked {
                target: Target::Grant(grant.digest()),
                signer,
            };
            let mut plan = crate::revocation::plan::Plan::new(revoked, signer, writer.now());
            all.into_iter().for_each(|peer| plan.notify(&peer.into()));
            writer.tell_of(plan, writer.log().size())
        }));
    }

    pub(super) fn collect_reports(&mut self) {
        let Self { work, members, model, .. } = self;
        work.callers.retain_mut(|caller| {
            loop {
                match caller.reports.try_recv() {
                    Err(TryRecvError::Empty) => return true,
                    Err(TryRecvError::Disconnected) => return false,
                    Ok(Report::Logged(position)) => caller.position = Some(position),
                    Ok(Report::Behind) => {
                        let (position, (sender, reports)) =
                            (caller.position.unwrap(), unbounded_channel());
                        let until = members[caller.from].wall() + Duration::from_secs(600);
                        let waiter =
                            Waiter::new(Listener::Stream(sender, Default::default()), until);
                        caller.reports = reports;
                        members[caller.from].push(Command::run(move |writer| {
                            Ok(writer.after_commit(move |writer| {
                                writer.watch(position, position, waiter)
                            }))
                        }));
                    }
                    Ok(report) => model.note_report(caller, &members[caller.from], report),
                }
            }
        });
    }

    pub(super) fn start_handlers(&mut self, index: usize) {
        let member = &mut self.members[index];
        let wall = member.wall();
        let Some(process) = &mut member.process else { return };
        while let Ok(jobs) = process.jobs.try_recv() {
            for job in jobs {
                let order: Order =
                    job.request.message().payload().unwrap().decode().unwrap().unwrap();
                let beside = process.handling.iter().map(|other| &other.job.request);
                self.model.note_run(&job.request, &order, wall, beside);
                process.handling.push(Handling { job, order, parts_emitted: 0, callback: None });
            }
        }
    }

    /// Takes one of a member's handlers a step further. False if none can move.
    pub(super) fn advance_handler(&mut self, member: usize) -> bool {
        let Some(process) = &self.members[member].process else { return false };
        let can_move = |handling: &Handling| {
            let is_awaited = |caller: &Caller| Some(caller.order.id) == handling.callback;
            handling.job.signal.is_stopped() || !self.work.callers.iter().any(is_awaited)
        };
        let movable: Vec<_> =
            (0..process.handling.len()).filter(|at| can_move(&process.handling[*at])).collect();
        if movable.is_empty() {
            return false;
        }
        let chosen = movable[self.pick(movable.len())];
        let mut handling = self.members[member].process.as_mut().unwrap().handling.remove(chosen);
        let (request, signal) = (handling.job.request.position(), handling.job.signal.clone());
        let emitted =
            |slot, step| Command::Emit(Emitted { request, signal: signal.clone(), slot, step });
        if signal.is_stopped() {
            self.members[member].push(emitted(None, Step::End(Outcome::Cancelled.into())));
            return true;
        }
        let answer = Some(slot(&(handling.order.id, handling.parts_emitted)));
        if handling.order.calls_back && handling.callback.is_none() {
            let plan = self
                .plan(member, Some(self.index(&handling.job.request.message().burst.route.sender)));
            handling.callback = Some(plan.order.id);
            self.send(&plan, Some(&handling.job));
        } else if handling.parts_emitted < handling.order.parts {
            handling.parts_emitted += 1;
            self.members[member].push(emitted(answer, Step::Part(0)));
        } else {
            self.members[member].push(emitted(answer, Step::End(Ending::from(Outcome::Done))));
            return true;
        }
        self.members[member].process.as_mut().unwrap().handling.push(handling);
        true
    }
}
