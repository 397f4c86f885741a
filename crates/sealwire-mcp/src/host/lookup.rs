//! Finding the descriptor that a call names, as its server has it now.

use std::sync::Arc;

use sealwire::HandlerError;

use super::http::{ANSWERED, status_in};
use super::listing::Listing;
use super::server::{Connection, Server};
use crate::binding::{Carried, Stopped};
use crate::old_era::server::renewing;
use crate::{Kind, links};

/// The connection to send a call on, and a list in which to look for its descriptor. The call has not
/// left, so a session that turns out to have ended is begun anew.
pub async fn list(
    server: &Server,
    carried: &Carried<'_>,
) -> Result<(Arc<Connection>, Arc<Listing>), HandlerError> {
    let listed = renewing(server, |connection| async move {
        let listing = server.list(&connection, carried.kind).await?;
        if listing.pinned.contains_key(&carried.name) {
            return Ok((connection, listing));
        }
        if carried.kind == Kind::Resource
            && let Some(linked) = Box::pin(linked(server, &connection, &carried.name)).await?
        {
            return Ok((connection, linked));
        }
        listing.failure.clone().map_or(Ok((connection, listing)), Err)
    });
    listed.await.map_err(|why| match status_in(&why) {
        Some(status) => Stopped::because(format!("{ANSWERED} {status}")),
        None => why.into(),
    })
}

/// A list of just `uri`, if the server itself has pointed to it.
async fn linked(
    server: &Server,
    on: &Connection,
    uri: &str,
) -> Result<Option<Arc<Listing>>, String> {
    let mut is_linked = on.link.inbox.links.lock().get(uri).is_some();
    if !is_linked {
        let tools = server.list(on, Kind::Tool).await?;
        is_linked = tools.pinned.values().any(|tool| links::is_page_of(tool, uri));
    }
    let is_readable = is_linked && !server.hide().descriptor(Kind::Resource, uri);
    let pinned = links::pinned(uri).filter(|_| is_readable);
    Ok(pinned
        .map(|one| Listing { pinned: [(uri.into(), one)].into(), ..Listing::default() }.into()))
}
