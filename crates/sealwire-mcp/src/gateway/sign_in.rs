//! Servers that are down until the user signs in to them.

use futures_util::future::join_all;

use super::Gateway;
use super::call::Call;
use super::offers::Reach;
use crate::oauth::Need;

impl Reach {
    fn need(&self) -> Option<Need> {
        let Self::Down(why) = self else { return None };
        Need::of(why)
    }
}

impl Gateway {
    pub(crate) fn directory(&self) -> &std::path::Path {
        self.0.files.directory()
    }

    /// Asks each such server again, so that a sign-in counts from the next request on.
    pub(super) async fn recheck_sign_ins(&self) {
        let waiting = self.reach().into_iter().filter(|(_, reach)| reach.need().is_some());
        join_all(waiting.map(|(server, _)| {
            // It goes on if this stops waiting.
            let gateway = self.clone();
            tokio::spawn(async move { gateway.recheck(&server).await })
        }))
        .await;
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
