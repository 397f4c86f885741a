//! A node's own limits and defaults, each with its reason. Those of the protocol are in
//! `sealwire_proto::limits`, and `docs/protocol.md` lists both.

use std::time::Duration;

/// An amount of waiting work: whichever of the two is reached first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub count: usize,
    pub bytes: usize,
}

impl Load {
    pub fn reaches(self, limit: Self) -> bool {
        self.count >= limit.count || self.bytes >= limit.bytes
    }

    pub fn half(self) -> Self {
        Self { count: self.count / 2, bytes: self.bytes / 2 }
    }

    pub fn add(&mut self, count: usize, bytes: usize) {
        self.count += count;
        self.bytes += bytes;
    }

    pub fn remove(&mut self, count: usize, bytes: usize) {
        self.count -= count;
        self.bytes -= bytes;
    }
}

/// Long enough for a model's answer, and short enough that a forgotten call ends.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// Of a request whose end nobody waits for, so that it may outlast a night's outage or backlog.
pub const JOB_DEADLINE: Duration = Duration::from_secs(24 * 3600);
/// A task's own grant is of no use to anyone but its originator.
pub const TASK_TTL: Duration = Duration::from_secs(24 * 3600);

/// From this size a payload takes the stream for large ones, and is hashed off the runtime.
pub const LARGE_PAYLOAD_BYTES: usize = 256 << 10;
/// What may be on its way of one task's requests to one peer, of the replies to one request, or of a
/// peer's requests or replies that were read back from the journal.
pub const FLOW_CREDIT: Load = Load { count: 8192, bytes: 32 << 20 };
/// The requests that may be on their way to one peer. Replies have as much again.
pub const PEER_CREDIT: Load = Load { count: 65_536, bytes: 128 << 20 };
/// A peer that has receipted none of the requests on their way for this long takes none, and posts no
/// longer wait for it. One that is only slow receipts far more often.
pub const REQUESTS_STALL: Duration = Duration::from_secs(2);
/// Large replies on their way to all peers. A caller that was killed seems to be there for a while.
pub const LARGE_REPLIES_BYTES: usize = 128 << 20;
/// A peer that has receipted none of them for this long no longer counts against the others.
pub const LARGE_REPLIES_STALL: Duration = Duration::from_secs(30);
/// What is read from the journal for repeated streams before the engine looks at other work.
pub const COPIED_BYTES_AT_ONCE: usize = 4 << 20;
/// This many peers that have gone, or complete tellings, leave memory together. As many tellings stay.
/// The simulation has only a few peers to forget.
pub const FORGETTING_BATCH: usize = if cfg!(test) { 1 } else { 128 };
/// Unreceipted bursts for which even a few peers that have gone are forgotten.
pub const GONE_BURSTS_MAX: usize = 4096;
/// Forgetting and recalling a peer each log its outbox, so a recalled one stays for longer the more it has.
pub const RECALLED_STAY_PER_BURST: Duration = Duration::from_secs(1);
/// How long revocations of identities and of others' tasks stay, once a new grant has recalled some.
pub const RECALLED_TELLINGS_STAY: Duration = Duration::from_secs(3600);
/// Kinds of grant for which a node remembers that no forgotten revocation is news.
pub const SEARCHED_GRANTS_MAX: usize = 4096;
/// A key or grant that goes unused for between once and twice this long is parsed and checked anew.
pub const VERIFIED_UNUSED: Duration = Duration::from_secs(30);
/// A longer outbox is not looked through at every sweep.
pub const SWEEP_BURSTS_MAX: u64 = 50_000;
/// While a peer is away, deadlines further apart than this get separate bursts. A burst is given up
/// whole, and only then is a caller told that its request never left.
pub const DEADLINE_SPREAD: Duration = Duration::from_millis(100);

/// Receipts that take this much longer than twice the quickest show a queue. See `engine/outbound/pace.rs`.
pub const RECEIPT_JITTER: Duration = Duration::from_millis(2);
/// From this many envelopes on, a burst is worth its signatures and syncs, and waits for no receipt.
pub const BURST_WORTHWHILE: usize = 64;
/// The longest that a smaller one waits for a receipt, in case none comes.
pub const GATHER_MAX: Duration = Duration::from_millis(50);

