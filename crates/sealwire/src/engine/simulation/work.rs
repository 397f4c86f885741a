//! What the simulated agents do: call, approve, cancel, and handle requests a step at a time.

use std::time::Duration;

use sealwire_proto::burst::{Message, Unsealed};
use sealwire_proto::envelope::{Kind, Scope};
use sealwire_proto::grant::{Grant, Link};
use sealwire_proto::internal::{GrantExt, PayloadExt};
use sealwire_proto::member::{MemberId, Role};
use sealwire_proto::payload::Slot;
use sealwire_proto::record::Logged;
use sealwire_proto::{Code, Digest, Ending, Outcome, Payload, Position, Time};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::World;
use super::grants::{APPROVERS, Authority, BANK, Issue, issuer};
use super::member::{HANDLERS, Member, key};
use crate::ApprovalRequest;
use crate::engine::{self, Emitted, Input, Job, Listener, Report, Step, Waiter};
use crate::model::limits::LARGE_PAYLOAD_BYTES;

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

impl Order {
    pub fn of(request: Message<'_>) -> Self {
        request.payload().unwrap().decode().unwrap().unwrap()
    }
}

/// A reply's payload, which says whom it was made for.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    order: usize,
    principal: Option<String>,
    part: u64,
}

impl Answer {
    pub fn new(order: &Order, chain: &Link, part: u64) -> Self {
        Self { order: order.id, principal: chain.principal().map(Into::into), part }
    }
}

/// An order with how it is sent. A keyed one may be sent many times, by anyone.
#[derive(Clone)]
pub struct Call {
    pub order: Order,
    /// Its holder is the sender.
    pub grant: Grant,
    to: usize,
    capability: &'static str,
    wants_reply: bool,
    is_keyed: bool,
    delegated: Option<Grant>,
    approvals: Vec<Grant>,
}

pub struct Caller {
    pub call: Call,
    from: (usize, MemberId),
    pub position: Option<Position>,
    pub parts_heard: u64,
    reports: UnboundedReceiver<Report>,
}

pub struct Handling {
    job: Job,
    order: Order,
    has_begun: bool,
    parts_emitted: u64,
    callback: Option<usize>,
}

/// A call that was refused for want of approval. It may be approved many times.
#[derive(Clone)]
struct Unapproved {
    call: Call,
    refused: Digest,
    request: ApprovalRequest,
}

impl Unapproved {
    fn of(call: &Call, report: &Report) -> Option<Self> {
        let Report::Refused { verdict, request: Some(sent) } = report else { return None };
        (verdict.refusal() == Some(Code::ApprovalRequired)).then(|| Self {
            call: call.clone(),
            refused: sent.message().digest(),
            request: ApprovalRequest::of(sent.message()).unwrap(),
        })
    }
}

#[derive(Default)]
pub struct Work {
    orders: usize,
    keyed: Vec<Call>,
    unapproved: Vec<Unapproved>,
    callers: Vec<Caller>,
}

impl Work {
    pub fn has_waiters(&self) -> bool {
        !self.callers.is_empty()
    }
}

fn slot(value: &impl Serialize) -> Slot {
    Slot::new(Payload::value(value).unwrap().view(), &rand::random(), &[])
}

/// Otherwise its process was given up for dead, and does not know that yet.
fn has_claim(member: &Member, at: MemberId, job: &Job) -> bool {
    let scheduler = member.process.as_ref().map(|process| &process.engine.scheduler);
    scheduler.is_some_and(|it| it.held(at, job.request.position()).is_some())
}

/// The requests whose handlers have begun in any of a member's processes, and that still have their claims.
fn rightful_runs(member: &Member) -> Vec<&Logged> {
    let own = member.process.iter().map(|process| &process.handlers);
    let all = own.chain(member.hands.iter().map(|hand| &hand.handlers));
    let runs = all.flat_map(|it| it.handling.iter().map(|run| (it.service.id, run)));
    let runs = runs.filter(|(at, run)| run.has_begun && has_claim(member, *at, &run.job));
    runs.map(|(_, run)| &run.job.request).collect()
}

