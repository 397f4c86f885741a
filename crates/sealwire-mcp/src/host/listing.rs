//! Asking a server for one of its lists, which is done before every call.
//!
//! MCP calls `ttlMs` a hint and obliges no server to announce a change, so no earlier answer will do.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{sleep, timeout};

use super::link::Wire;
use super::server::{Connection, patiently};
use crate::descriptor::visible;
use crate::hide::Hide;
use crate::limits::{EMPTY_PAGES_MAX, PAGES_MAX, PROBE_TIMEOUT, RESPONSE_BYTES_MAX};
use crate::names::List;
use crate::rpc::{Fields, METHOD_NOT_FOUND, Object};
use crate::schema::Pinned;
use crate::{Kind, old_era};

#[derive(Default)]
pub struct Listing {
    /// Those that are not hidden, as the server sent them.
    pub offered: Vec<String>,
    /// By the server's own name. One that is unreadable, or has two descriptors, is not here.
    pub pinned: HashMap<String, Pinned>,
    /// Why it is empty, if the server did not give it.
    pub failure: Option<String>,
}

/// Reads one list of one server, one request at a time.
#[derive(Default)]
pub struct Lister {
    /// The answer to a request that has not been sent yet.
    next: parking_lot::Mutex<Arc<OnceCell<Listed>>>,
    last: Mutex<(Vec<Arc<Page>>, Arc<Listing>)>,
}

type Listed = Result<Arc<Listing>, String>;

struct Page {
    text: String,
    items: Vec<String>,
    cursor: Value,
}

impl Lister {
    /// The list as it stood at some time after this was called. Callers who wait together share one.
    pub async fn list(&self, list: &List, from: &Connection, hide: Hide<'_>) -> Listed {
        let shared = self.next.lock().clone();
        let read = async || {
            let (known, listing) = &mut *self.last.lock().await;
            *self.next.lock() = Arc::default();
            let is_offered = from.offers(list.feature);
            let pages = match read_list(list, from, known).await {
                Ok(pages) => pages,
                Err(why) if list.kind == Kind::Tool && is_offered => {
                    old_era::server::note_failed_list(&from.link, &why);
                    return Err(why);
                }
                Err(why) if from.link.inbox.end().is_some() => return Err(why),
                // A server is still of use without this list.
                Err(why) => {
                    if is_offered && listing.failure.is_none() {
                        tracing::warn!("{}: {}", hide.server, visible(&why));
                    }
                    known.clear();
                    *listing = Arc::new(Listing { failure: Some(why), ..Listing::default() });
                    return Ok(listing.clone());
                }
            };
            if listing.failure.is_some() || !items(&pages).eq(items(known)) {
                *listing = Arc::new(Listing::new(list.kind, &pages, hide));
            }
            *known = pages;
            Ok(listing.clone())
        };
        // Boxed, so that the many callers who only wait stay small.
        shared.get_or_init(|| Box::pin(read())).await.clone()
    }
}

/// Hand-written servers often say nothing to a method that they lack, so a list that a server may well
/// lack is waited for only briefly, until it has been answered once.
async fn read_list(
    list: &List,
    from: &Connection,
    known: &[Arc<Page>],
) -> Result<Vec<Arc<Page>>, String> {
    let reading = patiently(read_pages(list, from, known));
    let unanswered = || Err(format!("it does not answer {}", list.method));
    match (list.kind, from.offers(list.feature), known.is_empty()) {
        // The official clients ask for tools whether or not the server has declared any.
        (Kind::Tool, false, true) => {
            timeout(PROBE_TIMEOUT, reading).await.unwrap_or_else(|_| unanswered())
        }
        (Kind::Template, true, true) if matches!(from.link.wire, Wire::Stdio(_)) => {
            tokio::select! {
                pages = reading => pages,
                () = until_idle(from) => unanswered(),
            }
        }
        (Kind::Tool, ..) | (_, true, _) => reading.await,
        _ => Ok(Vec::new()),
    }
}

