//! Keeping servers from the gateway's own files: by the system, or failing that by their arguments.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealwire_os::confine::{self, Held, Method, Program};
use sealwire_os::files::private_options;
use sealwire_os::guardian::{Family, Guardian};
use serde_json::Value;
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::launch::Launch;
use super::paths::{self, normalize};
use super::roots::Roots;
use crate::config::{self, Config};
use crate::{Files, secrets};

/// The means by which one host starts its servers.
pub struct Confinement {
    pub guardian: Arc<Guardian>,
    files: Files,
    /// Starts this same program.
    launcher: Vec<OsString>,
    key_file: Option<PathBuf>,
    /// What the system offers, or why it offers nothing.
    method: OnceCell<Result<Method, String>>,
}

/// All that it takes to open a link to a server, for one run of it.
pub struct Starter {
    confinement: Arc<Confinement>,
    launch: Arc<Launch>,
    method: Option<Method>,
    /// What was at each hidden path when it started.
    held: Vec<(PathBuf, Held)>,
    pub roots: Arc<Roots>,
}

impl Confinement {
    pub fn new(files: Files, launcher: Vec<OsString>, key_file: Option<PathBuf>) -> Self {
        // A server can still come upon a copy, such as a backup.
        let key = key_file.clone().unwrap_or_else(|| files.directory().join("key.pem"));
        if key.is_file() {
            secrets::add(&fs::read_to_string(key).unwrap_or_default());
        }
        let guardian = Guardian::new(files.directory());
        Self { guardian, files, launcher, key_file, method: OnceCell::new() }
    }

    /// The directory, and then what the gateway keeps outside it.
    pub fn hidden(&self, config: &Config) -> Vec<PathBuf> {
        let directory = self.files.directory();
        let real = directory.canonicalize().unwrap_or(directory.into());
        let entries = [directory.into(), directory.join("mcp")].map(fs::read_dir);
        let entries = entries.into_iter().flatten().flatten().flatten().map(|entry| entry.path());
        let grants = config.servers.values().filter_map(|server| server.grant.as_ref());
        let kept = entries.filter(|path| path.is_symlink());
        let kept = kept.chain(grants.map(|file| directory.join(file))).chain(self.key_file.clone());
        let kept = kept.filter(|path| path.is_file() || path.is_dir());
        let is_inside = |path: &PathBuf| match path.canonicalize() {
            Ok(path) => path.starts_with(&real),
            Err(_) => !path.is_symlink() && normalize(path).starts_with(directory),
        };
        let mut outside = Vec::from_iter(kept.chain([self.files.lock_path(config)]));
        outside.retain(|path| !is_inside(path));
        outside.sort();
        outside.dedup();
        outside.insert(0, directory.into());
        outside
    }

    async fn method(&self) -> Result<&Result<Method, String>, String> {
        let probe = || async {
            let (launcher, files) = (self.launcher.clone(), self.files.clone());
            let probe = move || confine::probe(&launcher, files.directory(), files.config_path());
            tokio::task::spawn_blocking(probe).await?
        };
        let method = self.method.get_or_try_init(probe).await;
        method.map_err(|error| format!("cannot find out how to confine it: {error}"))
    }

    /// `None` if the system offers none, and the settings do not depend on one.
    async fn method_for(
        &self,
        settings: &config::Server,
        program: &Program,
        hidden: &[PathBuf],
    ) -> Result<Option<Method>, String> {
        if let Some(folder) = paths::mounted(hidden, program) {
            return Err(format!(
                "it is not started, since its container would reach the gateway's files through {}; \
                 mount another folder, or set `confine = false`",
                folder.display()
            ));
        }
        match self.method().await? {
            Err(why) if settings.is_narrowed() => Err(format!(
                "it is not started, since this system cannot hold it to its `folders`, `read_only` \
                 or `network` ({why})"
            )),
            method => Ok(method.as_ref().ok().copied()),
        }
    }

