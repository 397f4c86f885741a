//! A query's keyword arguments as a filter, and its rows as tuples.

use std::collections::HashMap;
use std::hash::Hash;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use sealwire::internal::proto::check_name;
use sealwire::log::{Filter, Row};
use sealwire::{Aliases, Identity, Position, ToPeer};

use crate::convert::{
    Moment, Number, PeerText, TaskName, datetime, fold_keywords, parse, unexpected,
};
use crate::error::OrRaise;
use crate::grant::Grant;
use crate::value::Value;

pub fn filter(keywords: &Bound<'_, PyDict>, aliases: &Aliases) -> PyResult<Filter> {
    fold_keywords(keywords, Filter::default(), |mut filter, name, value| {
        let is_given = !value.is_none();
        let text = || value.str().map(|text| text.to_string());
        let identity = || -> PyResult<_> {
            Ok(value.extract::<PeerText>()?.to_peer(aliases).or_raise()?.identity())
        };
        match name {
            "refused" => return Ok(Filter { refused: value.is_truthy()?, ..filter }),
            "payloads" => return Ok(Filter { payloads: value.is_truthy()?, ..filter }),
            "where" if is_given => {
                let texts =
                    value.extract::<String>().map_or_else(|_| value.extract(), |one| Ok(vec![one]));
                filter.conditions =
                    texts?.iter().map(|text| parse(text)).collect::<PyResult<_>>()?;
                return Ok(filter);
            }
            "where" => return Ok(filter),
            _ => {}
        }
        macro_rules! set {
            ($($field:ident = $value:expr,)*) => {
                match name {
                    $(stringify!($field) => filter.$field = if is_given { Some($value) } else { None },)*
                    _ => return Err(unexpected(name, "Filter")),
                }
            };
        }
        set! {
            task = value.extract::<TaskName>()?.uuid(),
            originator = identity()?,
            principal = check_name("a principal", value.extract()?).or_raise()?.into(),
            sender = identity()?,
            receiver = identity()?,
            carrier = identity()?,
            capability = parse(&text()?)?,
            grant = value.cast::<Grant>().map_or_else(|_| parse(&text()?), |grant| Ok(grant.get().0.digest()))?,
            direction = parse(&text()?)?,
            kind = parse(&text()?)?,
            verdict = parse(&text()?)?,
            outcome = parse(&text()?)?,
            since = value.extract::<Moment>()?.0,
            until = value.extract::<Moment>()?.0,
            after = Position(value.extract::<Number<_>>()?.0),
            before = Position(value.extract::<Number<_>>()?.0),
            limit = value.extract::<Number<_>>()?.0,
        }
        Ok(filter)
    })
}

/// Each row, with whose log it is from, becomes a tuple with the fields of Python's `Row`, in order.
pub struct Rows(pub Vec<(Option<Identity>, Row)>);

/// Rows repeat most of their values, and spelling an identity costs more than the rest of a row.
struct Shared<'py, T>(Python<'py>, HashMap<T, Bound<'py, PyAny>>);

impl<'py, T: Clone + Eq + Hash> Shared<'py, T> {
    fn new(py: Python<'py>) -> Self {
        Self(py, HashMap::new())
    }

    fn get<O: IntoPyObject<'py>>(
        &mut self,
        value: Option<T>,
        convert: impl FnOnce(T) -> O,
    ) -> PyResult<Bound<'py, PyAny>> {
        let Some(value) = value else { return Ok(self.0.None().into_bound(self.0)) };
        if let Some(object) = self.1.get(&value) {
            return Ok(object.clone());
        }
        let object = convert(value.clone()).into_bound_py_any(self.0)?;
        self.1.insert(value, object.clone());
        Ok(object)
    }

    fn text(&mut self, value: Option<T>) -> PyResult<Bound<'py, PyAny>>
    where
        T: ToString,
    {
        self.get(value, |value| value.to_string())
    }
}

impl<'py> IntoPyObject<'py> for Rows {
    type Target = PyList;
    type Output = Bound<'py, PyList>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let mut words = Shared::new(py);
        let mut identities = Shared::new(py);
        let mut times = Shared::new(py);
        let mut tasks = Shared::new(py);
        let mut capabilities = Shared::new(py);
        let mut digests = Shared::new(py);
        let mut members = Shared::new(py);
        let rows = PyList::empty(py);
        for (node, row) in self.0 {
            let fields = [
                row.position.0.into_bound_py_any(py)?,
                times.get(Some(row.time), datetime)?,
                words.text(Some(row.direction.as_str()))?,
                words.text(row.kind.map(|kind| kind.as_str()))?,
                identities.text(row.sender)?,
                identities.text(row.receiver)?,
                identities.text(row.originator)?,
                tasks.get(row.task, |uuid| uuid)?,
                capabilities.text(row.capability)?,
                row.sequence.into_bound_py_any(py)?,
                identities.text(row.root)?,
                digests.text(row.grant)?,
                digests.text(row.cause)?,
                words.text(row.verdict.map(|code| code.as_str()))?,
                words.text(row.outcome.map(|outcome| outcome.as_str()))?,
                row.digest.to_string().into_bound_py_any(py)?,
                row.principal.into_bound_py_any(py)?,
                identities.text(row.carrier)?,
                row.key.into_bound_py_any(py)?,
                times.get(row.deadline, datetime)?,
                row.about.map(|position| position.0).into_bound_py_any(py)?,
                row.link.into_bound_py_any(py)?,
                row.field.into_bound_py_any(py)?,
                words.text(row.loss.map(|loss| loss.as_str()))?,
                row.payload_bytes.into_bound_py_any(py)?,
                words.text(row.stopped_by.map(|cause| cause.as_str()))?,
                row.safe_to_retry.into_bound_py_any(py)?,
                members.text(row.member)?,
                identities.text(row.member_key)?,
                row.task_name.into_bound_py_any(py)?,
                identities.text(node)?,
                row.payload.is_some().into_bound_py_any(py)?,
                row.payload.map(Value).into_bound_py_any(py)?,
                row.error.into_bound_py_any(py)?,
                row.traceback.into_bound_py_any(py)?,
            ];
            rows.append(PyTuple::new(py, fields)?)?;
        }
        Ok(rows)
    }
}
