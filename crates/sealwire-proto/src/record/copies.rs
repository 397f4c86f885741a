//! Logged envelopes as a member is given them: without the others of their bursts.

use std::sync::Arc;

use bytes::Bytes;

use super::{Entry, Event, Logged, Sent};
use crate::burst::Burst;
use crate::cbor::{Malformed, Reader, Wire, put_array};
use crate::{Digest, Position, Time};

/// Once decoded, each has its position, its digest and its message, but no sequence, seal or verdict.
#[derive(Debug, Default)]
pub struct Copies(pub Vec<Logged>);

/// Each run from one entry is `[positions, envelopes]`, so that it shares its grants.
impl Wire for Copies {
    fn put(&self, out: &mut Vec<u8>) {
        let runs = || self.0.chunk_by(|a, b| Arc::ptr_eq(&a.entry, &b.entry));
        put_array(out, runs().count());
        for run in runs() {
            put_array(out, 2);
            put_array(out, run.len());
            run.iter().for_each(|logged| logged.position.put(out));
            Burst::put_some(&Vec::from_iter(run.iter().map(Logged::message)), out);
        }
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut all = Vec::new();
        for _ in 0..reader.array()? {
            reader.fields(2)?;
            let positions: Vec<Position> = reader.read()?;
            let burst = Burst::take_some(reader)?;
            if burst.count() != positions.len() {
                return Err(Malformed("the positions do not fit the envelopes"));
            }
            let event = Event::Sent(Box::new(Sent { burst, offered: false, about: Vec::new() }));
            let (time, bytes, digest) = (Time::default(), Bytes::new(), Digest::default());
            let entry = Arc::new(Entry { time, event, bytes, digest });
            let logged = |(index, position)| Logged { position, entry: entry.clone(), index };
            all.extend((0..=u16::MAX).zip(positions).map(logged));
        }
        Ok(Self(all))
    }
}

impl Wire for Logged {
    fn put(&self, out: &mut Vec<u8>) {
        Copies(vec![self.clone()]).put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.read::<Copies>()?.0.pop().ok_or(Malformed("an envelope is missing"))
    }
}
