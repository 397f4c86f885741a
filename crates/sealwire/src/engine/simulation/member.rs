//! One simulated machine: a disk, a clock, and an engine while its process lives.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sealwire_log::{Log, LogError, MemoryDisk, Storage};
use sealwire_proto::grant::Chain;
use sealwire_proto::revocation::Revoked;
use sealwire_proto::{Identity, Keypair, Time};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::work::Handling;
use super::{DISK_BYTES, START};
use crate::Config;
use crate::directory::birth::begin_log;
use crate::engine::Input;
use crate::engine::output::Output;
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
}

pub struct Process {
    pub engine: Engine,
    inputs: Vec<Input>,
    pub sessions: UnboundedReceiver<SessionRequest>,
    pub jobs: UnboundedReceiver<Vec<Job>>,
    pub handling: Vec<Handling>,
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

    /// A disk fault may strike the start too, which then leaves no process.
    pub fn start(&mut self, root: Identity) {
        self.life += 1;
        let (sessions, session_requests) = unbounded_channel();
        let (dispatcher, jobs) = unbounded_channel();
        let (forward, forwards) = unbounded_channel();
        let handlers =
            HANDLERS.iter().map(|(name, options)| (name.parse().unwrap(), *options)).collect();
        let setup = Setup {
            is_draining: false,
            key: self.key.clone(),
            storage: Storage::memory(self.disk.clone()),
            clock: Clock::Fake(self.clock.clone(), None),
            meters: Default::default(),
            stamp: None,
            witnesses: Vec::new(),
            max_log_bytes: None,
            witnessing: Default::default(),
            service: Some(Service {
                handlers,
                handlers_at_once: self.handlers_at_once,
                handlers_per_task: 2,
            }),
            sessions,
            forwards: forward,
            spool: Arc::new(Spool::new(None)),
            dispatchers: vec![dispatcher],
        };
        let Ok((mut log, ledger)) = Log::open(setup.storage.clone()).inspect_err(assert_injected)
        else {
            return;
        };
        let begin = || begin_log(&mut log, self.identity(), !self.has_had_log, self.wall());
        let Ok(ledger) = ledger.map_or_else(begin, Ok) else { return };
        self.has_had_log = true;
        let config = Config { trust: vec![(root, "*".parse().unwrap())], ..Config::default() };
        self.process = Engine::start(setup, log, ledger, Some(Settings::new(&config, None)))
            .ok()
            .map(|engine| Process {
                engine,
                inputs: Vec::new(),
                sessions: session_requests,
                jobs,
                handling: Vec::new(),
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
        self.command(Command::Drain);
    }

    pub fn close_if_draining(&mut self) {
        if let Some(process) = self.process.take_if(|it| it.engine.core.setup.is_draining) {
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
        engine.is_some_and(|it| it.inbound.has_untold_endings() || it.is_waiting_for_room())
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
        let (responder, output) = oneshot::channel();
        self.push(Input::Command(Box::new(command), responder));
        output
    }

    pub fn has_inputs(&self) -> bool {
        self.process.as_ref().is_none_or(|process| {
            !process.inputs.is_empty()
                || !process.sessions.is_empty()
                || process.engine.core.setup.is_draining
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
