//! Servers that are down until the user signs in to them.

use super::Gateway;
use super::call::Call;
use super::offers::Reach;
use crate::oauth::Need;

impl Reach {
    pub(super) fn need(&self) -> Option<Need> {
        let Self::Down(why) = self else { return None };
        Need::of(why)
    }
}

impl Gateway {
    pub(crate) fn directory(&self) -> &std::path::Path {
        self.0.files.directory()
    }
}

impl Call {
    /// What to tell the user, if `error` or the server's being down is for want of a sign-in.
    pub(super) fn sign_in_advice(&self, error: Option<&str>) -> Option<String> {
        let server = &self.entry.server;
        let need = error.and_then(Need::of).or_else(|| self.gateway.reach().get(server)?.need())?;
        let is_local = self.view.settings.config.servers.get(server)?.host.is_none();
        Some(need.advice(is_local.then_some(&self.gateway.0.files), server))
    }
}
