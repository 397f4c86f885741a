//! Payloads, their salted commitments, and how they lie beside a burst.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::cbor::{Malformed, Reader, Wire, major, put_array, put_string, take_slice};
use crate::limits::GRANT_SALTS_MAX;
use crate::value::{self, ValueError, ValueRef};
use crate::{Digest, wire_enum, wire_struct};

/// Keeps a short payload from being guessed from its commitment. It is erased with the payload.
pub type Salt = [u8; 16];

/// Whether constraints and budgets can look into a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PayloadType {
    /// Opaque.
    Bytes,
    /// Canonical CBOR that maps to JSON.
    Value,
}
wire_enum!(PayloadType { 0 => Bytes, 1 => Value });

/// What a message carries: opaque bytes, or a structured value that maps to JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    kind: PayloadType,
    data: Bytes,
}
wire_struct!(Payload { kind, data } where Payload::check);

impl Payload {
    /// Opaque bytes. Constraints and budgets cannot look into them.
    pub fn bytes(data: impl Into<Bytes>) -> Self {
        Self { kind: PayloadType::Bytes, data: data.into() }
    }

    /// A structured value.
    pub fn value<T: Serialize + ?Sized>(value: &T) -> Result<Self, ValueError> {
        Ok(Self { kind: PayloadType::Value, data: value::encode(value)?.into() })
    }

    /// The structured value that `text` spells. Duplicate keys are an error.
    pub fn from_json(text: &str) -> Result<Self, ValueError> {
        Ok(Self { kind: PayloadType::Value, data: value::from_json(text)?.into() })
    }

    /// A structured value that is already in canonical CBOR.
    pub(crate) fn from_cbor(data: impl Into<Bytes>) -> Result<Self, Malformed> {
        let payload = Self { kind: PayloadType::Value, data: data.into() };
        payload.check().map(|()| payload)
    }

    /// The structured value `null`.
    pub const fn null() -> Self {
        Self { kind: PayloadType::Value, data: Bytes::from_static(&[crate::cbor::NULL]) }
    }

    /// Opaque bytes, or a structured value.
    pub fn kind(&self) -> PayloadType {
        self.kind
    }

    /// The opaque bytes, or the value's canonical CBOR.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Decodes a structured value. `None` for opaque bytes.
    pub fn decode<T: DeserializeOwned>(&self) -> Option<Result<T, ValueError>> {
        (self.kind == PayloadType::Value).then(|| value::decode(&self.data))
    }

    pub(crate) fn view(&self) -> PayloadRef<'_> {
        PayloadRef { kind: self.kind, data: &self.data }
    }

    fn check(&self) -> Result<(), Malformed> {
        self.view().check()
    }
}

/// What can be sent: any serde value, or a [`Payload`] as it is.
pub trait ToPayload {
    /// Fails for what has no JSON form, and for a value that is too deep or has too many items.
    fn to_payload(&self) -> Result<Payload, ValueError>;
}

impl<T: Serialize + ?Sized> ToPayload for T {
    fn to_payload(&self) -> Result<Payload, ValueError> {
        Payload::value(self)
    }
}

impl ToPayload for Payload {
    fn to_payload(&self) -> Result<Payload, ValueError> {
        Ok(self.clone())
    }
}

/// What can be received: any serde value, or a [`Payload`] as it came.
pub trait FromPayload: Sized {
    /// `None` if a structured value is wanted and the payload is opaque bytes.
    fn from_payload(payload: Payload) -> Option<Result<Self, ValueError>>;
}

impl<T: DeserializeOwned> FromPayload for T {
    fn from_payload(payload: Payload) -> Option<Result<Self, ValueError>> {
        payload.decode()
    }
}

impl FromPayload for Payload {
    fn from_payload(payload: Payload) -> Option<Result<Self, ValueError>> {
        Some(Ok(payload))
    }
}

/// A borrowed [`Payload`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PayloadRef<'a> {
    /// How `data` is to be read.
    pub kind: PayloadType,
    /// The opaque bytes, or the value's canonical CBOR.
    pub data: &'a [u8],
}

impl<'a> PayloadRef<'a> {
    /// The salted digest that envelopes and grants sign in its place.
    pub fn commitment(self, salt: &Salt) -> Digest {
        Digest::of(&[salt, &[self.kind as u8], self.data])
    }

