//! All that a [`Reader`](crate::Reader) asks of a log, whether that is open in this process or not.

use bytes::Bytes;
use sealwire_proto::Head;
use sealwire_proto::history::Fact;
use sealwire_proto::record::Part;

use crate::error::{LogError, Result};
use crate::headers::Headers;
use crate::journal::{Record, Scan};
use crate::shared::Shared;
use crate::tail::decode;
use crate::tuning::Tuning;

pub(crate) trait Source: Send + Sync {
    fn tuning(&self) -> Tuning;
    fn size(&self) -> u64;
    fn first_kept(&self) -> u64;
    fn head(&self) -> Option<Head>;
    fn parts(&self) -> Vec<Part>;
    fn record(&self, entry: u64) -> Result<Record>;
    /// The records from `from` up to the present size.
    fn scan(&self, from: u64) -> Scan;
    /// From the index. They are empty for an archived entry.
    fn headers(&self, entry: u64) -> Result<Bytes>;
    fn latest(&self, fact: Fact) -> Result<Option<u64>>;
    fn postings(&self, fact: Fact, from: u64, limit: usize) -> Result<Vec<u64>>;
    fn hash(&self, number: u64) -> Result<[u8; 32]>;
    /// The latest time of any entry up to this one.
    fn latest_time(&self, entry: u64) -> Result<u64>;
}

impl Source for Shared {
    fn tuning(&self) -> Tuning {
        self.storage.tuning
    }

    fn size(&self) -> u64 {
        Self::size(self)
    }

    fn first_kept(&self) -> u64 {
        Self::first_kept(self)
    }

    fn head(&self) -> Option<Head> {
        self.journal.head()
    }

    fn parts(&self) -> Vec<Part> {
        self.journal.parts()
    }

    fn record(&self, entry: u64) -> Result<Record> {
        Ok(self.stored(entry)?.record)
    }

    fn scan(&self, from: u64) -> Scan {
        Self::scan(self, from)
    }

    fn headers(&self, entry: u64) -> Result<Bytes> {
        let size = Self::size(self);
        match entry {
            entry if entry >= size => Err(LogError::NoSuchEntry { entry, size }),
            entry if entry < Self::first_kept(self) => Ok(Bytes::new()),
            entry => match self.with_index(|index| index.headers(entry)) {
                // Their database cannot be opened on a full disk.
                Err(error) if error.is_out_of_room() => {
                    let mut headers = Vec::new();
                    for stored in Source::scan(self, entry).take(1) {
                        Headers::of(entry, &decode(entry, stored?.record)?).write(&mut headers);
                    }
                    Ok(headers.into())
                }
                headers => headers,
            },
        }
    }

    fn latest(&self, fact: Fact) -> Result<Option<u64>> {
        self.with_index(|index| index.latest(fact.0.into()))
    }

    fn postings(&self, fact: Fact, from: u64, limit: usize) -> Result<Vec<u64>> {
        self.with_index(|index| {
            let found = index.postings(fact.0.into(), from, limit)?;
            // They may be of a commit that the writer is just about to show.
            self.publish(index);
            Ok(found)
        })
    }

    fn hash(&self, number: u64) -> Result<[u8; 32]> {
        self.with_index(|index| index.hash(number))
    }

    fn latest_time(&self, entry: u64) -> Result<u64> {
        self.with_index(|index| index.latest_time(entry))
    }
}