/// Handlers running at once, unless the builder says otherwise.
pub const HANDLERS_AT_ONCE: usize = 4096;
/// How many of them one task gets. Whoever asks for a few means to use them, so it keeps back only one
/// of those, and none of two, which would make a task serial.
pub fn task_share(at_once: usize) -> usize {
    (at_once - 1).clamp(2, 16).max(at_once / 2)
}
/// How many of them are kept for tasks that run nothing yet, so that a few stuck tasks leave room.
pub fn kept_for_idle_tasks(at_once: usize, per_task: usize) -> usize {
    at_once.div_ceil(16).min(at_once.saturating_sub(per_task))
}
/// Claims of one dispatcher whose handlers have not begun: as many as began in the last period, or
/// else this many. A kill leaves those `interrupted`.
pub const CLAIMS_AHEAD_MIN: usize = 16;
pub const CLAIMS_PERIOD: Duration = Duration::from_millis(50);
/// The least time between two rounds of telling senders of endings, and what each signature in a
/// round adds to it, so that signing takes a fiftieth of a core at most.
pub const ENDINGS_INTERVAL: Duration = Duration::from_millis(5);
pub const ENDINGS_INTERVAL_PER_SIGNATURE: Duration = Duration::from_millis(1);
/// The least time between two rounds of warnings about lost work.
pub const WARNING_INTERVAL: Duration = Duration::from_secs(1);
/// Open requests of one task at which its senders are asked to pause.
pub const TASK_BACKLOG: Load = Load { count: 8192, bytes: 128 << 20 };
/// Open requests of one peer at which the node stops reading its requests.
pub const PEER_BACKLOG: Load = Load { count: 65_536, bytes: 512 << 20 };
/// Open requests at which the node stops reading all requests.
pub const NODE_BACKLOG: Load = Load { count: 262_144, bytes: 1 << 30 };
/// What a streaming handler may emit ahead of its peer's credit, in units of 16 KiB.
pub const EMIT_AHEAD_UNITS: u32 = 64;
/// What is held in memory for a stream's reader. One that falls further behind reads the log.
pub const STREAM_BUFFER_BYTES: usize = 1 << 20;
/// Replies read from the log at a time for such a reader.
pub const CATCH_UP_REPLIES: usize = 64;
/// How long a stopped handler that awaits `cancelled()` has to tidy up.
pub const CANCEL_GRACE: Duration = Duration::from_secs(5);

/// How long an entry that nothing waits for may ride along before it gets a sync of its own.
pub const RIDE_ALONG: Duration = Duration::from_millis(3);
/// How long the engine stays awake after a turn. A handler's reply or a caller's next request mostly
/// comes within it, and waking a thread takes about as long.
pub const LINGER: Duration = Duration::from_micros(80);
/// A wave of envelopes from callers that were woken together is over after a gap this long, and is
/// taken for this long at most. A lone envelope is no wave, and waits for neither.
pub const WAVE_GAP: Duration = Duration::from_micros(20);
pub const WAVE_MAX: Duration = Duration::from_micros(200);
/// The least time between two scans for deadlines.
pub const SWEEP_INTERVAL: Duration = Duration::from_millis(10);
/// A wall clock this far from the monotonic one has stepped.
pub const CLOCK_STEP: Duration = Duration::from_secs(1);
/// How often a node whose log failed tries to open it again.
pub const REOPEN_INTERVAL: Duration = Duration::from_millis(500);
/// How long a shutdown waits for running handlers.
pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
/// How long a shutdown then waits for connected peers' receipts.
pub const SHUTDOWN_LINGER: Duration = Duration::from_secs(2);

