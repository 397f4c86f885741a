use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ciborium::Value as Cbor;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::*;

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

#[test]
fn valid_encodings_map_to_their_json() {
    for (json, encoded) in [
        ("null", "f6"),
        ("[false,true]", "82 f4 f5"),
        ("[23,24,255,256,65536]", "85 17 1818 18ff 190100 1a00010000"),
        ("18446744073709551615", "1b ffffffffffffffff"),
        ("[-24,-25]", "82 37 3818"),
        ("-9223372036854775808", "3b 7fffffffffffffff"),
        ("[2,2.0,-0.0]", "83 02 f94000 f98000"),
        ("2049.0", "fa 45001000"),
        ("0.1", "fb 3fb999999999999a"),
        (r#""é\n""#, "63 c3a9 0a"),
        (r#"{"":[],"z":{},"aa":1}"#, "a3 60 80 617a a0 626161 01"),
    ] {
        let bytes = hex(encoded);
        assert_eq!(check(&bytes), Ok(()), "{json}");
        assert_eq!(from_json(json).unwrap(), bytes, "{json}");
        assert_eq!(ValueRef::new(&bytes).to_string(), json);
    }
}

#[test]
fn invalid_encodings_are_refused_with_their_cause() {
    for (cause, encodings) in [
        (
            "shortest",
            &["1817", "1900ff", "3a0000ffff", "7801 61", "9800", "b800", "a1 780161 00"][..],
        ),
        ("shortest", &["fa 40000000", "fb 4000000000000000", "fb 40a0020000000000"]),
        ("indefinite", &["9f ff", "bf ff", "7f 6161 ff", "1c"]),
        ("repeated or out of order", &["a2 6161 00 6161 01", "a2 6162 00 6161 00"]),
        ("repeated or out of order", &["a2 626161 00 617a 00", "81 a2 60 00 60 00"]),
        ("is no value", &["41 00", "c2 41 01", "d9d9f7 00"]),
        ("no JSON form", &["a1 00 00", "a1 4161 00"]),
        ("no JSON form", &["f7", "f0", "f8 20", "ff", "f9 7e00", "f9 fc00", "fa 7f800000"]),
        ("below -2^63", &["3b 8000000000000000"]),
        ("UTF-8", &["61 80", "62 c0ae", "63 eda080", "a1 61ff 00"]),
        ("ends inside", &["", "18", "62 61", "82 00", "a1 6161", "f9 40", "7b ffffffffffffffff"]),
        ("too many", &["9b ffffffffffffffff", "bb 8000000000000000"]),
        ("bytes follow", &["00 00"]),
    ] {
        for encoded in encodings {
            let refusal = check(&hex(encoded)).expect_err(encoded);
            assert!(refusal.0.contains(cause), "{encoded}: {refusal}");
            assert!(decode::<Value>(&hex(encoded)).is_err(), "{encoded}");
        }
    }
}

fn random_value(random: &mut StdRng, depth: usize) -> Value {
    let text = |random: &mut StdRng| {
        let length = *[0, 1, 1, 2, 3, 23, 24].choose(random).unwrap();
        let alphabet = ['a', 'b', 'Z', '"', '\\', '\0', 'é', '\u{202e}', '😀', '\u{e0041}'];
        (0..length).map(|_| *alphabet.choose(random).unwrap()).collect::<String>()
    };
    let length = *[0, 1, 2, 3, if depth == 1 { 26 } else { 4 }].choose(random).unwrap();
    let bits = random.random::<u64>() >> random.random_range(0..64);
    match random.random_range(0..if depth == 0 { 7 } else { 11 }) {
        0 => json!([None, Some(true), Some(false)].choose(random)),
        1 => json!(bits),
        2 => json!(!((bits >> 1) as i64)),
        3 => json!(f64::from_bits(random.random())),
        4 => json!(f32::from_bits(random.random())),
        5 => json!(f64::from(random.random::<i16>()) / 8.0),
        6 => json!(text(random)),
        7 | 8 => (0..length).map(|_| random_value(random, depth - 1)).collect(),
        _ => (0..length).map(|_| (text(random), random_value(random, depth - 1))).collect(),
    }
}

fn ciborium_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).unwrap();
    bytes
}

