//! Reads the list of servers from the file that an MCP client keeps.

mod codex;
mod entry;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::Path;

use jsonc_parser::ast::{Object, Value};
use jsonc_parser::common::Ranged;

use crate::descriptor::visible;
pub use codex::parse as parse_toml;
pub use variables::{WORKSPACE, expand};
pub(crate) use variables::{WORKSPACE_NAME, literal, variables_in};

/// The keys that lead to each client's servers.
const PLACES: [&[&str]; 9] = [
    &["mcpServers"],
    &["mcp_servers"],
    &["servers"],
    &["context_servers"],
    &["amp.mcpServers"],
    &["mcp.servers"],
    &["mcp", "servers"],
    &["settings", "mcp", "servers"],
    &["customizations", "vscode", "mcp", "servers"],
];

/// The files that make a folder a project with servers of its own.
const PROJECT_FILES: [&str; 7] = [
    ".mcp.json",
    ".vscode/mcp.json",
    ".cursor/mcp.json",
    ".roo/mcp.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    "opencode.json",
];

/// The servers of one file, in its order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Import {
    pub servers: Vec<Server>,
    /// What was left out or needs the user's attention, a line each, safe to show.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// As the file has it: any text.
    pub name: String,
    pub transport: Transport,
    pub disabled: bool,
    pub disabled_tools: Vec<String>,
}

impl Server {
    /// The variables that it names.
    pub fn variables(&self) -> BTreeSet<String> {
        match &self.transport {
            Transport::Stdio { command, args, env, cwd } => {
                variables_in(args.iter().chain(env.values()).chain(cwd).chain([command]))
            }
            Transport::Http { url, headers } => variables_in(headers.values().chain([url])),
        }
    }
}

/// How to reach a server. Any text may hold `${NAME}` or `${NAME:-default}`: see [`expand`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transport {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String>, cwd: Option<String> },
    Http { url: String, headers: BTreeMap<String, String> },
}

/// A file that cannot be imported. The message names the cause, quotes no value, and is safe to show.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ImportError(String);

impl ImportError {
    fn new(cause: impl Display) -> Self {
        Self(visible(&cause.to_string()))
    }
}

/// Reads a client's file.
pub fn read(file: &Path) -> Result<Import, ImportError> {
    let in_file = |cause: &dyn Display| ImportError(format!("{}: {cause}", file.display()));
    let text = std::fs::read_to_string(file).map_err(|error| in_file(&error))?;
    let parse = if is_toml(file) { parse_toml } else { parse };
    parse(&text).map_err(|error| in_file(&error))
}

/// Whether it is Codex's file.
pub fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// The project that a file such as `.vscode/mcp.json` or `.mcp.json` belongs to. A user's own file,
/// such as `~/.cursor/mcp.json`, belongs to none. Both paths are absolute.
pub fn project_of<'a>(file: &'a Path, home: Option<&Path>) -> Option<&'a Path> {
    let folder = file.parent()?;
    if Some(folder) == home {
        return None;
    }
    if file.ends_with(".mcp.json") {
        return Some(folder);
    }
    let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
    let in_home = home.and_then(|home| file.strip_prefix(home).ok()?.iter().next());
    if in_home.is_some_and(|top| is_hidden(top) || top == "Library") {
        return None;
    }
    folder.parent().filter(|_| folder.file_name().is_some_and(is_hidden)).or(Some(folder))
}

/// What the entry for the gateway in `file` should say its client's project is, if its folder may not.
pub fn workspace_for(file: &Path, project: &Path) -> Option<String> {
    // Editors fill it in, so the file can be copied to another project.
    if [".vscode", ".cursor"].iter().any(|editor| file.starts_with(project.join(editor))) {
        return Some(format!("${{{WORKSPACE}}}"));
    }
    // No client looks for such a file in its folder, so it may start anywhere.
    let is_loose =
        file.parent() == Some(project) && !PROJECT_FILES.iter().any(|own| file.ends_with(own));
    is_loose.then(|| project.to_string_lossy().into())
}

pub(crate) fn is_project(folder: &Path) -> bool {
    PROJECT_FILES.iter().any(|file| folder.join(file).is_file())
}

