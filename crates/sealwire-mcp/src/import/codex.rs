//! Codex's `config.toml`. Its text is taken as it is, since Codex fills in no variables.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::variables::{in_workspace, literal};
use super::{Import, ImportError, Server, Transport};
use crate::descriptor::visible;

#[derive(Deserialize)]
struct File {
    #[serde(default, alias = "mcpServers")]
    mcp_servers: BTreeMap<String, Spanned<Entry>>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a table")]
struct Entry {
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    /// Variables that are passed on from Codex's own environment.
    env_vars: Vec<Variable>,
    cwd: Option<String>,
    url: Option<String>,
    bearer_token: Option<String>,
    bearer_token_env_var: Option<String>,
    http_headers: BTreeMap<String, String>,
    /// Each header, and the variable that holds it.
    env_http_headers: BTreeMap<String, String>,
    enabled: Option<bool>,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a variable's name")]
enum Variable {
    Name(String),
    Table { name: String },
}

pub fn parse(text: &str) -> Result<Import, ImportError> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let line =
        |at: usize| text.as_bytes()[..at.min(text.len())].split(|byte| *byte == b'\n').count();
    let file: File = toml::from_str(text).map_err(|error| {
        // The parser's words for a wrong type quote the value, which may be a secret.
        let cause = match error.message().rsplit_once(", expected ") {
            Some((_, expected)) => format!("expected {expected}"),
            None => format!("not valid TOML: {}", error.message()),
        };
        ImportError::new(format!("line {}: {cause}", line(error.span().map_or(0, |it| it.start))))
    })?;
    let mut entries = Vec::from_iter(file.mcp_servers);
    entries.sort_by_key(|(_, entry)| entry.span().start);
    let mut import = Import::default();
    for (name, entry) in entries {
        let start = entry.span().start;
        let mut entry = entry.into_inner();
        let disabled = entry.enabled == Some(false);
        let disabled_tools = std::mem::take(&mut entry.disabled_tools);
        if entry.enabled_tools.is_some() {
            let note = "`enabled_tools` is not carried over; approve only those tools";
            import.notes.push(visible(&format!("server `{name}`: {note}")));
        }
        let transport = transport(entry).map_err(|cause| {
            ImportError::new(format!("server `{name}`, line {}: {cause}", line(start)))
        })?;
        import.servers.push(Server { name, transport, disabled, disabled_tools });
    }
    match import.servers.is_empty() {
        true => Err(ImportError::new("no servers are listed under `[mcp_servers.NAME]`")),
        false => Ok(import),
    }
}

fn transport(entry: Entry) -> Result<Transport, &'static str> {
    let literals = |pairs: BTreeMap<String, String>| {
        pairs.into_iter().map(|(name, value)| (name, literal(&value)))
    };
    // Codex leaves out what is not set.
    let if_set = |name: &str| format!("${{{name}?}}");
    match (entry.command, entry.url) {
        (Some(command), None) => {
            let passed = entry.env_vars.into_iter().map(|variable| {
                let (Variable::Name(name) | Variable::Table { name }) = variable;
                (name.clone(), if_set(&name))
            });
            Ok(Transport::Stdio {
                command: literal(&command),
                args: entry.args.iter().map(|argument| literal(argument)).collect(),
                env: passed.chain(literals(entry.env)).collect(),
                cwd: entry.cwd.map(|cwd| in_workspace(literal(&cwd))),
            })
        }
        (None, Some(url)) => {
            let scheme = url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
            if !matches!(scheme.as_deref(), Some("http" | "https")) {
                return Err("the URL must start with http:// or https://");
            }
            let named = entry.bearer_token_env_var.map(|name| format!("${{{name}}}"));
            let token = named.or(entry.bearer_token.as_deref().map(literal));
            let passed =
                entry.env_http_headers.into_iter().map(|(name, from)| (name, if_set(&from)));
            let mut headers: BTreeMap<_, _> = literals(entry.http_headers).chain(passed).collect();
            headers.extend(token.map(|token| ("Authorization".into(), format!("Bearer {token}"))));
            Ok(Transport::Http { url: literal(&url), headers })
        }
        (Some(_), Some(_)) => Err("it has both `command` and a URL; remove one"),
        (None, None) => Err("it needs a `command` or a `url`"),
    }
}
