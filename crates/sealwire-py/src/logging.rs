//! Sealwire's `tracing` events, kept until a Python thread fetches them for `logging`.

use std::fmt::{Debug, Write};
use std::sync::{LazyLock, Once};

use pyo3::prelude::*;
use tokio::sync::{Mutex, mpsc};
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::operation::Operation;

/// Past this, events are dropped: a slow `logging` handler must not hold up a node.
const RECORDS_MAX: usize = 4096;

/// A `logging` level, the module that spoke, and its words.
type Record = (u8, &'static str, String);

static RECORDS: LazyLock<(mpsc::Sender<Record>, Mutex<mpsc::Receiver<Record>>)> =
    LazyLock::new(|| {
        let (sender, receiver) = mpsc::channel(RECORDS_MAX);
        (sender, receiver.into())
    });

/// Events are kept from the first call on.
#[pyfunction]
pub fn next_records() -> Operation {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| drop(tracing::subscriber::set_global_default(ToPython)));
    Operation::new(async {
        let mut records = Vec::new();
        RECORDS.1.lock().await.recv_many(&mut records, RECORDS_MAX).await;
        Ok(records)
    })
}

struct ToPython;

impl Subscriber for ToPython {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
            && *metadata.level() <= Level::DEBUG
            && metadata.target().starts_with("sealwire")
    }

    fn event(&self, event: &Event<'_>) {
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let text = sealwire::internal::text::printable(&text);
        drop(RECORDS.0.try_send((level, event.metadata().target(), text)));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
