//! `sealwire mcp import`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use sealwire_mcp::{Files, import};
use serde_json::json;

use crate::{Setting, output};

/// Add the servers of a client's configuration file to mcp.toml
///
/// It starts nothing, and leaves the client's file as it is.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d ~/sealwire mcp import ~/.cursor/mcp.json")]
pub struct Import {
    file: PathBuf,
}

impl Import {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let found = import::read(&self.file)?;
        found.notes.iter().for_each(output::note);
        ensure!(!found.servers.is_empty(), "{} has no server to import", self.file.display());
        let directory = setting.directory()?;
        directory.init()?;
        let path = std::path::absolute(directory.path())?;
        let here = std::env::current_dir()?;
        let cwd = here.to_string_lossy().replace("${", "$${");
        let files = Files::new(&path);
        files.begin_approvals()?;
        output::lines(files.import(found.servers, &cwd)?)?;

        let command = setting.command()?;
        let arguments = command.get_args().map(|word| word.to_string_lossy());
        let arguments = Vec::from_iter(arguments.chain(["mcp".into(), "serve".into()]));
        let server = json!({"command": command.get_program().to_string_lossy(), "args": arguments});
        output::line(format_args!(
            "\nNext, review their tools:\n  sealwire -d {} mcp review\n\
             Then put this in your client's file, in place of those servers:\n  \"sealwire\": {server}",
            output::quoted(directory.path())
        ))
    }
}
