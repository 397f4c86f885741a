//! How formats grow without a new version: a record may end in numbered extensions.
//!
//! A reader may pass over an even number that it does not know, and must refuse an odd one. Either
//! way it keeps the bytes, so that digests and seals still hold.

use bytes::Bytes;

use crate::cbor::{Malformed, Reader, Wire};
use crate::limits::EXTENSIONS_MAX;
use crate::{UNSUPPORTED_VERSION, wire_struct};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extension {
    pub number: u64,
    /// The encoding of its value.
    pub value: Bytes,
}
wire_struct!(Extension { number, value });

impl Extension {
    /// Whether a reader that does not know it must refuse what carries it.
    pub fn is_critical(&self) -> bool {
        self.number % 2 == 1
    }
}

/// A whole entry or answer of a kind that this release does not know, and may pass over.
#[derive(Clone, Debug)]
pub struct Skipped(pub Extension);

impl Wire for Skipped {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let extension: Extension = reader.read()?;
        if extension.is_critical() { Err(UNSUPPORTED_VERSION) } else { Ok(Self(extension)) }
    }
}

/// In rising order of their numbers. In a decoded record, those that this release does not know.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extensions(Vec<Extension>);

impl Extensions {
    pub const NONE: Self = Self(Vec::new());

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn has_critical(&self) -> bool {
        self.0.iter().any(Extension::is_critical)
    }

    /// `number` must not be here yet.
    pub fn insert(&mut self, number: u64, value: &impl Wire) {
        let place = self.0.partition_point(|extension| extension.number < number);
        self.0.insert(place, Extension { number, value: value.encode().into() });
    }

    pub fn remove<T: Wire>(&mut self, number: u64) -> Result<Option<T>, Malformed> {
        let Some(place) = self.0.iter().position(|extension| extension.number == number) else {
            return Ok(None);
        };
        let value = T::decode(&self.0.remove(place).value)?;
        self.0.shrink_to_fit();
        Ok(Some(value))
    }
}

impl Wire for Extensions {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let all: Vec<Extension> = reader.list(EXTENSIONS_MAX)?;
        if all.is_empty() || !all.is_sorted_by(|a, b| a.number < b.number) {
            return Err(Malformed("extensions are empty, repeated or out of order"));
        }
        Ok(Self(all))
    }
}

/// The value of an extension whose presence says all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Present;

impl Wire for Present {
    fn put(&self, out: &mut Vec<u8>) {
        true.put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        if reader.read()? { Ok(Self) } else { Err(Malformed("a flag is false")) }
    }
}

/// Like `wire_struct`, for a record that may end in extensions. Each known one is an `Option`, and
/// the field `unknown` keeps the rest.
#[macro_export]
macro_rules! wire_extensible {
    (
        $name:ident { $($field:ident),+ $(,)? }
        and { $($number:literal => $known:ident),* }
        $(where $check:path)?
    ) => {
        impl $crate::cbor::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                #[allow(unused_mut, reason = "a record may know no extension")]
                let mut extensions = self.unknown.clone();
                $(if let Some(value) = &self.$known {
                    extensions.insert($number, value);
                })*
                let fields = [$(stringify!($field)),+].len();
                $crate::cbor::put_array(out, fields + usize::from(!extensions.is_empty()));
                $($crate::cbor::Wire::put(&self.$field, out);)+
                if !extensions.is_empty() {
                    $crate::cbor::Wire::put(&extensions, out);
                }
            }

            fn take(reader: &mut $crate::cbor::Reader<'_>) -> Result<Self, $crate::cbor::Malformed> {
                let is_extended = reader.extensible_fields([$(stringify!($field)),+].len())?;
                let mut value = Self {
                    $($field: reader.read()?,)+
                    $($known: None,)*
                    unknown: $crate::extension::Extensions::NONE,
                };
                if is_extended {
                    value.unknown = reader.read()?;
                    $(value.$known = value.unknown.remove($number)?;)*
                }
                $($check(&value)?;)?
                Ok(value)
            }
        }
    };
}
