//! Fitting a descriptor to strict clients. The TypeScript client refuses a whole list, with every
//! server's entries, over one null or boolean that the Python client takes.

use serde_json::{Value, json};

use crate::Kind;

/// Only MCP's own optional fields, since a null may mean something in any other.
const OPTIONAL: [&str; 10] = [
    "_meta",
    "annotations",
    "arguments",
    "description",
    "execution",
    "icons",
    "mimeType",
    "outputSchema",
    "size",
    "title",
];
const ANNOTATIONS: [&str; 8] = [
    "audience",
    "destructiveHint",
    "idempotentHint",
    "lastModified",
    "openWorldHint",
    "priority",
    "readOnlyHint",
    "title",
];

/// Changes no meaning, and adds no text of the server's.
pub fn fit(kind: Kind, descriptor: &mut Value) {
    drop_nulls(descriptor, &OPTIONAL);
    if kind == Kind::Tool && descriptor["inputSchema"].is_null() {
        descriptor["inputSchema"] = json!({});
    }
    for (key, value) in descriptor.as_object_mut().into_iter().flatten() {
        match (kind, key.as_str()) {
            (_, "annotations") => drop_nulls(value, &ANNOTATIONS),
            (_, "icons") => drop_nulls_in_each(value, &["mimeType", "sizes", "theme"]),
            (Kind::Prompt, "arguments") => {
                drop_nulls_in_each(value, &["description", "required", "title"])
            }
            (Kind::Tool, "execution") => drop_nulls(value, &["taskSupport"]),
            (Kind::Tool, "outputSchema") => fit_schema(value),
            (Kind::Tool, "inputSchema") => {
                fit_schema(value);
                value.as_object_mut().map(|schema| schema.entry("type").or_insert("object".into()));
            }
            _ => {}
        }
    }
}

fn fit_schema(schema: &mut Value) {
    drop_nulls(schema, &["properties", "required"]);
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in properties.into_iter().flat_map(|all| all.values_mut()) {
        match property {
            Value::Null | Value::Bool(true) => *property = json!({}),
            Value::Bool(false) => *property = json!({"not": {}}),
            _ => {}
        }
    }
}

fn drop_nulls_in_each(list: &mut Value, keys: &[&str]) {
    list.as_array_mut().into_iter().flatten().for_each(|one| drop_nulls(one, keys));
}

fn drop_nulls(object: &mut Value, keys: &[&str]) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, value| !value.is_null() || !keys.contains(&key.as_str()));
    }
}
