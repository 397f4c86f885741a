//! Checking a call's arguments against the schema that was pinned.

mod dialect;
mod pattern;

use std::sync::OnceLock;

use jsonschema::Validator;
use serde_json::{Value, json};

use crate::Kind;
use crate::binding::CARRIED;
use crate::descriptor::{Descriptor, visible};
use crate::headers::{self, Mirror};
use crate::limits::TEXT_BYTES_MAX;

/// A descriptor, with its schema once that is needed.
pub struct Pinned {
    pub kind: Kind,
    pub descriptor: Descriptor,
    schema: OnceLock<Result<Schema, String>>,
}

pub struct Schema {
    source: Value,
    validator: Validator,
    pub mirrors: Vec<Mirror>,
}

impl Pinned {
    pub fn new(kind: Kind, descriptor: Descriptor) -> Result<Self, String> {
        if kind.own_name(descriptor.value()).is_none_or(str::is_empty) {
            return Err("it has no name".into());
        }
        Ok(Self { kind, descriptor, schema: OnceLock::new() })
    }

    /// From a server's text.
    pub fn parse(kind: Kind, json: &str) -> Result<Self, String> {
        Self::new(kind, Descriptor::parse_leniently(json).map_err(|error| error.to_string())?)
    }

    pub fn own_name(&self) -> &str {
        self.kind.own_name(self.descriptor.value()).expect("it was checked")
    }

    pub fn schema(&self) -> Result<&Schema, String> {
        self.schema.get_or_init(|| self.compile()).as_ref().map_err(String::clone)
    }

    fn compile(&self) -> Result<Schema, String> {
        let descriptor = self.descriptor.value();
        let source = match self.kind {
            Kind::Tool => descriptor["inputSchema"].clone(),
            Kind::Prompt => {
                let arguments = descriptor["arguments"].as_array().into_iter().flatten();
                let names = arguments.filter_map(|argument| argument["name"].as_str());
                json!({"properties": Value::from_iter(names.map(|n| (n, json!({"type": "string"}))))})
            }
            _ => json!({"properties": {"uri": {"type": "string"}}}),
        };
        let mirrors = headers::mirrors(&source)?;
        let read = dialect::read(source).map_err(|problem| visible(&problem))?;
        if !read.unchecked.is_empty() {
            let [name, keywords] = [self.own_name(), &read.unchecked.join(", ")].map(visible);
            tracing::warn!("{name}: only its server checks these malformed keywords: {keywords}");
        }
        Ok(Schema { mirrors, source: read.schema, validator: read.validator })
    }
}

impl Schema {
    /// The error names the field, and leaves its value out.
    pub fn check(&self, arguments: &Value) -> Result<(), String> {
        if arguments.get(CARRIED).is_some() {
            return Err(format!("no argument may be named {CARRIED}"));
        }
        self.check_fields(vec![&self.source], arguments, true)
            .map_err(|problem| format!("arguments{problem}"))?;
        self.validator
            .validate(arguments)
            .map_err(|error| format!("arguments{}: {}", error.instance_path(), error.masked()))
    }

    /// JSON Schema allows a field that it does not name. Here only a schema that says so does, or a
    /// nested one that names no fields at all.
    fn check_fields(
        &self,
        schemas: Vec<&Value>,
        value: &Value,
        is_top: bool,
    ) -> Result<(), String> {
        match value {
            Value::String(text) if text.len() > TEXT_BYTES_MAX => {
                Err(format!(" is over {} MiB", TEXT_BYTES_MAX >> 20))
            }
            Value::Array(items) => {
                let inner = children(&self.branches(schemas), |schema| schema.get("items"));
                items.iter().enumerate().try_for_each(|(index, item)| {
                    self.check_fields(inner.clone(), item, false)
                        .map_err(|e| format!("/{index}{e}"))
                })
            }
            Value::Object(fields) => {
                let schemas = self.branches(schemas);
                let opens = |schema: &&Value| {
                    let keywords =
                        ["additionalProperties", "unevaluatedProperties", "patternProperties"];
                    keywords.iter().any(|key| schema.get(key).is_some_and(|rest| rest != false))
                };
                let names = |schema: &&Value| {
                    schema["properties"].as_object().is_some_and(|p| !p.is_empty())
                };
                let is_closed = (is_top || schemas.iter().any(names)) && !schemas.iter().any(opens);
                fields.iter().try_for_each(|(key, field)| {
                    let mut inner = children(&schemas, |schema| schema["properties"].get(key));
                    let requires = |schema: &&Value| {
                        schema["required"].as_array().is_some_and(|all| all.contains(&json!(key)))
                    };
                    if inner.is_empty() && is_closed && !schemas.iter().any(requires) {
                        return Err(format!("/{key} is not in the schema"));
                    } else if inner.is_empty() {
                        inner = children(&schemas, |schema| schema.get("additionalProperties"));
                    }
                    self.check_fields(inner, field, false).map_err(|e| format!("/{key}{e}"))
                })
            }
            _ => Ok(()),
        }
    }

    /// `schemas`, with all that they are composed of or refer to.
    fn branches<'a>(&'a self, mut schemas: Vec<&'a Value>) -> Vec<&'a Value> {
        let mut next = 0;
        let mut followed = std::collections::HashSet::new();
        while let Some(&schema) = schemas.get(next) {
            let lists = ["allOf", "anyOf", "oneOf"].map(|key| schema[key].as_array());
            schemas.extend(lists.into_iter().flatten().flatten());
            let dependent = ["dependencies", "dependentSchemas"].map(|key| schema[key].as_object());
            schemas.extend(dependent.into_iter().flatten().flat_map(|by_name| by_name.values()));
            schemas.extend(["then", "else"].iter().filter_map(|key| schema.get(key)));
            let target = schema["$ref"].as_str().filter(|target| followed.insert(*target));
            schemas.extend(target.and_then(|target| dialect::resolve(&self.source, target)));
            next += 1;
        }
        schemas
    }
}

fn children<'a>(
    schemas: &[&'a Value],
    of: impl Fn(&'a Value) -> Option<&'a Value>,
) -> Vec<&'a Value> {
    let mut found: Vec<_> = schemas.iter().filter_map(|schema| of(schema)).collect();
    // A schema that refers to itself would otherwise double these at each level.
    found.sort_unstable_by_key(|schema| std::ptr::from_ref(*schema));
    found.dedup_by(|a, b| std::ptr::eq(*a, *b));
    found
}
