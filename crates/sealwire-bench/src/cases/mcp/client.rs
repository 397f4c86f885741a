//! A small client of MCP 2025-11-25, the newest version that `mcp-proxy` speaks by default.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{HeaderMap, Request, Uri};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::echo::VERSION;

const SESSION: &str = "mcp-session-id";

/// One session, with a kept connection for each call in flight.
pub struct Client {
    url: Uri,
    headers: HeaderMap,
    idle: RefCell<Vec<SendRequest<Full<Bytes>>>>,
    last_id: Cell<u64>,
}

impl Client {
    pub async fn connect(url: &str, token: Option<&str>) -> Result<Self> {
        let (url, mut headers) = (url.parse::<Uri>()?, HeaderMap::new());
        headers.insert(HOST, url.authority().context("the URL has no host")?.as_str().parse()?);
        headers.insert(CONTENT_TYPE, "application/json".parse()?);
        headers.insert(ACCEPT, "application/json, text/event-stream".parse()?);
        if let Some(token) = token {
            headers.insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
        }
        let mut client = Self { url, headers, idle: RefCell::default(), last_id: Cell::new(0) };
        let info = json!({"name": "sealwire-bench", "version": "1"});
        let hello = json!({"protocolVersion": VERSION, "capabilities": {}, "clientInfo": info});
        let hello = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello});
        if let Some(session) = client.post(hello.to_string()).await?.0.remove(SESSION) {
            client.headers.insert(SESSION, session);
        }
        client.headers.insert("mcp-protocol-version", VERSION.parse()?);
        client.post(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.into()).await?;
        Ok(client)
    }

    /// Fails unless `text` comes back. Neither it nor `tool` may need escaping.
    pub async fn echo(&self, tool: &str, text: &str) -> Result<()> {
        let id = self.last_id.replace(self.last_id.get() + 1) + 1;
        let params = format!(r#"{{"name":"{tool}","arguments":{{"text":"{text}"}}}}"#);
        let call =
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#);
        let response: Value = serde_json::from_slice(&self.post(call).await?.1)?;
        let is_echo = response["id"] == id && response["result"]["content"][0]["text"] == text;
        ensure!(is_echo, "{tool} answered {response}");
        Ok(())
    }

    async fn post(&self, message: String) -> Result<(HeaderMap, Bytes)> {
        let idle = self.idle.borrow_mut().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.dial().await?,
        };
        let mut request = Request::post(self.url.path()).body(message.into())?;
        *request.headers_mut() = self.headers.clone();
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{} answered {}: {body:?}", self.url, head.status);
        self.idle.borrow_mut().push(connection);
        Ok((head.headers, body))
    }

    async fn dial(&self) -> Result<SendRequest<Full<Bytes>>> {
        let socket = TcpStream::connect(self.headers[HOST].to_str()?).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}
