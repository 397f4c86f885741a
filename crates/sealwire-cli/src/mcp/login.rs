//! `sealwire mcp login` and `logout`

use std::io;

use anyhow::{Result, anyhow};
use sealwire_mcp::oauth;
use sealwire_os::browser;
use tokio::sync::mpsc;

use crate::{Setting, output};

/// Sign in to an HTTP server with OAuth. A running gateway uses the sign-in at once
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d ~/sealwire mcp login tracker
  sealwire -d ~/sealwire mcp login tracker --no-browser")]
pub struct Login {
    /// Its name in mcp.toml
    server: String,
    /// Ask for this scope too
    #[arg(long, value_name = "SCOPE")]
    scope: Vec<String>,
    /// Only print the address, to open on any machine
    #[arg(long)]
    no_browser: bool,
}

/// Delete a server's tokens, and have its authorization server revoke them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d ~/sealwire mcp logout tracker")]
pub struct Logout {
    /// Its name in mcp.toml
    server: String,
}

impl Login {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let Self { server, scope, no_browser } = self;
        let failed = |why| anyhow!("cannot sign in to {server}: {why}");
        let files = super::files(setting)?;
        let login = oauth::Login::begin(&files, &server, &scope).await.map_err(failed)?;

        let scopes = match login.scopes() {
            none if none.is_empty() => none,
            scopes => format!(", with the scopes {scopes}"),
        };
        let issuer = login.issuer();
        output::note(format_args!("To sign in to {server} at {issuer}{scopes}, open:"));
        output::line(login.url())?;
        if !no_browser && let Err(error) = browser::open(login.url()) {
            output::note(format_args!("No browser was opened: {error}."));
        }
        output::note(
            "A browser on another machine ends at a page that does not load. Paste its address here.",
        );

        let mut lines = typed_lines();
        let paste = async move |was_wrong| {
            if was_wrong {
                output::note("That is not the address. It has `code=` and `state=` in it.");
            }
            match lines.recv().await {
                Some(line) => line,
                None => std::future::pending().await,
            }
        };
        login.finish(paste).await.map_err(failed)?;
        output::line(format_args!("signed in to {server}"))
    }
}

/// Read on a thread of its own, which does not keep the command from ending.
fn typed_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let typed = io::stdin().lines().map_while(Result::ok);
        typed.filter(|line| !line.trim().is_empty()).try_for_each(|line| sender.blocking_send(line))
    });
    lines
}

impl Logout {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let server = self.server;
        let ended = oauth::Logout::run(&super::files(setting)?, &server).await;
        match ended.map_err(|why| anyhow!("cannot sign out of {server}: {why}"))? {
            oauth::Logout::NotSignedIn => {
                return output::line(format_args!("not signed in to {server}"));
            }
            oauth::Logout::Revoked => {}
            oauth::Logout::NotRevoked(why) => output::note(format_args!(
                "its tokens are deleted here, but the authorization server has not revoked them: {why}"
            )),
        }
        output::line(format_args!("signed out of {server}"))
    }
}
