//! Why a server's sign-in keeps a request from running, and what the user can do.

use crate::Files;

/// It travels from host to gateway within an error's text. The gateway then writes the advice anew,
/// so no word of a server's reaches the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    SignIn,
    Scopes,
    /// It wants scopes that the last sign-in asked for already.
    Rights,
    /// It wants scopes beyond those that `mcp.toml` fixes.
    Settings,
    Renewal,
    Unreadable,
}

impl Need {
    const ALL: [Self; 6] =
        [Self::SignIn, Self::Scopes, Self::Rights, Self::Settings, Self::Renewal, Self::Unreadable];

    fn cause(self) -> &'static str {
        match self {
            Self::SignIn => "it needs a sign-in",
            Self::Scopes => "it needs a sign-in with more scopes",
            Self::Rights => "it wants scopes that the signed-in account was not given",
            Self::Settings => "it wants scopes that `oauth.scopes` in mcp.toml leaves out",
            Self::Renewal => "its sign-in could not be renewed just now",
            Self::Unreadable => "its stored sign-in cannot be read",
        }
    }

    /// The need that an error tells of, if any.
    pub fn of(error: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|need| error.contains(&format!("{}; ", need.cause())))
    }

    /// Whether an error is the bearer's own, and so means that the request did not run.
    pub fn is_all_of(error: &str) -> bool {
        Self::of(error).is_some_and(|need| error.starts_with(need.cause()))
    }

    /// `files` is `None` for a server on another host.
    pub fn advice(self, files: Option<&Files>, server: &str) -> String {
        let when = match self {
            Self::Rights => "to use another account, ",
            Self::Settings => "add them there, and ",
            Self::Renewal => "try again, and if that lasts, ",
            _ => "",
        };
        let command = match files.map(|files| files.directory().to_string_lossy()) {
            Some(directory) => {
                let directory = shlex::try_quote(&directory).unwrap_or_default();
                format!("`sealwire -d {directory} mcp login {server}`")
            }
            None => format!("`sealwire mcp login {server}` on its host"),
        };
        format!("{}; {when}run {command}", self.cause())
    }
}
