//! Every limit of the protocol, with its reason. `docs/protocol.md` lists them.

use std::time::Duration;

/// What leads every signed statement. Extensions add to a format without changing it.
pub const VERSION: u64 = 1;

/// The rules by which this release judges. A log says where they begin to apply.
pub const RULES: u64 = 2;

/// Extensions of one record.
pub const EXTENSIONS_MAX: usize = 32;

/// A payload is held in memory whole while it is hashed, logged and handled.
pub const PAYLOAD_BYTES_MAX: usize = 64 << 20;

/// A burst without its payloads. Caps the parsing that comes before any signature check.
pub const BURST_BYTES_MAX: usize = 4 << 20;

/// A burst's payloads with their salts: one payload of the largest size, after a full burst.
pub const SECTION_BYTES_MAX: usize = PAYLOAD_BYTES_MAX + (2 << 20);

/// A sender closes a burst at this size, so that the receiver works on one while the next travels.
pub const BURST_FILL_BYTES: usize = 1 << 20;

/// Envelopes under one seal. A round number, so that position 17003 reads as entry 17, envelope 3.
pub const BURST_ENVELOPES_MAX: usize = 1000;

/// Bursts under one signature on their endings, which bounds the size of an answer.
pub const ENDINGS_BURSTS_MAX: usize = 256;

/// Grants under one seal.
pub const SEAL_GRANTS_MAX: usize = 4096;

/// Caps the signature checks that one chain can cost.
pub const CHAIN_LINKS_MAX: usize = 16;

/// One grant's signed body.
pub const GRANT_BYTES_MAX: usize = 16 << 10;

/// Rules in one grant, and approvers in one rule.
pub const GRANT_RULES_MAX: usize = 256;

/// Regexes and globs in one grant, and in all the grants of one burst. A dozen bytes of one can take
/// a millisecond to compile.
pub const GRANT_MATCHERS_MAX: usize = 16;
pub const BURST_MATCHERS_MAX: usize = 1024;

/// Salts that go with a grant, or with all that an envelope delegates. They are not signed, and a
/// holder may have to try each on its payload.
pub const GRANT_SALTS_MAX: usize = 256;

/// Grants delegated with one envelope, and approvals attached to it.
pub const ATTACHED_GRANTS_MAX: usize = 64;

/// A capability, a pattern, an idempotency key, a principal or a `traceparent`.
pub const NAME_BYTES_MAX: usize = 256;

/// Nesting in a structured value. Keeps recursion off the end of the stack.
pub const VALUE_DEPTH_MAX: usize = 64;

/// Items in a structured value. One encoded byte can become a 32-byte item in memory.
pub const VALUE_ITEMS_MAX: usize = 1 << 23;

/// Conditions in one rule. Each can cost one walk over the payload.
pub const RULE_CONDITIONS_MAX: usize = 64;

/// Keys and `[]` in one field. Each can cost one more walk over what lies below it.
pub const FIELD_SEGMENTS_MAX: usize = 8;

/// Comparing and matching for one rule and one message, in bytes and items. Replaces a time-out.
pub const CONSTRAINT_STEPS_MAX: usize = 1 << 24;

/// The text of a regex or glob. Caps the parsing that comes before its size is known.
pub const REGEX_SOURCE_BYTES_MAX: usize = 1024;

/// One automaton of a regex or glob, which stays in memory with its grant. Fits `.{1,255}`.
pub const REGEX_COMPILED_BYTES_MAX: usize = 512 << 10;

/// How far ahead of the receiver's clock a grant or an envelope may start. Expiry has no tolerance.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(30);

/// The furthest deadline that a request may carry, so that nothing stays queued for ever.
pub const DEADLINE_AHEAD_MAX: Duration = Duration::from_secs(30 * 24 * 3600);

/// How long past its deadline a sender remembers an unsettled envelope, in case the peer returns.
pub const UNSETTLED_AGE_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

/// Signatures in a signed note. C2SP asks for a limit, and that it be at least 16.
pub const NOTE_SIGNATURES_MAX: usize = 100;

/// How many of a task's oldest entries, and of its newest, are read to see whether a revocation ends it.
pub const TASK_SEARCH_ENTRIES: usize = 32;
/// Such searches for one burst that shows no standing.
pub const STRANGER_TASK_SEARCHES_MAX: usize = 4;

/// How long past its request's deadline a reply is kept for a caller that is away.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// How long a peer is dialled for a revocation that holds without it.
pub const REVOCATION_DIALLING: Duration = Duration::from_secs(60);

/// Revoked targets that are held in memory. Older ones are looked up in the index.
pub const RECENT_REVOCATIONS_MAX: usize = 1024;

/// How long requests wait for another member after the last one that served them has gone. A remote
/// one's are awaited until its grant ends.
pub const OFFER_OUTLASTS_MEMBER: Duration = Duration::from_secs(60);

/// The grants of one envelope. It may be the last of a burst that is nearly full, and the whole must
/// still be accepted.
pub const ATTACHED_BYTES_MAX: usize = BURST_BYTES_MAX / 2 - BURST_FILL_BYTES;

/// Of a task's name that a log keeps, and of the reason for a failure. A usual traceback fits.
pub const NOTE_BYTES_MAX: usize = 16 << 10;
