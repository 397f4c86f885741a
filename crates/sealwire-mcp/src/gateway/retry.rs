//! Servers that are down, and that a request has reason to try again before it is answered.

use futures_util::future::join_all;

use super::Gateway;
use super::offers::Reach;

impl Gateway {
    /// A sign-in counts from the next request on. And a server that failed with one client's folder and
    /// environment may start with another's, so each client tries it once.
    pub(super) async fn retry_down(&self) {
        let is_untried = |server: &str, reach: &Reach| {
            matches!(reach, Reach::Down(_))
                && !reach.is_starting()
                && self.guest().is_some_and(|guest| guest.can_try(server))
        };
        let mut down = self.reach();
        down.retain(|server, reach| reach.need().is_some() || is_untried(server, reach));
        join_all(down.into_keys().map(|server| {
            // It goes on if this stops waiting.
            let gateway = self.clone();
            tokio::spawn(async move {
                gateway.recheck(&server).await;
                gateway.guest().inspect(|guest| guest.note_tried(server));
            })
        }))
        .await;
    }
}