/// Strangers' refusals that may be logged at once, and how fast that budget returns: 22 MB a day.
pub const STRANGER_LOG_BYTES: u64 = 4 << 20;
pub const STRANGER_LOG_BYTES_PER_SECOND: u64 = 256;
/// The same for each known peer alone: room to resend a full outbox. Showing standing refills it.
pub const PEER_REFUSAL_BYTES: u64 = 128 << 20;
/// How often the count of strangers' dropped bursts is logged.
pub const STRANGER_SUMMARY_INTERVAL: Duration = Duration::from_secs(60);
/// Connections of strangers that are new or have sent something. The oldest makes way for a new one.
pub const STRANGER_CONNECTIONS_MAX: usize = 512;
/// Further ones of strangers that have only said hello, as workers that wait to be called have.
pub const WAITING_STRANGERS_MAX: usize = 10_000;
/// The QUIC window of those. It is about all that a sender's first round trip can carry.
pub const FIRST_WINDOW_BYTES: usize = 8 << 10;
/// A stranger's QUIC window, and the frame that it may send without queuing behind other strangers.
pub const STRANGER_WINDOW_BYTES: usize = 64 << 10;
/// Handshakes and strangers' frames each get one part in this many of a core.
pub const STRANGER_CPU_SHARE: u32 = 5;
/// All connections but those of waiting strangers.
pub const CONNECTIONS_MAX: usize = 16_384;

/// One stream's QUIC window, and what it may have between the socket and a written receipt.
pub const STREAM_WINDOW_BYTES: usize = 4 << 20;
/// Frames larger than a stream's window that are in memory at once, over all connections.
pub const LARGE_FRAMES_BYTES: usize = 256 << 20;
/// Bursts under one receipt, which bounds the size of an answer.
pub const RECEIPT_BURSTS_MAX: usize = 32;
pub const ANSWER_BYTES_MAX: usize = 16 << 20;

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Also how soon a caller that only waits for a reply notices that its peer has restarted.
pub const KEEP_ALIVE: Duration = Duration::from_secs(2);
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// The first and the longest wait between attempts to reach a peer.
pub const REDIAL_FIRST: Duration = Duration::from_millis(20);
pub const REDIAL_LONGEST: Duration = Duration::from_secs(2);
/// The same where a relay is dialled. Both ends may have to come back to it, one after the other.
pub const RELAY_REDIAL_LONGEST: Duration = Duration::from_secs(1);
/// The keep-alive to a peer that also has a relay, so that a cut is noticed in time to use that.
pub const KEEP_ALIVE_WITH_RELAY: Duration = Duration::from_secs(1);
/// The relays of one node. Each has a connection of its own, and callers try them all.
pub const RELAYS_MAX: usize = 8;
/// After this many attempts, a peer that nobody waits for is dialled more seldom.
pub const QUICK_DIALS: u32 = 8;
/// The longest rest between those attempts, which is how late a peer that returns can get its posts.
pub const DIAL_REST_LONGEST: Duration = Duration::from_secs(30);
/// Each peer that is away makes all rests at least this much longer, which bounds the cost of many.
pub const DIAL_SPACING: Duration = Duration::from_millis(250);

/// How long an issued grant may take to leave with a call, before it gets an entry of its own.
pub const SPOOL_DELAY: Duration = Duration::from_secs(1);

/// A standing grant needs renewing in the last of this many parts of its life. For one of three days or
/// more, that is before a request with the default deadline could outlast it.
pub const RENEWAL_SHARE: u32 = 3;
/// A warning that comes earlier than this is forgotten by the time that it matters.
pub const RENEWAL_NOTICE_MAX: Duration = Duration::from_secs(30 * 24 * 3600);
/// How often a node that opens no task looks whether its standing grants need renewing.
pub const RENEWAL_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// After this long, a standing grant that expired and is no longer used is no cause for an alert.
pub const EXPIRED_STANDING_SHOWN: Duration = Duration::from_secs(24 * 3600);
/// Standing grants that a node watches. Each task that is opened under one looks through them.
pub const STANDING_WATCHED_MAX: usize = 64;

/// How long the audiences of a grant that has expired are told of its revocation. They admit nothing
/// more under it, but a handler may still be running.
pub const EXPIRED_GRANT_TELLING: Duration = Duration::from_secs(60);

/// The pause before a revocation that could not be planned is tried again.
pub const FORWARD_RETRY: Duration = Duration::from_secs(5);