    /// Whether the two are the same bytes, or equal values: `100` equals `100.0`.
    pub fn equals(self, other: PayloadRef<'_>) -> bool {
        self == other || self.as_value().is_some_and(|value| Some(value) == other.as_value())
    }

    /// The commitment that all equal payloads share, which is what a grant signs.
    pub fn normal_commitment(self, salt: &Salt) -> Digest {
        match self.as_value().and_then(|_| value::normalize(self.data)) {
            Some(data) => PayloadRef { kind: self.kind, data: &data }.commitment(salt),
            None => self.commitment(salt),
        }
    }

    /// Whether it is what a grant means by `exact`, with this salt.
    pub fn opens(self, exact: &Digest, salt: &Salt) -> bool {
        self.commitment(salt) == *exact || self.normal_commitment(salt) == *exact
    }

    /// `None` for opaque bytes.
    pub fn as_value(self) -> Option<ValueRef<'a>> {
        (self.kind == PayloadType::Value).then(|| ValueRef::new(self.data))
    }

    /// A copy. It must have been checked.
    pub fn to_payload(self) -> Payload {
        Payload { kind: self.kind, data: Bytes::copy_from_slice(self.data) }
    }

    /// A structured value as its JSON, and opaque bytes as `hex:` and their digits.
    pub fn to_text(self) -> String {
        match self.as_value() {
            Some(value) => value.to_string(),
            None => format!("hex:{}", hex::encode(self.data)),
        }
    }

    /// A failure's payload as words: the text itself, if it is one.
    pub fn to_message(self) -> String {
        match self.as_value() {
            Some(value) => value.text().map_or_else(|| value.to_string(), String::from),
            None => String::from_utf8_lossy(self.data).into(),
        }
    }

    pub(crate) fn check(self) -> Result<(), Malformed> {
        if self.kind == PayloadType::Value { value::check(self.data) } else { Ok(()) }
    }
}

const SLOT_HEAD_BYTES: usize = 6;

/// One payload, salted and laid out as it travels and is stored: the length of all that follows the
/// head (4 bytes), the number of salts (2 bytes), the salts, the data. The first salt is the
/// payload's own; the others belong to message-scoped grants that are delegated with it.
#[derive(Clone, Debug)]
pub struct Slot {
    bytes: Vec<u8>,
    /// The payload's type.
    pub kind: PayloadType,
    /// What the envelope signs in the payload's place.
    pub commitment: Digest,
}

impl Slot {
    /// Copies and hashes the payload.
    pub fn new(payload: PayloadRef<'_>, salt: &Salt, grant_salts: &[Salt]) -> Self {
        assert!(grant_salts.len() <= GRANT_SALTS_MAX, "`GrantExt::salts_of` keeps to the limit");
        let salts = 1 + grant_salts.len();
        let length = salts * size_of::<Salt>() + payload.data.len();
        let head = [&(length as u32).to_be_bytes()[..], &(salts as u16).to_be_bytes()];
        let bytes = [head[0], head[1], salt, grant_salts.as_flattened(), payload.data].concat();
        Self { bytes, kind: payload.kind, commitment: payload.commitment(salt) }
    }

    /// With its head and its salts.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The salt of its commitment.
    pub fn salt(&self) -> &Salt {
        &open_slot(&self.bytes).expect("a new slot has a salt").0[0]
    }

    /// Whether it has salts of delegated grants.
    pub fn has_grant_salts(&self) -> bool {
        open_slot(&self.bytes).is_some_and(|(salts, _)| salts.len() > 1)
    }

    /// Without its head and its salts.
    pub fn payload(&self) -> PayloadRef<'_> {
        let (_, data) = open_slot(&self.bytes).expect("a new slot has a salt");
        PayloadRef { kind: self.kind, data }
    }
}

impl Wire for Slot {
    fn put(&self, out: &mut Vec<u8>) {
        put_array(out, 2);
        self.kind.put(out);
        put_string(out, major::BYTES, &self.bytes);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (kind, bytes): (PayloadType, Bytes) = reader.read()?;
        let (salts, data) = open_slot(&bytes).ok_or(Malformed("not a slot"))?;
        let payload = PayloadRef { kind, data };
        payload.check()?;
        if salts.len() > 1 + GRANT_SALTS_MAX {
            return Err(Malformed("too many salts"));
        }
        Ok(Self::new(payload, &salts[0], &salts[1..]))
    }
}

