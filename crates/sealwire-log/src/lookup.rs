//! Reading a log that another process has open, one lookup at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use sealwire_proto::cbor::Wire;
use sealwire_proto::history::Fact;
use sealwire_proto::record::Part;
use sealwire_proto::{Head, wire_enum, wire_struct};

use crate::error::{LogError, Result};
use crate::journal::{Record, Scan, Stored};
use crate::reader::Reader;
use crate::source::Source;
use crate::tuning::Tuning;

/// A scan is answered in pieces of about this size, so that none holds the writer up.
const PIECE_BYTES: usize = 256 << 10;

/// One question for the process that has the log.
#[derive(Clone, Copy, Debug)]
pub enum Lookup {
    Extent,
    Record(u64),
    Scan(u64),
    Latest(Fact),
    Postings { fact: Fact, from: u64, limit: u64 },
    Hash(u64),
    LatestTime(u64),
    Headers(u64),
}
wire_enum!(Lookup {
    0 => Extent,
    1 => Record(entry),
    2 => Scan(from),
    3 => Latest(fact),
    4 => Postings { fact, from, limit },
    5 => Hash(number),
    6 => LatestTime(entry),
    7 => Headers(entry),
});
wire_struct!(Record { encoding, payloads });

#[derive(Clone, Default)]
struct Extent {
    size: u64,
    first_kept: u64,
    head: Option<Head>,
    parts: Vec<Part>,
}
wire_struct!(Extent { size, first_kept, head, parts });

impl Lookup {
    pub fn answer(self, reader: &Reader) -> Result<Bytes> {
        let log = &reader.0;
        let answer = match self {
            Self::Extent => {
                let (head, first_kept, parts) = (log.head(), log.first_kept(), log.parts());
                Extent { size: log.size(), first_kept, head, parts }.encode()
            }
            Self::Record(entry) => log.record(entry)?.encode(),
            Self::Scan(from) => {
                let (mut scan, mut records, mut bytes) = (log.scan(from), Vec::new(), 0);
                while bytes < PIECE_BYTES
                    && let Some(stored) = scan.next().transpose()?
                {
                    bytes += stored.record.bytes();
                    records.push(stored.record);
                }
                records.encode()
            }
            Self::Latest(fact) => log.latest(fact)?.encode(),
            Self::Postings { fact, from, limit } => {
                log.postings(fact, from, limit as usize)?.encode()
            }
            Self::Hash(number) => log.hash(number)?.encode(),
            Self::LatestTime(entry) => log.latest_time(entry)?.encode(),
            Self::Headers(entry) => log.headers(entry)?.encode(),
        };
        Ok(answer.into())
    }
}

/// A reader for which `ask` gets each [`Lookup::answer`].
pub fn reader_through(
    ask: impl Fn(Lookup) -> Result<Bytes> + Send + Sync + 'static,
) -> Result<Reader> {
    let ask = Ask(Arc::new(ask));
    let known = Mutex::new(ask.get(Lookup::Extent)?);
    Ok(Reader(Arc::new(Elsewhere { ask, known })))
}

#[derive(Clone)]
struct Ask(Arc<dyn Fn(Lookup) -> Result<Bytes> + Send + Sync>);

impl Ask {
    fn get<T: Wire>(&self, lookup: Lookup) -> Result<T> {
        T::decode(&self.0(lookup)?).map_err(|malformed| LogError::History(malformed.0.into()))
    }
}

struct Elsewhere {
    ask: Ask,
    known: Mutex<Extent>,
}

impl Elsewhere {
    /// With no answer it is the last that was known, as for a log that has closed.
    fn extent(&self) -> Extent {
        let asked = self.ask.get(Lookup::Extent);
        let mut known = self.known.lock();
        if let Ok(extent) = asked {
            *known = extent;
        }
        known.clone()
    }
}

impl Source for Elsewhere {
    fn tuning(&self) -> Tuning {
        Tuning::DISK
    }

    fn size(&self) -> u64 {
        self.extent().size
    }

    fn first_kept(&self) -> u64 {
        self.extent().first_kept
    }

    fn head(&self) -> Option<Head> {
        self.extent().head
    }

    fn parts(&self) -> Vec<Part> {
        self.extent().parts
    }

    fn record(&self, entry: u64) -> Result<Record> {
        self.ask.get(Lookup::Record(entry))
    }

    fn scan(&self, from: u64) -> Scan {
        let ask = self.ask.clone();
        let size = match ask.get::<Extent>(Lookup::Extent) {
            Ok(extent) => extent.size,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        let mut entries = from..size;
        let mut piece = VecDeque::new();
        Box::new(std::iter::from_fn(move || {
            let entry = entries.next()?;
            let record = piece.pop_front().map(Ok).unwrap_or_else(|| {
                piece = ask.get::<Vec<Record>>(Lookup::Scan(entry))?.into();
                piece.pop_front().ok_or(LogError::NoSuchEntry { entry, size })
            });
            if record.is_err() {
                entries = size..size;
            }
            Some(record.map(|record| Stored { entry, locator: 0, record }))
        }))
    }

    fn headers(&self, entry: u64) -> Result<Bytes> {
        self.ask.get(Lookup::Headers(entry))
    }

    fn latest(&self, fact: Fact) -> Result<Option<u64>> {
        self.ask.get(Lookup::Latest(fact))
    }

    fn postings(&self, fact: Fact, from: u64, limit: usize) -> Result<Vec<u64>> {
        self.ask.get(Lookup::Postings { fact, from, limit: limit as u64 })
    }

    fn hash(&self, number: u64) -> Result<[u8; 32]> {
        self.ask.get(Lookup::Hash(number))
    }

    fn latest_time(&self, entry: u64) -> Result<u64> {
        self.ask.get(Lookup::LatestTime(entry))
    }
}
