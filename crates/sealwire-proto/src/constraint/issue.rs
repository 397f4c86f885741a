//! Catching mistakes when a grant is issued. Safety does not rest on this, since every link is
//! checked against every message, so whatever cannot be decided here is allowed.

use super::arguments::List;
use super::field::Segment;
use super::{
    Arguments, Bound, Compile, Condition, Constraint, ConstraintError, Field, Lazy, Literal, Steps,
    compiled, is_among, path,
};
use crate::limits::RULE_CONDITIONS_MAX;

impl Arguments {
    /// Refuses a condition that is invalid, and conditions that no call could satisfy together.
    pub fn validate(&self) -> Result<(), ConstraintError> {
        if self.conditions.len() > RULE_CONDITIONS_MAX {
            return Err(ConstraintError(format!(
                "a rule has at most {RULE_CONDITIONS_MAX} conditions, inherited ones included; \
                 allow unlisted arguments in place of many `any`, or grant one exact payload"
            )));
        }
        for condition in &self.conditions {
            condition.validate().map_err(|why| ConstraintError(format!("`{condition}`: {why}")))?;
        }
        for (index, condition) in self.conditions.iter().enumerate() {
            if let Some(other) = self.conditions[..index].iter().find(|it| it.excludes(condition)) {
                return Err(ConstraintError(format!(
                    "no call could satisfy both `{other}` and `{condition}`; all conditions must \
                     hold, so drop one, or give alternatives in one, as in `env in staging, dev`"
                )));
            }
            let passes_all = |it: &Literal| self.conditions.iter().all(|c| c.allows(condition, it));
            if condition.choices().is_some_and(|choices| !choices.iter().any(passes_all)) {
                return Err(ConstraintError(format!(
                    "no value allowed by `{condition}` satisfies the other conditions on `{}`; \
                     drop or widen one",
                    condition.field
                )));
            }
        }
        Ok(())
    }

    /// The arguments for a child of `parent`: the child's conditions, then those that it leaves out.
    /// `parent_also_listed` is the field of the parent's budget.
    pub fn narrow(
        child: Option<Arguments>,
        parent: &Arguments,
        parent_also_listed: Option<&Field>,
    ) -> Result<Arguments, ConstraintError> {
        let mut child = child.unwrap_or(Self { conditions: Vec::new(), open: parent.open });
        child.validate()?;
        if child.open && !parent.open {
            return Err(ConstraintError(
                "the parent grant refuses unlisted arguments, so its child cannot allow them; \
                 leave that out, or ask for a wider parent"
                    .into(),
            ));
        }
        let list = List { conditions: &parent.conditions, also_listed: parent_also_listed };
        for condition in child.conditions.iter().filter(|it| !parent.conditions.contains(it)) {
            if !parent.open && !list.has_room_for(condition) {
                return Err(ConstraintError(format!(
                    "`{condition}` allows an argument that the parent grant does not list; drop \
                     it, or ask for a parent that lists `{}`",
                    condition.field
                )));
            }
            if let Some(limit) = parent.conditions.iter().find(|it| condition.exceeds(it)) {
                return Err(ConstraintError(format!(
                    "`{condition}` allows what the parent grant's `{limit}` does not; keep within \
                     that, or leave the condition out to inherit it"
                )));
            }
        }
        let own = child.conditions.len();
        for inherited in &parent.conditions {
            if !child.conditions[..own].iter().any(|it| it.replaces(inherited)) {
                child.conditions.push(inherited.clone());
            }
        }
        // The parent's budget needs its field in every call, whichever field the child counts.
        if let Some(field) = parent_also_listed
            && !child.open
            && !child.conditions.iter().any(|it| it.field == *field)
        {
            child.conditions.push(Condition { field: field.clone(), constraint: Constraint::Any });
        }
        let together = child.validate();
        together
            .map_err(|error| ConstraintError(format!("with the parent's conditions, {error}")))?;
        Ok(child)
    }
}

