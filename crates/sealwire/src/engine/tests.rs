//! Parts by themselves, and the encodings of inputs.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sealwire_log::{Log, MemoryDisk, Storage};
use sealwire_proto::burst::Unsealed;
use sealwire_proto::cbor::Wire;
use sealwire_proto::envelope::{Kind, Scope};
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::internal::{GrantExt, PayloadExt};
use sealwire_proto::payload::{Slot, ToPayload};
use sealwire_proto::revocation::{Revoked, Target};
use sealwire_proto::{Keypair, Position, TaskId, Time};
use tokio::sync::mpsc::unbounded_channel;

use super::outbound::OutboundEvent;
use super::output::Output;
use super::plan::Plan;
use super::waiters::WaiterEvent;
use super::*;
use crate::directory::birth::begin_log;
use crate::issuer::spool::Spool;
use crate::model::clock::{Clock, Reading};
use crate::{Aliases, Grant, Issuer, Peer};

const START: Time = Time(1_800_000_000_000_000);
const MINUTE: Duration = Duration::from_secs(60);

/// For a node that only calls, with a new log in memory and a clock that stands still.
pub fn setup() -> (Setup, Arc<Mutex<Reading>>) {
    let key = Keypair::from_seed(&[1; 32]);
    let storage = Storage::memory(MemoryDisk::default());
    let (mut log, _) = Log::open(storage.clone()).unwrap();
    begin_log(&mut log, key.identity(), true, START).unwrap();
    let reading = Arc::new(Mutex::new(Reading { wall: START, monotonic: Duration::ZERO }));
    let setup = Setup {
        key,
        storage,
        clock: Clock::Fake(reading.clone(), None),
        meters: Arc::default(),
        service: Service {
            id: sealwire_proto::member::MemberId([1; 8]),
            handlers: Vec::new(),
            descriptions: Vec::new(),
            handlers_at_once: 1,
            handlers_per_task: 1,
            roots: Vec::new(),
        },
        serves: false,
        resumes: false,
        is_pooled: false,
        announced: None,
        roll: Arc::new(None),
        configured: Arc::default(),
        is_retiring: false,
        sessions: unbounded_channel().0,
        forwards: unbounded_channel().0,
        spool: Arc::new(Spool::new(None)),
        is_draining: false,
        stamp: None,
        witnesses: Vec::new(),
        max_log_bytes: None,
        witnessing: Witnessing::default(),
        dispatchers: Vec::new(),
    };
    (setup, reading)
}

fn core() -> Core {
    let (setup, _) = setup();
    let (log, ledger) = Log::open(setup.storage.clone()).unwrap();
    Core::new(setup, log, ledger.unwrap())
}

fn peer() -> Peer {
    Peer::new(Keypair::from_seed(&[2; 32]).identity(), ["tools.example:7400"]).unwrap()
}

fn grant() -> Grant {
    let issuer = Issuer::new(Keypair::from_seed(&[1; 32]), Aliases::default());
    issuer.grant(peer()).allow("notes.*").ttl(MINUTE).issue().unwrap()
}

fn request() -> Unsealed {
    let chain = grant().chain().clone();
    let task = TaskId::named(chain.root(), "job");
    let scope = Scope { task, capability: "notes.add".parse().unwrap(), chain: Some(chain) };
    let slot = Slot::new("a note".to_payload().unwrap().view(), &[3; 16], &[[4; 16]]);
    Unsealed::new(scope, Kind::Request { wants_reply: true }, START + MINUTE, slot)
}

fn round_trip<T: Wire>(value: &T) -> T {
    let read = T::decode(&value.encode().into()).unwrap();
    assert_eq!(read.encode(), value.encode());
    read
}

#[test]
fn calls_commands_and_queries_survive_their_encoding() {
    let mut unsealed = request();
    unsealed.delegate(grant().chain());
    let commitment = unsealed.slot.commitment;
    let submit = Call::Submit {
        peer: peer(),
        unsealed,
        cause: Some(Position::new(7, 1)),
        task_name: Some("report".into()),
    };
    let Call::Submit { peer: read, unsealed, .. } = round_trip(&submit) else {
        panic!("another call")
    };
    assert_eq!((read, unsealed.slot.commitment, unsealed.attached.len()), (peer(), commitment, 1));

    let grant = grant();
    let signer = grant.chain().root();
    let revoked = Revoked { target: Target::Grant(grant.digest()), signer };
    let mut plan = Plan::new(revoked, signer, grant.terms().issued);
    plan.note_target(&grant);
    let tell = Command::Tell { plan, searched: 3, notified: vec![peer()] };
    let Command::Tell { plan, .. } = round_trip(&tell) else { panic!("another command") };
    assert_eq!(plan.into_recipients()[0].peer, peer().identity());

    round_trip(&Call::Renew { request: Position::new(7, 1), grants: vec![grant.clone()] });
    round_trip(&Emitted {
        request: Position::new(7, 1),
        slot: Some(request().slot),
        step: Step::Part(1),
        traceback: None,
    });
    round_trip(&Query::Discover(LoneChain(grant.chain().clone())));
}

#[test]
fn a_query_forces_no_commit_and_a_command_does() {
    let (setup, _) = setup();
    let (log, ledger) = Log::open(setup.storage.clone()).unwrap();
    let mut engine = Engine::start(setup, log, ledger.unwrap(), None).unwrap();
    engine.core.record(Event::Finished { requests: Vec::new() });

    let (responder, mut output) = Responder::new();
    engine.turn([Input::Query(Box::new(Query::State), responder)]).unwrap();
    assert!(matches!(output.try_recv(), Ok(Output::State(_))));
    assert!(engine.core.log.durable_size() < engine.core.log.size());

    engine.turn([Input::Command(Box::new(Command::Sync), Responder::new().0)]).unwrap();
    assert_eq!(engine.core.log.durable_size(), engine.core.log.size());
}

#[test]
fn outbound_alone_seals_what_was_gathered_as_one_burst() {
    let mut core = core();
    let mut outbound = Outbound::new();
    for _ in 0..2 {
        let then = Then::Wait(Waiter::once(START + MINUTE).0);
        outbound.submit(&mut core, &peer(), Outgoing::new(request(), None, then)).unwrap();
    }
    assert!(outbound.poll_event().is_none());
    outbound.seal_all(&mut core);
    let Some(OutboundEvent::Sealed(_, waiters)) = outbound.poll_event() else { panic!("no seal") };
    let positions: Vec<_> = waiters.iter().map(|(position, _)| *position).collect();
    assert_eq!(positions, [Position::new(1, 0), Position::new(1, 1)]);
}

#[test]
fn waiters_alone_give_up_a_caller_at_its_time_and_no_sooner() {
    let mut core = core();
    let mut waiters = Waiters::default();
    let (waiter, _report) = Waiter::once(START + MINUTE);
    waiters.add(&mut core, Position::new(1, 0), peer().identity(), waiter);
    waiters.sweep(&mut core);
    assert!(waiters.poll_event().is_none());
    core.now = START + MINUTE;
    waiters.sweep(&mut core);
    assert!(matches!(waiters.poll_event(), Some(WaiterEvent::TimedOut(..))));
}
