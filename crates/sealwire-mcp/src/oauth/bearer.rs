//! The token that goes with each request to a server, and what is done when it is refused.

use hyper::{HeaderMap, StatusCode};
use reqwest::Response;

use crate::{Files, config};

/// One server's sign-in, as its connections use it.
#[derive(Clone)]
pub struct Bearer {
    /// `None` if `mcp.toml` gives the server an `Authorization` header.
    command: Option<String>,
}

/// One request, which is sent again only if the server refused it for its token.
pub struct Attempt<'a>(&'a Bearer);

impl Bearer {
    pub fn new(files: &Files, name: &str, settings: &config::Server) -> Self {
        let has_own = settings.headers.keys().any(|key| key.eq_ignore_ascii_case("authorization"));
        let command = format!("sealwire -d {} mcp login {name}", files.directory().display());
        Self { command: (!has_own).then_some(command) }
    }

    pub fn attempt(&self) -> Attempt<'_> {
        Attempt(self)
    }
}

impl Attempt<'_> {
    /// What to add to the request. It is only for the origin of the server's `url`.
    pub async fn headers(&mut self) -> Result<HeaderMap, String> {
        Ok(HeaderMap::new())
    }

    /// Takes each response. An error means that the server did not run the request, and says what
    /// the user must do. It is safe to show to the model.
    pub async fn should_retry(&mut self, response: &Response) -> Result<bool, String> {
        match (&self.0.command, response.status()) {
            (Some(command), StatusCode::UNAUTHORIZED) => {
                Err(format!("it needs a sign-in; run `{command}`"))
            }
            _ => Ok(false),
        }
    }
}