impl World {
    pub(super) fn submit(&mut self) {
        if !self.work.keyed.is_empty() && self.pick(4) == 0 {
            return self.repeat_key();
        }
        let authority = self.authorities[self.pick(self.authorities.len())];
        let is_counted = authority.limit().is_some();
        let from = if is_counted { self.pick_other(BANK) } else { self.pick(self.members.len()) };
        let grant = self.pick_grant(from, authority);
        let to = if is_counted { BANK } else { self.pick_other(self.index(&grant.holder())) };
        let call = Call { is_keyed: self.pick(3) == 0, ..self.call(authority, grant, to) };
        if call.is_keyed {
            self.work.keyed.push(call.clone());
        }
        self.send(call, None);
    }

    /// Under the same grant, or one that may have another holder or principal.
    fn repeat_key(&mut self) {
        let index = self.pick(self.work.keyed.len());
        let mut call = self.work.keyed[index].clone();
        let from = self.pick_other(call.to);
        let other = self.pick_grant(from, call.order.authority);
        if self.index(&other.holder()) != call.to && self.pick(4) > 0 {
            call.grant = other;
        }
        self.send(call, None);
    }

    /// A revocable grant is any member's that has one.
    fn pick_grant(&mut self, holder: usize, authority: Authority) -> Grant {
        if authority == Authority::Revocable {
            return self.pick_held();
        }
        let holder = self.members[holder].identity();
        let principal = [Some("ada"), Some("ada"), Some("ada"), Some("bob"), None][self.pick(5)];
        Issue { holder, authority, principal, edition: self.pick(2) }.grant()
    }

    /// One approver or both say yes, whoever has before, and the call is made again.
    pub(super) fn approve(&mut self) {
        let count = self.work.unapproved.len();
        if count == 0 {
            return;
        }
        let index = self.pick(count);
        let Unapproved { mut call, refused, request } = self.work.unapproved[index].clone();
        let approvers = [&APPROVERS[..1], &APPROVERS[1..], &APPROVERS[..]][self.pick(3)];
        let approve = |approver: &usize| issuer(key(*approver)).approve(&request).unwrap();
        call.approvals = approvers.iter().map(approve).collect();
        for approval in &call.approvals {
            self.model.note_approval(approval.digest(), refused);
        }
        self.send(call, None);
    }

    pub(super) fn send_delegating(&mut self, parent: Grant, child: Grant) {
        let call = self.call(Authority::Revocable, parent, self.index(&child.holder()));
        self.send(Call { delegated: Some(child), ..call }, None);
    }

    /// A plain request that wants no reply.
    pub(super) fn send_small(&mut self, from: usize, to: usize) {
        let grant = self.pick_grant(from, Authority::Plain);
        let mut call = self.call(Authority::Plain, grant, to);
        call.order = Order { parts: 0, calls_back: false, padding: String::new(), ..call.order };
        self.send(Call { wants_reply: false, ..call }, None);
    }

    /// Returns the id of its order.
    fn call_back(&mut self, from: usize, cause: (MemberId, &Job)) -> usize {
        let to = self.index(&cause.1.request.message().burst.route.sender);
        let grant = self.pick_grant(from, Authority::Plain);
        let call = self.call(Authority::Plain, grant, to);
        let id = call.order.id;
        let capability = self.pick_handler(true);
        self.send(Call { capability, wants_reply: true, ..call }, Some(cause));
        id
    }

    fn call(&mut self, authority: Authority, grant: Grant, to: usize) -> Call {
        let wants_reply = self.pick(3) > 0;
        // Callbacks are in the plain task, and slots are lent only within a task. So two full members
        // that both called back from another would wait for each other until a deadline.
        let may_call_back = wants_reply && (authority != Authority::Revocable || to == BANK);
        self.work.orders += 1;
        let order = Order {
            id: self.work.orders,
            authority,
            amount: self.pick(6) as u64,
            parts: if wants_reply { self.pick(5).saturating_sub(2) as u64 } else { 0 },
            calls_back: may_call_back && self.pick(5) == 0,
            padding: " ".repeat(if self.pick(150) == 0 { LARGE_PAYLOAD_BYTES } else { 0 }),
        };
        Call {
            capability: self.pick_handler(order.calls_back),
            order,
            grant,
            to,
            wants_reply,
            is_keyed: false,
            delegated: None,
            approvals: Vec::new(),
        }
    }