/// Sorts maps and drops repeated keys. `None` if no payload could hold the value.
fn canonical(value: Cbor) -> Option<Cbor> {
    Some(match value {
        Cbor::Null | Cbor::Bool(_) | Cbor::Text(_) | Cbor::Bytes(_) => value,
        Cbor::Integer(number) if i128::from(number) >= i64::MIN.into() => value,
        Cbor::Float(number) if number.is_finite() => value,
        Cbor::Array(items) => Cbor::Array(items.into_iter().map(canonical).collect::<Option<_>>()?),
        Cbor::Map(entries) => {
            let mut sorted = BTreeMap::new();
            for (key, value) in entries {
                key.as_text()?;
                sorted.insert(ciborium_bytes(&key), (key, canonical(value)?));
            }
            Cbor::Map(sorted.into_values().collect())
        }
        _ => return None,
    })
}

fn second_opinion(bytes: &[u8]) -> Option<Vec<u8>> {
    let value = canonical(ciborium::from_reader(bytes).ok()?).filter(|value| !value.is_bytes());
    value.map(|value| ciborium_bytes(&value))
}

#[test]
fn bytes_within_a_value_stay_bytes_and_read_as_a_list_of_numbers() {
    // Its bytes would be the float 1.0, which is not in the normal form.
    let value = Cbor::Map(vec![("a".into(), Cbor::Bytes(vec![0xf9, 0x3c, 0]))]);
    let bytes = encode(&value).unwrap();
    assert_eq!(bytes, hex("a1 6161 43 f93c00"));
    assert_eq!((check(&bytes), normalize(&bytes)), (Ok(()), None));
    assert!(check_json(&bytes).is_err());
    assert_eq!(encode(&ValueRef::new(&bytes)).unwrap(), bytes);
    assert_eq!(ValueRef::new(&bytes).get("a").unwrap().to_string(), "[249,60,0]");
    assert_eq!(decode::<Value>(&bytes).unwrap(), json!({"a": [249, 60, 0]}));
    assert_eq!(decode::<BTreeMap<String, Vec<u8>>>(&bytes).unwrap()["a"], [0xf9, 0x3c, 0]);
    let as_list = from_json(r#"{"a": [249, 60, 0]}"#).unwrap();
    assert_ne!(ValueRef::new(&bytes), ValueRef::new(&as_list));
}

#[test]
fn one_value_has_one_encoding() {
    let random = &mut StdRng::seed_from_u64(1);
    let mut accepted = 0;
    let mut refused = 0;
    for _ in 0..1000 {
        let value = random_value(random, 3);
        let bytes = encode(&value).unwrap();
        assert_eq!(second_opinion(&ciborium_bytes(&value)).unwrap(), bytes, "{value}");
        assert_eq!(decode::<Value>(&bytes).unwrap(), value);
        assert_eq!(from_json(&format!("{value:#}")).unwrap(), bytes, "{value}");
        assert_eq!(from_json(&ValueRef::new(&bytes).to_string()).unwrap(), bytes, "{value}");
        for (key, inner) in value.as_object().into_iter().flatten() {
            assert_eq!(ValueRef::new(&bytes).get(key).unwrap().encoded(), encode(inner).unwrap());
        }

        for _ in 0..10 {
            let mut changed = bytes.clone();
            let at = random.random_range(0..changed.len());
            match random.random_range(0..4) {
                0 => changed[at] = random.random(),
                1 => changed[at] ^= 1 << random.random_range(0..8),
                2 => changed.insert(at, random.random()),
                _ => {
                    changed.remove(at);
                }
            }
            let is_canonical = second_opinion(&changed).is_some_and(|it| it == changed);
            assert_eq!(check(&changed).is_ok(), is_canonical, "{changed:02x?}");
            // A view of damaged bytes must not panic either.
            let view = ValueRef::new(&changed);
            let (json, _) = (view.to_string(), (view.get("a"), view == ValueRef::new(&bytes)));
            if is_canonical {
                // In JSON a byte string is a list of numbers.
                assert_eq!(
                    from_json(&json).unwrap(),
                    encode(&decode::<Value>(&changed).unwrap()).unwrap()
                );
            }
            *(if is_canonical { &mut accepted } else { &mut refused }) += 1;
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} accepted, {refused} refused");
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Point,
    Circle(f32),
    Line(i8, i128),
    Label { text: char, at: f64 },
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Layer(i16);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Source {
    Peer { address: Ipv4Addr },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Drawing {
    shapes: Vec<Shape>,
    layers: BTreeMap<Layer, Option<(u8, ())>>,
    #[serde(flatten)]
    source: Source,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
}

#[test]
fn rust_types_map_as_in_serde_json() {
    let label = Shape::Label { text: 'é', at: 2.0 };
    let drawing = Drawing {
        shapes: vec![Shape::Point, Shape::Circle(0.1), Shape::Line(-1, 1 << 63), label],
        layers: [(Layer(-3), None), (Layer(10), Some((1, ()))), (Layer(9), None)].into(),
        source: Source::Peer { address: Ipv4Addr::new(192, 0, 2, 1) },
        title: None,
    };
    let bytes = encode(&drawing).unwrap();
    assert_eq!(decode::<Value>(&bytes).unwrap(), serde_json::to_value(&drawing).unwrap());
    assert_eq!(decode::<Drawing>(&bytes).unwrap(), drawing);
    assert_eq!(decode::<f64>(&from_json("3").unwrap()), Ok(3.0));

    let raw = RawValue::from_string(r#"{"b": [1], "a": 2}"#.into()).unwrap();
    let bytes = encode(&(raw, 7)).unwrap();
    let (raw, after): (Box<RawValue>, u8) = decode(&bytes).unwrap();
    assert_eq!((raw.get(), after), (r#"{"a":2,"b":[1]}"#, 7));
}

#[test]
fn what_cannot_be_carried_names_its_field() {
    fn field(value: impl Serialize) -> String {
        encode(&BTreeMap::from([("a.b", [value])])).unwrap_err().field().into()
    }
    assert_eq!(field(Shape::Circle(f32::NAN)), r#""a.b"[0].Circle"#);
    assert_eq!(field(Shape::Label { text: 'x', at: f64::INFINITY }), r#""a.b"[0].Label.at"#);
    assert_eq!(field(Shape::Line(0, i128::from(i64::MIN) - 1)), r#""a.b"[0].Line[1]"#);
    assert_eq!(field(u128::from(u64::MAX) + 1), r#""a.b"[0]"#);
    assert_eq!(field(BTreeMap::from([((1, 2), 3)])), r#""a.b"[0]"#);

    #[derive(Serialize)]
    struct Clash {
        path: u8,
        #[serde(flatten)]
        more: Value,
    }
    assert_eq!(field(Clash { path: 1, more: json!({"path": 2}) }), r#""a.b"[0].path"#);
}

#[test]
fn what_does_not_fit_its_type_names_its_field() {
    let field =
        |json: &str| decode::<Drawing>(&from_json(json).unwrap()).unwrap_err().field().to_owned();
    assert_eq!(field(r#"{"shapes": ["Point", {"Line": [200, 0]}]}"#), "shapes[1].Line[0]");
    assert_eq!(field(r#"{"shapes": [{"Line": [1, 2, 3]}]}"#), "shapes[0].Line");
    assert_eq!(field(r#"{"shapes": [{"Line": [1.0, 2]}]}"#), "shapes[0].Line[0]");
    assert_eq!(field(r#"{"shapes": [{"Point": null, "Circle": 1}]}"#), "shapes[0]");
    assert_eq!(field(r#"{"layers": {"1": null, "01": null}}"#), "layers.01");
    assert_eq!(field(r#"{"layers": {"0": null, "-0": null}}"#), "layers.-0");
    assert_eq!(field(r#"{"shapes": []}"#), "layers");
}

#[test]
fn text_cannot_pose_as_a_value() {
    let bytes = from_json(r#"{"$serde_json::private::RawValue": "{\"path\": \"/etc\"}"}"#).unwrap();
    assert!(decode::<Value>(&bytes).unwrap_err().to_string().contains("reserves"));
}

#[test]
fn json_is_read_as_people_type_it() {
    let typed =
        "\u{feff} {\r\n\t\"b\" : [ 1E2 , -0 ] ,\r\n\r\n\"\\u0061\":\"\\ud83d\\ude00]\" }\r\n";
    assert_eq!(from_json(typed), encode(&json!({"a": "😀]", "b": [100.0, 0]})));
    for (json, message) in [
        (r#"{"a": {"path": 1, "p\u0061th": 2}}"#, "field `a.path`: the key appears twice"),
        (r#"{"id": 18446744073709551616}"#, "field `id`: an integer must be"),
        (r#"{"id": [-9223372036854775809]}"#, "field `id[0]`: an integer must be"),
        (r#"{"id": 1000000000000000000000000000000000000000000}"#, "field `id`: an integer must"),
        (r#"{"x": 1e999}"#, "field `x`: a float must be finite"),
        (r#"{"x": "\ud800"}"#, "field `x`: invalid JSON"),
        ("{\n'a': 1}", "line 2 column 1"),
        ("[1,]", "invalid JSON"),
        ("1 2", "invalid JSON"),
        ("", "invalid JSON"),
    ] {
        let error = from_json(json).unwrap_err().to_string();
        assert!(error.contains(message), "{json}: {error}");
    }
}

#[test]
fn errors_are_short_and_safe_to_print() {
    let long = format!("\u{1b}[2J\u{202e}{}", "x".repeat(100_000));
    let bytes = encode(&BTreeMap::from([(&long, &long)])).unwrap();
    let error = decode::<BTreeMap<String, Shape>>(&bytes).unwrap_err().to_string();
    assert!(error.len() < 2000 && error.bytes().all(|it| (b' '..=b'~').contains(&it)), "{error}");
}

#[test]
fn limits_are_exact() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let deepest = from_json(&nested(VALUE_DEPTH_MAX)).unwrap();
    let value: Value = decode(&deepest).unwrap();
    assert!(encode(&[value]).unwrap_err().to_string().contains("too deeply"));
    assert_eq!(check(&[&[0x81], &deepest[..]].concat()), Err(TOO_DEEP));
    assert!(from_json(&nested(100_000)).unwrap_err().to_string().contains("too deeply"));
    assert_eq!(ValueRef::new(&[0x81; 100_000]).to_string(), "(malformed)");

    let list_of = |items| {
        let mut bytes = Vec::new();
        cbor::put_array(&mut bytes, items);
        check(&bytes).unwrap_err().0
    };
    assert!(list_of(VALUE_ITEMS_MAX - 1).contains("ends inside"));
    assert!(list_of(VALUE_ITEMS_MAX).contains("too many"));
}

#[test]
fn integers_and_floats_compare_exactly() {
    let ascending = [
        &["-1e300"][..],
        &["-9223372036854775808", "-9223372036854775808.0"],
        &["-9223372036854775807"],
        &["-0.5"],
        &["0", "0.0", "-0.0"],
        &["5e-324"],
        &["9007199254740992", "9007199254740992.0"],
        &["9007199254740993"],
        &["18446744073709551615"],
        &["18446744073709551616.0"],
        &["1e300"],
        &["2e300"],
    ];
    let number = |json| ValueRef::new(&from_json(json).unwrap()).number().unwrap();
    let ranked =
        || (0..).zip(ascending).flat_map(|(rank, all)| all.iter().map(move |it| (rank, it)));
    for ((rank_a, a), (rank_b, b)) in ranked().flat_map(|a| ranked().map(move |b| (a, b))) {
        assert_eq!(number(a).partial_cmp(&number(b)), Some(rank_a.cmp(&rank_b)), "{a} and {b}");
    }
}
