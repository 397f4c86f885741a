//! What every command may need: the directory, its key, and how to start this program.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{PathBufValueParser, TypedValueParser};
use sealwire::internal::DirectoryExt;
use sealwire::internal::explain::Explainer;
use sealwire::{Directory, Keypair, PostgresUrl, Time, parse_key};

use crate::{exit, input};

pub const KEY_VARIABLE: &str = "SEALWIRE_KEY";
pub const POSTGRES_VARIABLE: &str = "SEALWIRE_POSTGRES";
/// Leads the commands of a shell handler to the process that runs it.
pub const SOCKET_VARIABLE: &str = "SEALWIRE_SOCKET";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Node")]
pub struct Setting {
    /// The node's directory, which holds its key, sealwire.toml and log
    #[arg(short, long, global = true, env = "SEALWIRE_DIR", value_name = "DIR")]
    #[arg(value_parser = PathBufValueParser::new().map(from_home))]
    dir: Option<PathBuf>,
    /// An Ed25519 key kept elsewhere, in PKCS #8 or OpenSSH form. SEALWIRE_KEY may hold one too
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(value_parser = PathBufValueParser::new().map(from_home))]
    key_file: Option<PathBuf>,
    #[arg(skip)]
    pub launcher: Vec<OsString>,
}

impl Setting {
    pub fn directory(&self) -> Result<Directory> {
        let unnamed = || exit::usage("name the node's directory with `-d DIR` or SEALWIRE_DIR");
        let directory = Directory::new(self.dir.as_ref().ok_or_else(unnamed)?);
        let directory = postgres()?.into_iter().fold(directory, Directory::with_postgres);
        let socket = std::env::var_os(SOCKET_VARIABLE);
        let directory = socket.iter().fold(directory, |it, socket| it.through(socket.as_ref()));
        Ok(self.key()?.into_iter().fold(directory, Directory::with_key))
    }

    /// The key that is given from outside any directory.
    pub fn key(&self) -> Result<Option<Keypair>> {
        Ok(Some(match (&self.key_file, std::env::var_os(KEY_VARIABLE)) {
            (Some(path), _) => input::parse(path, parse_key)?,
            (None, Some(text)) if !text.is_empty() => {
                parse_key(&text.to_string_lossy()).context(KEY_VARIABLE)?
            }
            (None, _) => return Ok(None),
        }))
    }

    /// The file that `--key-file` names.
    pub fn key_file(&self) -> Result<Option<PathBuf>> {
        Ok(self.key_file.as_ref().map(std::path::absolute).transpose()?)
    }

    /// This program again, on the same directory and key, from any folder.
    pub fn command(&self) -> Result<std::process::Command> {
        let mut command = std::process::Command::new(&self.launcher[0]);
        command
            .args(&self.launcher[1..])
            .arg("-d")
            .arg(std::path::absolute(self.directory()?.path())?);
        if let Some(path) = &self.key_file {
            command.arg("--key-file").arg(std::path::absolute(path)?);
        }
        Ok(command)
    }

    /// It knows peers' names if there is a directory.
    pub fn explainer(&self) -> Result<Explainer> {
        let config = self.dir.as_ref().map(|path| Directory::new(path).config()).transpose()?;
        Ok(Explainer { names: config.unwrap_or_default().peers, now: now() })
    }
}

/// No shell expands the `~` in an MCP client's settings or a service's environment.
fn from_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(below), Some(home)) => home.join(below),
        _ => path,
    }
}

/// The database that the environment names for logs.
pub fn postgres() -> Result<Option<PostgresUrl>> {
    let text = std::env::var_os(POSTGRES_VARIABLE).filter(|text| !text.is_empty());
    text.map(|text| text.to_string_lossy().parse()).transpose().context(POSTGRES_VARIABLE)
}

pub fn now() -> Time {
    Time(0) + std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}
