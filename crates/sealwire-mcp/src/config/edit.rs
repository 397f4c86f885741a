//! Changing `mcp.toml`. Comments and order survive.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sealwire::{Digest, Pattern, Result};
use toml_edit::{Array, DocumentMut, Item, Table, value};

use super::{Config, Server};
use crate::descriptor::visible;
use crate::import::{self, Transport};
use crate::names::segment;
use crate::{Files, files, invalid};

impl Files {
    /// Adds a client's servers, which belong to `project` if there is one. One that is there already
    /// is kept. Returns a line about each, which is an error for one whose name another has.
    pub fn import(
        &self,
        servers: Vec<import::Server>,
        project: Option<&Path>,
    ) -> Result<Vec<Result<String, String>>> {
        self.edit(|config, document| {
            let mut known = config.servers;
            let mut add = |found: import::Server| {
                let name = segment(found.name.trim());
                let shown = visible(&found.name);
                let is_disabled = found.disabled;
                let server = convert(found, project);
                let program = server.command.as_deref().and_then(|path| path.rsplit('/').next());
                Ok(Ok(if is_disabled {
                    format!("skipped {shown}: it is disabled")
                } else if program == Some("sealwire") || name == "sealwire" {
                    format!("skipped {shown}: that is the gateway itself")
                } else if let Some(kept) = known.get(&name) {
                    if !is_same(kept, &server, project) {
                        return Ok(Err(format!(
                            "{shown} is not imported: another server is named {name}, and its \
                             client would get that one; rename it, or use another directory"
                        )));
                    }
                    // With none it follows every client already.
                    let is_new = |project: &PathBuf| !kept.projects.contains(project);
                    if !kept.projects.is_empty() && server.projects.iter().all(is_new) {
                        let all = kept.projects.iter().chain(&server.projects);
                        let all = all.filter(|_| project.is_some()).map(|it| it.to_string_lossy());
                        section(document, "servers")[&name]["projects"] =
                            value(Array::from_iter(all.map(String::from)));
                    }
                    format!("kept {name}: it is there already")
                } else {
                    let table = toml::to_string(&server).map_err(invalid)?;
                    let mut table = table.parse::<DocumentMut>().map_err(invalid)?.into_table();
                    table.iter_mut().for_each(|(_, item)| item.make_value());
                    table.fmt();
                    section(document, "servers")[&name] = Item::Table(table.into_iter().collect());
                    known.insert(name.clone(), server);
                    format!("added {name}")
                }))
            };
            servers.into_iter().map(&mut add).collect()
        })
    }

    /// Gives a principal a new bearer token in place of any other. Only its digest is kept. Patterns,
    /// if there are any, replace what it was allowed.
    pub fn new_token(&self, principal: &str, allow: &[Pattern]) -> Result<String> {
        let token = format!("swm_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        self.edit(|config, document| {
            if allow.is_empty() && !config.principals.contains_key(principal) {
                return Err(invalid("say what a new principal may use, as in --allow 'notes.*'"));
            }
            let entry = section(document, "principals")[principal].or_insert(toml_edit::table());
            if !allow.is_empty() {
                entry["allow"] = value(Array::from_iter(allow.iter().map(Pattern::as_str)));
            }
            entry["token_sha256"] = value(Digest::of(&[token.as_bytes()]).to_string());
            Ok(token)
        })
    }

    fn edit<T>(&self, change: impl FnOnce(Config, &mut DocumentMut) -> Result<T>) -> Result<T> {
        let _turn = self.exclusively()?;
        let text = files::read(self.config_path())?;
        let config = self.parse_config(&text)?;
        let mut document: DocumentMut = text.parse().map_err(invalid)?;
        if config.version.is_none() {
            document["version"] = value(files::VERSION as i64);
        }
        let changed = change(config, &mut document)?;
        let text = document.to_string();
        self.parse_config(&text)?;
        files::write(self.config_path(), &text).map(|()| changed)
    }
}

fn section<'a>(document: &'a mut DocumentMut, name: &str) -> &'a mut Item {
    let mut table = Table::new();
    table.set_implicit(true);
    document.entry(name).or_insert(Item::Table(table))
}

/// Whether both reach the same thing. What the operator has added to `kept` plays no part.
fn is_same(kept: &Server, new: &Server, project: Option<&Path>) -> bool {
    // Version 1 wrote the folder in which `import` ran.
    let is_former =
        new.cwd.is_none() && project.is_some() && kept.cwd.as_deref().map(Path::new) == project;
    (&kept.command, &kept.args, &kept.env) == (&new.command, &new.args, &new.env)
        && (&kept.url, &kept.headers) == (&new.url, &new.headers)
        && (kept.cwd == new.cwd || is_former)
        && new.hide.iter().all(|hidden| kept.hide.contains(hidden))
}

fn convert(found: import::Server, project: Option<&Path>) -> Server {
    let projects = Vec::from_iter(project.map(Into::into));
    let server = Server { hide: found.disabled_tools, projects, ..Server::default() };
    match found.transport {
        Transport::Http { url, headers } => Server { url: Some(url), headers, ..server },
        Transport::Stdio { command, args, env, cwd } => {
            Server { command: Some(command), args, env, cwd, ..server }
        }
    }
}
