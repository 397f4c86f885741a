//! What an MCP server sends, as far as parsers of our own read it. An input's first byte picks one.

#[path = "../../../crates/sealwire-mcp/src/host/framing.rs"]
mod framing;
#[path = "../../../crates/sealwire-mcp/src/host/glimpse.rs"]
mod glimpse;
#[path = "../../../crates/sealwire-mcp/src/schema/pattern.rs"]
mod pattern;

use framing::{EDGE_BYTES, Events};
use glimpse::Glimpse;
use sealwire_scan::lenient;
use serde_json::value::RawValue;
use serde_json::{Value, json};

type Parser = fn(&[u8]) -> Option<()>;

const PARSERS: [Parser; 4] = [events, mended, glimpsed, patterns];
const EVENT_BYTES_MAX: usize = 3 * EDGE_BYTES;

pub fn seeds() -> Vec<Vec<u8>> {
    let long = format!("data: {}\n\ndata: next\n\n", "x".repeat(2 * EVENT_BYTES_MAX));
    let seeds = [
        (0, "\u{feff}: hi\r\nevent: endpoint\rid: 7\nretry: 10\ndata: a\r\ndata:b\r\n\r\nid\n\n"),
        (0, &long),
        (
            1,
            r#"{"a": [NaN, -Infinity, "\\ud83d \ud83d\ude00 \ud83d"], "NaN": 18446744073709551616}"#,
        ),
        (1, r#"[1.5e3, -9223372036854775809, "\"NaN\"", "é"]"#),
        (2, r#"{"id": 1, "jsonrpc": "2.0", "text": ",\"id\":2}"}"#),
        (3, r"^[\w-.[]\_{a}\p{L}{2,}[^]$"),
    ];
    seeds.map(|(parser, text)| [&[parser], text.as_bytes()].concat()).into()
}

/// Whether the parser accepted it.
pub fn run(input: &[u8]) -> bool {
    let parse = |(parser, body): (&u8, &[u8])| PARSERS[usize::from(*parser) % PARSERS.len()](body);
    input.split_first().and_then(parse).is_some()
}

fn events(bytes: &[u8]) -> Option<()> {
    let read = |part_bytes: usize| {
        let mut parser = Events::new(EVENT_BYTES_MAX);
        let mut whole = Vec::new();
        for event in bytes.chunks(part_bytes).flat_map(|part| parser.push(part)) {
            assert!(event.data.bytes.len() <= EVENT_BYTES_MAX);
            whole.push((!event.data.is_cut).then_some(event.data.bytes));
        }
        parser.restart();
        assert_eq!(parser.push(b"data: a\n\n")[0].data.bytes, b"a");
        whole
    };
    let at_once = read(usize::MAX);
    assert_eq!(at_once, read(1));
    assert_eq!(at_once, read(7));
    at_once.first().map(drop)
}

fn mended(bytes: &[u8]) -> Option<()> {
    let text = str::from_utf8(bytes).ok()?;
    let mended = lenient::mend(text);
    let widened = lenient::widen_integers(&mended);
    if let Ok(value) = serde_json::from_str::<Value>(text) {
        assert_eq!(mended, text);
        assert_eq!(serde_json::from_str::<Value>(&widened).unwrap(), value);
    }
    if serde_json::from_str::<&RawValue>(text).is_ok() && text.starts_with('"') {
        serde_json::from_str::<String>(&mended).expect("no half of a pair is left");
    }
    serde_json::from_str::<Value>(&widened).ok().map(drop)
}

/// No result can make its response pass for another request's.
fn glimpsed(bytes: &[u8]) -> Option<()> {
    glimpse::glimpse(bytes, EDGE_BYTES);
    let result = serde_json::from_slice::<&RawValue>(bytes).ok()?;
    for response in [
        format!(r#"{{"jsonrpc":"2.0","id":41,"result":{result}}}"#),
        format!(r#"{{"id": 41, "jsonrpc": "2.0", "error": {result}}}"#),
        format!(r#"{{"result":{result},"jsonrpc":"2.0","id":41}}"#),
        format!(r#"{{"result":{result},"id":41,"jsonrpc":"2.0"}}"#),
    ] {
        assert_eq!(glimpse::glimpse(response.as_bytes(), EDGE_BYTES), Glimpse::Response(Some(41)));
    }
    let notification = format!(r#"{{"jsonrpc":"2.0","method":"a","params":{result}}}"#);
    assert_eq!(glimpse::glimpse(notification.as_bytes(), EDGE_BYTES), Glimpse::Other);
    Some(())
}

fn patterns(bytes: &[u8]) -> Option<()> {
    let text = str::from_utf8(bytes).ok()?;
    let mut schema = json!({"pattern": text, "patternProperties": {text: {}}});
    pattern::translate_all(schema.as_object_mut()?, |_| false);
    assert!(schema["patternProperties"].get(schema["pattern"].as_str()?).is_some());
    Some(())
}
