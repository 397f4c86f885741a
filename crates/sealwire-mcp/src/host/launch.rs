//! A server's settings as they are for one client. Clients with equal ones share a process.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sealwire_os::confine::{Bounds, Program};

use super::client::Client;
use super::project::{Project, is_within};
use crate::import::{self, WORKSPACE, WORKSPACE_NAME, literal};
use crate::secrets::shapes::secrets_in;
use crate::{config, secrets};

#[derive(PartialEq, Eq)]
pub struct Launch {
    /// Its `url` and `headers` have no variable left in them.
    pub settings: config::Server,
    /// `None` for a `url`.
    pub program: Option<Program>,
    pub bounds: Bounds,
}

/// What all of a host's servers have in common.
#[derive(Default, PartialEq, Eq)]
pub struct Shared {
    /// What none may reach. The first is the host's directory.
    pub hidden: Vec<PathBuf>,
    /// The variables that any server's settings name.
    pub claimed: BTreeSet<String>,
    /// The projects that any server belongs to.
    pub projects: BTreeSet<PathBuf>,
}

pub fn variables_of(settings: &config::Server) -> BTreeSet<String> {
    let values = settings.env.values().chain(settings.headers.values());
    import::variables_in(values.chain(&settings.args).chain(&settings.url))
}

impl Launch {
    /// With `only_lists`, nothing is called, so any of the server's projects will do. An error quotes
    /// no secret. From now on, the secrets among the settings are masked.
    pub fn new(
        settings: &config::Server,
        client: &Client,
        shared: &Shared,
        only_lists: bool,
    ) -> Result<Self, String> {
        let directory = &shared.hidden[0];
        let Project { workspace, folder } = Project::new(settings, client, shared, only_lists)?;
        let fill = |text: &str| {
            let lookup = |name: &str| match name {
                WORKSPACE => Some(workspace.to_str()?.into()),
                WORKSPACE_NAME => Some(workspace.file_name()?.to_str()?.into()),
                _ => client.variable(name).inspect(|value| remember(name, value)).map(Into::into),
            };
            import::expand(text, lookup).map_err(|error| error.to_string())
        };
        let fill_setting = |name: &str, text: &str| fill(text).inspect(|it| remember(name, it));

        let mut settings = settings.clone();
        let is_left_out =
            |text: &str| text.ends_with("?}") && fill(text).is_ok_and(|it| it.is_empty());
        settings.env.retain(|_, text| !is_left_out(text));
        settings.headers.retain(|_, text| !is_left_out(text));
        if let Some(url) = &mut settings.url {
            *url = literal(&fill_setting("", url)?);
            for (name, value) in &mut settings.headers {
                *value = literal(&fill_setting(name, value)?);
            }
        }
        let Some(command) = &settings.command else {
            return Ok(Self { settings, program: None, bounds: Bounds::default() });
        };
        let mut words = vec![fill(command)?];
        for argument in &settings.args {
            let option = words.last().filter(|word| word.starts_with('-') && !word.contains('='));
            words.push(fill_setting(option.map_or("", String::as_str), argument)?);
        }
        let is_narrowed = settings.is_narrowed();
        let mut environment = client.inherited(&shared.claimed, is_narrowed);
        environment.iter().for_each(|(name, value)| remember_if_proxy(name, value));
        for (name, value) in &settings.env {
            environment.insert(name.clone(), fill_setting(name, value)?);
        }

        let folder = match &settings.cwd {
            Some(cwd) => resolve(directory, &fill(cwd)?, client),
            // Nothing could start there.
            None if is_within(&folder, directory) => "/".into(),
            None => folder.canonicalize().unwrap_or(folder),
        };
        for (word, written) in words.iter().zip([command].into_iter().chain(&settings.args)) {
            let meant = if folder.join(word).exists() { &folder } else { directory }.join(word);
            if meant.is_file() && is_within(&meant, directory) && word.contains(['.', '/']) {
                return Err(format!(
                    "{written} is in the gateway's directory, which servers cannot reach; move it \
                     elsewhere, and give its whole path in mcp.toml"
                ));
            }
        }
        if is_within(&folder, directory) {
            return Err(
                "its `cwd` is in the gateway's directory, which servers cannot reach".into()
            );
        }
        let paths = |texts: &[String]| -> Result<Vec<_>, String> {
            texts.iter().map(|text| Ok(resolve(directory, &fill(text)?, client))).collect()
        };
        let bounds = Bounds {
            hidden: shared.hidden.clone(),
            is_narrow: settings.folders.is_some() || settings.read_only.is_some(),
            writable: paths(settings.folders.as_deref().unwrap_or_default())?,
            readable: paths(settings.read_only.as_deref().unwrap_or_default())?,
            is_offline: settings.network == Some(false),
        };
        let program = Program {
            words: words.into_iter().map(Into::into).collect(),
            folder,
            environment: environment.into_iter().map(|it| (it.0.into(), it.1.into())).collect(),
        };
        Ok(Self { settings, program: Some(program), bounds })
    }
}

fn remember(name: &str, value: &str) {
    secrets_in(name, value).iter().for_each(|secret| secrets::add(secret));
}

/// A proxy's URL is the one inherited variable that may hold a password.
fn remember_if_proxy(name: &str, value: &str) {
    if name.to_ascii_lowercase().ends_with("_proxy") {
        remember(name, value);
    }
}

/// A path in `mcp.toml`. It is resolved here, since a server cannot pass through `directory`.
fn resolve(directory: &Path, path: &str, client: &Client) -> PathBuf {
    let path = match (Path::new(path).strip_prefix("~"), client.variable("HOME")) {
        (Ok(below), Some(home)) => Path::new(home).join(below),
        _ => directory.join(path),
    };
    path.canonicalize().unwrap_or(path)
}