/// Returns once a server has had no other request to work on for a while.
async fn until_idle(server: &Connection) {
    let mut was_idle = false;
    loop {
        sleep(PROBE_TIMEOUT / 2).await;
        let is_idle = server.link.inbox.open_requests() <= 1;
        if was_idle && is_idle {
            return;
        }
        was_idle = is_idle;
    }
}

fn items(pages: &[Arc<Page>]) -> impl Iterator<Item = &String> {
    pages.iter().flat_map(|page| &page.items)
}

/// A page with the same bytes as the `known` one is not parsed again.
async fn read_pages(
    list: &List,
    from: &Connection,
    known: &[Arc<Page>],
) -> Result<Vec<Arc<Page>>, String> {
    let mut pages = Vec::<Arc<Page>>::new();
    let mut params = Object::new();
    let mut bytes = 0;
    while pages.len() < PAGES_MAX {
        let text = match from.send(list.method, params, &[], None).await?.answer().await {
            Err(fault) if fault.code == METHOD_NOT_FOUND => return Ok(pages),
            // An empty cursor is a cursor to some servers, and to others means that there is none.
            Err(_) if pages.last().is_some_and(|page| page.cursor == "") => return Ok(pages),
            text => text.map_err(|fault| format!("{} failed: {}", list.method, fault.message))?,
        };
        bytes += text.len();
        let page = match known.get(pages.len()) {
            _ if bytes > RESPONSE_BYTES_MAX => break,
            Some(known) if known.text == text => known.clone(),
            _ => Page::parse(list, text)
                .map_err(|error| format!("its answer to {} is malformed: {error}", list.method))?,
        };
        let cursor = page.cursor.clone();
        let is_last = cursor.is_null() || is_stuck(&pages, &page);
        pages.push(page);
        if is_last {
            return Ok(pages);
        }
        params = Object::from_iter([("cursor".into(), cursor)]);
    }
    Err(format!(
        "its {} is over {PAGES_MAX} pages or {} MiB",
        list.method,
        RESPONSE_BYTES_MAX >> 20
    ))
}

/// Whether the cursor has stopped leading anywhere new.
fn is_stuck(earlier: &[Arc<Page>], page: &Page) -> bool {
    let empty = earlier.iter().rev().take_while(|one| one.items.is_empty()).count();
    earlier.iter().any(|one| one.cursor == page.cursor)
        || match page.items.is_empty() {
            true => empty >= EMPTY_PAGES_MAX,
            false => earlier.iter().any(|one| one.items == page.items),
        }
}

impl Page {
    fn parse(list: &List, text: String) -> serde_json::Result<Arc<Self>> {
        let fields: Fields = serde_json::from_str(&text)?;
        let field = |name| fields.get(name).map_or("null", |value| value.get());
        let items: Option<Vec<&RawValue>> = serde_json::from_str(field(list.field))?;
        let items = items.iter().flatten().map(|item| item.get().to_owned()).collect();
        let cursor = serde_json::from_str(field("nextCursor"))?;
        Ok(Arc::new(Self { text, items, cursor }))
    }
}

impl Listing {
    fn new(kind: Kind, pages: &[Arc<Page>], hide: Hide) -> Self {
        let mut offered = Vec::new();
        let mut pinned = HashMap::new();
        let mut repeated = Vec::new();
        let mut seen = HashSet::new();
        for text in items(pages) {
            match Pinned::parse(kind, text) {
                Ok(one) if hide.descriptor(kind, one.own_name()) => continue,
                Ok(one) if !seen.insert(one.descriptor.unordered_pin()) => continue,
                Ok(one) => repeated.extend(pinned.insert(one.own_name().to_owned(), one)),
                Err(_) => {}
            }
            offered.push(text.clone());
        }
        repeated.iter().for_each(|one| drop(pinned.remove(one.own_name())));
        Self { offered, pinned, failure: None }
    }
}
