//! Judging a message's arguments against a rule's conditions.

use super::field::Segment;
use super::{Condition, Constraint, Field, Steps};
use crate::cbor::{self, Malformed, Reader, Wire};
use crate::limits::{NAME_BYTES_MAX, RULE_CONDITIONS_MAX};
use crate::value::{ValueRef, is_key, shorten};

/// What a rule asks of a call's arguments.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    /// All must hold.
    pub conditions: Vec<Condition>,
    /// Allows arguments that no condition lists.
    pub open: bool,
}

/// The field that failed its condition, is missing or is not listed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the argument `{field}` is not allowed as it is")]
pub struct Violation {
    /// Safe to print, and at most [`NAME_BYTES_MAX`] long. `(payload)` if the payload is opaque or
    /// not a map.
    pub field: String,
}

impl Violation {
    #[cold]
    fn new(place: Vec<Segment>) -> Self {
        let field = if place.is_empty() { "(payload)".into() } else { Field(place).to_string() };
        Self { field: shorten(&field, NAME_BYTES_MAX).into() }
    }
}

impl Arguments {
    /// Judges a payload that has passed [`crate::value::check`]; `None` is an opaque one.
    /// `also_listed` is the field of the rule's budget.
    pub fn check(
        &self,
        args: Option<ValueRef>,
        also_listed: Option<&Field>,
    ) -> Result<(), Violation> {
        // A call without arguments carries null.
        let Some(args) = args.filter(|args| args.entries().is_some() || args.is_null()) else {
            return Err(Violation::new(Vec::new()));
        };
        let mut steps = Steps::new();
        if let Some(failed) = self.conditions.iter().find(|it| !it.holds(0, args, &mut steps)) {
            return Err(Violation::new(failed.field.0.clone()));
        }
        let list = List { conditions: &self.conditions, also_listed };
        list.check(&[], args, self.open, &mut steps).map_err(Violation::new)
    }
}

impl Condition {
    /// Whether `args` meet it, whatever else they have. `None` if that takes more steps than a
    /// receiver would spend.
    pub fn is_met_by(&self, args: ValueRef) -> Option<bool> {
        let mut steps = Steps::new();
        let holds = self.holds(0, args, &mut steps);
        (holds || !steps.has_run_out).then_some(holds)
    }

    /// Whether `args` have the argument that it is on, or within.
    pub fn finds_argument(&self, args: ValueRef) -> bool {
        match self.field.0.first() {
            Some(Segment::Key(key)) => args.get(key).is_some(),
            _ => true,
        }
    }

    /// Judges `value`, which lies `depth` segments down the field.
    pub(super) fn holds(&self, depth: usize, value: ValueRef, steps: &mut Steps) -> bool {
        match self.field.0.get(depth) {
            _ if matches!(self.constraint, Constraint::Any) => true,
            None => self.constraint.admits(value, steps),
            Some(Segment::Key(key)) => {
                value.get(key).is_some_and(|inner| self.holds(depth + 1, inner, steps))
            }
            Some(Segment::EveryItem) => value.items().is_some_and(|mut items| {
                steps.spend(items.len()) && items.all(|item| self.holds(depth + 1, item, steps))
            }),
        }
    }
}

/// The fields that a rule lists.
pub(super) struct List<'a> {
    pub conditions: &'a [Condition],
    pub also_listed: Option<&'a Field>,
}

