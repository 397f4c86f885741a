//! One simulated machine: a disk, a clock, and a writer while its process lives.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sealwire_log::{Log, LogError, MemoryDisk, Storage};
use sealwire_proto::grant::Chain;
use sealwire_proto::revocation::Revoked;
use sealwire_proto::{Identity, Keypair, Time};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::START;
use super::work::Handling;
use crate::Config;
use crate::engine::command::{Command, Job, Manner, SessionRequest};
use crate::engine::plan::Plan;
use crate::engine::{Service, Setup, Writer, begin_log};
use crate::model::clock::{Clock, Reading};

pub const HANDLERS: [(&str, Manner); 3] = [
    ("once", Manner { idempotent: false, serial: false, inline: true }),
    ("again", Manner { idempotent: true, serial: false, inline: true }),
    ("serial", Manner { idempotent: false, serial: true, inline: true }),
];

pub struct Member {
    pub key: Keypair,
    pub disk: MemoryDisk,
    /// What it has issued and not logged yet. Like the file, it outlasts a crash.
    pub spool: Arc<Mutex<Vec<Chain>>>,
    clock: Arc<Mutex<Reading>>,
    handlers_at_once: usize,
    has_had_log: bool,
    /// Counts its starts, so that what belonged to an earlier process can tell.
    pub life: u32,
    pub process: Option<Process>,
}

pub struct Process {
    pub writer: Writer,
    commands: Vec<Command>,
    pub sessions: UnboundedReceiver<SessionRequest>,
    pub jobs: UnboundedReceiver<Vec<Job>>,
    pub handling: Vec<Handling>,
    pub forwards: UnboundedReceiver<Revoked>,
    /// Each with the number of entries that were searched for it.
    pub plans: Arc<Mutex<VecDeque<(Plan, u64)>>>,
}

pub fn key(index: usize) -> Keypair {
    Keypair::from_seed(&[index as u8; 32])
}

fn assert_injected(error: &LogError) {
    assert!(matches!(error, LogError::Io { .. }), "{error}");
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
        let ((sessions, session_requests), (dispatcher, jobs)) =
            (unbounded_channel(), unbounded_channel());
        let (forward, forwards) = unbounded_channel();
        let handlers =
            HANDLERS.iter().map(|(name, manner)| (name.parse().unwrap(), *manner)).collect();
        let setup = Setup {
            is_draining: false,
            key: self.key.clone(),
            storage: Storage::memory(self.disk.clone()),
            clock: Clock::Fake(self.clock.clone()),
            meters: Default::default(),
            stamp: None,
            witnesses: Vec::new(),
            witnessing: Default::default(),
            service: Some(Service {
                handlers,
                handlers_at_once: self.handlers_at_once,
                handlers_per_task: 2,
            }),
            sessions,
            forwards: forward,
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
        self.process =
            Writer::start(setup, log, ledger, Some(&config)).ok().map(|writer| Process {
                writer,
                commands: Vec::new(),
                sessions: session_requests,
                jobs,
                handling: Vec::new(),
                forwards,
                plans: Arc::default(),
            });
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn lose_disk(&mut self) {
        self.process = None;
        self.disk = MemoryDisk::default();
        self.spool.lock().clear();
    }

    pub fn is_alive(&self, life: u32) -> bool {
        self.process.is_some() && self.life == life
    }

    pub fn push(&mut self, command: Command) {
        if let Some(process) = &mut self.process {
            process.commands.push(command);
        }
    }

    pub fn has_commands(&self) -> bool {
        self.process
            .as_ref()
            .is_none_or(|process| !process.commands.is_empty() || !process.sessions.is_empty())
    }

    /// Whether the writer survived.
    pub fn turn(&mut self) -> bool {
        let failed = |process: &mut Process| {
            let error = process.writer.turn(std::mem::take(&mut process.commands)).err();
            error.inspect(assert_injected).is_some()
        };
        self.process.take_if(failed).is_none()
    }
}
