//! The HTTP headers that mirror a request's body: written for servers, and checked for clients.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::rpc::{Fault, HEADER_MISMATCH, Object};

pub const VERSION: &str = "mcp-protocol-version";
pub const METHOD: &str = "mcp-method";
const NAME: &str = "mcp-name";

/// An argument that its schema marks with `x-mcp-header`.
#[derive(Clone, Debug)]
pub struct Mirror {
    header: HeaderName,
    path: Vec<String>,
}

impl Mirror {
    fn value<'a>(&self, params: &'a Object) -> Option<&'a Value> {
        let arguments = params.get("arguments")?;
        Some(self.path.iter().fold(arguments, |value, key| &value[key])).filter(|v| !v.is_null())
    }
}

/// The marked arguments of an input schema, or why the marks are invalid.
pub fn mirrors(schema: &Value) -> Result<Vec<Mirror>, String> {
    let mut found = Vec::<Mirror>::new();
    let mut unvisited = vec![(Vec::new(), schema)];
    while let Some((path, schema)) = unvisited.pop() {
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            unvisited.push(([&path[..], std::slice::from_ref(key)].concat(), property));
        }
        let Some(mark) = schema.get("x-mcp-header") else { continue };
        let is_primitive = ["string", "integer", "boolean"].iter().any(|t| schema["type"] == *t);
        let name = mark.as_str().filter(|name| is_primitive && !name.is_empty());
        let header = name.and_then(|name| format!("mcp-param-{name}").parse().ok());
        match header.filter(|header| found.iter().all(|known| known.header != header)) {
            Some(header) => found.push(Mirror { header, path }),
            None => return Err("an x-mcp-header is malformed, repeated or on a wrong type".into()),
        }
    }
    Ok(found)
}

fn name<'a>(method: &str, params: &'a Object) -> Option<&'a Value> {
    match method {
        "tools/call" | "prompts/get" => params.get("name"),
        "resources/read" => params.get("uri"),
        _ => None,
    }
}

/// The headers for a request to a server.
pub fn write(method: &str, params: &Object, mirrors: &[Mirror]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(VERSION, HeaderValue::from_static(crate::rpc::VERSION));
    headers.insert(METHOD, encode(&method.into()));
    headers.extend(name(method, params).map(|name| (HeaderName::from_static(NAME), encode(name))));
    for mirror in mirrors {
        headers.extend(mirror.value(params).map(|value| (mirror.header.clone(), encode(value))));
    }
    headers
}

fn encode(value: &Value) -> HeaderValue {
    let mut text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text;
    if !is_plain || unwrap(&text).is_some() {
        text = format!("=?base64?{}?=", BASE64_STANDARD.encode(text));
    }
    text.try_into().expect("it is visible ASCII")
}

fn unwrap(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// Checks a client's headers against its body. With no `version`, as in the old era, they may be left
/// out, but not differ.
pub fn check(
    headers: &HeaderMap,
    version: Option<&Value>,
    method: &str,
    params: &Object,
    mirrors: &[Mirror],
) -> Result<(), Fault> {
    let agree = |header: &str, body: Option<&Value>| {
        let mut sent = headers.get_all(header).iter();
        let holds = match (sent.next(), sent.next(), body) {
            (None, _, body) => body.is_none() || version.is_none(),
            (Some(sent), None, Some(body)) => matches(header, sent, body),
            _ => false,
        };
        let problem = || format!("the {header} header is missing, malformed or not as in the body");
        holds.then_some(()).ok_or_else(|| Fault::new(HEADER_MISMATCH, problem()))
    };
    if version.is_some() {
        agree(VERSION, version)?;
    }
    agree(METHOD, Some(&method.into()))?;
    if let Some(name) = name(method, params) {
        agree(NAME, Some(name))?;
    }
    mirrors.iter().try_for_each(|mirror| agree(mirror.header.as_str(), mirror.value(params)))
}

fn matches(header: &str, sent: &HeaderValue, body: &Value) -> bool {
    let Ok(sent) = sent.to_str() else { return false };
    let sent = match unwrap(sent).filter(|_| ![VERSION, METHOD].contains(&header)) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
        None => Some(sent.into()),
    };
    sent.is_some_and(|sent| match body {
        Value::String(text) => sent == text.as_bytes(),
        // `42.0` is the integer 42.
        _ => serde_json::from_slice::<Value>(&sent).is_ok_and(|sent| {
            sent == *body
                || (sent.is_f64() != body.is_f64()
                    && body.is_number()
                    && sent.as_f64() == body.as_f64())
        }),
    })
}