/// Disk that a serving node holds back for endings, and what it holds once it has a file to archive,
/// whose summaries are written before the file goes. Neither is more than this share of the disk.
pub const RESERVE_BYTES: u64 = 2 << 20;
pub const ARCHIVING_RESERVE_BYTES: u64 = 32 << 20;
pub const RESERVE_SHARE: u64 = 8;
/// Admission stops with this much free beside the reserve, or this share of a small disk. It is for
/// the index, the directory's other files, and the first endings.
pub const HEADROOM_BYTES: u64 = 16 << 20;
pub const HEADROOM_SHARE: u64 = 16;
/// A node warns once less is free than both this and this share of its disk.
pub const LOW_DISK_BYTES: u64 = 5 << 30;
pub const LOW_DISK_SHARE: u64 = 5;
/// The least `max_log_size`. The index alone can take a few megabytes.
pub const MAX_LOG_BYTES_MIN: u64 = 32_000_000;
/// A journal file, and the reserve, are each no more than this share of `max_log_size`.
pub const LOG_PART_SHARE: u64 = 16;
/// Trimming begins when this many of those shares are left, and new work waits at the second number.
/// The rest is for endings, the index, and the copy of a file that is being rewritten.
pub const TRIMMING_SHARES: u64 = 4;
pub const WAITING_SHARES: u64 = 2;
/// How long trimming may free nothing before the node says so. Requests in flight end within it.
pub const TRIMMING_PATIENCE: Duration = Duration::from_secs(2);
/// How often it is tried again after that.
pub const TRIMMING_RETRY: Duration = Duration::from_secs(1);
/// How often a busy node, or one that lacks room, looks at its disk and descriptors. An idle one
/// looks too, since another program may fill the disk.
pub const ROOM_INTERVAL: Duration = Duration::from_millis(100);
pub const IDLE_ROOM_INTERVAL: Duration = Duration::from_secs(30);
/// The least time between two events for a shortage that comes and goes.
pub const SHORTAGE_EVENT_INTERVAL: Duration = Duration::from_secs(60);

/// How often each end of a member's link says something.
pub const LINK_BEAT: Duration = Duration::from_millis(500);
/// A member that is silent for this long gets no new work.
pub const MEMBER_QUIET: Duration = Duration::from_millis(1500);
/// How long one that was slow to begin its handlers gets work only if the others have no room.
pub const MEMBER_SLUGGISH: Duration = Duration::from_secs(2);
/// One on the network that is silent for this long is taken for dead.
pub const MEMBER_LEASE: Duration = Duration::from_secs(3);
/// How long one on the network has to come back after its link has closed, or its log has changed
/// hands. It may first have to notice that, which takes it a lease.
pub const MEMBER_RETURN: Duration = Duration::from_secs(6);
/// Both of those for a member in the same directory. Its lock shows its death at once, so this only
/// ends a pause.
pub const LOCAL_MEMBER_LEASE: Duration = Duration::from_secs(30);
/// How long a member has to end a request after it was told to stop.
pub const MEMBER_STOP: Duration = Duration::from_secs(10);
/// How long a member's commands and queries wait while no process has the log.
pub const HOLDER_WAIT: Duration = Duration::from_secs(30);
/// The most entries that are searched for calls which a returning member may have had sent.
pub const UNSURE_ENTRIES_MAX: u64 = 100_000;
/// A remote member's calls that wait, and what it may leave unread.
pub const REMOTE_CALLS: Load = Load { count: 65_536, bytes: 256 << 20 };
pub const REMOTE_UNREAD_MAX: usize = 1 << 20;
/// The handlers of one member, and those that remote ones can bring a service to.
pub const MEMBER_HANDLERS_MAX: usize = 4096;
/// A frame on a link ends with the message that takes it past this size.
pub const LINK_FRAME_BYTES: usize = 1 << 20;
/// One handler's description with its schemas, as JSON. Models' own limits are far lower.
pub const DESCRIPTION_BYTES_MAX: usize = 128 << 10;
/// Capabilities that one peer may describe to one grant. Each is scanned, and may be pinned.
pub const DESCRIBED_MAX: usize = 4096;
/// How long a withheld description waits for a person after it was first seen.
pub const WITHHELD_TTL: Duration = Duration::from_hours(24 * 7);

/// Limits of a relay, and of a node's dealings with one.
#[cfg(feature = "relay")]
pub mod relay {
    use std::time::Duration;

