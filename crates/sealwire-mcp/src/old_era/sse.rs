//! The HTTP+SSE transport of 2024-11-05: one stream carries all that a server says, and its first
//! event names the URL that takes our messages.

use reqwest::{Response, Url};
use tokio::time::timeout;

use super::server::SESSION_ENDED;
use crate::host::framing::{Event, Events};
use crate::host::http::{ANSWERED, Delivery, is_event_stream, is_within_origin};
use crate::host::inbox::Source;
use crate::host::link::{Link, Wire};
use crate::limits::{LIST_TIMEOUT, RESPONSE_BYTES_MAX};
use crate::rpc::Owned;

/// Turns `link` to this transport, if its server speaks it. Returns whether it does.
pub async fn open(link: &Link) -> Result<bool, String> {
    let Wire::Http(endpoint) = &link.wire else { return Ok(false) };
    let mut events = Events::new(RESPONSE_BYTES_MAX);
    let opening = async {
        let mut response = endpoint.get(&events).await?;
        if matches!(response.status().as_u16(), 401 | 403) {
            return Err(format!("{ANSWERED} {}", response.status()));
        } else if !response.status().is_success() || !is_event_stream(&response) {
            return Ok(None);
        }
        Ok(endpoint_event(&mut response, &mut events).await.map(|found| (response, found)))
    };
    // A Streamable HTTP server may open a stream too, and say nothing on it.
    let opened = timeout(LIST_TIMEOUT, opening).await.unwrap_or(Ok(None))?;
    let Some((mut response, (path, later))) = opened else { return Ok(false) };
    let is_own = |url: &Url| is_within_origin(response.url(), url);
    let url = response.url().join(path.trim()).ok().filter(is_own);
    endpoint.move_to(url.ok_or("its stream names an endpoint outside the origin of its `url`")?);
    endpoint.set_delivery(Delivery::Stream);

    let endpoint = endpoint.clone();
    let reader = Owned::spawn(async move {
        for event in later.into_iter().filter(|event| event.kind == "message") {
            endpoint.deliver(event.data, Source::Shared).await;
        }
        endpoint.read_events(&mut response, &mut events, Source::Shared).await.ok();
        endpoint.inbox().close(SESSION_ENDED);
    });
    link.reader.set(reader).ok();
    Ok(true)
}

/// The data of the `endpoint` event, and the events that arrived with it.
async fn endpoint_event(
    response: &mut Response,
    events: &mut Events,
) -> Option<(String, Vec<Event>)> {
    loop {
        let mut read = events.push(&response.chunk().await.ok()??).into_iter();
        if let Some(event) = read.find(|event| event.kind == "endpoint") {
            return Some((String::from_utf8(event.data.bytes).ok()?, read.collect()));
        }
    }
}
