//! One server's entry, in any client's spelling.

use std::collections::BTreeMap;

use jsonc_parser::ast::{Object, Value};

use super::variables::{Translator, in_workspace};
use super::{ImportError, Reader, Server, Transport};

const URL: [&str; 4] = ["httpUrl", "url", "serverUrl", "baseUrl"];

pub(super) fn is_entry(object: &Object<'_>) -> bool {
    URL.iter().chain(&["command"]).any(|key| object.get(key).is_some())
}

type Entry<'a> = Option<&'a Object<'a>>;

impl<'a> Reader<'a> {
    pub(super) fn add(&mut self, name: &'a str, value: &'a Value<'a>) -> Result<(), ImportError> {
        let in_server =
            |error: ImportError| ImportError(format!("server `{}`, {error}", super::visible(name)));
        if !self.names.insert(name) {
            return Err(in_server(self.fault(value, "the name is used twice; rename one")));
        }
        self.add_named(name, value).map_err(in_server)
    }

    fn add_named(&mut self, name: &str, value: &'a Value<'a>) -> Result<(), ImportError> {
        let entry = value.as_object();
        if entry.is_none() {
            // A key such as `"//"` or `"_comment"` with text is how people comment in strict JSON.
            let is_comment = name.starts_with(['/', '_', '#', '$']);
            return if is_comment { Ok(()) } else { Err(self.fault(value, "not an object")) };
        }
        let disabled = self.flag(entry, "disabled")? == Some(true)
            || self.flag(entry, "enabled")? == Some(false)
            || self.flag(entry, "isActive")? == Some(false);
        let mut disabled_tools = Vec::new();
        for key in ["disabledTools", "excludeTools"] {
            disabled_tools
                .extend(self.texts(self.field(entry, key)?, key)?.into_iter().map(Into::into));
        }

        let mut variables = Translator::default();
        let Some(transport) = self.transport(name, value, disabled, &mut variables)? else {
            return Ok(());
        };
        variables.notes.into_iter().for_each(|note| self.note(name, note));
        for (key, note) in [
            ("envFile", "is not read; add the variables that it sets to `env`"),
            ("includeTools", "is not carried over; approve only those tools"),
            ("tools", "is not carried over; approve only those tools"),
            ("oauth", "is not carried over; see `oauth` in mcp.toml, and `mcp login`"),
            ("auth", "is not carried over; see `oauth` in mcp.toml, and `mcp login`"),
            ("headersHelper", "is not run; give a token in `headers`"),
        ] {
            let value = self.field(entry, key)?;
            let all = value.and_then(|list| self.texts(Some(list), key).ok()) == Some(vec!["*"]);
            if value.is_some() && !all {
                self.note(name, format!("`{key}` {note}"));
            }
        }
        self.import.servers.push(Server { name: name.into(), transport, disabled, disabled_tools });
        Ok(())
    }

