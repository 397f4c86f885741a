//! The gateway's limits, each with its reason. `docs/mcp.md` lists them.

use std::time::Duration;

/// One message from a client. Room for an image in base64.
pub const REQUEST_BYTES_MAX: usize = 16 << 20;
/// One text among a call's arguments.
pub const TEXT_BYTES_MAX: usize = 8 << 20;
/// Arguments that a form is asked to show. They are never cut, so more is refused.
pub const FORM_BYTES_MAX: usize = 256 << 10;
/// One message from a server, and all pages of one list. Half of what an envelope carries.
pub const RESPONSE_BYTES_MAX: usize = 32 << 20;
/// Pages of one list, so that a cursor that loops ends.
pub const PAGES_MAX: usize = 1000;
/// Messages that wait for one slow reader. A server's further notifications are dropped.
pub const QUEUE_MESSAGES_MAX: usize = 1024;
/// Requests of one stdio client or session at once, and resources in one subscription.
pub const REQUESTS_AT_ONCE: usize = 1024;
/// Sessions of old-era HTTP clients, for each principal. The longest idle makes way.
pub const SESSIONS_MAX: usize = 256;
/// Calls of one principal that wait for `mcp confirm`. The oldest makes way.
pub const WAITING_MAX: usize = 64;
/// What is shown of the name that a client gives itself.
pub const CLIENT_NAME_CHARACTERS_MAX: usize = 60;
/// Recent calls on the page, and the log entries that they are looked for in.
pub const RECENT_CALLS_MAX: usize = 100;
pub const RECENT_ENTRIES_MAX: u64 = 2000;
/// Questions that an old-era client is asked for one request, so that a server cannot loop.
pub const ROUNDS_MAX: usize = 32;

/// How long one call may run, and a subscription before it is renewed.
pub const CALL_TIMEOUT: Duration = Duration::from_hours(1);
/// How long a person has to answer a question, unless `answer_within` says otherwise.
pub const ANSWER_WITHIN: Duration = Duration::from_mins(10);
pub const ANSWER_WITHIN_MAX: Duration = Duration::from_hours(24);
/// How long a claimed nonce is remembered: far longer than it can be presented or be on its way.
pub const NONCE_TTL: Duration = Duration::from_hours(24 * 30);
/// How long a server has to start, or to answer a list. `npx` may have to download it first.
pub const SERVER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a client's list waits for a slow server. It is told when that server is ready.
pub const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// Silence after which a server is taken to be of the old era.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a host on another machine has to accept a connection.
pub const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a server has to exit by itself, and again after SIGTERM.
pub const EXIT_TIMEOUT: Duration = Duration::from_millis(500);
/// The first and the longest wait before a server that is down is tried again.
pub const RETRY_FIRST: Duration = Duration::from_millis(500);
pub const RETRY_LONGEST: Duration = Duration::from_secs(60);
/// How soon an idle gateway notices that its files have changed. A request notices at once.
pub const FILE_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The least time between two reports of one server's changes, each of which is logged.
pub const CHANGE_INTERVAL: Duration = Duration::from_millis(100);
/// Keeps proxies from closing a quiet stream.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);
