//! The writer's thread. When the log fails, it opens it again as a restart would.

use std::sync::Arc;
use std::thread::JoinHandle;

use sealwire_log::{Log, LogError};

use super::queue::{Closing, Queue};
use super::{Result, Setup, Writer};
use crate::model::limits::LINGER;
use crate::model::limits::REOPEN_INTERVAL;

pub fn spawn(writer: Writer, queue: Arc<Queue>) -> std::io::Result<JoinHandle<Result>> {
    let thread = std::thread::Builder::new().name("sealwire-writer".into());
    thread.spawn(move || run(writer, &Closing(queue).0))
}

fn run(mut writer: Writer, queue: &Queue) -> Result {
    let mut commands = Vec::new();
    loop {
        queue.linger(LINGER);
        let is_open = queue.take(&mut commands, writer.patience());
        writer.woken = queue.take_wave(&mut commands, writer.woken);
        // Commands that an error leaves unread are dropped only once it can be asked for.
        let mut unread = commands.drain(..);
        let turn = writer.turn(&mut unread);
        if turn.is_ok() && !is_open {
            return writer.close();
        }
        if turn.is_ok() && !writer.is_spent {
            continue;
        }
        if let Err(error) = &turn {
            tracing::error!(%error, "the log failed; nothing is admitted until it opens again");
            writer.setup.meters.note_log_failure();
            queue.fail(error.clone());
        }
        drop(unread);
        let (setup, peers) = (writer.setup.clone(), writer.links.peers_to_keep());
        writer.serving.abandon();
        drop(writer);
        writer = reopen(&setup, queue, turn.err())?;
        writer.keep_peers(peers);
    }
}

fn reopen(setup: &Setup, queue: &Queue, mut failure: Option<LogError>) -> Result<Writer> {
    loop {
        if let Some(error) = failure.clone() {
            queue.fail(error.clone());
            if !queue.take(&mut Vec::new(), Some(REOPEN_INTERVAL)) {
                return Err(error);
            }
        }
        let opened = Log::open(setup.storage.clone());
        match opened.and_then(|(log, ledger)| {
            // A start opens sessions and runs handlers, and each of them reports only once.
            queue.accept_again();
            Writer::start(setup.clone(), log, ledger.ok_or(LogError::Closed)?, None)
        }) {
            Ok(writer) => {
                queue.forget_failure();
                return Ok(writer);
            }
            Err(error) => failure = Some(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use parking_lot::Mutex;
    use sealwire_log::{MemoryDisk, Storage};
    use sealwire_proto::{Keypair, Time};

    use super::*;
    use crate::State;
    use crate::engine::begin_log;
    use crate::engine::command::Command;
    use crate::model::clock::{Clock, Reading};

    fn setup() -> (Setup, Arc<Mutex<Reading>>) {
        let (key, wall) = (Keypair::from_seed(&[1; 32]), Time(1_800_000_000_000_000));
        let storage = Storage::memory(MemoryDisk::default());
        let (mut log, _) = Log::open(storage.clone()).unwrap();
        begin_log(&mut log, key.identity(), true, wall).unwrap();
        let reading = Arc::new(Mutex::new(Reading { wall, monotonic: Duration::ZERO }));
        let (clock, (sessions, _)) =
            (Clock::Fake(reading.clone()), tokio::sync::mpsc::unbounded_channel());
        let (forwards, _) = tokio::sync::mpsc::unbounded_channel();
        let (meters, service, is_draining, dispatchers) = Default::default();
        (
            Setup {
                key,
                storage,
                clock,
                meters,
                service,
                sessions,
                forwards,
                is_draining,
                stamp: None,
                witnesses: Vec::new(),
                witnessing: Default::default(),
                dispatchers,
            },
            reading,
        )
    }

    #[test]
    fn what_is_said_to_a_writer_that_is_starting_again_reaches_it() {
        let ((setup, reading), queue, mut taken) = (setup(), Queue::default(), Vec::new());
        queue.fail(LogError::Closed);
        std::thread::scope(|scope| {
            // The start reads the clock first, and so waits here.
            let held = reading.lock();
            scope.spawn(|| drop(reopen(&setup, &queue, Some(LogError::Closed)).unwrap()));
            let start = Instant::now();
            while queue.is_refusing() {
                assert!(start.elapsed() < 60 * REOPEN_INTERVAL, "every command would be dropped");
                std::thread::sleep(Duration::from_millis(5));
            }
            queue.rouse();
            drop(held);
        });
        queue.take(&mut taken, Some(Duration::ZERO));
        assert_eq!(taken.len(), 1);
    }

    #[tokio::test]
    async fn a_shutdown_outlasts_a_failure_of_the_log() {
        let queue = Arc::new(Queue::default());
        let thread = spawn(reopen(&setup().0, &queue, None).unwrap(), queue.clone()).unwrap();
        queue.ask(|writer| Ok(writer.drain())).await.unwrap();
        queue.push(Command::run(|_| Err(LogError::Closed)));
        let state = loop {
            match queue.ask(|writer| Ok(writer.state())).await {
                Ok(state) => break state,
                Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
            }
            assert!(queue.is_open());
        };
        assert_eq!(state, State::Draining);
        queue.close();
        thread.join().unwrap().unwrap();
    }
}
