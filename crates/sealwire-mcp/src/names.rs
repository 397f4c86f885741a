//! What a server describes, and the names that each such thing goes by.

use sealwire::Digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::limits::NAME_CHARS_MAX;

/// A kind of descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Tool,
    Prompt,
    Resource,
    Template,
    Instructions,
}

/// How MCP lists one kind.
pub(crate) struct List {
    pub kind: Kind,
    pub method: &'static str,
    /// Where a page holds them.
    pub field: &'static str,
    /// The server capability, which also names the notification of a change.
    pub feature: &'static str,
}

pub(crate) const LISTS: [List; 4] = [
    List { kind: Kind::Tool, method: "tools/list", field: "tools", feature: "tools" },
    List { kind: Kind::Prompt, method: "prompts/list", field: "prompts", feature: "prompts" },
    List {
        kind: Kind::Resource,
        method: "resources/list",
        field: "resources",
        feature: "resources",
    },
    List {
        kind: Kind::Template,
        method: "resources/templates/list",
        field: "resourceTemplates",
        feature: "resources",
    },
];

impl Kind {
    /// What its server calls a descriptor.
    pub(crate) fn own_name(self, descriptor: &Value) -> Option<&str> {
        match self {
            Self::Tool | Self::Prompt => descriptor["name"].as_str(),
            Self::Resource => descriptor["uri"].as_str(),
            Self::Template => descriptor["uriTemplate"].as_str(),
            Self::Instructions => Some("instructions"),
        }
    }

    /// The name for pins, review and audit. Only a tool's has two segments, so none is taken for one.
    pub(crate) fn qualified(self, server: &str, own: &str) -> String {
        match self {
            Self::Tool => format!("{server}.{}", segment(own)),
            Self::Prompt => format!("{server}.prompts.{}", segment(own)),
            Self::Resource => format!("{server}.resources.{own}"),
            Self::Template => format!("{server}.templates.{own}"),
            Self::Instructions => format!("{server}.server.instructions"),
        }
    }

    /// The capability that a grant must cover for its use.
    pub(crate) fn capability(self, server: &str, own: &str) -> String {
        match self {
            Self::Resource | Self::Template => format!("{server}.resources.read"),
            _ => self.qualified(server, own),
        }
    }
}

/// `name` as one segment of a capability.
pub(crate) fn segment(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// A tool's or prompt's name with its server's, at any length.
pub(crate) fn prefixed(server: &str, own: &str) -> String {
    format!("{server}__{}", segment(own))
}

/// What clients call a tool or a prompt. A name that is too long is cut, its server's part first, and
/// ends in a digest of the whole, so that it depends on no other name.
pub(crate) fn exposed(server: Option<&str>, own: &str) -> String {
    const DIGITS: usize = 8;
    const SERVER_CHARS_MIN: usize = 12;
    let whole = server.map_or_else(|| own.into(), |server| prefixed(server, own));
    if whole.chars().count() <= NAME_CHARS_MAX {
        return whole;
    }
    let room = NAME_CHARS_MAX - DIGITS - 1;
    let own = segment(own);
    let server_room = room.saturating_sub(own.len() + 2).max(SERVER_CHARS_MIN);
    let prefix = server.map(|server| format!("{server:.server_room$}__")).unwrap_or_default();
    let digest = Digest::of(&[whole.as_bytes()]).to_string();
    format!("{:.room$}_{digest:.DIGITS$}", prefix + &own)
}
