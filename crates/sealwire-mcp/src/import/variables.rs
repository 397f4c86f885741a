//! Variables in a server's entry.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::MAIN_SEPARATOR_STR;

use super::ImportError;

/// The variables for the project that a client works in, and for that folder's name.
pub const WORKSPACE: &str = "workspaceFolder";
pub const WORKSPACE_NAME: &str = "workspaceFolderBasename";

/// Fills in `${NAME}`, `${NAME:-default}`, and `${NAME?}`, which may be unset. Values are not expanded
/// again, and `$${` is `${`. Call it when a server starts, so that secrets stay out of the configuration.
pub fn expand(text: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String, ImportError> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        expanded += before;
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let unclosed = || ImportError("a `${` has no `}`; write `$${` for the text `${`".into());
        let variable;
        (variable, rest) = after.split_once('}').ok_or_else(unclosed)?;
        expanded += &match variable.split_once(":-") {
            Some((name, default)) => {
                lookup(name).filter(|value| !value.is_empty()).unwrap_or_else(|| default.into())
            }
            None if let Some(name) = variable.strip_suffix('?') => lookup(name).unwrap_or_default(),
            None => lookup(variable).ok_or_else(|| {
                ImportError::new(format!("the environment variable {variable} is not set"))
            })?,
        };
    }
    Ok(expanded + rest)
}

pub fn variables_in<'a>(texts: impl IntoIterator<Item = &'a String>) -> BTreeSet<String> {
    let names = RefCell::new(BTreeSet::new());
    let note = |name: &str| {
        names.borrow_mut().insert(name.into());
        Some(String::new())
    };
    texts.into_iter().for_each(|text| drop(expand(text, note)));
    names.into_inner()
}

/// Rewrites each client's variables in the form that [`expand`] reads.
#[derive(Default)]
pub(super) struct Translator {
    pub notes: BTreeSet<String>,
}

impl Translator {
    pub fn translate(&mut self, text: &str) -> String {
        self.translate_arg(text, &BTreeMap::new())
    }

    pub fn translate_path(&mut self, path: &str) -> String {
        match path.strip_prefix("~/") {
            Some(rest) => format!("${{HOME}}/{}", self.translate(rest)),
            None => self.translate(path),
        }
    }

    /// In `env` and `headers`, some clients also take `$NAME` as a value's last word.
    pub fn translate_all(&mut self, pairs: BTreeMap<&str, &str>) -> BTreeMap<String, String> {
        let translate = |(key, value): (&str, &str)| {
            let bare = value.rsplit_once('$').filter(|(before, name)| {
                (before.is_empty() || before.ends_with(' '))
                    && is_name(name)
                    && !name.contains(char::is_lowercase)
            });
            let Some((before, name)) = bare else { return (key.into(), self.translate(value)) };
            self.notes.insert(format!("the `$` in `{key}` is read as the start of a variable"));
            (key.into(), self.translate(&format!("{before}${{{name}}}")))
        };
        pairs.into_iter().map(translate).collect()
    }

    /// A variable that the entry's own `env` sets is left for the server, as `mcp-remote` expects.
    pub fn translate_arg(&mut self, text: &str, env: &BTreeMap<&str, &str>) -> String {
        let mut translated = String::new();
        for piece in text.split_inclusive('}') {
            let variable = piece.strip_suffix('}').and_then(|piece| piece.rsplit_once('{'));
            let replaced = variable.and_then(|(before, inner)| match before.strip_suffix('$') {
                Some(_) if env.get(inner).is_some_and(|value| !value.contains('$')) => None,
                Some(before) => Some((before, self.variable(inner)?)),
                None if inner.starts_with("env:") || inner.starts_with("file:") => {
                    Some((before, self.variable(inner)?))
                }
                None => None,
            });
            let (before, variable) = replaced.unwrap_or((piece, String::new()));
            translated += &literal(before);
            if variable.starts_with("${") && translated.ends_with('$') {
                // A `$` of the text's own would escape the variable.
                translated += "{:-$}";
            }
            translated += &variable;
        }
        translated
    }

    fn variable(&mut self, inner: &str) -> Option<String> {
        let name = inner.strip_prefix("env:").unwrap_or(inner);
        Some(match inner {
            "workspaceRoot" | "cwd" | "CLAUDE_PROJECT_DIR" => format!("${{{WORKSPACE}}}"),
            "userHome" => "${HOME}".into(),
            "pathSeparator" | "/" => MAIN_SEPARATOR_STR.into(),
            _ if is_name(name.split_once(":-").map_or(name, |(name, _)| name)) => {
                format!("${{{name}}}")
            }
            _ => {
                let kinds = ["input", "config", "command", "file", "workspaceFolder"];
                let (_, id) = inner.split_once(':').filter(|(kind, _)| kinds.contains(kind))?;
                let words = id.split(|c: char| !c.is_ascii_alphanumeric());
                let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
                // The prefix keeps an input called `path` or `user` from taking the shell's value.
                let name = format!("MCP_{}", words.join("_").to_ascii_uppercase());
                self.notes
                    .insert(format!("set {name} in the environment, in place of ${{{inner}}}"));
                format!("${{{name}}}")
            }
        })
    }
}

/// A relative folder was one of the client's project. In `mcp.toml` it would be one of the gateway's.
pub(super) fn in_workspace(folder: String) -> String {
    match folder.as_str() {
        "~" => "${HOME}".into(),
        "" | "." | "./" => format!("${{{WORKSPACE}}}"),
        _ if folder.starts_with('/') || folder.starts_with("${") || folder.starts_with("~/") => {
            folder
        }
        _ => format!("${{{WORKSPACE}}}/{}", folder.strip_prefix("./").unwrap_or(&folder)),
    }
}

/// Text that [`expand`] leaves as it is.
pub fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
