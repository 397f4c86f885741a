//! `sealwire mcp import`

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use sealwire_mcp::{Files, WORKSPACE_VARIABLE, import};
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
        let file = std::path::absolute(&self.file)?;
        let folder = file.parent().unwrap_or(&file).canonicalize()?;
        let file = folder.join(file.file_name().unwrap_or_default());
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let variables =
            BTreeSet::from_iter(found.servers.iter().flat_map(import::Server::variables));
        let project = import::project_of(&file, home.as_deref());
        let files = Files::new(&path);
        let mut clashes = Vec::new();
        for line in files.import(found.servers, project)? {
            match line {
                Ok(line) => output::line(line)?,
                Err(clash) => clashes.push(clash),
            }
        }
        ensure!(clashes.is_empty(), "{}", clashes.join("\n"));

        if let Some(project) = project {
            output::line(format_args!("they are for clients in {}", output::quoted(project)))?;
        }

        let command = setting.command()?;
        let arguments = command.get_args().map(|word| word.to_string_lossy());
        let arguments = Vec::from_iter(arguments.chain(["mcp".into(), "serve".into()]));
        let mut server =
            json!({"command": command.get_program().to_string_lossy(), "args": arguments});
        let entry = if import::is_toml(&file) {
            // Codex gives a server only the variables that its entry lists.
            let passed = Vec::from_iter(variables.iter().filter(|name| *name != import::WORKSPACE));
            let (command, arguments, passed) = (&server["command"], &server["args"], json!(passed));
            format!(
                "[mcp_servers.sealwire]\n  command = {command}\n  args = {arguments}\n  env_vars = {passed}"
            )
        } else {
            // A client may start its servers outside the project that is open.
            let workspace = match project {
                Some(project) => import::workspace_for(&file, project),
                None => variables.contains(import::WORKSPACE).then(|| "${workspaceFolder}".into()),
            };
            workspace.inspect(|folder| server["env"] = json!({WORKSPACE_VARIABLE: folder}));
            format!("\"sealwire\": {server}")
        };
        output::line(format_args!(
            "\nNext, review their tools:\n  sealwire -d {} mcp review\n\
             Then put this in your client's file, in place of those servers:\n  {entry}",
            output::quoted(directory.path())
        ))
    }
}