impl List<'_> {
    /// Whether the condition is about listed arguments only.
    fn has_room_for(&self, condition: &Condition) -> bool {
        let place = &condition.field.0;
        if (1..=place.len()).any(|depth| self.has_whole(&place[..depth])) {
            return true;
        }
        // Only some of what the field holds is listed.
        let fits = |it: &Literal| self.check(place, it.value(), false, &mut Steps::new()).is_ok();
        self.below(place).any(|inner| match condition.constraint {
            Constraint::Length { .. } => true,
            Constraint::Subset(_) => inner.last() == Some(&Segment::EveryItem),
            _ => condition.choices().is_some_and(|choices| choices.iter().all(fits)),
        })
    }
}

/// The types of value that a condition can accept, as bits.
mod types {
    pub const NUMBER: u8 = 1;
    pub const PATH: u8 = 2;
    pub const URL: u8 = 4;
    pub const ADDRESS: u8 = 8;
    pub const TEXT: u8 = PATH | URL | ADDRESS;
    pub const LIST: u8 = 16;
    pub const MAP: u8 = 32;
}

impl Condition {
    fn validate(&self) -> Result<(), String> {
        fn compile_all<T: Compile>(sources: &[Lazy<T>]) -> Result<(), String> {
            sources.iter().try_for_each(|source| source.get().map(drop).map_err(Clone::clone))
        }
        self.check_form().map_err(|malformed| malformed.0)?;
        let is_directory = |it: &String| it.starts_with('/') && path::is_plain(it);
        match &self.constraint {
            Constraint::OneOf(literals) if literals.is_empty() => {
                Err("list a value or more".into())
            }
            Constraint::PathUnder(directories) if !directories.iter().all(is_directory) => {
                Err("write an absolute path such as /srv/a, without `..`, `//` or backslashes, or \
                     a whole URL such as https://example.com/api"
                    .into())
            }
            Constraint::PathUnder(directories)
                if directories.iter().any(|it| it.ends_with('*')) =>
            {
                Err("leave out the `*`: everything below the directory is allowed".into())
            }
            Constraint::Url(prefixes) => compile_all(prefixes),
            Constraint::Cidr(networks) => compile_all(networks),
            Constraint::Glob(glob) => compile_all(std::slice::from_ref(glob)),
            Constraint::Regex(regex) => compile_all(std::slice::from_ref(regex)),
            constraint if constraint.excludes(constraint) => {
                Err("nothing lies in this range; put the lower bound first".into())
            }
            _ => Ok(()),
        }
    }

    /// Every value that the condition admits, if it lists them.
    fn choices(&self) -> Option<&[Literal]> {
        match &self.constraint {
            Constraint::Equals(literal) => Some(std::slice::from_ref(literal)),
            Constraint::OneOf(literals) => Some(literals),
            _ => None,
        }
    }

    /// Whether this can hold when the field of `chooser` has the value `choice`.
    fn allows(&self, chooser: &Self, choice: &Literal) -> bool {
        let place = &chooser.field.0;
        let steps = &mut Steps::new();
        match (&self.constraint, place.strip_prefix(&self.field.0[..])) {
            (Constraint::Subset(items), Some([Segment::EveryItem])) => {
                is_among(choice.value(), items, steps)
            }
            _ => !self.field.0.starts_with(place) || self.holds(place.len(), choice.value(), steps),
        }
    }

    /// Which types the condition accepts `depth` segments down its field.
    fn types_at(&self, depth: usize) -> u8 {
        use Constraint::*;
        match (&self.constraint, self.field.0.get(depth)) {
            (Any, _) | (Equals(_) | OneOf(_), None) => u8::MAX,
            (_, Some(Segment::Key(_))) => types::MAP,
            (_, Some(Segment::EveryItem)) | (Subset(_), None) => types::LIST,
            (Range { .. }, None) => types::NUMBER,
            (Length { .. }, None) => types::TEXT | types::LIST | types::MAP,
            (PathUnder(_), None) => types::PATH,
            (Url(_), None) => types::URL,
            (Cidr(_), None) => types::ADDRESS,
            (Glob(_), None) => types::PATH | types::ADDRESS,
            (Regex(_), None) => types::TEXT,
        }
    }

    fn excludes(&self, other: &Self) -> bool {
        let shared = self.field.0.iter().zip(&other.field.0).take_while(|(a, b)| a == b).count();
        self.types_at(shared) & other.types_at(shared) == 0
            || self.field == other.field && self.constraint.excludes(&other.constraint)
    }

