//! An MCP server with one tool, which returns its text. It does as little as a server can.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::net::TcpListener;

use crate::harness::child::{Parent, Role};

pub const VERSION: &str = "2025-11-25";
/// Makes this program the server on stdio. It is no role, since a role's stdin is its parent's.
pub const STDIO_FLAG: &str = "--mcp-echo";
pub const HTTP: Role = Role { name: "mcp-echo", run: |parent| Box::pin(serve_http(parent)) };

const TOOLS: &str = concat!(
    r#"{"tools":[{"name":"echo","description":"Returns its text.","inputSchema":"#,
    r#"{"type":"object","properties":{"text":{"type":"string"}},"required":["text"]}}]}"#
);

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: String,
    params: Option<Params>,
}

#[derive(Deserialize)]
struct Params {
    arguments: Option<Arguments>,
}

#[derive(Deserialize)]
struct Arguments {
    text: Box<RawValue>,
}

/// A notification has none.
fn response(message: &[u8]) -> Result<Option<String>> {
    let Message { id: Some(id), method, params } = serde_json::from_slice(message)? else {
        return Ok(None);
    };
    let (key, value) = match (method.as_str(), params.and_then(|params| params.arguments)) {
        ("tools/call", Some(Arguments { text })) => {
            ("result", format!(r#"{{"content":[{{"type":"text","text":{text}}}]}}"#))
        }
        ("tools/list", _) => ("result", TOOLS.into()),
        ("ping", _) => ("result", "{}".into()),
        ("initialize", _) => {
            let (can, info) = (json!({"tools": {}}), json!({"name": "echo", "version": "1"}));
            let hello =
                json!({"protocolVersion": VERSION, "capabilities": can, "serverInfo": info});
            ("result", hello.to_string())
        }
        _ => ("error", r#"{"code":-32601,"message":"method not found"}"#.into()),
    };
    Ok(Some(format!(r#"{{"jsonrpc":"2.0","id":{id},"{key}":{value}}}"#)))
}

/// Requests that arrive together are answered in one write.
pub fn serve_stdio() -> Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, io::stdin());
    let (mut output, mut line) = (BufWriter::with_capacity(64 << 10, io::stdout()), Vec::new());
    while input.read_until(b'\n', &mut line)? > 0 {
        if let Some(response) = response(&line)? {
            writeln!(output, "{response}")?;
        }
        if input.buffer().is_empty() {
            output.flush()?;
        }
        line.clear();
    }
    Ok(())
}

/// Tells its parent its address.
async fn serve_http(parent: Parent) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    parent.tell(&listener.local_addr()?)?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(post)),
        );
    }
}

async fn post(request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let head = Response::builder();
    if request.method() != Method::POST {
        return Ok(head.status(StatusCode::METHOD_NOT_ALLOWED).body(Full::default())?);
    }
    Ok(match response(&request.collect().await?.to_bytes())? {
        Some(body) => head.header(CONTENT_TYPE, "application/json").body(body.into())?,
        None => head.status(StatusCode::ACCEPTED).body(Full::default())?,
    })
}
