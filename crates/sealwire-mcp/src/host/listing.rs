//! Asking a server for one of its lists, which is done before every call.
//!
//! MCP calls `ttlMs` a hint and obliges no server to announce a change, so no earlier answer will do.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{Mutex, OnceCell};

use super::server::{Connection, patiently};
use crate::Kind;
use crate::hide::Hide;
use crate::limits::{PAGES_MAX, RESPONSE_BYTES_MAX};
use crate::names::List;
use crate::rpc::{Fields, Object};
use crate::schema::Pinned;

#[derive(Default)]
pub struct Listing {
    /// Those that are not hidden, as the server sent them.
    pub offered: Vec<String>,
    /// By the server's own name. One that is unreadable or repeated is not here.
    pub pinned: HashMap<String, Pinned>,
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
            let pages = patiently(read_pages(list, from, known)).await?;
            if !items(&pages).eq(items(known)) {
                *listing = Arc::new(Listing::new(list.kind, &pages, hide));
            }
            *known = pages;
            Ok(listing.clone())
        };
        // Boxed, so that the many callers who only wait stay small.
        shared.get_or_init(|| Box::pin(read())).await.clone()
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
    let mut pages = Vec::new();
    let mut params = Object::new();
    let mut bytes = 0;
    if !from.offers(list.feature) {
        return Ok(pages);
    }
    while pages.len() < PAGES_MAX {
        let text = match from.send(list.method, params, &[], None).await?.answer().await {
            // A server's tools are still of use without its other lists.
            Err(_) if list.kind != Kind::Tool && from.link.inbox.end().is_none() => {
                return Ok(Vec::new());
            }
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
        pages.push(page);
        if cursor.is_null() {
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

impl Page {
    fn parse(list: &List, text: String) -> serde_json::Result<Arc<Self>> {
        let fields: Fields = serde_json::from_str(&text)?;
        let field = |name| fields.get(name).map_or("null", |value| value.get());
        let items: Vec<&RawValue> = serde_json::from_str(field(list.field))?;
        let items = items.iter().map(|item| item.get().to_owned()).collect();
        let cursor = serde_json::from_str(field("nextCursor"))?;
        Ok(Arc::new(Self { text, items, cursor }))
    }
}

impl Listing {
    fn new(kind: Kind, pages: &[Arc<Page>], hide: Hide) -> Self {
        let mut offered = Vec::new();
        let mut pinned = HashMap::new();
        let mut repeated = Vec::new();
        for text in items(pages) {
            match Pinned::parse(kind, text) {
                Ok(one) if hide.descriptor(kind, one.own_name()) => continue,
                Ok(one) => repeated.extend(pinned.insert(one.own_name().to_owned(), one)),
                Err(_) => {}
            }
            offered.push(text.clone());
        }
        repeated.iter().for_each(|one| drop(pinned.remove(one.own_name())));
        Self { offered, pinned }
    }
}
