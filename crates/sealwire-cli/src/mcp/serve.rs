//! `sealwire mcp serve`

use std::io::{self, BufRead, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use sealwire_mcp::config::LOCAL;
use tokio::net::TcpListener;

use super::attach::{Hello, NOTICE, attach};
use crate::{Setting, exit, input, output};

/// Be the one MCP server that a client needs, on stdio or over HTTP
///
/// Any number of clients may run this at once. They share one gateway, which ends with the last.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d ~/sealwire mcp serve
  sealwire -d gateway mcp serve --http 127.0.0.1:7480")]
pub struct Serve {
    /// Serve Streamable HTTP at http://ADDR/mcp. Callers need a token from `mcp token`, or a JWT
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Let HTTP callers in without a token. Then every program and user on this machine can call
    #[arg(long, requires = "http")]
    no_token: bool,
    /// Who the stdio client is, or each HTTP caller without a token [default: local]
    #[arg(long, value_name = "NAME", value_parser = input::Name::new())]
    principal: Option<String>,
}

impl Serve {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        if self.http.is_some() && self.principal.is_some() && !self.no_token {
            return Err(exit::usage(
                "over HTTP a caller's token says who it is; --principal needs --no-token",
            ));
        }
        let principal = self.principal.unwrap_or(LOCAL.into());
        let Some(address) = self.http else { return relay(setting, principal) };
        let listener = TcpListener::bind(&address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        let is_local = listener.local_addr()?.ip().is_loopback();
        if self.no_token && !is_local {
            return Err(exit::usage(
                "--no-token is only for a loopback address, such as 127.0.0.1",
            ));
        }
        let config = super::files(setting)?.config()?;
        let has_tokens = config.principals.values().any(|one| one.token_sha256.is_some());
        if !has_tokens && config.jwt.is_none() && !self.no_token {
            output::note(
                "nobody can call yet; make a token with `sealwire mcp token NAME --allow PATTERN`",
            );
        }
        super::keep::run(setting, Some((listener, self.no_token.then_some(principal)))).await
    }
}

/// Joins stdin and stdout to the gateway, and puts its notices on stderr.
fn relay(setting: &Setting, principal: String) -> Result<()> {
    let client = sealwire_mcp::Client::current(sealwire_mcp::Role::Client);
    let (mut gateway, ()) = attach(setting, &Hello::Serve { principal, client })?;
    let mut to_gateway = gateway.get_ref().try_clone()?;
    let has_left = Arc::new(AtomicBool::new(false));
    let left = has_left.clone();
    std::thread::spawn(move || {
        // Not `io::copy`, whose `splice` keeps the client's pipe locked while it waits.
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer)
            && to_gateway.write_all(&buffer[..length]).is_ok()
        {}
        left.store(true, Ordering::Release);
        to_gateway.shutdown(Shutdown::Write)
    });
    let mut line = String::new();
    while gateway.read_line(&mut line).is_ok() && line.ends_with('\n') {
        match line.strip_prefix(NOTICE) {
            Some(notice) => {
                output::note(format_args!("sealwire: {}", serde_json::from_str::<String>(notice)?))
            }
            None => output::bytes(line.as_bytes())?,
        }
        line.clear();
    }
    ensure!(
        has_left.load(Ordering::Acquire),
        "the gateway has ended; calls that were running are not sent again"
    );
    Ok(())
}