impl<'a> List<'a> {
    fn fields(&self) -> impl Iterator<Item = &'a [Segment]> {
        let fields = self.conditions.iter().map(|condition| &condition.field);
        fields.chain(self.also_listed).map(|field| &field.0[..])
    }

    /// The listed fields that go on below `place`, cut one segment below it.
    pub fn below(&self, place: &[Segment]) -> impl Iterator<Item = &'a [Segment]> {
        self.fields()
            .filter_map(|field| field.get(..=place.len()))
            .filter(|it| it.starts_with(place))
    }

    /// Whether `place` is listed with everything inside it.
    pub(crate) fn has_whole(&self, place: &[Segment]) -> bool {
        // `files length <= 3` beside `files[].path ...` says nothing for a file's other keys.
        let is_whole = |it: &Condition| {
            !matches!(it.constraint, Constraint::Length { .. })
                || self.below(place).next().is_none()
        };
        self.conditions.iter().any(|it| it.field.0 == place && is_whole(it))
            || self.also_listed.is_some_and(|field| field.0 == place)
    }

    /// Finds the first field in `value`, which lies at `place`, that the list refuses.
    pub fn check(
        &self,
        place: &[Segment],
        value: ValueRef,
        open: bool,
        steps: &mut Steps,
    ) -> Result<(), Vec<Segment>> {
        let open = open || self.has_whole(place);
        if self.allows_all_in(place, open) {
            return Ok(());
        }
        let mut afford = |count: usize| {
            let enough = steps.spend(count.saturating_mul(self.conditions.len()));
            if enough { Ok(()) } else { Err(place.to_vec()) }
        };
        if let Some(mut entries) = value.entries() {
            afford(entries.len())?;
            let is_flat = self.fields().all(|field| field.len() == 1);
            while let Some((key, value)) = entries.next_bytes() {
                // Most rules list only whole arguments, and most calls have no others.
                let is_it =
                    |field: &[Segment]| matches!(field, [Segment::Key(it)] if is_key(key, it));
                if is_flat && place.is_empty() && self.fields().any(is_it) {
                    continue;
                }
                let keys = || {
                    self.below(place).filter_map(|field| match field.last()? {
                        Segment::Key(listed) => Some((listed, field)),
                        Segment::EveryItem => None,
                    })
                };
                if let Some((_, inner)) = keys().find(|(listed, _)| is_key(key, listed)) {
                    self.check(inner, value, open, steps)?;
                    continue;
                }
                let key = str::from_utf8(key).unwrap_or_default();
                if !open || keys().any(|(listed, _)| could_pass_for(key, listed)) {
                    let key = Segment::Key(shorten(key, NAME_BYTES_MAX).into());
                    return Err([place, &[key]].concat());
                }
            }
            Ok(())
        } else if let Some(mut items) = value.items()
            && let Some(inner) = self.below(place).find(|it| it.last() == Some(&Segment::EveryItem))
        {
            if self.allows_all_in(inner, open || self.has_whole(inner)) {
                return Ok(());
            }
            afford(items.len())?;
            items.try_for_each(|item| self.check(inner, item, open, steps))
        } else if open || value.is_null() {
            Ok(())
        } else {
            Err(place.to_vec())
        }
    }

    fn allows_all_in(&self, place: &[Segment], open: bool) -> bool {
        open && self.below(place).next().is_none()
    }
}

/// Whether a handler could take `key` for `listed`, and so read a value that was never checked:
/// Go's JSON decoder ignores letter case, and C strings end at NUL.
fn could_pass_for(key: &str, listed: &str) -> bool {
    fn folded(text: &str) -> impl Iterator<Item = char> {
        let characters = text.chars().take_while(|&it| it != '\0');
        characters.flat_map(char::to_uppercase).flat_map(char::to_lowercase)
    }
    // Most keys differ in their first letter, and folding is slow.
    let ascii_start = |text: &str| text.bytes().next().filter(u8::is_ascii_graphic);
    match (ascii_start(key), ascii_start(listed)) {
        (Some(a), Some(b)) if !a.eq_ignore_ascii_case(&b) => false,
        _ => folded(key).eq(folded(listed)),
    }
}

impl Wire for Arguments {
    fn put(&self, out: &mut Vec<u8>) {
        cbor::put_array(out, 2);
        self.conditions.put(out);
        self.open.put(out);
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.fields(2)?;
        Ok(Self { conditions: reader.list(RULE_CONDITIONS_MAX)?, open: reader.read()? })
    }
}