    /// `None` leaves the server out, with a note.
    fn transport(
        &mut self,
        name: &str,
        value: &'a Value<'a>,
        disabled: bool,
        variables: &mut Translator,
    ) -> Result<Option<Transport>, ImportError> {
        let mut entry = value.as_object();
        if let Some(Value::Object(nested)) = self.field(entry, "transport")? {
            entry = Some(nested);
        }
        let kind = self.first_text(entry, &["type", "transportType", "transport"])?.unwrap_or("");
        let kind = kind.to_ascii_lowercase().replace(['-', '_'], "");
        let blank = |command: &&Value<'_>| {
            command.as_string_lit().is_some_and(|text| text.value.is_empty())
        };
        let command = self.field(entry, "command")?.filter(|command| !blank(command));
        let left_out = match (kind.as_str(), command, self.first_text(entry, &URL)?) {
            ("" | "stdio" | "local", Some(command), None)
            | ("stdio" | "local", Some(command), _) => {
                return self.stdio(entry, command, variables).map(Some);
            }
            ("", None, Some(url))
            | ("http" | "streamablehttp" | "sse" | "remote", _, Some(url)) => {
                let url = variables.translate(url);
                let scheme = url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
                if !url.starts_with("${") && !matches!(scheme.as_deref(), Some("http" | "https")) {
                    return Err(self.fault(value, "the URL must start with http:// or https://"));
                }
                let headers = self.pairs(self.field(entry, "headers")?, "headers")?;
                return Ok(Some(Transport::Http {
                    url,
                    headers: variables.translate_all(headers),
                }));
            }
            ("", Some(_), Some(_)) => {
                return Err(self.fault(value, "it has both `command` and a URL; remove one"));
            }
            ("ws" | "websocket" | "sdk" | "inmemory", ..) => "only stdio and HTTP are supported",
            _ if disabled => "it is disabled, and has neither `command` nor a URL",
            ("", ..) if self.first(entry, &["settings", "source"])?.is_some() => {
                "an editor's extension starts it; give its `command` instead"
            }
            ("", ..) => return Err(self.fault(value, "it needs a `command` or a `url`")),
            ("stdio" | "local", ..) => return Err(self.fault(value, "it needs a `command`")),
            ("http" | "streamablehttp" | "sse" | "remote", ..) => {
                return Err(self.fault(value, "it needs a `url`"));
            }
            _ => return Err(self.fault(value, "`type` must be `stdio`, `http` or `sse`")),
        };
        self.note(name, format!("left out: {left_out}"));
        Ok(None)
    }

    fn stdio(
        &self,
        mut entry: Entry<'a>,
        command: &'a Value<'a>,
        variables: &mut Translator,
    ) -> Result<Transport, ImportError> {
        let mut words = match command {
            Value::Object(nested) => {
                entry = Some(nested);
                Vec::from_iter(self.first_text(entry, &["path"])?)
            }
            Value::Array(_) => self.texts(Some(command), "command")?,
            _ => vec![self.text(command, "command")?.trim()],
        };
        let args = self.texts(self.field(entry, "args")?, "args")?;
        // Some clients take a whole command line. A path may have spaces of its own.
        if let ([line], []) = (&words[..], &args[..])
            && line.split_once(' ').is_some_and(|(program, _)| !program.contains(['/', '\\', '$']))
        {
            if line.contains(['"', '\'', '|', '&', ';', '<', '>']) {
                return Err(
                    self.fault(command, "`command` needs a shell; move its words to `args`")
                );
            }
            words = line.split_whitespace().collect();
        }
        let Some((program, words)) = words.split_first() else {
            return Err(self.fault(command, "`command` names no program"));
        };
        let env = self.pairs(self.first(entry, &["env", "environment"])?, "env")?;
        let cwd = self.first_text(entry, &["cwd", "workingDirectory", "working_directory"])?;
        Ok(Transport::Stdio {
            command: variables.translate_path(program),
            args: words.iter().chain(&args).map(|arg| variables.translate_arg(arg, &env)).collect(),
            cwd: cwd.map(|cwd| in_workspace(variables.translate_path(cwd))),
            env: variables.translate_all(env),
        })
    }

    fn first(&self, entry: Entry<'a>, keys: &[&str]) -> Result<Option<&'a Value<'a>>, ImportError> {
        keys.iter().find_map(|key| self.field(entry, key).transpose()).transpose()
    }

    /// Forms that clients save leave unused fields empty.
    fn first_text(&self, entry: Entry<'a>, keys: &[&str]) -> Result<Option<&'a str>, ImportError> {
        for key in keys {
            let text = self.field(entry, key)?.map(|value| self.text(value, key)).transpose()?;
            if let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) {
                return Ok(Some(text));
            }
        }
        Ok(None)
    }

    /// A port or a switch is often written without quotation marks.
    fn text(&self, value: &'a Value<'a>, key: &str) -> Result<&'a str, ImportError> {
        match value {
            Value::StringLit(text) => Ok(&text.value),
            Value::NumberLit(number) => Ok(number.value),
            Value::BooleanLit(flag) => Ok(if flag.value { "true" } else { "false" }),
            _ => Err(self.fault(value, format!("`{key}` must hold text"))),
        }
    }

    pub(super) fn texts(
        &self,
        list: Option<&'a Value<'a>>,
        key: &str,
    ) -> Result<Vec<&'a str>, ImportError> {
        match list {
            None => Ok(Vec::new()),
            Some(Value::Array(list)) => {
                list.elements.iter().map(|item| self.text(item, key)).collect()
            }
            Some(other) => Err(self.fault(other, format!("`{key}` must be a list, in [brackets]"))),
        }
    }

    fn pairs(
        &self,
        object: Option<&'a Value<'a>>,
        key: &str,
    ) -> Result<BTreeMap<&'a str, &'a str>, ImportError> {
        let mut pairs = BTreeMap::new();
        let Some(object) = object else { return Ok(pairs) };
        let not_object = || self.fault(object, format!("`{key}` must be an object, in {{braces}}"));
        for field in &object.as_object().ok_or_else(not_object)?.properties {
            let name = field.name.as_str();
            if field.value.as_null_keyword().is_none()
                && pairs.insert(name, self.text(&field.value, name)?).is_some()
            {
                return Err(self.fault(field, format!("`{name}` is given twice; keep one")));
            }
        }
        Ok(pairs)
    }

    fn flag(&self, entry: Entry<'a>, key: &str) -> Result<Option<bool>, ImportError> {
        let Some(value) = self.field(entry, key)? else { return Ok(None) };
        let flag = self.text(value, key)?.trim().to_ascii_lowercase().parse();
        flag.map(Some).map_err(|_| self.fault(value, format!("`{key}` must be true or false")))
    }
}
