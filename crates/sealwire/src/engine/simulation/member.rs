//! One simulated machine: a disk, a clock, and an engine while its process lives.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sealwire_log::{Log, LogError, MemoryDisk, Storage};
use sealwire_proto::grant::Chain;
use sealwire_proto::member::{MemberId, Role};
use sealwire_proto::revocation::Revoked;
use sealwire_proto::{Identity, Keypair, Time};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::crew::{Hand, Living};
use super::work::Handling;
use super::{DISK_BYTES, START};
use crate::Config;
use crate::directory::birth::begin_log;
use crate::engine::Input;
use crate::engine::output::{Output, Responder};
use crate::engine::plan::Plan;
use crate::engine::{Command, HandlerOptions, Job, SessionRequest};
use crate::engine::{Engine, Service, Settings, Setup};
use crate::issuer::spool::Spool;
use crate::model::clock::{Clock, Reading};
use crate::{Digest, Grant};
use tokio::sync::oneshot;

pub const HANDLERS: [(&str, HandlerOptions); 3] = [
    ("once", HandlerOptions { idempotent: false, serial: false, inline: true }),
    ("again", HandlerOptions { idempotent: true, serial: false, inline: true }),
    ("serial", HandlerOptions { idempotent: false, serial: true, inline: true }),
];

pub struct Member {
    pub key: Keypair,
    pub disk: MemoryDisk,
    /// What it has issued and not logged yet. Like the file, it outlasts a crash.
    pub spool: Arc<Mutex<Vec<Chain>>>,
    clock: Arc<Mutex<Reading>>,
    handlers_at_once: usize,
    has_had_log: bool,
    /// That is a crash.
    pub has_failed_to_close: bool,
    /// Counts its starts, so that what belonged to an earlier process can tell.
    pub life: u32,
    pub process: Option<Process>,
    pub hands: Vec<Hand>,
    pub living: Arc<Living>,
    processes_started: u64,
}

/// One process's handlers, whether or not it has the log.
pub struct Handlers {
    pub service: Service,
    pub dispatcher: UnboundedSender<Vec<Job>>,
    pub jobs: UnboundedReceiver<Vec<Job>>,
    pub handling: Vec<Handling>,
}

pub struct Process {
    pub engine: Engine,
    inputs: Vec<Input>,
    pub sessions: UnboundedReceiver<SessionRequest>,
    pub handlers: Handlers,
    pub forwards: UnboundedReceiver<Revoked>,
    /// Spooled grants that are on their way to the log.
    pub logging: Vec<(oneshot::Receiver<Output>, Vec<Digest>)>,
    /// Revocations whose search waits for a commit, each with the grant that it names.
    pub searches: VecDeque<(Revoked, Option<Grant>)>,
    /// Each with the number of entries that were searched for it.
    pub plans: VecDeque<(Plan, u64)>,
}

pub fn key(index: usize) -> Keypair {
    Keypair::from_seed(&[index as u8; 32])
}

fn assert_injected(error: &LogError) {
    assert!(matches!(error, LogError::Io { .. }) || error.is_out_of_room(), "{error}");
}

impl Member {
    pub fn new(index: usize, handlers_at_once: usize) -> Self {
        Self {
            key: key(index),
            disk: MemoryDisk::default(),
            spool: Arc::default(),
            clock: Arc::new(Mutex::new(Reading {
                wall: START + Duration::from_secs(1),
                monotonic: Duration::ZERO,
            })),
            handlers_at_once,
            has_had_log: false,
            has_failed_to_close: false,
            life: 0,
            process: None,
            hands: Vec::new(),
            living: Arc::default(),
            processes_started: 0,
        }
    }

    pub fn identity(&self) -> Identity {
        self.key.identity()
    }

    pub fn wall(&self) -> Time {
        self.clock.lock().wall
    }

    pub fn pass(&self, span: Duration) {
        let mut clock = self.clock.lock();
        *clock = Reading { wall: clock.wall + span, monotonic: clock.monotonic + span };
    }

    pub fn step_clock(&self, to: Time) {
        self.clock.lock().wall = to;
    }

    pub fn clock(&self) -> Clock {
        Clock::Fake(self.clock.clone(), None)
    }

    pub fn new_handlers(&mut self, handlers_at_once: usize) -> Handlers {
        self.processes_started += 1;
        let service = Service {
            id: MemberId(self.processes_started.to_be_bytes()),
            handlers: HANDLERS.iter().map(|(name, it)| (name.parse().unwrap(), *it)).collect(),
            descriptions: Vec::new(),
            handlers_at_once,
            handlers_per_task: 2,
            roots: Vec::new(),
        };
        let (dispatcher, jobs) = unbounded_channel();
        Handlers { service, dispatcher, jobs, handling: Vec::new() }
    }

    /// Those of its processes that are not paused.
    pub fn running(&self) -> Vec<MemberId> {
        let hands = self.hands.iter().filter(|hand| !hand.is_paused).map(|hand| &hand.handlers);
        self.process.iter().map(|it| &it.handlers).chain(hands).map(|it| it.service.id).collect()
    }

    pub fn handlers(&mut self, id: MemberId) -> Option<&mut Handlers> {
        let hands = self.hands.iter_mut().map(|hand| &mut hand.handlers);
        self.process
            .iter_mut()
            .map(|it| &mut it.handlers)
            .chain(hands)
            .find(|it| it.service.id == id)
    }

    /// `None` for the process that has the log.
    pub fn role(&self, id: MemberId) -> Option<Role> {
        self.hands.iter().find(|hand| hand.member.id == id).map(|hand| hand.member.role)
    }

