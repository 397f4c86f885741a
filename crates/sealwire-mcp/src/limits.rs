//! The gateway's limits, each with its reason. `docs/mcp-compatibility.md` lists them.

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
/// Marked results that are shown beside them.
pub const RECENT_MARKS_MAX: usize = 10;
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
/// How long a client's request over HTTP goes without a byte, before its response becomes a stream.
pub const STREAM_AFTER: Duration = Duration::from_secs(5);
/// Redirects of one request, so that a loop ends.
pub const REDIRECTS_MAX: usize = 5;
/// Repeats of a request that is not a call, and failures in a row to resume a stream.
pub const RETRIES_MAX: u32 = 3;
/// The longest `Retry-After` that is waited for. It leaves time for the answer.
pub const RETRY_AFTER_MAX: Duration = Duration::from_secs(30);
/// The least wait before a stream is resumed, whatever its server asks for.
pub const POLL_SHORTEST: Duration = Duration::from_millis(50);
/// Pages in a row that hold nothing, after which a list has ended whatever its cursor says.
pub const EMPTY_PAGES_MAX: usize = 32;
/// Links to unlisted resources that are remembered, for each principal and each server.
pub const LINKS_MAX: usize = 4096;
pub const LINK_BYTES_MAX: usize = 4096;
/// A tool's name as clients see it. Models' APIs refuse a whole request that has a longer one.
pub const NAME_CHARS_MAX: usize = 64;
/// Keeps proxies from closing a quiet stream.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// How long a person has to sign in to a server.
pub const LOGIN_TIMEOUT: Duration = Duration::from_mins(10);
/// One request to an authorization server, or for metadata or keys.
pub const OAUTH_TIMEOUT: Duration = Duration::from_secs(30);
/// One answer to such a request.
pub const OAUTH_BYTES_MAX: usize = 1 << 20;
/// Scopes that a server can have a sign-in ask for.
pub const SCOPES_MAX: usize = 256;
/// How long before its expiry an access token is renewed, or halfway if that is later.
pub const RENEW_AHEAD: Duration = Duration::from_secs(60);
/// How long a token that was refused when new is not renewed again.
pub const RENEW_PAUSE: Duration = Duration::from_secs(30);
/// How far an identity provider's clock may be ahead.
pub const JWT_CLOCK_SKEW: Duration = Duration::from_secs(60);
/// How long a key that its provider has withdrawn is still accepted, and how long while the provider
/// cannot be reached.
pub const KEYS_FRESH: Duration = Duration::from_mins(5);
pub const KEYS_STALE: Duration = Duration::from_hours(1);
/// The least time between two requests for a provider's keys.
pub const KEYS_PAUSE: Duration = Duration::from_secs(1);
