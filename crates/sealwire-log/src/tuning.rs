//! The sizes that shape a log on its storage. None of them changes what the log answers.

use std::time::Duration;

/// Descriptors that a process keeps for its logs, for dialling and for answering its operator.
pub(crate) const SPARE_DESCRIPTORS: usize = 16;
/// How long opening a file waits for a descriptor once the spare ones are gone too.
pub(crate) const DESCRIPTOR_WAIT: Duration = Duration::from_secs(60);
/// Freed beyond what a write needs, for whole blocks and the file system's own records.
pub(crate) const WRITE_SLACK_BYTES: u64 = 16 << 10;
/// sled writes a segment and a snapshot when it opens.
pub(crate) const INDEX_OPEN_BYTES: u64 = 768 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// A journal file takes no new frame once it is this long. Bounds a recovery and an erasure.
    pub file_bytes: u64,
    /// The three limits below bound the tail that a start replays and the facts held in memory.
    pub savepoint_entries: u64,
    pub savepoint_rows: usize,
    pub savepoint_bytes: u64,
    /// Rows in one page of a run.
    pub page_rows: usize,
    /// Runs of one tier that are merged into one. More means less rewriting and more filters to ask.
    pub merge_width: usize,
    /// Decoded entries kept for the writer, by their stored size.
    pub cached_entry_bytes: usize,
    /// Uses and budgets kept likewise, so that thousands of live tasks read no page.
    pub cached_totals: usize,
    /// Otherwise all work, the indexer's too, is done in the caller.
    pub uses_threads: bool,
    /// Otherwise the index has no headers and no topics, as verifying needs none.
    pub answers_queries: bool,
}

impl Tuning {
    pub const DISK: Self = Self {
        file_bytes: 64 << 20,
        savepoint_entries: 8192,
        savepoint_rows: 100_000,
        savepoint_bytes: 32 << 20,
        page_rows: 168,
        merge_width: 8,
        cached_entry_bytes: 4 << 20,
        cached_totals: 100_000,
        uses_threads: true,
        answers_queries: true,
    };

    /// Small enough that a test of a few dozen messages rolls files, takes snapshots and merges.
    pub const MEMORY: Self = Self {
        file_bytes: 32 << 10,
        savepoint_entries: 16,
        savepoint_rows: 4096,
        savepoint_bytes: 1 << 20,
        page_rows: 16,
        merge_width: 3,
        cached_entry_bytes: 32 << 10,
        cached_totals: 4,
        uses_threads: false,
        answers_queries: true,
    };
}
