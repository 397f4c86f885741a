//! The one form of equal values, in which each whole number is an integer.

use super::view::{Number, View, take_simple};
use crate::cbor::{self, major};

impl Number {
    /// The same number as an integer, if it is a whole float that one can hold.
    pub(crate) fn normal(self) -> Self {
        let Self::Float(float) = self else { return self };
        let integer =
            if float < 0.0 { Self::Negative(float as i64) } else { Self::Unsigned(float as u64) };
        if integer == self { integer } else { self }
    }
}

/// `value`, which has passed [`check`](super::check), with its whole floats as integers. `None` if
/// it has none.
pub fn normalize(value: &[u8]) -> Option<Vec<u8>> {
    let mut normal = Vec::new();
    let mut copied = 0;
    let mut rest = value;
    // Lengths count items and not bytes, so replacing a number changes nothing around it.
    while let Some(first) = rest.first() {
        let start = value.len() - rest.len();
        if first >> 5 != major::SIMPLE {
            if let (major::TEXT | major::BYTES, length) = cbor::take_head(&mut rest).ok()? {
                cbor::take_slice(&mut rest, length).ok()?;
            }
            continue;
        }
        let View::Number(float) = take_simple(&mut rest).ok()? else { continue };
        let (kind, argument) = match float.normal() {
            Number::Unsigned(number) => (major::UNSIGNED, number),
            Number::Negative(number) => (major::NEGATIVE, !number as u64),
            Number::Float(_) => continue,
        };
        normal.extend_from_slice(&value[copied..start]);
        cbor::put_head(&mut normal, kind, argument);
        copied = value.len() - rest.len();
    }
    if copied == 0 {
        return None;
    }
    normal.extend_from_slice(&value[copied..]);
    Some(normal)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::{ValueRef, check, from_json};

    #[test]
    fn whole_floats_become_integers_and_nothing_else_changes() {
        for (written, expected) in [
            ("100.0", Some("100")),
            ("-0.0", Some("0")),
            (
                r#"{"a": [1.5, -3.0, "2.0", true], "b": 1e3}"#,
                Some(r#"{"a": [1.5, -3, "2.0", true], "b": 1000}"#),
            ),
            ("-9223372036854775808.0", Some("-9223372036854775808")),
            ("18446744073709551616.0", None),
            ("-1e19", None),
            (r#"[0.5, 7, null, "x"]"#, None),
        ] {
            let value = from_json(written).unwrap();
            let normal = normalize(&value);
            assert_eq!(normal, expected.map(|json| from_json(json).unwrap()), "{written}");
            if let Some(normal) = normal {
                check(&normal).unwrap();
                assert_eq!(ValueRef::new(&normal), ValueRef::new(&value));
            }
        }
    }
}
