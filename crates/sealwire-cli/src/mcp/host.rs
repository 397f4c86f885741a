//! `sealwire mcp host`

use anyhow::Result;
use sealwire::internal::{NodeBuilderExt, NodeOptions};

use crate::serve::{Stop, announce_relays};
use crate::{Setting, exit, output};

/// Run the servers of mcp.toml for gateways on other machines
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  sealwire -d tools mcp import .mcp.json
  sealwire -d tools trust add GATEWAY_ID 'notes.*'
  sealwire -d tools mcp host --listen 0.0.0.0:7401")]
pub struct Host {
    /// The UDP address to listen on [default: that of sealwire.toml]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Be reachable as ID@URL through this relay, beside those of sealwire.toml
    #[arg(long, value_name = "URL")]
    relay: Vec<String>,
}

impl Host {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let directory = setting.directory()?;
        let host = super::keep::host(setting, sealwire_mcp::Role::Service)?;
        let config = directory.config()?;
        if self.listen.is_none()
            && config.listen.is_none()
            && self.relay.is_empty()
            && config.relays().is_empty()
        {
            return Err(exit::usage(
                "say where to listen, as in --listen 0.0.0.0:7401, or give a --relay",
            ));
        }
        let options =
            NodeOptions { listen: self.listen, relay: self.relay, ..NodeOptions::default() };
        if config.trust.is_empty() {
            output::note("no gateway can call yet; run `sealwire trust add GATEWAY_ID 'SERVER.*'`");
        }
        host.notices().await.iter().for_each(output::note);
        super::files(setting)?.mask_keys(&directory)?;
        let mut stop = Stop::watch()?;
        let node = host.install(directory.node().with_options(options).alone()).start().await?;
        node.address().map(|address| output::line(format_args!("listening on {address}")).ok());
        let announcing = announce_relays(&node);
        stop.asked().await;
        drop(announcing);
        host.stop().await;
        Ok(node.shutdown().await?)
    }
}
