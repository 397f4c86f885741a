//! Pages for a browser on this machine, behind a token.
//!
//! This is the server, with the files that pages share. `frame.js` is the frame of a page on which a
//! person answers things, and knows nothing of what they are.

mod http;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::output;
use crate::serve::Stop;

/// A file's name and text. It holds no data, so it needs no token.
pub type Asset = (&'static str, &'static str);

macro_rules! assets {
    ($folder:literal: $($name:literal),+) => {
        &[$(($name, include_str!(concat!($folder, $name)))),+]
    };
}
pub(crate) use assets;

/// Does what a POST to a path asks, with its JSON body.
pub type Action<S> = fn(&S, &str, Value) -> Result<Option<Value>>;

/// One page. Its answers may block, and are `None` for a path that it does not have.
pub trait Site: Send + Sync + Sized + 'static {
    /// The command that prints its address.
    const COMMAND: &str;
    const ASSETS: &[Asset];
    /// Without one, the page is read-only.
    const POST: Option<Action<Self>> = None;

    fn get(&self, path: &str, query: Option<&str>) -> Result<Option<Value>>;
}

#[derive(clap::Args)]
pub struct Port {
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
}

impl Port {
    /// Serves until the command is stopped. The token is only ever in memory and on stdout.
    pub async fn serve(&self, site: Arc<impl Site>) -> Result<()> {
        let port = self.port.unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener
            .with_context(|| format!("cannot listen on port {port}; try without --port"))?;
        let token = URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>());
        let mut stop = Stop::watch()?;
        output::line(format_args!("http://{}/#token={token}", listener.local_addr()?))?;
        output::note("Open that address in a browser. Ctrl-C stops the page.");
        tokio::select! {
            never = http::serve(listener, &token, site) => match never {},
            () = stop.asked() => Ok(()),
        }
    }
}
