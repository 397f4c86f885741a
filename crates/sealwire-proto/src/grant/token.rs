//! A grant as its holder keeps it and as people pass it around.

use std::sync::Arc;
use std::{fmt, io, str::FromStr};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::bundle::LoneChain;
use super::{Chain, Terms};
use crate::cbor::{Malformed, Reader, Wire, put_array};
use crate::limits::GRANT_SALTS_MAX;
use crate::payload::Salt;
use crate::{Digest, Identity, ParseError, TaskId, Time, Verifier};

const LABEL: &str = "sealwire-grant";

/// A chain of grants from a root to its holder. Only the holder's key can use it.
///
/// Its text form is one line, and parsing that checks every seal. Writing it first makes its issuer's
/// record of it durable. If the disk fails then, [`to_text`](Self::to_text) and serializing give an
/// error, and `to_string` panics.
#[derive(Clone)]
pub struct Grant {
    chain: LoneChain,
    /// They open the commitments of the chain's exact payloads, and are not signed.
    salts: Vec<Salt>,
    /// For one that was issued in this process.
    record: Option<Arc<dyn Record>>,
    /// Known only to the process that named the task, and in none of a grant's encodings.
    task_name: Option<Arc<str>>,
}

/// An issuer's record of a grant, by which a revocation finds its holder and audiences.
pub trait Record: Send + Sync + std::panic::RefUnwindSafe {
    /// Returns once a power cut cannot lose it.
    fn sync(&self) -> io::Result<()>;
}

impl Wire for Grant {
    fn put(&self, out: &mut Vec<u8>) {
        put_array(out, 2);
        self.chain.put(out);
        self.salts.put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.fields(2)?;
        let grant =
            Self { chain: reader.read()?, salts: reader.read()?, record: None, task_name: None };
        grant.check().map(|()| grant)
    }
}

/// Grants are equal if their digests are.
impl PartialEq for Grant {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Grant {
    pub(crate) fn new(chain: Chain, salts: Vec<Salt>) -> Self {
        Self { chain: LoneChain(chain), salts, record: None, task_name: None }
    }

    pub(crate) fn set_record(&mut self, record: Arc<dyn Record>) {
        self.record = Some(record);
    }

    pub(crate) fn set_task_name(&mut self, name: Option<Arc<str>>) {
        self.task_name = name;
    }

    #[inline]
    pub(crate) fn task_name(&self) -> Option<&Arc<str>> {
        self.task_name.as_ref()
    }

    #[inline]
    pub(crate) fn sync_record(&self) -> io::Result<()> {
        self.record.as_ref().map_or(Ok(()), |record| record.sync())
    }

    /// Its one line. It fails only if its issuer's record of it cannot be made durable.
    pub fn to_text(&self) -> io::Result<String> {
        self.sync_record()?;
        Ok(encode_text(LABEL, self))
    }

    pub(crate) fn chain(&self) -> &Chain {
        &self.chain.0
    }

    /// The last link's terms.
    pub(crate) fn terms(&self) -> &Terms {
        self.chain().terms()
    }

    /// The one identity that can use it.
    pub fn holder(&self) -> Identity {
        self.terms().holder
    }

    /// The task that it is bound to. With none, it is standing authority.
    pub fn task(&self) -> Option<TaskId> {
        self.terms().task
    }

    /// When the first of its links expires.
    pub fn expires(&self) -> Time {
        self.chain().expires()
    }

    /// The last link's digest, which names this grant in logs and revocations.
    pub fn digest(&self) -> Digest {
        self.chain().digest()
    }

    pub(crate) fn salts(&self) -> &[Salt] {
        &self.salts
    }

    fn check(&self) -> Result<(), Malformed> {
        if self.salts.len() > GRANT_SALTS_MAX {
            Err(Malformed("too many salts"))
        } else if self.chain().ancestry().any(|link| link.terms().is_unsupported()) {
            Err(crate::UNSUPPORTED_VERSION)
        } else {
            Ok(())
        }
    }

    /// Fails unless each link bears its issuer's seal.
    pub(crate) fn check_seals(&self) -> Result<(), ParseError> {
        let sealed = Verifier::default().are_sealed(self.chain().ancestry());
        sealed.then_some(()).ok_or_else(|| {
            ParseError("bad_signature: this grant was changed after it was issued".into())
        })
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text().map_err(|_| fmt::Error)?)
    }
}

/// It names the grant, and does not hand it over.
impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Grant({})", self.digest())
    }
}

impl serde::Serialize for Grant {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_text().map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> serde::Deserialize<'de> for Grant {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
    }
}

impl FromStr for Grant {
    type Err = ParseError;
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let grant: Self = decode_text(LABEL, text)?;
        grant.check_seals().map(|()| grant)
    }
}

/// One line: the label, a colon and the encoding in base64url.
pub fn encode_text(label: &str, value: &impl Wire) -> String {
    format!("{label}:{}", URL_SAFE_NO_PAD.encode(value.encode()))
}

/// Reads [`encode_text`]'s line, also when a mail or an editor has wrapped it or added a BOM.
pub fn decode_text<T: Wire>(label: &str, text: &str) -> Result<T, ParseError> {
    let line: String = text.chars().filter(|&c| !c.is_whitespace() && c != '\u{feff}').collect();
    let encoded = line.split_once(':').filter(|(start, _)| start.eq_ignore_ascii_case(label));
    let (_, encoded) =
        encoded.ok_or_else(|| ParseError(format!("expected text that starts with `{label}:`")))?;
    let damaged = |why: &dyn fmt::Display| {
        ParseError(format!("this {label} is cut short or damaged ({why}); copy it again, whole"))
    };
    let bytes = URL_SAFE_NO_PAD.decode(encoded).map_err(|error| damaged(&error))?;
    T::decode(&bytes.into()).map_err(|error| match error {
        crate::UNSUPPORTED_VERSION => {
            ParseError(format!("this {label} is of a newer format; upgrade Sealwire to read it"))
        }
        error => damaged(&error),
    })
}
