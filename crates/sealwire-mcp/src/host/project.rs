//! Which project a client works in, and so whether it gets a server and where that starts.

use std::path::{Path, PathBuf};

use super::client::{Client, Role, WORKSPACE_VARIABLE};
use super::launch::Shared;
use crate::config;
use crate::import::is_project;

/// Where a server works for one client.
pub struct Project {
    /// What `${workspaceFolder}` means.
    pub workspace: PathBuf,
    /// Where a command with no `cwd` starts.
    pub folder: PathBuf,
}

impl Project {
    /// An error says why this client does not get the server. With `only_lists`, nothing is called, so
    /// any of the server's projects will do.
    pub fn new(
        settings: &config::Server,
        client: &Client,
        shared: &Shared,
        only_lists: bool,
    ) -> Result<Self, String> {
        if settings.projects.is_empty() {
            return Ok(Self::of(client, client.named_workspace().unwrap_or(client.folder())));
        }
        let directory = &shared.hidden[0];
        let imported = real(directory, &settings.projects);
        let known = real(directory, &shared.projects);
        let own = client.project(&known);
        let is_imported = |project: &&Path| imported.iter().any(|one| one == project);
        if let Some(own) = own.as_deref().filter(is_imported) {
            return Ok(Self::of(client, own));
        }
        // A client that says nothing else has chosen a project by naming a gateway that lies in it.
        let gateway = directory.canonicalize().unwrap_or(directory.clone());
        let chosen = gateway.ancestors().find(|folder| known.iter().any(|one| one == folder));
        let chosen = chosen.filter(is_imported).filter(|_| own.is_none());
        // A service's callers have no folder here, and their grants say what they get.
        let is_clear = imported.len() == 1 || !needs_folder(settings);
        let takes_any = only_lists || (client.role == Role::Service && is_clear);
        match chosen.or(imported.first().filter(|_| takes_any).map(PathBuf::as_path)) {
            Some(project) => Ok(Self { workspace: project.into(), folder: project.into() }),
            None if imported.is_empty() => Err("no folder in its `projects` exists".into()),
            None => Err(refusal(own.as_deref(), client.role)),
        }
    }

    fn of(client: &Client, workspace: &Path) -> Self {
        let folder = Some(client.folder()).filter(|folder| is_within(folder, workspace));
        Self { workspace: workspace.into(), folder: folder.unwrap_or(workspace).into() }
    }
}

impl Client {
    /// The nearest folder that is `known` or has a client's file, or else the one that it names.
    fn project(&self, known: &[PathBuf]) -> Option<PathBuf> {
        let named = self.named_workspace().map(|it| it.canonicalize().unwrap_or(it.into()));
        let home = self.variable("HOME").and_then(|home| Path::new(home).canonicalize().ok());
        let is_root = |folder: &&Path| {
            known.iter().any(|one| one == folder)
                || (Some(*folder) != home.as_deref() && is_project(folder))
        };
        let root = named.as_deref().unwrap_or(self.folder()).ancestors().find(is_root);
        root.map(Into::into).or(named)
    }
}

fn needs_folder(settings: &config::Server) -> bool {
    let mut texts = settings.headers.values().chain(&settings.url);
    settings.command.is_some() || texts.any(|text| text.contains(crate::import::WORKSPACE))
}

fn refusal(own: Option<&Path>, role: Role) -> String {
    let remedy = format!("or set {WORKSPACE_VARIABLE} to the project's folder");
    match (own, role) {
        (_, Role::Service) => format!(
            "its server belongs to several projects, and its host was started in none; start the \
             host in one, {remedy}"
        ),
        (Some(own), _) => format!(
            "its server belongs to another project; to use it in {}, import that project's file or \
             add the folder to the server's `projects` in mcp.toml",
            own.display()
        ),
        (None, _) => format!(
            "its server belongs to a project, and the client was started in none; start the client \
             there, {remedy} in the client's entry for Sealwire"
        ),
    }
}

/// Those that exist, without links.
fn real<'a>(directory: &Path, projects: impl IntoIterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    projects.into_iter().flat_map(|one| directory.join(one).canonicalize()).collect()
}

/// `path` has no links in it.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    folder.canonicalize().is_ok_and(|folder| path.starts_with(folder))
}