    /// Serial handlers that wait on each other across nodes can deadlock, as any two locks can.
    fn pick_handler(&mut self, is_in_callback: bool) -> &'static str {
        HANDLERS[self.pick(if is_in_callback { 2 } else { HANDLERS.len() })].0
    }

    fn send(&mut self, call: Call, cause: Option<(MemberId, &Job)>) {
        let from = self.index(&call.grant.holder());
        let mut able = self.members[from].running();
        able.retain(|id| self.members[from].role(*id) != Some(Role::Remote));
        let any = able.get(self.pick(able.len().max(1))).copied().unwrap_or(MemberId([0; 8]));
        let (at, cause) = (cause.map_or(any, |(at, _)| at), cause.map(|(_, job)| job));
        let peer = self.members[call.to].identity();
        self.model.note_use(call.grant.holder(), peer, call.grant.chain(), false);
        let scope = Scope {
            task: call.grant.task().unwrap(),
            capability: call.capability.parse().unwrap(),
            chain: Some(call.grant.chain().clone()),
        };
        let payload = Payload::value(&call.order).unwrap();
        let approved = call.approvals.first().map(|approval| approval.salts()[0]);
        let slot = Slot::new(payload.view(), &approved.unwrap_or_else(rand::random), &[]);
        let timeout = Duration::from_secs([15, 600, 600][self.pick(3)]);
        let deadline = self.members[from].wall() + timeout;
        let kind = Kind::Request { wants_reply: call.wants_reply };
        let mut unsealed = Unsealed::new(scope, kind, deadline, slot);
        if call.is_keyed {
            unsealed.extras_mut().key = Some(call.order.id.to_string());
        }
        if let Some(child) = &call.delegated {
            unsealed.delegate(child.chain());
        }
        call.approvals.iter().for_each(|approval| unsealed.attach_approval(approval.chain()));
        if let Some(cause) = cause {
            unsealed.extras_mut().cause = Some(cause.request.message().digest());
        }
        let (sender, reports) = unbounded_channel();
        let waiter = Waiter::new(Listener::Stream(sender, Default::default()), deadline);
        let waiter = Waiter { wants_ending: !call.wants_reply && self.pick(2) == 0, ..waiter };
        let cause = cause.map(|cause| cause.request.position());
        let submit = engine::Call::Submit { peer: peer.into(), unsealed, cause, task_name: None };
        self.members[from].push_at(at, Input::Call(submit, waiter));
        let from = (from, at);
        self.work.callers.push(Caller { call, from, position: None, parts_heard: 0, reports });
    }

    pub(super) fn cancel(&mut self) {
        if self.work.has_waiters() {
            let caller = self.pick(self.work.callers.len());
            if let Caller { from: (from, at), position: Some(position), .. } =
                self.work.callers[caller]
            {
                let (waiter, _) = Waiter::once(Time::NEVER);
                self.members[from].push_at(at, Input::Call(engine::Call::Cancel(position), waiter));
            }
        }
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
                        let position = caller.position.unwrap();
                        let (sender, reports) = unbounded_channel();
                        let until = members[caller.from.0].wall() + Duration::from_secs(600);
                        let waiter =
                            Waiter::new(Listener::Stream(sender, Default::default()), until);
                        caller.reports = reports;
                        let watch = engine::Call::Watch { request: position, after: position };
                        members[caller.from.0].push_at(caller.from.1, Input::Call(watch, waiter));
                    }
                    Ok(report) => {
                        work.unapproved.extend(Unapproved::of(&caller.call, &report));
                        model.note_report(caller, &members[caller.from.0], report);
                    }
                }
            }
        });
    }

    pub(super) fn start_handlers(&mut self, index: usize, at: MemberId) {
        let member = &mut self.members[index];
        // A claim takes time to reach another process.
        let wall = member.role(at).is_none().then(|| member.wall());
        let Some(handlers) = member.handlers(at) else { return };
        while let Ok(jobs) = handlers.jobs.try_recv() {
            for job in jobs {
                let order = Order::of(job.request.message());
                self.model.note_claim(&job.request, &order, wall.unwrap_or_default());
                let handling =
                    Handling { job, order, has_begun: false, parts_emitted: 0, callback: None };
                handlers.handling.push(handling);
            }
        }
        // The rest wait, as behind a busy event loop.
        if self.pick(3) > 0 {
            self.begin_handlers(index, at);
        }
    }

    fn begin_handlers(&mut self, index: usize, at: MemberId) {
        let member = &mut self.members[index];
        let is_elsewhere = member.role(at).is_some();
        let Some(handlers) = member.handlers(at) else { return };
        let mut must_wake = false;
        for mut handling in Vec::from_iter(handlers.handling.extract_if(.., |it| !it.has_begun)) {
            let Handling { job, order, .. } = &handling;
            if !job.signal.begin(|| must_wake = true) {
                self.model.count("claim taken back");
                continue;
            }
            for grant in job.request.message().delegated_grants() {
                self.model.count("grant left with a call");
                self.delegations.held.push(grant);
            }
            let rightful = rightful_runs(member);
            let is_rightful = has_claim(member, at, job);
            let beside = rightful.into_iter().filter(|_| is_rightful);
            self.model.note_run(&job.request, order, beside, is_elsewhere);
            handling.has_begun = true;
            member.handlers(at).unwrap().handling.push(handling);
        }
        if must_wake {
            member.push_at(at, Input::Wake);
        }
    }

    /// Takes one of a member's handlers a step further. False if none can move.
    pub(super) fn advance_handler(&mut self, member: usize) -> bool {
        let mut movable = Vec::new();
        for at in self.members[member].running() {
            self.begin_handlers(member, at);
            let can_move = |(_, handling): &(usize, &Handling)| {
                let is_awaited = |caller: &Caller| Some(caller.call.order.id) == handling.callback;
                handling.job.signal.is_stopped() || !self.work.callers.iter().any(is_awaited)
            };
            let all = self.members[member].handlers(at).unwrap().handling.iter().enumerate();
            movable.extend(all.filter(can_move).map(|(place, _)| (at, place)));
        }
        if movable.is_empty() {
            return false;
        }
        let (at, chosen) = movable[self.pick(movable.len())];
        let mut handling = self.members[member].handlers(at).unwrap().handling.remove(chosen);
        // Nothing was delegated for it to call back with.
        handling.order.calls_back &= self.members[member].role(at) != Some(Role::Remote);
        let request = handling.job.request.position();
        let signal = handling.job.signal.clone();
        let emitted = |slot, step| {
            Input::Emit(Emitted { request, slot, step, traceback: None }, signal.clone())
        };
        if signal.is_stopped() {
            self.members[member].push_at(at, emitted(None, Step::End(Outcome::Cancelled.into())));
            return true;
        }
        let has_acted = handling.parts_emitted > 0 || handling.callback.is_some();
        if !has_acted && self.pick(4) == 0 {
            let ending = Ending::failed(self.pick(4) > 0);
            if ending.safe_to_retry {
                self.model.note_no_effect(&handling.job.request);
            }
            self.members[member]
                .push_at(at, emitted(Some(slot(&"it went wrong")), Step::End(ending)));
            return true;
        }
        let chain = handling.job.request.message().scope.chain.as_ref().unwrap();
        let answer = Some(slot(&Answer::new(&handling.order, chain, handling.parts_emitted)));
        if handling.order.calls_back && handling.callback.is_none() {
            handling.callback = Some(self.call_back(member, (at, &handling.job)));
        } else if handling.parts_emitted < handling.order.parts {
            handling.parts_emitted += 1;
            self.members[member].push_at(at, emitted(answer, Step::Part(0)));
        } else {
            self.members[member]
                .push_at(at, emitted(answer, Step::End(Ending::from(Outcome::Done))));
            return true;
        }
        self.members[member].handlers(at).unwrap().handling.push(handling);
        true
    }
}
