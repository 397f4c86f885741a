//! MCP's stdio transport: one message a line.

use std::io::ErrorKind;
use std::sync::Arc;

use tokio::io::AsyncBufRead;
use tokio::time::{Instant, sleep};

use super::{Asked, InFlight, Incoming};
use crate::Gateway;
use crate::gateway::conversation::Conversation;
use crate::limits::{EXIT_TIMEOUT, REQUEST_BYTES_MAX};
use crate::old_era::batch::{self, Batch};
use crate::old_era::client::Session;
use crate::rpc::{self, Fault, Outlet};

struct Connection {
    gateway: Gateway,
    principal: Arc<str>,
    /// Begun by its first request.
    conversation: Option<Arc<Conversation>>,
    out: Outlet,
    running: InFlight,
    /// Set by an old-era client's handshake.
    session: Option<Arc<Session>>,
}

/// Serves one client as `principal` until `input` ends, and then cancels what is still running.
pub async fn serve_lines(
    gateway: Gateway,
    principal: &str,
    mut input: impl AsyncBufRead + Unpin,
    out: Outlet,
) {
    let mut client = Connection {
        gateway,
        principal: principal.into(),
        conversation: None,
        out,
        running: InFlight::default(),
        session: None,
    };
    loop {
        let heard = match rpc::read_line(&mut input, REQUEST_BYTES_MAX).await {
            Ok(Some(line)) if line.trim().is_empty() => continue,
            Ok(Some(line)) => client.handle_line(line.trim_start_matches('\u{feff}')).await,
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(("null".into(), Fault::new(rpc::PARSE_ERROR, error)))
            }
            _ => break,
        };
        if let Err((id, fault)) = heard {
            client.out.send(rpc::response(&id, &Err(fault))).await.ok();
        }
    }
    // A script may close its input straight after its last request.
    let ended = Instant::now();
    while !client.running.is_empty() && ended.elapsed() < 2 * EXIT_TIMEOUT {
        sleep(EXIT_TIMEOUT / 50).await;
    }
}

impl Connection {
    async fn handle_line(&mut self, line: &str) -> Result<(), (String, Fault)> {
        // What is wrong with the files is said in the answer to a request.
        self.gateway.view().ok();
        if let Some(session) = self.session.as_ref().filter(|_| batch::is_batch(line)) {
            let batch = Batch::parse(session, line).map_err(|fault| ("null".into(), fault))?;
            batch.start(session, &self.running, self.out.clone());
            return Ok(());
        }
        match Incoming::parse(line)? {
            Incoming::Notification(method, params) => {
                self.running.handle_notification(&method, &params)
            }
            Incoming::Response(id, answer) => {
                if let Some(session) = &self.session {
                    session.answered(&id, answer);
                }
            }
            Incoming::Request(asked) => {
                let id = asked.id.clone();
                self.start(asked).await.map_err(|fault| (id, fault))?;
            }
        }
        Ok(())
    }

    async fn start(&mut self, asked: Asked) -> Result<(), Fault> {
        let id = asked.id.clone();
        let out = self.out.clone();
        if asked.version().is_none() {
            if Session::is_opened_by(&asked) {
                let (session, result) =
                    Session::open(&self.gateway, &self.principal, &asked.params).await?;
                self.conversation = Some(session.conversation.clone());
                out.send(rpc::response(&id, &Ok(result))).await.ok();
                self.session.insert(session).listen_on(out);
                return Ok(());
            } else if let Some(session) = self.session.clone() {
                return self.running.start(id, out.clone(), session.handle(asked, out));
            } else if Session::is_ping(&asked) {
                out.send(rpc::response(&id, &Ok("{}".into()))).await.ok();
                return Ok(());
            }
        }
        asked.check_meta()?;
        let gateway = self.gateway.clone();
        let mut request = asked.check_version(self.principal.clone())?;
        if self.conversation.is_none() {
            let client = rpc::meta(&request.params, rpc::CLIENT_INFO);
            self.conversation = Some(gateway.converse(&self.principal, Some(client)).await?);
        }
        request.conversation = self.conversation.clone();
        self.running.start(id, out.clone(), async move { gateway.handle(request, &out).await })
    }
}
