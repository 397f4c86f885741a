//! `sealwire audit ui`: a read-only page over many logs.

mod api;
mod envelopes;
mod http;
mod integrity;
mod logs;
mod refusals;

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tokio::net::TcpListener;

use super::sources::Sources;
use crate::serve::Stop;
use crate::{Setting, output};

/// Serve a read-only page with the logs' envelopes, traces, grants, refusals and integrity
///
/// It listens on this machine only, and prints the address to open. That holds a token, which is new
/// each time and lets whoever has it read the logs, without their payloads.
#[derive(clap::Args)]
#[command(mut_arg("under", |arg| arg.visible_alias("grant")), after_help = "\
Example:
  sealwire audit ui ./alice ./worker tools.export")]
pub struct Ui {
    #[command(flatten)]
    sources: Sources,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
}

impl Ui {
    pub fn run(self, setting: &Setting) -> Result<()> {
        // Threads may still be reading when it is stopped, so their indexes are removed from here.
        let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
        tempfile::env::override_temp_dir(scratch.path()).ok();
        let opened = self.sources.open(setting)?;
        tokio::runtime::Handle::current().block_on(async {
            let port = self.port.unwrap_or(0);
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
            let listener = listener
                .with_context(|| format!("cannot listen on port {port}; try without --port"))?;
            let token = URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>());
            let mut stop = Stop::watch()?;
            output::line(format_args!("http://{}/#token={token}", listener.local_addr()?))?;
            output::note("Open that address in a browser. Ctrl-C stops the page.");
            tokio::select! {
                never = http::serve(listener, &token, api::Api::start(opened)) => match never {},
                () = stop.asked() => Ok(()),
            }
        })
    }
}
