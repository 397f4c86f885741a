//! What the types that people read and type have in common.

/// Text that is not what was asked for. The message names the cause and the expected form.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub String);

/// Derives serde and `Debug` from a type's `Display` and `FromStr`.
#[macro_export]
macro_rules! serde_as_text {
    ($name:ty) => {
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Writes a newtype over a byte array as hexadecimal.
macro_rules! hex_text {
    ($name:ident, $what:literal) => {
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&hex::encode(self.0))
            }
        }
        impl std::str::FromStr for $name {
            type Err = $crate::ParseError;
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                hex::FromHex::from_hex(text.trim()).map(Self).map_err(|_| {
                    let digits = 2 * size_of::<Self>();
                    $crate::ParseError(format!("{text:?} is not {}: {digits} hex digits", $what))
                })
            }
        }
        $crate::serde_as_text!($name);
    };
}

pub(crate) use hex_text;

/// An enum whose variants have a stable number on the wire and a stable word in text.
#[macro_export]
macro_rules! words {
    ($(#[$doc:meta])* $name:ident, $what:literal {
        $($(#[$variant_doc:meta])* $tag:literal => $variant:ident $word:literal,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant),+ }
        $crate::wire_enum!($name { $($tag => $variant),+ });
        $crate::serde_as_text!($name);

        impl $name {
            /// In the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// Its word in JSON and on the command line.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
        impl std::str::FromStr for $name {
            type Err = $crate::ParseError;
            fn from_str(text: &str) -> Result<Self, $crate::ParseError> {
                let word = text.trim().to_ascii_lowercase().replace('-', "_");
                Self::ALL.iter().copied().find(|known| known.as_str() == word).ok_or_else(|| {
                    $crate::ParseError(format!("{text:?} is not {}: use {}", $what, [$($word),+].join(", ")))
                })
            }
        }
    };
}
