//! Changing `mcp.toml`. Comments and order survive.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sealwire::{Digest, Pattern, Result};
use toml_edit::{Array, DocumentMut, Item, Table, value};

use super::{Config, Server};
use crate::descriptor::visible;
use crate::import::{self, Transport};
use crate::names::segment;
use crate::{Files, files, invalid};

impl Files {
    /// Adds a client's servers, and returns a line about each. One that is there already is kept.
    /// Commands with no folder of their own will start in `cwd`.
    pub fn import(&self, servers: Vec<import::Server>, cwd: &str) -> Result<Vec<String>> {
        self.edit(|config, document| {
            let mut known = config.servers;
            let mut add = |found: import::Server| {
                let name = segment(found.name.trim());
                let shown = visible(&found.name);
                let is_disabled = found.disabled;
                let server = convert(found, cwd);
                let program = server.command.as_deref().and_then(|path| path.rsplit('/').next());
                Ok(if is_disabled {
                    format!("skipped {shown}: it is disabled")
                } else if program == Some("sealwire") || name == "sealwire" {
                    format!("skipped {shown}: that is the gateway itself")
                } else if let Some(kept) = known.get(&name) {
                    let is_same = *kept == Server { cwd: kept.cwd.clone(), ..server };
                    match is_same {
                        true => format!("kept {name}: it is there already"),
                        false => {
                            format!("skipped {shown}: another server is named {name}; rename one")
                        }
                    }
                } else {
                    let table = toml::to_string(&server).map_err(invalid)?;
                    let mut table = table.parse::<DocumentMut>().map_err(invalid)?.into_table();
                    table.iter_mut().for_each(|(_, item)| item.make_value());
                    table.fmt();
                    section(document, "servers")[&name] = Item::Table(table.into_iter().collect());
                    known.insert(name.clone(), server);
                    format!("added {name}")
                })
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

fn convert(found: import::Server, default_cwd: &str) -> Server {
    let server = Server { hide: found.disabled_tools, ..Server::default() };
    match found.transport {
        Transport::Http { url, headers } => Server { url: Some(url), headers, ..server },
        Transport::Stdio { command, args, env, cwd } => {
            let cwd = cwd.or(Some(default_cwd.into()));
            Server { command: Some(command), args, env, cwd, ..server }
        }
    }
}