    /// Whether this evidently asks for something that `limit` refuses.
    fn exceeds(&self, limit: &Self) -> bool {
        match self.choices() {
            Some(choices) => !choices.iter().all(|choice| limit.allows(self, choice)),
            None => {
                self.field == limit.field && self.constraint.fit(&limit.constraint) == Fit::Wider
            }
        }
    }

    /// Whether `inherited` adds nothing to this, which does not exceed it.
    fn replaces(&self, inherited: &Self) -> bool {
        self.field == inherited.field
            && (self.choices().is_some() && !self.exceeds(inherited)
                || self.constraint.fit(&inherited.constraint) == Fit::Inside)
    }
}

/// How a child's constraint lies in its parent's, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Inside,
    /// Undecidable, or the child leaves out a bound. Both constraints are kept.
    Beside,
    Wider,
}

impl Constraint {
    fn fit(&self, parent: &Self) -> Fit {
        let decided = |inside: bool| if inside { Fit::Inside } else { Fit::Wider };
        match (self, parent) {
            _ if self == parent => Fit::Inside,
            // `any` lists all that the field holds, which `length` may not.
            (Self::Length { .. }, Self::Any) => Fit::Beside,
            (_, Self::Any) => Fit::Inside,
            (Self::Any, _) => Fit::Wider,
            (Self::Range { min, max }, Self::Range { min: floor, max: ceiling }) => {
                let end =
                    |own: &Option<Bound>, limit: &Option<Bound>, inside: fn(&Bound, _) -> _| {
                        let Some(limit) = limit else { return Fit::Inside };
                        let Some(own) = own else { return Fit::Beside };
                        let same = !own.inclusive && own.number() == limit.number();
                        decided(same || own.number().is_some_and(|number| inside(limit, number)))
                    };
                end(min, floor, Bound::is_below).max(end(max, ceiling, Bound::is_above))
            }
            (Self::Length { min, max }, Self::Length { min: floor, max: ceiling }) => {
                let low = if *min == 0 && *floor > 0 { Fit::Beside } else { decided(min >= floor) };
                low.max(match (max, ceiling) {
                    (_, None) => Fit::Inside,
                    (None, _) => Fit::Beside,
                    _ => decided(max <= ceiling),
                })
            }
            (Self::Subset(own), Self::Subset(limit)) => {
                decided(own.iter().all(|it| is_among(it.value(), limit, &mut Steps::new())))
            }
            (Self::PathUnder(own), Self::PathUnder(limit)) => {
                decided(own.iter().all(|it| limit.iter().any(|limit| path::is_under(it, limit))))
            }
            (Self::Url(own), Self::Url(limit)) => {
                decided(compiled(own).all(|it| compiled(limit).any(|limit| limit.covers(it))))
            }
            (Self::Cidr(own), Self::Cidr(limit)) => {
                decided(compiled(own).all(|it| compiled(limit).any(|limit| limit.covers(it))))
            }
            _ => Fit::Beside,
        }
    }

    /// Whether two constraints of one type evidently share no value.
    fn excludes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Range { min, max }, Self::Range { min: other_min, max: other_max }) => {
                let crossed = |min: &Option<Bound>, max: &Option<Bound>| {
                    let (Some(min), Some(max)) = (min, max) else { return false };
                    !(min.number().is_some_and(|it| max.is_above(it))
                        && max.number().is_some_and(|it| min.is_below(it)))
                };
                crossed(min, other_max) || crossed(other_min, max)
            }
            (Self::Length { min, max }, Self::Length { min: other_min, max: other_max }) => {
                max.iter().chain(other_max).any(|max| max < min.max(other_min))
            }
            (Self::PathUnder(ours), Self::PathUnder(theirs)) => !ours
                .iter()
                .any(|a| theirs.iter().any(|b| path::is_under(a, b) || path::is_under(b, a))),
            (Self::Url(ours), Self::Url(theirs)) => {
                !compiled(ours).any(|a| compiled(theirs).any(|b| a.overlaps(b)))
            }
            (Self::Cidr(ours), Self::Cidr(theirs)) => {
                !compiled(ours).any(|a| compiled(theirs).any(|b| a.covers(b) || b.covers(a)))
            }
            _ => false,
        }
    }
}
