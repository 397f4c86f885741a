//! Cutting a server's bytes into messages, in bounded memory. One that is too long or not UTF-8 leaves
//! the rest of its stream readable, which other calls may share.

/// How much is kept of each end of a message that is too long. Its id is in one of them.
pub const EDGE_BYTES: usize = 256;

/// The bytes of one message, or only its two ends once it has passed its limit.
#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    pub bytes: Vec<u8>,
    pub is_cut: bool,
    limit: usize,
}

impl Frame {
    pub fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), is_cut: false, limit }
    }

    pub fn push(&mut self, more: &[u8]) {
        self.bytes.extend_from_slice(more);
        let length = self.bytes.len();
        self.is_cut |= length > self.limit;
        if self.is_cut && length > 2 * EDGE_BYTES {
            self.bytes.drain(EDGE_BYTES..length - EDGE_BYTES);
            self.bytes.shrink_to_fit();
        }
    }
}

/// One server-sent event.
#[derive(Debug, PartialEq, Eq)]
pub struct Event {
    /// `message`, unless the server names another.
    pub kind: String,
    pub data: Frame,
}

/// A parser of `text/event-stream`, as the HTML standard defines it.
pub struct Events {
    /// The id of the last whole event, from which the stream can be resumed.
    pub last_id: Option<Vec<u8>>,
    /// How long the server wants us to wait before that.
    pub retry_ms: Option<u64>,
    line: Frame,
    is_after_return: bool,
    id: Option<Vec<u8>>,
    kind: Option<String>,
    data: Option<Frame>,
}

impl Events {
    pub fn new(limit: usize) -> Self {
        Self {
            last_id: None,
            retry_ms: None,
            line: Frame::new(limit),
            is_after_return: false,
            id: None,
            kind: None,
            data: None,
        }
    }

    /// Forgets an event that a broken stream left unfinished.
    pub fn restart(&mut self) {
        let last_id = self.last_id.take();
        *self = Self { last_id, retry_ms: self.retry_ms, ..Self::new(self.line.limit) };
    }

    /// Returns the events that these bytes complete.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Event> {
        let mut events = Vec::new();
        for part in bytes.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            let is_rest_of_crlf = self.is_after_return && part == b"\n";
            self.is_after_return = part.ends_with(b"\r");
            match part {
                _ if is_rest_of_crlf => {}
                [text @ .., b'\r' | b'\n'] => {
                    self.line.push(text);
                    events.extend(self.end_line());
                }
                text => self.line.push(text),
            }
        }
        events
    }

    fn end_line(&mut self) -> Option<Event> {
        let limit = self.line.limit;
        let line = std::mem::replace(&mut self.line, Frame::new(limit));
        let text = line.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line.bytes);
        if text.is_empty() {
            if let Some(id) = self.id.take() {
                self.last_id = Some(id).filter(|id| !id.is_empty());
            }
            let kind = self.kind.take().filter(|kind| !kind.is_empty());
            return Some(Event { kind: kind.unwrap_or("message".into()), data: self.data.take()? });
        }
        let mut parts = text.splitn(2, |byte| *byte == b':');
        let name = parts.next()?;
        let value = parts.next().unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match name {
            b"data" => {
                if let Some(data) = &mut self.data {
                    data.push(b"\n");
                }
                let data = self.data.get_or_insert_with(|| Frame::new(limit));
                data.is_cut |= line.is_cut;
                data.push(value);
            }
            b"event" => self.kind = Some(String::from_utf8_lossy(value).into()),
            b"id" if !value.contains(&0) => self.id = Some(value.into()),
            b"retry" => self.retry_ms = Some(str::from_utf8(value).ok()?.parse().ok()?),
            _ => {}
        }
        None
    }
}
