//! What a client would have given a server that it started itself: its folder and its environment.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::secrets::shapes::{is_distinct, secrets_in};

/// What a client's entry for the gateway sets to its own `${workspaceFolder}`.
pub const WORKSPACE_VARIABLE: &str = "SEALWIRE_WORKSPACE";
/// What every server gets. Without them `npx` and `uvx` find nothing.
const ESSENTIAL: [&str; 2] = ["PATH", "HOME"];
/// What stays common even though some server's settings name it.
const COMMON: [&str; 6] = ["USER", "LOGNAME", "SHELL", "TERM", "LANG", "TMPDIR"];
/// A shell's notes to itself, which would only keep equal clients from sharing a process.
const PASSING: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];

/// Where a command runs. It holds secrets, so it never travels in an envelope.
#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    folder: OsString,
    environment: BTreeMap<String, String>,
    pub(super) role: Role,
}

/// Who ran the command.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// An MCP client, which would have started its servers in the same way.
    Client,
    /// A person, who may be in any folder.
    Operator,
    /// A service, whose folder and environment are its own business.
    Service,
}

impl Client {
    /// That of this process.
    pub fn current(role: Role) -> Self {
        let text = |(name, value): (OsString, OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Self {
            folder: std::env::current_dir().unwrap_or("/".into()).into(),
            environment: std::env::vars_os().filter_map(text).collect(),
            role,
        }
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.as_ref()
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str)
    }

    pub(super) fn named_workspace(&self) -> Option<&Path> {
        self.variable(WORKSPACE_VARIABLE).map(Path::new).filter(|it| it.is_absolute())
    }

    /// What its servers get unasked. A secret goes only where settings name it, and `claimed` are the
    /// variables that some server's settings name.
    pub(super) fn inherited(
        &self,
        claimed: &BTreeSet<String>,
        only_essential: bool,
    ) -> BTreeMap<String, String> {
        let is_passed = |name: &str, value: &str| {
            let is_secret = || secrets_in(name, value).iter().any(|secret| is_distinct(secret));
            let is_proxy = name.to_ascii_lowercase().ends_with("_proxy");
            let is_own = name.starts_with("SEALWIRE_") || PASSING.contains(&name);
            COMMON.contains(&name) || is_proxy || !(is_own || claimed.contains(name) || is_secret())
        };
        let mut inherited = self.environment.clone();
        inherited.retain(|name, value| {
            ESSENTIAL.contains(&name.as_str())
                || (self.role != Role::Service && !only_essential && is_passed(name, value))
        });
        inherited
    }
}