    /// One WebSocket message. It holds the ten datagrams that quinn sends at once, or a hello's grant.
    pub const FRAME_BYTES_MAX: usize = 16 << 10;
    /// What a frame counts for at least against a rate or a queue, so that tiny ones are not free.
    pub const FRAME_COST_MIN: usize = 256;
    /// The head of an HTTP request or response.
    pub const HTTP_HEAD_BYTES_MAX: usize = 16 << 10;
    /// QUIC's least, which every path carries. A connection changes path unnoticed, so it uses no more.
    pub const DATAGRAM_BYTES: usize = 1200;
    /// What may wait to be written to one WebSocket. Further datagrams are dropped, as by a router.
    pub const OUTBOX_BYTES: usize = 2 << 20;
    /// A datagram that has waited this long is dropped too, so that QUIC slows down on a slow link.
    pub const DATAGRAM_WAIT_MAX: Duration = Duration::from_millis(250);
    /// What the system's own queue may hold beyond that.
    pub const UNSENT_BYTES: u32 = 128 << 10;
    /// Frames that wait for a node's QUIC endpoint: a few streams' windows, if they are full ones.
    pub const INBOX_FRAMES: usize = 1024;

    /// From a client's connecting to its being admitted, at the relay.
    pub const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
    /// Connections that have not been admitted yet. The oldest of the busiest address makes way.
    pub const GREETING_MAX: usize = 2048;
    /// Callers for whom no node has vouched. The oldest of the node that has most makes way.
    pub const GUESTS_MAX: usize = 4096;
    /// Each of those two kinds gets at most one in this many of the relay's descriptors.
    pub const STRANGERS_DESCRIPTOR_SHARE: u64 = 4;
    /// What one guest may send in a second, and all guests of one node. A first request needs little.
    pub const GUEST_BYTES_PER_SECOND: u64 = 128 << 10;
    pub const GUESTS_BYTES_PER_SECOND: u64 = 4 << 20;
    /// A guest's first bytes, enough for a handshake and a request, wait for no other guest.
    pub const GUEST_FIRST_BYTES: usize = 16 << 10;
    /// The default for any other connection. It is about what one core forwards.
    pub const BYTES_PER_SECOND: u64 = 250_000_000;
    /// The default for the callers and grant holders that count against one key.
    pub const CONNECTIONS_PER_KEY: usize = 8192;
    /// What all callers together may have waiting for one node. They take turns for it.
    pub const HOST_QUEUE_BYTES: usize = 256 << 10;
    /// What may always wait for a caller. Beyond it, those that are vouched for share the second.
    pub const CALLER_QUEUE_BYTES: usize = 16 << 10;
    pub const SHARED_QUEUE_BYTES: usize = 64 << 20;
    /// A client that takes no byte for this long is cut off, and so is one that says nothing.
    pub const WRITE_STALL: Duration = Duration::from_secs(10);
    pub const CLIENT_SILENCE: Duration = Duration::from_secs(30);
    /// How soon a renewed certificate is used.
    pub const CERTIFICATE_INTERVAL: Duration = Duration::from_secs(10);

    /// A node pings a relay that has been quiet this long: while it has connections there, and else.
    pub const QUIET_IN_USE: Duration = Duration::from_millis(750);
    pub const QUIET_IDLE: Duration = Duration::from_secs(5);
    /// After this long and two round trips with no answer, it opens another link beside the silent one.
    pub const PING_TIMEOUT: Duration = Duration::from_millis(400);
    /// Two processes with one key take a relay from each other no more often than this.
    pub const DISPLACED_PAUSE: Duration = Duration::from_secs(5);
    /// A node that the relay has refused asks again this often. Someone must act first.
    pub const REFUSED_PAUSE: Duration = Duration::from_secs(2);

    /// The addresses of a peer's that are probed: those that it names, and those that its probes
    /// came from, each up to this many.
    pub const CANDIDATES_MAX: usize = 4;
    /// The time between probes of a direct path in use, and for the first part of a search.
    pub const PROBE_INTERVAL: Duration = Duration::from_millis(150);
    pub const EAGER_SEARCH: Duration = Duration::from_secs(3);
    /// The time between later rounds, which is how late a path that opens is found.
    pub const SEARCH_INTERVAL: Duration = Duration::from_secs(3);
    /// A direct path is given up when its probes have had no answer for this long and two round trips.
    pub const PATH_SILENCE: Duration = Duration::from_millis(500);
}
