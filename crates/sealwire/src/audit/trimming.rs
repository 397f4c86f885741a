//! Keeping a log under `max_log_size`. The engine says when it is too large, and this frees one
//! journal file at a time.
//!
//! Files are archived in order, so open work holds back its own and all later ones. Those give up
//! their large payloads instead, which leave holes. Neither waits for deadlines: an envelope or a
//! key that comes again is refused as `erased` whenever it comes.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Instant;

use sealwire_log::BATCH_ENVELOPES;
use sealwire_log::internal::ReaderExt;
use sealwire_proto::record::Part;
use sealwire_proto::{Position, Time};
use tokio::sync::oneshot;

use crate::directory::archives::make_archive_directory;
use crate::engine::{Command, Query};
use crate::model::runtime::blocking;
use crate::{Node, Result, seconds};

/// Reading files again to no avail is followed by a rest so many times as long.
const REST_FACTOR: u32 = 4;

const OPEN_WORK: &str = "the rest is held by work that is open or undelivered, which `sealwire \
    status` shows; let it end, revoke its task, or raise the setting";
const ONLY_SUMMARIES: &str = "the rest is what the log keeps for good, to refuse repeats and prove \
    its heads; raise the setting";

/// Goes on for as long as this process has the log.
pub(crate) fn start_trimming(node: &Node) {
    let trimmer = Trimmer {
        node: node.borrowed(),
        obstacle: None,
        visited_end: 0,
        in_use: VecDeque::new(),
        rests_until: Instant::now(),
    };
    tokio::spawn(trimmer.run());
}

struct Trimmer {
    node: Node,
    /// Why the last step freed nothing.
    obstacle: Option<String>,
    /// The parts before this entry have given up their large payloads, but for those `in_use`.
    visited_end: u64,
    in_use: VecDeque<Part>,
    rests_until: Instant,
}

impl Trimmer {
    async fn run(mut self) {
        let term = self.node.term();
        while self.node.term() == term {
            match self.alarm().await {
                // It is dropped when the log closes or fails.
                Ok(alarm) => {
                    if alarm.await.is_ok() {
                        self.step().await;
                    }
                }
                Err(_) if self.node.queue().is_open() => tokio::time::sleep(seconds(1)).await,
                Err(_) => return,
            }
        }
    }

    async fn alarm(&self) -> Result<oneshot::Receiver<()>> {
        // A command trims only to make a call, so `revoke` is quick and `log archive` loses nothing.
        let is_lazy = self.node.core.builder.is_command;
        let obstacle = self.obstacle.clone();
        self.node.queue().command(Command::AwaitExcess { obstacle, is_lazy }).await
    }

    async fn step(&mut self) {
        let node = self.node.borrowed();
        let _turn = node.core.upkeep.lock().await;
        let freed = self.free_a_part().await;
        self.obstacle = freed.unwrap_or_else(|error| Some(format!("trimming failed: {error}")));
    }

    /// Gives the obstacle if it frees none.
    async fn free_a_part(&mut self) -> Result<Option<String>> {
        let node = self.node.borrowed();
        let config = node.core.builder.overlay(node.file().await)?;
        if config.max_log_size.is_none() {
            return Ok(None);
        }
        let to = config.archive_to;
        if let Some(to) = to.clone() {
            let own = node.core.builder.directory.clone();
            blocking(move || make_archive_directory(&to, own.as_ref())).await?;
        }
        if node.archive_oldest(to.clone(), Time::NEVER, Time::NEVER).await?.is_some() {
            return Ok(None);
        }
        let reader = node.reader().await?;
        for part in reader.kept_parts() {
            if part.end > self.visited_end {
                let has_freed = self.hollow(part, &to).await?;
                self.visited_end = part.end;
                if has_freed {
                    return Ok(None);
                }
            }
        }
        self.in_use.retain(|part| part.first >= reader.first_kept());
        let start = Instant::now();
        if start >= self.rests_until {
            for _ in 0..self.in_use.len() {
                // It stays in line if this fails.
                let has_freed = self.hollow(self.in_use[0], &to).await?;
                self.in_use.pop_front();
                if has_freed {
                    return Ok(None);
                }
            }
            self.rests_until = Instant::now() + REST_FACTOR * start.elapsed();
        }
        let needed: u64 = node.queue().query(Query::FirstNeeded).await?;
        let is_held = reader.kept_parts().last().is_some_and(|part| needed < part.end);
        Ok(Some(if is_held { OPEN_WORK } else { ONLY_SUMMARIES }.into()))
    }

    /// Erases the large payloads of what has ended in `part`, and says whether there were any.
    async fn hollow(&mut self, part: Part, to: &Option<PathBuf>) -> Result<bool> {
        let reader = self.node.reader().await?;
        let archives = self.node.archives(to.clone()).await?;
        let chosen = blocking(move || {
            if let Some(archives) = archives {
                // A chosen reply takes its request along, which may lie in any earlier part.
                let earlier = reader.kept_parts().into_iter().filter(|it| it.end <= part.end);
                let written = archives.early_end();
                for part in earlier.filter(|it| it.end > written || *it == part) {
                    archives.write_early(part)?;
                }
            }
            Ok(Vec::from_iter(reader.choose_large(part)?.envelopes))
        });
        let mut has_freed = false;
        let mut has_more = false;
        for batch in chosen.await?.chunks(BATCH_ENVELOPES) {
            let erase = Command::Erase { envelopes: batch.to_vec(), notes: Vec::new() };
            let (count, in_use): (u64, Vec<Position>) = self.node.queue().command(erase).await?;
            has_freed |= count > 0;
            has_more |= !in_use.is_empty();
        }
        if has_more {
            self.in_use.push_back(part);
        }
        Ok(has_freed)
    }
}
