mod issuing;
mod places;
mod reading;

use serde_json::{Value, json};

use super::*;
use crate::limits::{NAME_BYTES_MAX, RULE_CONDITIONS_MAX};

fn closed(conditions: &[&str]) -> Arguments {
    let conditions = conditions.iter().map(|words| words.parse().unwrap()).collect();
    Arguments { conditions, open: false }
}

fn open(conditions: &[&str]) -> Arguments {
    Arguments { open: true, ..closed(conditions) }
}

/// The field that is refused, if any.
fn refused(arguments: &Arguments, args: Value) -> Option<String> {
    let bytes = value::encode(&args).unwrap();
    arguments.check(Some(ValueRef::new(&bytes)), None).err().map(|violation| violation.field)
}

/// Tries a constraint, as a receiver decodes it, on each value in two lists.
#[track_caller]
fn assert_splits(constraint: &str, passing: Value, failing: Value) {
    let issued = closed(&[&format!("x {constraint}")]);
    issued.validate().unwrap();
    let arguments = Arguments::decode(&issued.encode().into()).unwrap();
    for (values, verdict) in [(passing, None), (failing, Some("x"))] {
        for x in values.as_array().unwrap() {
            assert_eq!(
                refused(&arguments, json!({"x": x})).as_deref(),
                verdict,
                "{x} {constraint}"
            );
        }
    }
}

#[test]
fn equals_and_one_of_convert_nothing() {
    assert_splits("= 1", json!([1, 1.0]), json!(["1", true, [1], 1.5, null]));
    assert_splits("= 9007199254740993", json!([9007199254740993_u64]), json!([9007199254740992.0]));
    assert_splits("= null", json!([null]), json!([false, 0, ""]));
    assert_splits(
        r#"= {"a": [1, "b"]}"#,
        json!([{"a": [1.0, "b"]}]),
        json!([{"a": [1, "c"]}, {"b": [1, "b"]}, {"a": [1]}, {"a": [1, "b"], "c": 0}, ["a", [1, "b"]]]),
    );
    assert_splits(
        "in staging,dev",
        json!(["staging", "dev"]),
        json!(["Dev", "dev ", "de", ["dev"]]),
    );
}

#[test]
fn ranges_are_exact() {
    let below = 500.0_f64.next_down();
    assert_splits("<= 500", json!([500, 500.0, -1]), json!([501, 500.0_f64.next_up(), "1", null]));
    assert_splits("> 0 and < 500", json!([5e-324, below, 499]), json!([0, -0.0, 500, u64::MAX]));
    assert_splits("between -1.5 and 2", json!([-1.5, -1, 2]), json!([-2, 2.1, i64::MIN, true]));
    assert_splits("<= 9007199254740992.0", json!([1_u64 << 53]), json!([(1_u64 << 53) + 1]));
}

#[test]
fn length_and_subset() {
    assert_splits(
        "length between 1 and 2",
        json!(["é😀", [0], {"a": 1, "b": 2}]),
        json!(["", "abc", [], [1, 2, 3], 1, null]),
    );
    assert_splits(
        "subset of read, write",
        json!([[], ["write", "read", "read"]]),
        json!([["read", "admin"], "read", [["read"]], {}, null]),
    );
}

#[test]
fn a_regex_matches_the_whole_text() {
    assert_splits("regex a|bc", json!(["a", "bc"]), json!(["ax", "xbc", "a\n", "x\na", 1]));
    assert_splits("regex a|ab", json!(["ab"]), json!(["abb"]));
    assert_splits("regex (?m)^a$", json!(["a"]), json!(["a\nrm", "rm\na"]));
    assert_splits("regex (?x) a # note", json!(["a"]), json!(["ab"]));
    assert_splits(r"regex \d+\b[\s\w]{1,64}", json!(["12 a_b"]), json!(["١٢ a", "1 é", "1a"]));
    assert_splits(r"regex [^\d]\\d\D", json!([r"a\db"]), json!([r"1\db", r"a\d1"]));
    assert_splits(r"regex \pL.{1,255}", json!(["é😀"]), json!(["é", "é\n"]));
    assert_splits("regex (?i)ok é.*", json!(["OK é", "ok é😀"]), json!(["o\u{212a} é", "ok É"]));
}

