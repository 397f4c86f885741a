//! Resources that no list has: those that a result links to, and the page of a tool that is an MCP App.

use std::collections::{HashMap, VecDeque};

use serde_json::{Value, json};

use crate::Kind;
use crate::descriptor::Descriptor;
use crate::limits::{LINK_BYTES_MAX, LINKS_MAX};
use crate::schema::Pinned;

/// The latest links, by URI.
pub struct Recent<T> {
    by_uri: HashMap<String, T>,
    order: VecDeque<String>,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { by_uri: HashMap::new(), order: VecDeque::new() }
    }
}

impl<T> Recent<T> {
    pub fn get(&self, uri: &str) -> Option<&T> {
        self.by_uri.get(uri)
    }

    pub fn insert(&mut self, uri: String, value: T) {
        if self.by_uri.insert(uri.clone(), value).is_none() {
            self.order.push_back(uri);
        }
        if self.order.len() > LINKS_MAX {
            self.order.pop_front().map(|oldest| self.by_uri.remove(&oldest));
        }
    }
}

/// The descriptor that such a resource is read under.
pub fn pinned(uri: &str) -> Option<Pinned> {
    Pinned::new(Kind::Resource, Descriptor::from_value(&json!({"uri": uri})).ok()?).ok()
}

/// The URIs that the result of a tool or a prompt links to.
pub fn in_result(result: &str) -> Vec<String> {
    if !result.contains("resource_link") {
        return Vec::new();
    }
    let result: Value = serde_json::from_str(result).unwrap_or_default();
    let list = |key| result[key].as_array().into_iter().flatten();
    let blocks = list("content").chain(list("messages").map(|message| &message["content"]));
    let links = blocks.filter(|block| block["type"] == "resource_link");
    let uris = links.filter_map(|link| link["uri"].as_str());
    uris.filter(|uri| uri.len() <= LINK_BYTES_MAX).map(Into::into).collect()
}

/// Whether `uri` is the page that a tool's descriptor names.
pub fn is_page_of(tool: &Pinned, uri: &str) -> bool {
    let meta = &tool.descriptor.value()["_meta"];
    let named =
        [&meta["ui"]["resourceUri"], &meta["ui/resourceUri"], &meta["openai/outputTemplate"]];
    tool.kind == Kind::Tool && uri.starts_with("ui://") && named.iter().any(|one| *one == uri)
}
