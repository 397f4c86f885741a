//! A tool's structured output, which before 2026-07-28 had to be an object. An old client refuses a
//! whole list or result that has another, so it gets only such a tool's ordinary content.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::rpc::{self, Fields};

pub fn for_old_client(method: &str, result: String) -> String {
    let changed = match method {
        "tools/list" if result.contains("outputSchema") => list(&result),
        "tools/call" if result.contains("structuredContent") => call(&result),
        _ => None,
    };
    changed.unwrap_or(result)
}

fn list(result: &str) -> Option<String> {
    let mut result: Value = serde_json::from_str(result).ok()?;
    for tool in result.get_mut("tools")?.as_array_mut()? {
        if tool["outputSchema"]["type"] != "object" {
            tool.as_object_mut()?.remove("outputSchema");
        }
    }
    Some(result.to_string())
}

fn call(result: &str) -> Option<String> {
    let mut fields: Fields = serde_json::from_str(result).ok()?;
    let output = fields.remove("structuredContent").filter(|one| !one.get().starts_with('{'))?;
    let is_empty = |content: &&RawValue| {
        serde_json::from_str::<Vec<&RawValue>>(content.get()).is_ok_and(|all| all.is_empty())
    };
    let as_text;
    if fields.get("content").is_none_or(is_empty) && output.get() != "null" {
        as_text = to_raw_value(&json!([{"type": "text", "text": output.get()}])).ok()?;
        fields.insert("content".into(), &as_text);
    }
    Some(rpc::text(&fields))
}
