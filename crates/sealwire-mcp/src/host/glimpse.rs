//! Telling what a message is from its two ends.

/// What the ends of a message say of it, when the whole cannot be read.
#[derive(Debug, PartialEq, Eq)]
pub enum Glimpse {
    /// With its id, if that shows.
    Response(Option<u64>),
    /// A notification, a request or noise.
    Other,
}

/// A response has three members, so its id is at one end or the other.
pub fn glimpse(message: &[u8], edge_bytes: usize) -> Glimpse {
    let edge = edge_bytes.min(message.len());
    let [head, tail] = [&message[..edge], &message[message.len() - edge..]].map(|bytes| {
        String::from_utf8_lossy(bytes).replace([' ', '\t', '\r', '\n', '"', '\u{feff}'], "")
    });
    let is_rpc = head.contains("jsonrpc:2.0") || tail.contains("jsonrpc:2.0");
    let head = head.replace("jsonrpc:2.0,", "");
    let tail = tail.replace(",jsonrpc:2.0", "");
    let Some(members) = head.strip_prefix('{').filter(|_| is_rpc) else { return Glimpse::Other };
    let last_id = || tail.strip_suffix('}')?.rsplit_once(",id:")?.1.parse().ok();
    let (id, body) = match members.strip_prefix("id:").and_then(|rest| rest.split_once(',')) {
        Some((id, body)) => (id.parse().ok(), body),
        None => (last_id(), members),
    };
    match body.starts_with("result:") || body.starts_with("error:") {
        true => Glimpse::Response(id),
        false => Glimpse::Other,
    }
}
