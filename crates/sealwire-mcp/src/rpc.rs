//! JSON-RPC messages. A message is read one level deep, and what lies below stays text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::limits::QUEUE_MESSAGES_MAX;

pub const VERSION: &str = "2026-07-28";

/// Keys of `_meta`.
pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
pub const HEADER_MISMATCH: i64 = -32020;
pub const MISSING_CAPABILITY: i64 = -32021;
pub const UNSUPPORTED_VERSION: i64 = -32022;

pub type Object = serde_json::Map<String, Value>;
/// An object whose values stay text.
pub type Fields<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;
/// A result as JSON text, or an error.
pub type Answer = Result<String, Fault>;
/// Takes messages on their way to a client, each as one line of JSON.
pub type Outlet = mpsc::Sender<String>;

pub fn outlet() -> (Outlet, mpsc::Receiver<String>) {
    mpsc::channel(QUEUE_MESSAGES_MAX)
}

#[derive(Deserialize)]
pub struct Message<'a> {
    #[serde(borrow)]
    pub jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present")]
    pub id: Option<&'a RawValue>,
    pub method: Option<String>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    pub error: Option<Fault>,
}

/// Tells `null` from absence.
fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

impl<'a> Message<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Fault> {
        if text.trim_start().starts_with('[') {
            return Err(Fault::new(INVALID_REQUEST, "send one message at a time, not a batch"));
        }
        serde_json::from_str(text).map_err(|error| {
            Fault::new(if error.is_data() { INVALID_REQUEST } else { PARSE_ERROR }, error)
        })
    }

    pub fn params(&self) -> Object {
        self.params.and_then(|params| serde_json::from_str(params.get()).ok()).unwrap_or_default()
    }

    /// What a response says.
    pub fn answer(self) -> Answer {
        match (self.error, self.result) {
            (None, Some(result)) => Ok(result.get().into()),
            (error, _) => Err(error.unwrap_or_else(|| Fault::internal("a response has no result"))),
        }
    }
}

/// A JSON-RPC error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub code: i64,
    #[serde(default)]
    pub message: String,
    #[serde(flatten)]
    pub rest: Object,
}

impl Fault {
    pub fn new(code: i64, message: impl Display) -> Self {
        Self { code, message: message.to_string(), rest: Object::new() }
    }

    pub fn params(message: impl Display) -> Self {
        Self::new(INVALID_PARAMS, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(INTERNAL_ERROR, message)
    }

    pub fn with_data(mut self, data: Value) -> Self {
        self.rest.insert("data".into(), data);
        self
    }
}

impl From<sealwire::Error> for Fault {
    fn from(error: sealwire::Error) -> Self {
        Self::internal(error)
    }
}

pub fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("all keys are text")
}

/// `id` is JSON text.
pub fn response(id: &str, answer: &Answer) -> String {
    match answer {
        Ok(result) => [r#"{"jsonrpc":"2.0","id":"#, id, r#","result":"#, result, "}"].concat(),
        Err(fault) => format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{}}}"#, text(fault)),
    }
}

pub fn request(id: u64, method: &str, params: &impl Serialize) -> String {
    let method = text(&method);
    let params = text(params);
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{method},"params":{params}}}"#)
}

pub fn notification(method: &str, params: &impl Serialize) -> String {
    let method = text(&method);
    let params = text(params);
    format!(r#"{{"jsonrpc":"2.0","method":{method},"params":{params}}}"#)
}

/// The result of a tool that did not do its work.
pub fn tool_error(text: &str) -> String {
    json!({"resultType": "complete", "isError": true, "content": [{"type": "text", "text": text}]})
        .to_string()
}

/// How the gateway names itself to clients, and the host to servers.
pub fn implementation() -> Value {
    json!({"name": "sealwire", "version": env!("CARGO_PKG_VERSION")})
}

/// One entry of a request's `_meta`, or null.
pub fn meta<'a>(params: &'a Object, key: &str) -> &'a Value {
    params.get("_meta").map_or(&Value::Null, |meta| &meta[key])
}

/// A request's `_meta`, made if need be.
pub fn meta_mut(params: &mut Object) -> &mut Object {
    let meta = params.entry("_meta").or_insert(Value::Null);
    if !meta.is_object() {
        *meta = json!({});
    }
    meta.as_object_mut().expect("it was made an object")
}

/// The rank of a log level, least severe first.
pub fn severity(level: &Value) -> Option<usize> {
    let levels = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];
    levels.iter().position(|known| level == known)
}

/// The next line, or `None` at the end. A line over `limit` is skipped, and is `InvalidData`, as is
/// one that is not UTF-8.
pub async fn read_line(
    from: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    let mut parts = 0;
    while parts == 0 || (line.len() > limit && !line.ends_with(b"\n")) {
        line.clear();
        (&mut *from).take(limit as u64 + 1).read_until(b'\n', &mut line).await?;
        parts += 1;
    }
    let unfit = |why: String| io::Error::new(io::ErrorKind::InvalidData, why);
    if parts > 1 {
        return Err(unfit(format!("a message is over {} MiB", limit >> 20)));
    }
    let line = String::from_utf8(line).map_err(|_| unfit("a message is not UTF-8".into()))?;
    Ok(Some(line).filter(|line| !line.is_empty()))
}

/// Writes lines until their senders are gone. All that is waiting goes in one write.
pub async fn write_lines(
    mut lines: mpsc::Receiver<String>,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    while let Some(mut batch) = lines.recv().await {
        batch.push('\n');
        while batch.len() < 1 << 16
            && let Ok(line) = lines.try_recv()
        {
            batch.extend([&line, "\n"]);
        }
        to.write_all(batch.as_bytes()).await?;
        to.flush().await?;
    }
    Ok(())
}

/// A task that ends when this is dropped.
pub struct Owned(tokio::task::AbortHandle);

impl Owned {
    pub fn spawn(work: impl Future<Output: Send> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.abort();
    }
}
