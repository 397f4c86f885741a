//! `sealwire mcp`

mod approve;
mod attach;
mod calls;
mod confirm;
mod host;
mod import;
mod keep;
pub mod kept;
mod login;
mod prompt;
mod reset;
mod review;
mod scan;
mod serve;
mod status;
pub mod ui;

use anyhow::Result;
use sealwire::Pattern;
use sealwire_mcp::Files;

use crate::{Setting, output};

/// Put MCP clients and servers behind grants, pins and the log
#[derive(clap::Subcommand)]
#[command(after_help = "\
From the file that your client has now:
  sealwire -d ~/sealwire mcp import .mcp.json
  sealwire -d ~/sealwire mcp review
Then give the client one server, whose command is `sealwire -d ~/sealwire mcp serve`.")]
pub enum Mcp {
    Import(import::Import),
    Login(login::Login),
    Logout(login::Logout),
    Review(review::Review),
    Approve(approve::Approve),
    Withdraw(approve::Withdraw),
    Serve(serve::Serve),
    Host(host::Host),
    Status(status::Status),
    Scan(scan::Scan),
    /// Print a new bearer token for an HTTP caller, in place of its former one
    #[command(after_help = "Example:\n  sealwire -d gateway mcp token alice --allow 'notes.*'")]
    Token {
        principal: String,
        /// What the principal may use, in place of what mcp.toml says
        #[arg(long, value_name = "PATTERN")]
        allow: Vec<Pattern>,
    },
    Calls(calls::Calls),
    Confirm(confirm::Confirm),
    Reset(reset::Reset),
    Ui(ui::Ui),
    /// Run the gateway for as long as a command is attached to it
    #[command(hide = true)]
    Keep {
        /// An MCP client ran the command that starts it
        #[arg(long)]
        for_client: bool,
    },
}

impl Mcp {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        match self {
            Self::Import(command) => command.run(setting),
            Self::Login(command) => command.run(setting).await,
            Self::Logout(command) => command.run(setting).await,
            Self::Review(command) => command.run(setting),
            Self::Approve(command) => command.run(setting),
            Self::Withdraw(command) => command.run(setting),
            Self::Serve(command) => command.run(setting).await,
            Self::Host(command) => command.run(setting).await,
            Self::Status(command) => command.run(setting),
            Self::Scan(command) => command.run(),
            Self::Token { principal, allow } => {
                output::line(files(setting)?.new_token(&principal, &allow)?)
            }
            Self::Calls(command) => command.run(setting),
            Self::Confirm(command) => command.run(setting),
            Self::Reset(command) => command.run(setting),
            Self::Ui(command) => command.run(setting).await,
            Self::Keep { for_client } => keep::run_attached(setting, for_client).await,
        }
    }
}

/// The files of a directory that has servers. One that has a host's but no key is given a key.
fn files(setting: &Setting) -> Result<Files> {
    let directory = setting.directory()?;
    let files = Files::new(std::path::absolute(directory.path())?);
    anyhow::ensure!(
        files.config_path().exists(),
        "there is no {}; make it with `sealwire -d {} mcp import FILE`",
        files.config_path().display(),
        output::quoted(directory.path())
    );
    files.config()?;
    if !directory.has_key() {
        directory.init()?;
    }
    Ok(files)
}

pub fn is_gateway(setting: &Setting) -> Result<bool> {
    Ok(Files::new(setting.directory()?.path().to_owned()).config_path().exists())
}
