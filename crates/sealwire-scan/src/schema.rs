//! Where a JSON Schema of any dialect holds other schemas.

use serde_json::{Map, Value};

/// Keywords that hold one schema, a list of them, and schemas by name.
pub const ONE: [&str; 12] = [
    "additionalItems",
    "additionalProperties",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
pub const LIST: [&str; 5] = ["allOf", "anyOf", "items", "oneOf", "prefixItems"];
pub const NAMED: [&str; 6] =
    ["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"];

/// The schemas directly within one. Data, such as a `default`, is not among them.
pub fn subschemas(keywords: &mut Map<String, Value>) -> Vec<&mut Value> {
    let mut found = Vec::new();
    for (key, value) in keywords {
        let key = key.as_str();
        match value {
            Value::Array(items) => found.extend(items.iter_mut().filter(|_| LIST.contains(&key))),
            _ if ONE.contains(&key) => found.push(value),
            Value::Object(named) if NAMED.contains(&key) => {
                found.extend(
                    named.values_mut().filter(|one| key != "dependencies" || !one.is_array()),
                );
            }
            _ => {}
        }
    }
    found
}
