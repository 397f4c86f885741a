//! What a server says about a tool, a prompt, a resource or itself, and the pin that fixes it.

mod review;
mod sets;
#[cfg(test)]
mod tests;

use sealwire_proto::Digest;
use sealwire_proto::value::{self, ValueError};
use serde_json::{Map, Value};

use crate::lenient;

pub(crate) use review::is_invisible;
pub use review::visible;

/// One descriptor as JSON. Far above real ones, and it bounds the time of a scan.
pub const DESCRIPTOR_BYTES_MAX: usize = 1 << 20;
/// RFC 8785 writes numbers as doubles, so larger integers would share a pin with their neighbours.
const INTEGER_MAX: u64 = 1 << 53;

/// A JSON object that has exactly one reading, with its pin. Unknown fields are kept and pinned.
#[derive(Clone, Debug)]
pub struct Descriptor {
    value: Value,
    pin: Digest,
    unordered_pin: Digest,
}

/// A descriptor that cannot be pinned. Its server is at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DescriptorError {
    #[error(transparent)]
    Json(#[from] ValueError),
    #[error("a descriptor must be a JSON object")]
    NotAnObject,
    #[error("the descriptor has {0} bytes, and the limit is {DESCRIPTOR_BYTES_MAX}")]
    TooLarge(usize),
}

impl Descriptor {
    /// Reads the text that a server sent. Only the text still shows a repeated key.
    pub fn parse(json: &str) -> Result<Self, DescriptorError> {
        if json.len() > DESCRIPTOR_BYTES_MAX {
            return Err(DescriptorError::TooLarge(json.len()));
        }
        let value: Value = value::decode(&value::from_json(&lenient::widen_integers(json))?)?;
        if !value.is_object() {
            return Err(DescriptorError::NotAnObject);
        }
        Ok(Self { pin: pin(&value), unordered_pin: pin(&sets::sorted(&value)), value })
    }

    /// Takes the last value of a repeated key, as JavaScript and Python do. That is safe only where
    /// the value is served and the text is not.
    pub fn parse_leniently(json: &str) -> Result<Self, DescriptorError> {
        Self::parse(json).or_else(|error| match (&error, serde_json::from_str(json)) {
            (DescriptorError::Json(_), Ok(value)) => Self::from_value(&value).or(Err(error)),
            _ => Err(error),
        })
    }

    /// For a value of our own, or one whose text had no repeated key.
    pub fn from_value(value: &Value) -> Result<Self, DescriptorError> {
        Self::parse(&value.to_string())
    }

    /// A server's `instructions`, as the descriptor `{"instructions": text}`.
    pub fn instructions(text: &str) -> Result<Self, DescriptorError> {
        Self::from_value(&Value::Object(Map::from_iter([("instructions".into(), text.into())])))
    }

    /// The SHA-256 of the whole descriptor in the form of RFC 8785, and of any integers which that rounds.
    pub fn pin(&self) -> Digest {
        self.pin
    }

    /// The pin that it would have with its sets, such as `required`, in sorted order.
    pub fn unordered_pin(&self) -> Digest {
        self.unordered_pin
    }

    /// Whether `pin` is either of its pins.
    pub fn has_pin(&self, pin: Digest) -> bool {
        pin == self.pin || pin == self.unordered_pin
    }

    /// What was pinned, reviewed and scanned. Serve this, not the server's text.
    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn name(&self) -> Option<&str> {
        self.value.get("name")?.as_str()
    }
}

impl PartialEq for Descriptor {
    fn eq(&self, other: &Self) -> bool {
        self.pin == other.pin
    }
}

impl Eq for Descriptor {}

fn pin(value: &Value) -> Digest {
    let canonical = serde_json_canonicalizer::to_vec(value).expect("numbers are finite");
    let mut exact = String::new();
    list_large_integers(value, &mut 0, &mut exact);
    Digest::of(&[&canonical, exact.as_bytes()])
}

/// Adds a line for each: its place among all the numbers, and its digits.
fn list_large_integers(value: &Value, place: &mut usize, lines: &mut String) {
    match value {
        Value::Array(items) => items.iter().for_each(|one| list_large_integers(one, place, lines)),
        Value::Object(fields) => {
            fields.values().for_each(|one| list_large_integers(one, place, lines));
        }
        Value::Number(number) => {
            if number.as_i128().is_some_and(|integer| integer.unsigned_abs() > INTEGER_MAX.into()) {
                lines.push_str(&format!("\n{place} {number}"));
            }
            *place += 1;
        }
        _ => {}
    }
}

/// Appends one step to a JSON Pointer (RFC 6901).
pub(crate) fn push_step(pointer: &mut String, step: &str) {
    pointer.push('/');
    pointer.push_str(&step.replace('~', "~0").replace('/', "~1"));
}