    /// Gives an input to one of its processes.
    pub fn push_at(&mut self, id: MemberId, input: Input) {
        if let Some(hand) = self.hands.iter_mut().find(|hand| hand.member.id == id) {
            hand.proxy.take_input(input);
        } else if self.handlers(id).is_some() {
            self.push(input);
        }
    }

    pub fn start(&mut self, root: Identity) {
        self.start_as(root, None);
    }

    /// A new process opens the log, or else the hand `heir`. A disk fault may strike the start too,
    /// which then leaves the log closed.
    pub fn start_as(&mut self, root: Identity, heir: Option<usize>) {
        self.life += 1;
        let (sessions, session_requests) = unbounded_channel();
        let (forward, forwards) = unbounded_channel();
        let new = self.new_handlers(self.handlers_at_once);
        let own = heir.map_or(&new, |heir| &self.hands[heir].handlers);
        let mut setup = Setup {
            is_draining: false,
            key: self.key.clone(),
            storage: Storage::memory(self.disk.clone()),
            clock: Clock::Fake(self.clock.clone(), None),
            meters: Default::default(),
            stamp: None,
            witnesses: Vec::new(),
            max_log_bytes: None,
            witnessing: Default::default(),
            service: own.service.clone(),
            serves: true,
            resumes: false,
            is_retiring: false,
            is_pooled: false,
            announced: None,
            roll: self.living.clone(),
            configured: Arc::default(),
            sessions,
            forwards: forward,
            spool: Arc::new(Spool::new(None)),
            dispatchers: vec![own.dispatcher.clone()],
        };
        if let Some(heir) = heir {
            self.hands[heir].lose_link();
            self.hands[heir].proxy.prepare(&mut setup);
        }
        let Ok((mut log, ledger)) = Log::open(setup.storage.clone()).inspect_err(assert_injected)
        else {
            return;
        };
        let begin = || begin_log(&mut log, self.identity(), !self.has_had_log, self.wall());
        let Ok(ledger) = ledger.map_or_else(begin, Ok) else { return };
        self.has_had_log = true;
        let config = Config { trust: vec![(root, "*".parse().unwrap())], ..Config::default() };
        let settings = Some(Settings::new(&config, None));
        let Ok(engine) = Engine::start(setup, log, ledger, settings) else { return };
        let (handlers, inputs) = match heir.map(|heir| self.hands.remove(heir)) {
            Some(hand) => (hand.handlers, hand.proxy.into_inputs(engine.log_id())),
            None => (new, Vec::new()),
        };
        self.living.0.lock().remove(&handlers.service.id);
        self.process = Some(Process {
            engine,
            inputs,
            sessions: session_requests,
            handlers,
            forwards,
            logging: Vec::new(),
            searches: VecDeque::new(),
            plans: VecDeque::new(),
        });
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn drain(&mut self) {
        self.command(Command::Retire);
    }

    pub fn close_if_draining(&mut self) {
        if let Some(process) = self.process.take_if(|it| it.engine.core.setup.is_retiring) {
            self.has_failed_to_close |=
                process.engine.close().inspect_err(assert_injected).is_err();
        }
    }

    pub fn make_room(&self) {
        self.disk.set_capacity(DISK_BYTES);
        self.disk.leave_free(u64::MAX);
        self.disk.set_full(false);
        self.disk.set_lacks_descriptors(false);
    }

    pub fn has_pending_step(&self) -> bool {
        let engine = self.process.as_ref().map(|process| &process.engine);
        engine.is_some_and(|it| {
            it.inbound.has_untold_endings()
                || it.is_waiting_for_room()
                || it.members.next_look() != Time::NEVER
        })
    }

    pub fn lose_disk(&mut self) {
        self.process = None;
        self.disk = MemoryDisk::default();
        self.spool.lock().clear();
    }

    pub fn is_alive(&self, life: u32) -> bool {
        self.process.is_some() && self.life == life
    }

    pub fn push(&mut self, input: Input) {
        if let Some(process) = &mut self.process {
            process.inputs.push(input);
        }
    }

    /// Its receiver has the answer after the turn, unless the log has failed.
    pub fn command(&mut self, command: Command) -> oneshot::Receiver<Output> {
        let (responder, output) = Responder::new();
        self.push(Input::Command(Box::new(command), responder));
        output
    }

    pub fn has_inputs(&self) -> bool {
        self.process.as_ref().is_none_or(|process| {
            !process.inputs.is_empty()
                || !process.sessions.is_empty()
                || process.engine.core.setup.is_retiring
        })
    }

    /// Whether the engine survived.
    pub fn turn(&mut self) -> bool {
        let Some(process) = &mut self.process else { return true };
        let turn = process.engine.turn(std::mem::take(&mut process.inputs));
        let mut is_all_logged = !process.engine.is_stuck();
        for (mut output, logged) in process.logging.drain(..) {
            if output.try_recv().is_ok_and(|output| !matches!(output, Output::NoRoom(_))) {
                self.spool.lock().retain(|chain| !logged.contains(&chain.digest()));
            } else {
                is_all_logged = false;
            }
        }
        let turn = turn.and_then(|()| if is_all_logged { process.search() } else { Ok(()) });
        let survives = turn.inspect_err(assert_injected).is_ok();
        if !survives {
            self.process = None;
        }
        survives
    }
}

impl Process {
    fn search(&mut self) -> Result<(), LogError> {
        let core = &self.engine.core;
        for (revoked, target) in self.searches.drain(..) {
            let mut plan = Plan::new(revoked, core.ledger.identity(), core.now);
            plan.search(&core.log)?;
            if let Some(grant) = &target {
                plan.note_target(grant);
            }
            self.plans.push_back((plan, core.log.size()));
        }
        Ok(())
    }
}
