//! The engine's thread. When the log fails, other than for lack of room, it opens it again as a
//! restart would.

use std::sync::Arc;

use sealwire_log::{Log, LogError};
use sealwire_proto::member::MemberId;

use super::queue::Queue;
use super::{Engine, Input, Result, Setup};
use crate::model::limits::LINGER;
use crate::model::limits::REOPEN_INTERVAL;

/// Returns once the queue is closed, or a node in a pool has lost its log to another.
pub fn run(mut engine: Engine, queue: &Arc<Queue>) -> Result {
    let mut inputs = Vec::new();
    wake_on_loss(&engine, queue);
    loop {
        queue.linger(LINGER);
        let is_open = queue.take(&mut inputs, engine.timeout());
        engine.woken = queue.take_wave(&mut inputs, engine.woken);
        // Inputs that an error leaves unread are dropped only once it can be asked for.
        let mut unread = inputs.drain(..);
        let turn = engine.turn(&mut unread);
        if turn.is_ok() && !is_open {
            return engine.close();
        }
        if turn.is_ok() && (!engine.core.is_spent || engine.is_stuck()) {
            continue;
        }
        if let Err(error) = &turn {
            tracing::error!(%error, "the log failed; nothing is admitted until it opens again");
            engine.core.setup.meters.note_log_failure();
            queue.fail(error.clone());
        }
        drop(unread);
        let mut setup = engine.core.setup.clone();
        let peers = engine.outbound.peers_to_keep();
        engine.scheduler.abandon(&setup);
        setup.resumes = false;
        drop(engine);
        engine = reopen(&mut setup, queue, turn.err())?;
        engine.outbound.keep_peers(&mut engine.core, peers);
        wake_on_loss(&engine, queue);
    }
}

/// An idle node must stop its handlers too, once another may have its log.
fn wake_on_loss(engine: &Engine, queue: &Arc<Queue>) {
    let queue = queue.clone();
    engine.core.log.on_loss(move || queue.push(Input::Wake));
}

fn reopen(setup: &mut Setup, queue: &Queue, mut failure: Option<LogError>) -> Result<Engine> {
    loop {
        if let Some(error) = failure.clone() {
            queue.fail(error.clone());
            let gives_way = setup.is_pooled && matches!(error, LogError::ActiveElsewhere);
            if gives_way || !queue.take(&mut Vec::new(), Some(REOPEN_INTERVAL)) {
                return Err(error);
            }
        }
        // The handlers that it had have stopped, so their claims are another member's.
        setup.service.id = MemberId(rand::random());
        let opened = Log::open(setup.storage.clone());
        match opened.and_then(|(log, ledger)| {
            // A start opens sessions and runs handlers, and each of them reports only once.
            queue.accept_again();
            Engine::start(setup.clone(), log, ledger.ok_or(LogError::Closed)?, None)
        }) {
            Ok(engine) => {
                queue.forget_failure();
                return Ok(engine);
            }
            Err(error) => failure = Some(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::State;
    use crate::engine::tests::setup;
    use crate::engine::{Command, Query};

    #[test]
    fn what_is_said_to_a_writer_that_is_starting_again_reaches_it() {
        let (mut setup, reading) = setup();
        let queue = Queue::default();
        let mut taken = Vec::new();
        queue.fail(LogError::Closed);
        std::thread::scope(|scope| {
            // The start reads the clock first, and so waits here.
            let held = reading.lock();
            scope.spawn(|| drop(reopen(&mut setup, &queue, Some(LogError::Closed)).unwrap()));
            let start = Instant::now();
            while queue.is_refusing() {
                assert!(start.elapsed() < 60 * REOPEN_INTERVAL, "every command would be dropped");
                std::thread::sleep(Duration::from_millis(5));
            }
            queue.push(Input::Wake);
            drop(held);
        });
        queue.take(&mut taken, Some(Duration::ZERO));
        assert_eq!(taken.len(), 1);
    }

    #[tokio::test]
    async fn a_shutdown_outlasts_a_failure_of_the_log() {
        let queue = Arc::new(Queue::default());
        let (engine, its_queue) = (reopen(&mut setup().0, &queue, None).unwrap(), queue.clone());
        let thread = std::thread::spawn(move || run(engine, &its_queue));
        queue.command::<()>(Command::Drain).await.unwrap();
        queue.push(Input::FailLog);
        let state = loop {
            match queue.query::<State>(Query::State).await {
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