#[test]
fn a_pattern_compiles_on_first_use_and_fails_closed() {
    for source in ["(", "a)|(.*", "(a{1000}){1000}|.*", &"a|".repeat(600)] {
        let sent = closed(&[&format!("x regex {source}")]).encode();
        let arguments = Arguments::decode(&sent.into()).unwrap();
        let Constraint::Regex(regex) = &arguments.conditions[0].constraint else { panic!() };
        assert!(regex.compiled.get().is_none());
        assert_eq!(refused(&arguments, json!({"x": "a"})).as_deref(), Some("x"));
        assert!(regex.compiled.get().is_some());
    }
    for words in ["x under ''", "x under a", "x under a://", "x within a", "x glob {a"] {
        for x in ["", "a", "/a", "a/b"] {
            assert!(refused(&closed(&[words]), json!({"x": x})).is_some(), "{words} on {x}");
        }
    }
}

#[test]
fn work_is_bounded_by_size() {
    let text = |bytes| json!({"x": "a".repeat(bytes)});
    let costly = "x regex a*b{0,1000}";
    assert_eq!(refused(&closed(&[costly]), text(8000)), None);
    assert!(refused(&closed(&[costly]), text(9000)).is_some());
    assert!(refused(&closed(&[costly, costly]), text(8000)).is_some());
    assert_eq!(refused(&closed(&["x regex a*"]), text(100_000)), None);

    let rows = |count| json!({"x": vec![json!({}); count]});
    let many = closed(&["x[].a any"; RULE_CONDITIONS_MAX]);
    assert_eq!(refused(&many, rows(100)), None);
    assert!(refused(&many, rows(CONSTRAINT_STEPS_MAX / RULE_CONDITIONS_MAX)).is_some());
}

