//! Reading a schema of any dialect, from draft-03 and OpenAPI 3.0 to 2020-12. Servers mix their forms
//! whatever `$schema` says, so each form is taken by its shape. Clients get the schema as it was.

use jsonschema::{Draft, Validator};
use percent_encoding::percent_decode_str;
use sealwire_scan::schema::{LIST, NAMED, ONE, subschemas};
use serde_json::{Value, json};

use super::pattern;
use crate::rpc::Object;

pub struct Read {
    /// In the forms of one dialect.
    pub schema: Value,
    pub validator: Validator,
    /// Keywords that mean nothing in any dialect, and were left out.
    pub unchecked: Vec<String>,
}

pub fn read(mut schema: Value) -> Result<Read, String> {
    // 2019-09 is the last with tuples under `items`. Moving them would break references into them.
    let mut draft = Draft::Draft202012;
    visit(&mut schema, &mut |keywords| {
        modernize(keywords);
        if keywords.get("items").is_some_and(Value::is_array)
            || keywords.contains_key("$recursiveRef")
        {
            draft = Draft::Draft201909;
        }
    });
    let mut unchecked = Vec::new();
    let validator = build(&schema, draft).or_else(|_| {
        let whole = schema.clone();
        visit(&mut schema, &mut |keywords| {
            pattern::translate_all(keywords, |one| build(&json!({"pattern": one}), draft).is_ok());
            keywords.retain(|key, value| {
                let is_kept = is_readable(key, value, &whole, draft);
                unchecked.extend((!is_kept).then(|| key.clone()));
                is_kept
            });
        });
        build(&schema, draft)
    })?;
    Ok(Read { schema, validator, unchecked })
}

/// `format` is an annotation in every dialect, since validators disagree on what fits one.
fn build(schema: &Value, draft: Draft) -> Result<Validator, String> {
    let options = jsonschema::options().with_draft(draft).should_validate_formats(false);
    let invalid = |error: jsonschema::ValidationError| {
        format!("its schema is invalid at {}: {error}", error.instance_path())
    };
    options.build(schema).map_err(invalid)
}

/// What a reference by JSON Pointer within `schema` leads to.
pub fn resolve<'a>(schema: &'a Value, reference: &str) -> Option<&'a Value> {
    schema.pointer(&percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?)
}

/// Changes each schema, outermost first. What stands in a schema's place and is none allows anything.
fn visit(schema: &mut Value, change: &mut impl FnMut(&mut Object)) {
    match schema {
        Value::Object(keywords) => {
            change(keywords);
            subschemas(keywords).into_iter().for_each(|inner| visit(inner, change));
        }
        Value::Bool(_) => {}
        _ => *schema = json!({}),
    }
}

fn modernize(keywords: &mut Object) {
    // Go writes an empty map or slice as null.
    keywords.retain(|key, value| key != "$schema" && (!value.is_null() || key == "const"));
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(is_exclusive) = keywords.get(flag).and_then(Value::as_bool) {
            keywords.remove(flag);
            let bound = if is_exclusive { keywords.remove(bound) } else { None };
            keywords.extend(bound.map(|bound| (flag.into(), bound)));
        }
    }
    for key in ["$id", "id"] {
        let anchor =
            keywords.get(key).and_then(|id| id.as_str()?.strip_prefix('#')).map(Value::from);
        if let Some(anchor) = anchor {
            keywords.remove(key);
            keywords.extend(is_name(&anchor).then(|| ("$anchor".into(), anchor)));
        }
    }
    gather_required(keywords);
    if keywords.remove("nullable").is_some_and(|flag| flag == true) {
        allow_null(keywords);
    }
    for key in ["required", "type"] {
        if let Some(Value::Array(set)) = keywords.get_mut(key) {
            set.sort_by_cached_key(Value::to_string);
            set.dedup();
        }
    }
}

fn is_name(anchor: &Value) -> bool {
    anchor.as_str().is_some_and(|text| text.starts_with(|c: char| c.is_ascii_alphabetic()))
}

/// In draft-03 each property says whether it is required.
fn gather_required(keywords: &mut Object) {
    keywords.retain(|key, value| key != "required" || !value.is_boolean());
    let properties = keywords.get("properties").and_then(Value::as_object).into_iter().flatten();
    let names =
        properties.filter(|(_, one)| one["required"] == true).map(|(name, _)| name.as_str());
    let names = Vec::from_iter(names.map(Value::from));
    if !names.is_empty()
        && let Value::Array(required) = keywords.entry("required").or_insert(json!([]))
    {
        required.extend(names);
    }
}

/// OpenAPI's `nullable`. What could refuse null applies only to other values.
fn allow_null(keywords: &mut Object) {
    let refusing = ["$ref", "allOf", "anyOf", "const", "enum", "not", "oneOf", "type"];
    let moved = Object::from_iter(refusing.iter().filter_map(|key| keywords.remove_entry(*key)));
    keywords.insert("anyOf".into(), json!([{"type": "null"}, moved]));
}

/// A reference to another document is kept, and fails the schema: nobody has reviewed what it names.
fn is_readable(key: &str, value: &Value, whole: &Value, draft: Draft) -> bool {
    match (key, value) {
        ("$ref", Value::String(target)) => {
            !target.starts_with("#/") || resolve(whole, target).is_some()
        }
        ("$dynamicRef" | "$recursiveRef", _) => true,
        (_, Value::Array(items)) if LIST.contains(&key) => !items.is_empty(),
        _ if ONE.contains(&key) => !value.is_array(),
        ("patternProperties", Value::Object(named)) => {
            named.keys().all(|one| build(&json!({"pattern": one}), draft).is_ok())
        }
        _ if NAMED.contains(&key) => value.is_object(),
        _ => build(&json!({key: value}), draft).is_ok(),
    }
}
