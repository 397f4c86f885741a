//! The lists in a descriptor whose order means nothing. Servers build them from sets and maps, so it
//! may differ at each start or each request.

use serde_json::Value;

use crate::schema::subschemas;

pub fn sorted(descriptor: &Value) -> Value {
    let mut sorted = descriptor.clone();
    for key in ["inputSchema", "outputSchema"] {
        if let Some(schema) = sorted.get_mut(key) {
            sort_schema(schema);
        }
    }
    let sets =
        ["/arguments", "/annotations/audience", "/_meta/fastmcp/tags", "/_meta/_fastmcp/tags"];
    for pointer in sets {
        sorted.pointer_mut(pointer).map(sort);
    }
    sorted
}

fn sort_schema(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    subschemas(keywords).into_iter().for_each(sort_schema);
    // `enumNames` and the like give each value a meaning by its place.
    let has_names = keywords.keys().any(|key| key != "enum" && key.to_lowercase().contains("enum"));
    for (key, value) in keywords {
        match (key.as_str(), value) {
            ("required" | "type" | "anyOf" | "oneOf" | "allOf", set) => sort(set),
            ("enum", set) if !has_names => sort(set),
            ("dependentRequired" | "dependencies", Value::Object(sets)) => {
                sets.values_mut().for_each(sort);
            }
            _ => {}
        }
    }
}

fn sort(set: &mut Value) {
    if let Value::Array(members) = set {
        members.sort_by_cached_key(Value::to_string);
    }
}
