//! A log's signed size and root hash.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::identity::Signature;
use crate::limits::NOTE_SIGNATURES_MAX;
use crate::{Digest, Identity, Keypair, ParseError, Verifier, wire_struct};

/// How signed notes name the algorithm.
const ED25519: u8 = 1;

/// Tells the logs of one identity apart. It changes when a log is begun anew or recovered.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LogId(pub [u8; 16]);
wire_struct!(LogId);
crate::text::hex_text!(LogId, "a log id");

/// The signature is over the text of a C2SP checkpoint, so that existing tools can verify it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// Whose log it is, and so who signed.
    pub owner: Identity,
    /// Which of the owner's logs.
    pub log: LogId,
    /// How many entries it covers.
    pub size: u64,
    /// The RFC 6962 root hash of those entries.
    pub root: Digest,
    /// Ed25519, over the checkpoint that begins its [`note`](Self::note).
    pub signature: Signature,
}
wire_struct!(Head { owner, log, size, root, signature });

impl Head {
    /// Sign only what is durable: a head that the log later lacks is proof against it.
    pub(crate) fn sign(key: &Keypair, log: LogId, size: u64, root: Digest) -> Self {
        let unsigned = Self { owner: key.identity(), log, size, root, signature: [0; 64] };
        Self { signature: key.sign(unsigned.checkpoint().as_bytes()), ..unsigned }
    }

    pub(crate) fn is_signed_by(&self, owner: &Identity, verifier: &Verifier) -> bool {
        self.owner == *owner
            && verifier.is_signed(owner, self.checkpoint().as_bytes(), &self.signature)
    }

    /// Whether `proof` shows that this head's log begins with all of `earlier`'s.
    pub fn extends(&self, earlier: &Self, proof: &[Digest]) -> bool {
        use tlog_tiles::{Hash, check_tree};
        let (root, earlier_root) = (Hash(self.root.0), Hash(earlier.root.0));
        self.log == earlier.log
            && self.is_plausible(proof)
            && check_tree(&hashes(proof), self.size, root, earlier.size, earlier_root).is_ok()
    }

    /// Whether `proof` shows that `leaf` is entry number `entry` of this head's log.
    pub fn includes(&self, entry: u64, leaf: Digest, proof: &[Digest]) -> bool {
        use tlog_tiles::{Hash, check_record};
        self.is_plausible(proof)
            && check_record(&hashes(proof), self.size, Hash(self.root.0), entry, Hash(leaf.0))
                .is_ok()
    }

    /// `tlog_tiles` overflows a shift for sizes that no log has, and copies a proof at every level.
    fn is_plausible(&self, proof: &[Digest]) -> bool {
        self.size < 1 << 62 && proof.len() <= 64
    }

    /// The first line of the checkpoint, which is also the name of its key.
    pub fn origin(&self) -> String {
        format!("sealwire/{}/{}", self.owner, self.log)
    }

    fn checkpoint(&self) -> String {
        format!("{}\n{}\n{}\n", self.origin(), self.size, STANDARD.encode(self.root.0))
    }

    fn key_id(&self) -> [u8; 4] {
        let digest = Digest::of(&[self.origin().as_bytes(), b"\n", &[ED25519], &self.owner.0]);
        *digest.0.first_chunk().expect("a digest is longer")
    }

    /// The checkpoint as a C2SP signed note.
    pub fn note(&self) -> String {
        let signature = STANDARD.encode([&self.key_id()[..], &self.signature].concat());
        format!("{}\n\u{2014} {} {signature}\n", self.checkpoint(), self.origin())
    }

    /// The owner's key, as tools that verify signed notes take it.
    pub fn verifier_key(&self) -> String {
        let key = STANDARD.encode([&[ED25519], &self.owner.0[..]].concat());
        format!("{}+{}+{key}", self.origin(), hex::encode(self.key_id()))
    }

    /// Reads a note, however its lines were ended or spaced, and checks its owner's signature. Those
    /// of other keys, such as a witness's, are ignored.
    pub fn from_note(note: &str) -> Result<Self, ParseError> {
        let words: Vec<_> = note.split_whitespace().collect();
        if words.len() > 3 + 3 * NOTE_SIGNATURES_MAX {
            return Err(ParseError(format!("a head has at most {NOTE_SIGNATURES_MAX} signatures")));
        }
        Self::from_words(&words).ok_or_else(|| {
            ParseError("this head is cut short, or was changed after it was signed".into())
        })
    }

    fn from_words(words: &[&str]) -> Option<Self> {
        let (checkpoint, signatures) = words.split_first_chunk::<3>()?;
        let [origin, size, root] = *checkpoint;
        let (owner, log) = origin.strip_prefix("sealwire/")?.split_once('/')?;
        let unsigned = Self {
            owner: owner.parse().ok()?,
            log: log.parse().ok()?,
            size: size.parse().ok()?,
            root: Digest(STANDARD.decode(root).ok()?.try_into().ok()?),
            signature: [0; 64],
        };
        if !unsigned.checkpoint().lines().eq(*checkpoint) {
            return None;
        }
        let verifier = Verifier::default();
        let mut signed = None;
        for line in signatures.chunks(3) {
            let (name, bytes) = read_signature_line(line)?;
            let signature = bytes.strip_prefix(&unsigned.key_id()).filter(|_| name == origin);
            let Some(signature) = signature else { continue };
            let head = Self { signature: signature.try_into().ok()?, ..unsigned };
            if !head.is_signed_by(&head.owner, &verifier) {
                return None;
            }
            signed = Some(head);
        }
        signed
    }
}

/// The key's name, and its id followed by the signature.
fn read_signature_line<'a>(words: &[&'a str]) -> Option<(&'a str, Vec<u8>)> {
    let &["\u{2014}", name, encoded] = words else { return None };
    let bytes = STANDARD.decode(encoded).ok()?;
    let is_valid = bytes.len() > 4 && !name.contains(|c| c == '+' || c < ' ');
    is_valid.then_some((name, bytes))
}

fn hashes(proof: &[Digest]) -> Vec<tlog_tiles::Hash> {
    proof.iter().map(|digest| tlog_tiles::Hash(digest.0)).collect()
}