/// The salts and data at the front of `bytes`, unless they were erased.
fn open_slot(bytes: &[u8]) -> Option<(&[Salt], &[u8])> {
    let (length, salts) = slot_head(bytes)?;
    let content = bytes.get(SLOT_HEAD_BYTES..SLOT_HEAD_BYTES + length)?;
    let (salts, data) = content.split_at_checked(salts * size_of::<Salt>())?;
    (!salts.is_empty()).then_some((salts.as_chunks().0, data))
}

fn slot_head(bytes: &[u8]) -> Option<(usize, usize)> {
    let &[a, b, c, d, e, f] = bytes.first_chunk()?;
    Some((u32::from_be_bytes([a, b, c, d]) as usize, u16::from_be_bytes([e, f]).into()))
}

/// The slots of a burst, one after another. They lie outside every hash, so they can be erased. An
/// erased slot keeps its length, has no salts and is all zeros. An empty section holds no payloads.
#[derive(Clone, Debug, Default)]
pub struct Section {
    bytes: Bytes,
    starts: Vec<u32>,
}

impl Section {
    pub(crate) fn join(mut slots: Vec<Slot>) -> Self {
        let mut end = 0;
        let mut starts = Vec::with_capacity(slots.len());
        for slot in &slots {
            starts.push(end as u32);
            end += slot.size();
        }
        // A large payload is a burst of one, and is not copied again.
        let bytes = if let [only] = &mut slots[..] {
            std::mem::take(&mut only.bytes)
        } else {
            let mut bytes = Vec::with_capacity(end);
            for slot in &slots {
                bytes.extend_from_slice(&slot.bytes);
            }
            bytes
        };
        Self { bytes: bytes.into(), starts }
    }

    pub(crate) fn parse(bytes: Bytes, count: usize) -> Result<Self, Malformed> {
        const MISFIT: Malformed = Malformed("the payloads do not fit the burst");
        let mut rest = &bytes[..];
        let mut starts = Vec::with_capacity(count);
        while !rest.is_empty() && starts.len() < count {
            starts.push(u32::try_from(bytes.len() - rest.len()).map_err(|_| MISFIT)?);
            let (length, salts) = slot_head(rest).ok_or(MISFIT)?;
            take_slice(&mut rest, (SLOT_HEAD_BYTES + length) as u64)?;
            if salts > 1 + GRANT_SALTS_MAX || salts * size_of::<Salt>() > length {
                return Err(MISFIT);
            }
        }
        if !bytes.is_empty() && (starts.len() < count || !rest.is_empty()) {
            return Err(MISFIT);
        }
        Ok(Self { bytes, starts })
    }

    /// As they travel and are stored.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The salts and data of a slot, unless it was erased or never stored.
    #[inline]
    pub fn slot(&self, index: usize) -> Option<(&[Salt], &[u8])> {
        open_slot(&self.bytes[*self.starts.get(index)? as usize..])
    }

    /// Whether any slot has not been erased.
    pub fn has_any(&self) -> bool {
        (0..self.starts.len()).any(|index| self.slot(index).is_some())
    }

    /// The bytes that a slot takes, erased or not.
    pub(crate) fn slot_size(&self, index: usize) -> usize {
        let start = |index| self.starts.get(index).map_or(self.bytes.len(), |&at| at as usize);
        start(index + 1) - start(index)
    }

    /// A slot as it is laid out, erased or not.
    pub(crate) fn whole_slot(&self, index: usize) -> &[u8] {
        let start = self.starts.get(index).map_or(0, |&at| at as usize);
        &self.bytes[start..][..self.slot_size(index)]
    }

    /// A payload that shares this section's bytes, which were checked when they arrived.
    pub(crate) fn payload(&self, index: usize, kind: PayloadType) -> Option<Payload> {
        self.slot(index).map(|(_, data)| Payload { kind, data: self.bytes.slice_ref(data) })
    }

    /// These bytes, with the chosen slots erased.
    pub fn erased(&self, mut chosen: impl FnMut(usize) -> bool) -> Vec<u8> {
        let mut bytes = self.bytes.to_vec();
        for (index, &start) in self.starts.iter().enumerate().filter(|(index, _)| chosen(*index)) {
            bytes[start as usize..][size_of::<u32>()..self.slot_size(index)].fill(0);
        }
        bytes
    }
}
