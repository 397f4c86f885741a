//! `sealwire init`

use anyhow::Result;
use sealwire::internal::DirectoryExt;
use sealwire::{Config, Directory, PostgresUrl};

use crate::{Setting, output};

/// Make a node's directory with a key and a log, and print its identity
///
/// Running it again keeps the key. With a key from --key-file or SEALWIRE_KEY, none is written.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d tools init --listen 0.0.0.0:7401")]
pub struct Init {
    /// The UDP address that `serve` listens on, as HOST:PORT
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Keep the log in this database, and say so in sealwire.toml. PGPASSWORD may hold the password,
    /// or SEALWIRE_POSTGRES the whole URL
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// Begin a new log for a key that has lost its own
    #[arg(long)]
    new_log: bool,
}

impl Init {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let listen =
            |config: &mut Config| Ok(self.listen.iter().try_for_each(|at| config.listen_at(at))?);
        listen(&mut Config::default())?;
        let url = self.postgres.as_deref().map(str::parse::<PostgresUrl>).transpose()?;
        let directory = url.iter().cloned().fold(setting.directory()?, Directory::with_postgres);
        let key = directory.init()?;
        if directory.storage()?.size()? == 0 {
            let mut node = directory.node().without_serving();
            if self.new_log || !directory.has_key() {
                node = node.new_log_if_missing();
            }
            node.start().await?.shutdown().await?;
        }
        directory.configure(|config| {
            config.postgres = url.or(config.postgres.take());
            listen(config)
        })?;
        output::line(key.identity())
    }
}