/// Reads the text of a client's JSON file.
pub fn parse(text: &str) -> Result<Import, ImportError> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    // A missing comma could as well be a missing quotation mark.
    let options = jsonc_parser::ParseOptions { allow_missing_commas: false, ..Default::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options)
        .map_err(|error| ImportError::new(format!("not valid JSON: {error}")))?;
    let no_servers = || {
        ImportError::new("no servers are listed under `mcpServers`, `servers` or `context_servers`")
    };
    let Some(Value::Object(root)) = &parsed.value else { return Err(no_servers()) };

    let mut reader = Reader { text, import: Import::default(), names: HashSet::new() };
    for place in PLACES {
        let (last, way) = place.split_last().expect("a place has a key");
        let mut holder = Some(root);
        for key in way {
            holder = reader.field(holder, key)?.and_then(Value::as_object);
        }
        for (name, entry) in reader.entries(reader.field(holder, last)?)? {
            reader.add(name, entry)?;
        }
    }
    let mcp = reader.field(Some(root), "mcp")?.and_then(Value::as_object);
    if reader.names.is_empty() {
        // OpenCode lists servers right under `mcp`, and a plugin's file has nothing around them.
        for field in &mcp.unwrap_or(root).properties {
            if field.value.as_object().is_some_and(entry::is_entry) {
                reader.add(field.name.as_str(), &field.value)?;
            }
        }
    }
    reader.add_projects(root)?;
    reader.disable_by_lists(mcp)?;
    if reader.names.is_empty() { Err(no_servers()) } else { Ok(reader.import) }
}

struct Reader<'a> {
    text: &'a str,
    import: Import,
    names: HashSet<&'a str>,
}

impl<'a> Reader<'a> {
    fn fault(&self, at: &impl Ranged, cause: impl Display) -> ImportError {
        let line = self.text[..at.start()].matches('\n').count() + 1;
        ImportError::new(format!("line {line}: {cause}"))
    }

    fn note(&mut self, server: &str, note: impl Display) {
        self.import.notes.push(visible(&format!("server `{server}`: {note}")));
    }

    /// A field that is `null` is absent. Clients disagree about one that is given twice.
    fn field(
        &self,
        object: Option<&'a Object<'a>>,
        key: &str,
    ) -> Result<Option<&'a Value<'a>>, ImportError> {
        let fields = object.into_iter().flat_map(|object| &object.properties);
        let mut found = fields.filter(|field| field.name.as_str().eq_ignore_ascii_case(key));
        match (found.next(), found.next()) {
            (_, Some(again)) => Err(self.fault(again, format!("`{key}` is given twice; keep one"))),
            (field, _) => Ok(field
                .map(|field| &field.value)
                .filter(|value| value.as_null_keyword().is_none())),
        }
    }

    fn entries(
        &self,
        servers: Option<&'a Value<'a>>,
    ) -> Result<Vec<(&'a str, &'a Value<'a>)>, ImportError> {
        let named = |entry: &'a Value<'a>| {
            let name = self.field(entry.as_object(), "name")?.and_then(Value::as_string_lit);
            let name =
                name.ok_or_else(|| self.fault(entry, "a server in a list needs a `name`"))?;
            Ok((&*name.value, entry))
        };
        match servers {
            None => Ok(Vec::new()),
            Some(Value::Object(servers)) => Ok(servers
                .properties
                .iter()
                .map(|field| (field.name.as_str(), &field.value))
                .collect()),
            Some(Value::Array(servers)) => servers.elements.iter().map(named).collect(),
            Some(other) => Err(self.fault(other, "the servers must be an object, by their names")),
        }
    }

    /// Claude Code keeps each project's servers in the user's file. They were never meant for
    /// every project, so they come in disabled.
    fn add_projects(&mut self, root: &'a Object<'a>) -> Result<(), ImportError> {
        let projects = self.field(Some(root), "projects")?.and_then(Value::as_object);
        for project in projects.into_iter().flat_map(|projects| &projects.properties) {
            let folder = project.name.as_str();
            let first = self.import.servers.len();
            for (name, entry) in
                self.entries(self.field(project.value.as_object(), "mcpServers")?)?
            {
                if self.names.contains(name) {
                    self.note(name, format!("the one in {folder} is left out: the name is taken"));
                } else {
                    self.note(
                        name,
                        format!("disabled, because it belongs to the project {folder}"),
                    );
                    self.add(name, entry)?;
                }
            }
            self.import.servers[first..].iter_mut().for_each(|server| server.disabled = true);
        }
        Ok(())
    }

    /// Gemini CLI switches servers off from outside their entries.
    fn disable_by_lists(&mut self, mcp: Option<&'a Object<'a>>) -> Result<(), ImportError> {
        for (key, disabled_if_listed) in [("excluded", true), ("allowed", false)] {
            if let Some(list @ Value::Array(_)) = self.field(mcp, key)? {
                let listed: HashSet<_> = self.texts(Some(list), key)?.into_iter().collect();
                for server in &mut self.import.servers {
                    server.disabled |= listed.contains(server.name.as_str()) == disabled_if_listed;
                }
            }
        }
        Ok(())
    }
}