#[test]
fn unlisted_and_missing_arguments_are_refused() {
    let conditions = ["options.mode = safe", "options.extra any", "note any"];
    for (args, when_closed, when_open) in [
        (json!({"options": {"mode": "safe"}}), None, None),
        (json!({"options": {"mode": "safe", "extra": {"a": 1}}, "note": [{"b": 2}]}), None, None),
        (json!({"options": {"mode": "safe"}, "force": null}), Some("force"), None),
        (json!({"options": {"mode": "safe", "force": true}}), Some("options.force"), None),
        (json!({"options": {"mode": "safe"}, "options.mode": 1}), Some(r#""options.mode""#), None),
        (json!({"options.mode": "safe"}), Some("options.mode"), Some("options.mode")),
        (json!({"options": [{"mode": "safe"}]}), Some("options.mode"), Some("options.mode")),
        (json!(null), Some("options.mode"), Some("options.mode")),
        (json!([{"mode": "safe"}]), Some("(payload)"), Some("(payload)")),
    ] {
        assert_eq!(refused(&closed(&conditions), args.clone()).as_deref(), when_closed, "{args}");
        assert_eq!(refused(&open(&conditions), args.clone()).as_deref(), when_open, "{args}");
    }
    let optional = closed(&["options.mode any"]);
    for absent in [json!(null), json!({}), json!({"options": null}), json!({"options": {}})] {
        assert_eq!(refused(&optional, absent), None);
    }
    for other in [json!("--force"), json!(["--force"])] {
        assert_eq!(refused(&optional, json!({"options": other})).as_deref(), Some("options"));
    }
    assert!(open(&[]).check(None, None).is_err());
}

#[test]
fn a_key_cannot_pass_for_a_listed_one() {
    let arguments = open(&["paths[].task = a", "o any", "o.mode = a"]);
    let args = |key: &str| json!({"paths": [{"task": "a", key: "b"}], "o": {"mode": "a"}});
    for key in ["Task", "TASK", "ta\u{17f}\u{212a}", "task\0x"] {
        assert!(refused(&arguments, args(key)).unwrap().starts_with("paths[]."), "{key}");
    }
    assert_eq!(refused(&arguments, args("tasks")), None);
    let inside_any = json!({"paths": [], "o": {"mode": "a", "Mode": "b"}});
    assert_eq!(refused(&arguments, inside_any).as_deref(), Some("o.Mode"));
    assert_eq!(refused(&open(&["a = 1", "A any"]), json!({"a": 1, "A": 2})), None);
}

#[test]
fn every_item_of_a_list_is_judged() {
    let arguments = closed(&["files length <= 2", "files[].path under /a"]);
    let file = |path| json!({"path": path});
    for (files, verdict) in [
        (json!([]), None),
        (json!([file("/a/1"), file("/a/2")]), None),
        (json!([file("/a/1"), file("/b")]), Some("files[].path")),
        (json!([file("/a/1"), {}]), Some("files[].path")),
        (file("/a/1"), Some("files[].path")),
        (json!([file("/a"), file("/a"), file("/a")]), Some("files")),
        (json!([file("/a"), {"path": "/a", "link": "/b"}]), Some("files[].link")),
    ] {
        assert_eq!(refused(&arguments, json!({"files": files})).as_deref(), verdict, "{files}");
    }
}

#[test]
fn a_budget_counts_whole_numbers_and_lists_its_field() {
    let field: Field = "cost.cents".parse().unwrap();
    let args = |cents: Value| value::encode(&json!({"cost": {"cents": cents}})).unwrap();
    assert_eq!(field.amount(ValueRef::new(&args(json!(u64::MAX)))), Some(u64::MAX));
    assert_eq!(field.amount(ValueRef::new(&args(json!(1.0)))), Some(1));
    for cents in
        [json!(-1), json!(1.5), json!(-1.0), json!(1e20), json!("1"), json!(null), json!([1])]
    {
        assert_eq!(field.amount(ValueRef::new(&args(cents))), None);
    }
    let bytes = args(json!(5));
    let args = ValueRef::new(&bytes);
    assert_eq!("cost.euros".parse::<Field>().unwrap().amount(args), None);
    assert_eq!(closed(&[]).check(Some(args), Some(&field)), Ok(()));
    assert!(closed(&[]).check(Some(args), None).is_err());
}

#[test]
fn a_violation_is_short_and_safe_to_print() {
    let key = format!("\u{1b}[2J\n\u{202e}{}", "é".repeat(5000));
    let field = refused(&closed(&[]), json!({key: "secret"})).unwrap();
    assert!(
        field.len() <= NAME_BYTES_MAX && field.starts_with(r#""\u001b[2J\n\u202eé"#),
        "{field}"
    );
}

#[test]
fn the_wire_form_is_fixed_and_strict() {
    let decode = |bytes: &[u8]| Arguments::decode(&bytes.to_vec().into());
    let bytes = b"\x82\x81\x82\x82\x61n\xf6\x83\x03\xf6\x82\x41\x05\xf5\xf4";
    assert_eq!(closed(&["n[] <= 5"]).encode(), bytes);
    assert_eq!(decode(bytes), Ok(closed(&["n[] <= 5"])));
    for condition in [
        &b"\x80\x00"[..],                         // no field
        b"\x81\xf6\x00",                          // a field that starts with []
        b"\x81\x61n\x0b",                         // an unknown constraint
        b"\x81\x61n\x82\x01\x42\x18\x05",         // a literal that is not canonical
        b"\x81\x61n\x83\x03\xf6\xf6",             // a range without bounds
        b"\x81\x61n\x83\x03\xf6\x82\x41\x60\xf5", // a bound that is text
        b"\x81\x61n\x82\x06\x80",                 // no directory
    ] {
        assert!(decode(&[b"\x82\x81\x82", condition, b"\xf4"].concat()).is_err(), "{condition:?}");
    }
    assert!(decode(&closed(&["n any"; RULE_CONDITIONS_MAX + 1]).encode()).is_err());
}
