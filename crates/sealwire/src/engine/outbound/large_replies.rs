//! The room for large replies that are on their way, which all peers share.

use std::collections::BTreeMap;

use sealwire_proto::envelope::Stream;
use sealwire_proto::record::Sent;
use sealwire_proto::{Identity, Time};

use crate::model::limits::{LARGE_REPLIES_BYTES, LARGE_REPLIES_STALL};

#[derive(Default)]
pub struct LargeReplies(BTreeMap<Identity, Share>);

struct Share {
    bytes: usize,
    /// When it began, or last had a receipt.
    moved: Time,
}

fn is_large_reply(sent: &Sent) -> bool {
    sent.burst.route.lane.stream == Stream::LargeReplies
}

impl LargeReplies {
    /// No peer can fill it alone, and those that take nothing in hold the others up only for a while.
    pub fn has_room(&self, peer: &Identity, now: Time) -> bool {
        let moving = self.0.values().filter(|share| now.since(share.moved) < LARGE_REPLIES_STALL);
        self.0.get(peer).is_none_or(|own| own.bytes < LARGE_REPLIES_BYTES / 2)
            && moving.map(|share| share.bytes).sum::<usize>() < LARGE_REPLIES_BYTES
    }

    /// When the next share stops counting.
    pub fn next_stall(&self, now: Time) -> Time {
        let stalls = self.0.values().map(|share| share.moved + LARGE_REPLIES_STALL);
        stalls.filter(|stall| *stall > now).min().unwrap_or(Time::NEVER)
    }

    #[inline]
    pub fn hold(&mut self, sent: &Sent, now: Time) {
        if is_large_reply(sent) {
            let share = self.0.entry(sent.burst.route.receiver);
            share.or_insert(Share { bytes: 0, moved: now }).bytes += sent.burst.size();
        }
    }

    #[inline]
    pub fn release(&mut self, sent: &Sent, now: Time) {
        let peer = &sent.burst.route.receiver;
        if is_large_reply(sent)
            && let Some(share) = self.0.get_mut(peer)
        {
            *share = Share { bytes: share.bytes - sent.burst.size(), moved: now };
            if share.bytes == 0 {
                self.0.remove(peer);
            }
        }
    }

    pub fn end_session(&mut self, peer: &Identity) {
        self.0.remove(peer);
    }
}