    /// What the operator should know about the servers of `config`.
    pub async fn notices(&self, config: &Config) -> Vec<String> {
        let commands = config.servers.iter().filter(|(_, server)| server.command.is_some());
        let (free, confined): (Vec<_>, Vec<_>) =
            commands.partition(|(_, server)| server.confine == Some(false));
        let refused = "Arguments that lead to the gateway's files are refused, but a server itself \
                       can read and change those files";
        let mut notices = Vec::from_iter(
            free.iter().map(|(name, _)| format!("{name} has `confine = false`. {refused}")),
        );
        if confined.is_empty() {
            return notices;
        }
        let visible = "A server can read other processes' command lines, so give secrets in `env`";
        notices.extend(match self.method().await {
            Ok(Err(why)) => Some(format!("this system cannot confine servers ({why}). {refused}")),
            Ok(Ok(Method::Mounts)) => Some(format!("this system hides no processes. {visible}")),
            Ok(Ok(Method::Landlock)) => Some(format!(
                "this system allows no user namespaces, so Landlock confines servers. They cannot \
                 make or remove files directly in the folders above {}. {visible}. \
                 docs/mcp-servers.md says how to allow namespaces",
                Vec::from_iter(self.hidden(config).iter().map(|it| it.display().to_string()))
                    .join(" and ")
            )),
            _ => None,
        });
        notices
    }
}

impl Starter {
    pub async fn new(
        confinement: &Arc<Confinement>,
        launch: &Arc<Launch>,
        hidden: &[PathBuf],
        roots: &Arc<Roots>,
    ) -> Result<Self, String> {
        let mut method = None;
        if let Some(program) = &launch.program {
            let taken = confinement.guardian.take_over().await;
            taken.map_err(|error| format!("cannot guard its process: {error}"))?;
            if launch.settings.confine != Some(false) {
                method = confinement.method_for(&launch.settings, program, hidden).await?;
            }
        }
        let mut given = launch.bounds.writable.iter().chain(&launch.bounds.readable);
        if let Some(missing) = given.find(|path| !path.exists()) {
            return Err(format!("its settings name {}, which does not exist", missing.display()));
        }
        let mut held = Vec::new();
        for path in hidden {
            // A lock file that is yet to be written has to be there to be hidden. Empty is valid.
            if !path.exists() && launch.program.is_some() {
                // A checkout may have taken it, and would find an empty one in its way.
                if confinement.files.has_approvals() {
                    let path = path.display();
                    return Err(format!("{path} is missing; put it back, or make an empty one"));
                }
                path.parent().map(fs::create_dir_all);
                private_options().append(true).create(true).open(path).ok();
            }
            match Held::open(path) {
                Ok(file) => held.push((path.clone(), file)),
                Err(_) if launch.program.is_none() => {}
                Err(error) => return Err(format!("cannot hide {}: {error}", path.display())),
            }
        }
        let (confinement, launch, roots) = (confinement.clone(), launch.clone(), roots.clone());
        Ok(Self { confinement, launch, method, held, roots })
    }

    /// `connect` sets up the standard streams.
    pub fn spawn(&self, connect: impl FnOnce(&mut Command)) -> Result<Family, String> {
        let program = self.launch.program.as_ref().ok_or("it has no command")?;
        let mut command = Command::from(match self.method {
            None => program.command(),
            Some(method) => {
                let mut bounds = self.launch.bounds.clone();
                bounds.readable.extend(executable(program).filter(|_| bounds.is_narrow));
                program.confined(&self.confinement.launcher, method, &bounds)
            }
        });
        connect(&mut command);
        self.confinement.guardian.spawn(&mut command).map_err(|error| {
            let (name, folder) = (program.words[0].display(), program.folder.display());
            format!("cannot start {name} in {folder}: {error}")
        })
    }

    /// A mount covers a file and not its name, so it is gone once that file has been replaced.
    pub fn can_be_uncovered(&self) -> bool {
        matches!(self.method, Some(Method::Namespaces | Method::Mounts)) && self.held.len() > 1
    }

    pub fn is_uncovered(&self) -> bool {
        self.can_be_uncovered() && self.held[1..].iter().any(|(path, file)| !file.is_at(path))
    }

    /// Whether a server that nothing confines is being asked for what is hidden.
    pub fn is_misled_by(&self, arguments: &Value) -> bool {
        self.method.is_none()
            && paths::lead_to(&self.held, arguments, &self.launch, self.roots.folders())
    }
}

pub fn executable(program: &Program) -> Option<PathBuf> {
    let name = Path::new(&program.words[0]);
    let folders = match name.components().count() {
        1 => std::env::split_paths(program.variable("PATH")?).collect(),
        _ => vec![PathBuf::new()],
    };
    folders.iter().map(|folder| program.folder.join(folder).join(name)).find(|path| path.is_file())
}
