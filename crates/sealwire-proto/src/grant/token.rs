//! A grant as its holder keeps it and as people pass it around.

use std::{fmt, str::FromStr};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::bundle::LoneChain;
use super::{Chain, Terms};
use crate::admission::{Attempt, check_rules};
use crate::cbor::{Malformed, Wire};
use crate::limits::{GRANT_SALTS_MAX, RULES};
use crate::payload::{PayloadRef, Salt};
use crate::{
    Capability, Digest, Identity, ParseError, TaskId, Time, Verdict, Verifier, wire_struct,
};

const LABEL: &str = "sealwire-grant";

/// A chain of grants from a root to its holder. Only the holder's key can use it.
///
/// Its text form is one line, and parsing that checks every seal.
#[derive(Clone)]
pub struct Grant {
    chain: LoneChain,
    /// They open the commitments of the chain's exact payloads, and are not signed.
    salts: Vec<Salt>,
}
wire_struct!(Grant { chain, salts } where Grant::check);
crate::serde_as_text!(Grant);

impl Grant {
    #[doc(hidden)]
    pub fn new(chain: Chain, salts: Vec<Salt>) -> Self {
        Self { chain: LoneChain(chain), salts }
    }

    #[doc(hidden)]
    pub fn chain(&self) -> &Chain {
        &self.chain.0
    }

    /// The last link's terms.
    #[doc(hidden)]
    pub fn terms(&self) -> &Terms {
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

    #[doc(hidden)]
    pub fn salts(&self) -> &[Salt] {
        &self.salts
    }

    /// The salts that must travel with `grants` when they are delegated.
    #[doc(hidden)]
    pub fn salts_of(grants: &[Self]) -> Result<Vec<Salt>, ParseError> {
        let mut salts: Vec<_> = grants.iter().flat_map(Self::salts).copied().collect();
        salts.sort_unstable();
        salts.dedup();
        if salts.len() > GRANT_SALTS_MAX {
            let problem =
                format!("the delegated grants name over {GRANT_SALTS_MAX} exact payloads");
            return Err(ParseError(format!("{problem}; delegate fewer with each call")));
        }
        Ok(salts)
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

    /// The salt that `payload` must be sent with, if this grant names an exact payload. It
    /// may be another, which the receiver then refuses.
    #[doc(hidden)]
    pub fn salt_for(&self, capability: &Capability, payload: PayloadRef<'_>) -> Option<Salt> {
        let mut links = self.chain().ancestry();
        let exact = links.find_map(|link| link.terms().rule_for(capability)?.1.payload)?;
        if let [only] = self.salts[..] {
            return Some(only);
        }
        self.salts.iter().copied().find(|salt| payload.opens(&exact, salt))
    }

    /// Whether every link's rule lets this call through. Time, counts and approvals are not asked.
    #[doc(hidden)]
    pub fn check_rules(
        &self,
        receiver: &Identity,
        capability: &Capability,
        payload: PayloadRef<'_>,
    ) -> Result<(), Verdict> {
        let salt = self.salt_for(capability, payload);
        let salt = salt.as_ref();
        let attempt =
            Attempt { receiver, capability, payload, commitment: None, salt, rules: RULES };
        check_rules(self.chain(), attempt)
    }

    /// Fails unless each link bears its issuer's seal.
    #[doc(hidden)]
    pub fn check_seals(&self) -> Result<(), ParseError> {
        let sealed = Verifier::default().are_sealed(self.chain().ancestry());
        sealed.then_some(()).ok_or_else(|| {
            ParseError("bad_signature: this grant was changed after it was issued".into())
        })
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&encode_text(LABEL, self))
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
