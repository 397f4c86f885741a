//! Some envelopes of a burst, with only their own grants and payloads. No peer ever sees this form.

use bytes::Bytes;

use super::{Burst, Message, Route, take_scopes};
use crate::Digest;
use crate::cbor::{Malformed, Reader, Wire, major, put_array, put_head};
use crate::envelope::{Envelope, Scope};
use crate::grant::bundle::Bundle;
use crate::payload::Section;
use crate::seal::{Seal, Statements};

impl Burst {
    /// `messages` are of one burst, and there is at least one.
    pub(crate) fn put_some(messages: &[Message<'_>], out: &mut Vec<u8>) {
        let burst = messages[0].burst;
        let mut grants = Bundle::default();
        let mut scopes: Vec<&Scope> = Vec::new();
        let mut places = Vec::with_capacity(messages.len());
        for message in messages {
            if !scopes.last().is_some_and(|last| std::ptr::eq(*last, message.scope)) {
                message.scope.chain.iter().for_each(|chain| grants.add(chain));
                scopes.push(message.scope);
            }
            message.delegated().chain(message.approvals()).for_each(|chain| grants.add(chain));
            places.push(scopes.len() as u16 - 1);
        }
        put_array(out, 6);
        burst.route.put(out);
        grants.put(out);
        put_array(out, scopes.len());
        scopes.iter().for_each(|scope| scope.put(out));
        put_array(out, messages.len());
        for (message, place) in messages.iter().zip(places) {
            put_array(out, 2);
            place.put(out);
            message.envelope.put(out);
        }
        put_array(out, messages.len());
        messages.iter().for_each(|message| message.digest().put(out));
        let slots = || messages.iter().map(|message| burst.payloads.whole_slot(message.index));
        put_head(out, major::BYTES, slots().map(<[u8]>::len).sum::<usize>() as u64);
        slots().for_each(|slot| out.extend_from_slice(slot));
    }

    pub(crate) fn take_some(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.fields(6)?;
        let route: Route = reader.read()?;
        let grants = Bundle::take(reader, None)?;
        let scopes = take_scopes(reader, &grants)?;
        let envelopes: Vec<(u16, Envelope)> = reader.read()?;
        let digests: Vec<Digest> = reader.read()?;
        let has_scope = |(scope, _): &(u16, _)| usize::from(*scope) < scopes.len();
        if digests.len() != envelopes.len() || !envelopes.iter().all(has_scope) {
            return Err(Malformed("an envelope lacks its scope or its digest"));
        }
        Ok(Self {
            payloads: Section::parse(reader.read()?, envelopes.len())?,
            seal: Seal::unsigned(route.sender, Statements::Envelopes, 0, Digest::default()),
            route,
            first_sequence: 0,
            scopes,
            envelopes,
            digests,
            grants,
            bytes: Bytes::new(),
        })
    }
}
