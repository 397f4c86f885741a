//! `sealwire mcp host`

use anyhow::Result;
use sealwire::internal::NodeBuilderExt;

use crate::serve::Stop;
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
}

impl Host {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let directory = setting.directory()?;
        let host = super::keep::host(setting, sealwire_mcp::Role::Service)?;
        let config = directory.config()?;
        let address = self
            .listen
            .or(config.listen)
            .ok_or_else(|| exit::usage("say where to listen, as in --listen 0.0.0.0:7401"))?;
        if config.trust.is_empty() {
            output::note("no gateway can call yet; run `sealwire trust add GATEWAY_ID 'SERVER.*'`");
        }
        host.notices().await.iter().for_each(output::note);
        super::files(setting)?.mask_keys(&directory)?;
        let mut stop = Stop::watch()?;
        let node = host.install(directory.node().alone().listen(address)).start().await?;
        node.address().map(|address| output::line(format_args!("listening on {address}")).ok());
        stop.asked().await;
        host.stop().await;
        Ok(node.shutdown().await?)
    }
}
