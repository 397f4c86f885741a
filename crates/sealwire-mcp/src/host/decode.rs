//! A server's messages that are not quite JSON-RPC, turned into ones that are.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::lenient;
use crate::rpc::{self, Fault, Fields, INTERNAL_ERROR};

/// The messages in a text that the strict parser refused: a batch, one with a flaw, or a response
/// behind output that lacked its line break.
pub fn recover(text: &str) -> Vec<String> {
    let text = text.trim_start_matches(['\u{feff}', ' ', '\t']);
    let mended = lenient::mend(text);
    if let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(&mended) {
        return batch.iter().filter_map(|one| normalize(one.get(), false)).collect();
    }
    let behind_noise = || normalize(&lenient::mend(&text[text.find("{\"")?..]), true);
    Vec::from_iter(normalize(&mended, false).or_else(behind_noise))
}

fn normalize(text: &str, is_only_response: bool) -> Option<String> {
    let mut fields: Fields = serde_json::from_str(text).ok()?;
    if !fields.contains_key("jsonrpc") || (is_only_response && fields.contains_key("method")) {
        return None;
    }
    let fault;
    if let Some(error) = fields.get_mut("error").filter(|error| error.get() != "null") {
        fault = to_raw_value(&read_fault(error)).ok()?;
        *error = &fault;
    }
    Some(rpc::text(&fields))
}

/// An error with no integer for its code is kept whole, as the data of one that has.
fn read_fault(error: &RawValue) -> Fault {
    serde_json::from_str(error.get()).unwrap_or_else(|_| {
        let error: Value = serde_json::from_str(error.get()).unwrap_or_default();
        let message = error["message"].as_str().or(error.as_str()).unwrap_or("the server failed");
        let code = error["code"].as_i64().unwrap_or(INTERNAL_ERROR);
        Fault::new(code, message).with_data(json!({"error": error}))
    })
}

/// One of our ids or progress tokens, also if the server has made it `"7"` or `7.0`.
pub fn number(json: &str) -> Option<u64> {
    let text = json.trim_matches('"');
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}
