//! What is left in the journal of a part that is archived. Summarizing it again changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use sealwire_proto::envelope::Stream;
use sealwire_proto::record::{Event, Part};
use sealwire_proto::{Digest, Identity, Time};

use crate::error::Result;
use crate::journal::{Record, Scan, Stored};
use crate::tail::decode;

/// The digest of a part's summaries so far, with one more. It starts as all zeros.
pub(crate) fn chain(digest: Digest, summary: &[u8]) -> Digest {
    Digest::of(&[&digest.0, summary])
}

/// A part as it is once archived.
pub(crate) struct Summarized {
    pub records: Vec<Record>,
    pub digest: Digest,
    /// The last deadline of any request in it.
    pub expires: Time,
    pub is_changed: bool,
}

/// Requests, replies and what became of them are summarized. What the ledger needs stays as it is:
/// births, trust, revocations, addresses and each peer's last head.
pub(crate) fn summarize(from_first: Scan, part: Part) -> Result<Summarized> {
    let mut records = Vec::new();
    let mut expires = Time::default();
    // What each entry is replaced by, unless it stays.
    let mut summaries = BTreeMap::new();
    let mut controls = BTreeSet::new();
    let mut last_receipts = BTreeMap::<Identity, u64>::new();
    let mut is_changed = false;
    for stored in from_first.take((part.end - part.first) as usize) {
        let Stored { entry: number, record, .. } = stored?;
        let entry = decode(number, record.clone())?;
        let stays = match entry.event() {
            Event::Received(_) | Event::Sent(_) => {
                let burst = entry.burst().expect("both have one");
                let is_control = burst.route.lane.stream == Stream::Control;
                if is_control {
                    controls.insert(number);
                } else if burst.route.lane.stream.carries_requests() {
                    expires = expires.max(burst.last_deadline());
                }
                is_control
            }
            Event::Receipted { receipt, settles } => {
                last_receipts.insert(receipt.head.owner, number);
                settles.iter().any(|sent| *sent < part.first || controls.contains(sent))
            }
            Event::Claimed { .. } | Event::Finished { .. } | Event::Refunded { .. } => false,
            Event::Released { .. } | Event::Ended { .. } | Event::Unheard { .. } => false,
            Event::Assigned { .. } | Event::Called { .. } | Event::Lent { .. } => false,
            // The node has logged again what is still in force.
            Event::Issued(_) => false,
            Event::Garbled { .. } | Event::Erased { .. } | Event::Noted(_) => false,
            _ => true,
        };
        if !stays {
            summaries.insert(number, entry.summarize(number, part).bytes().clone());
        } else if let Event::Summary(_) = entry.event() {
            summaries.insert(number, record.encoding.clone());
        }
        is_changed |= !record.payloads.is_empty();
        records.push(Record { encoding: record.encoding, ..Record::default() });
    }
    for number in last_receipts.values() {
        summaries.remove(number);
    }
    let mut digest = Digest::default();
    for (number, summary) in summaries {
        digest = chain(digest, &summary);
        let encoding = &mut records[(number - part.first) as usize].encoding;
        is_changed |= *encoding != summary;
        *encoding = summary;
    }
    Ok(Summarized { records, digest, expires, is_changed })
}
