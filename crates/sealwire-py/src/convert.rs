//! Arguments and results other than payloads: peers, times, and one-or-many.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBool, PyString};
use sealwire::internal::proto::check_name;
use sealwire::internal::text::{parse_span, parse_time};
use sealwire::{Aliases, Peer, TaskId, Time, ToPeer};
use uuid::Uuid;

use crate::error::invalid;

/// The start of the year 9999, since `datetime` ends with that year.
const LAST_TIME: Time = Time(253_370_764_800_000_000);

/// An alias, an identity, `ID@host:port`, or a `Node` of this process.
pub struct PeerText(PyBackedStr);

impl FromPyObject<'_, '_> for PeerText {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyString>() {
            return object.extract().map(Self);
        }
        match object.getattr_opt(intern!(object.py(), "peer"))? {
            Some(text) => text.extract().map(Self),
            None => Err(expected("a peer: an alias, an identity, ID@host:port or a Node", &object)),
        }
    }
}

impl ToPeer for PeerText {
    fn to_peer(&self, aliases: &Aliases) -> sealwire::Result<Peer> {
        self.0.to_peer(aliases)
    }

    fn to_text(&self) -> String {
        self.0.to_string()
    }
}

/// A task's name, or its `UUID`.
pub struct TaskName(pub String);

impl TaskName {
    pub fn uuid(&self) -> Uuid {
        TaskId::uuid_of(&self.0)
    }
}

impl FromPyObject<'_, '_> for TaskName {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(text) = object.cast::<PyString>() {
            let name = check_name("a task's name", text.to_str()?).map_err(invalid)?;
            return Ok(Self(name.into()));
        }
        let uuid: Uuid =
            object.extract().map_err(|_| expected("a task's name or UUID", &object))?;
        Ok(Self(uuid.to_string()))
    }
}

/// To Python `True` is also 1, but whoever writes `uses=True` does not mean that.
pub struct Number<T>(pub T);

impl<'py, T: FromPyObjectOwned<'py>> FromPyObject<'_, 'py> for Number<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyBool>() {
            return Err(expected("a number", &object));
        }
        object.extract().map(Self).map_err(Into::into)
    }
}

/// Seconds, a `timedelta`, or text such as `10m`.
#[derive(Clone, Copy)]
pub struct Span(pub Duration);

impl FromPyObject<'_, '_> for Span {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(text) = object.cast::<PyString>() {
            return parse_span(text.to_str()?).map(Self).map_err(invalid);
        }
        let seconds = match object.getattr_opt(intern!(object.py(), "total_seconds"))? {
            Some(total) => total.call0()?.extract()?,
            None => {
                object
                    .extract::<Number<f64>>()
                    .map_err(|_| expected("seconds or a timedelta", &object))?
                    .0
            }
        };
        let span = Duration::try_from_secs_f64(seconds).map(Self);
        span.map_err(|_| invalid(format!("{seconds} seconds is no span of time; give 0 or more")))
    }
}

/// A `datetime` that has a time zone, or text as the command takes it.
pub struct Moment(pub Time);

impl FromPyObject<'_, '_> for Moment {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(text) = object.cast::<PyString>() {
            return parse_time(text.to_str()?, now()).map(Self).map_err(invalid);
        }
        let offset =
            object.call_method0("utcoffset").map_err(|_| expected("a datetime", &object))?;
        if offset.is_none() {
            return Err(invalid(
                "this datetime has no time zone; use `datetime.now(UTC)` or the like",
            ));
        }
        let seconds: f64 = object.call_method0("timestamp")?.extract()?;
        Ok(Self(Time((seconds * 1e6).round() as u64)))
    }
}

pub fn now() -> Time {
    Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn datetime(time: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + time.min(LAST_TIME).since(Time(0))
}

/// One item, or any iterable of them.
pub struct Many<T>(pub Vec<T>);

impl<'py, T: FromPyObjectOwned<'py>> FromPyObject<'_, 'py> for Many<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let one = |item: &Bound<'py, PyAny>| item.extract::<T>().map_err(Into::into);
        match object.try_iter().ok().filter(|_| !object.is_instance_of::<PyString>()) {
            Some(items) => items.map(|item| one(&item?)).collect::<PyResult<_>>().map(Self),
            None => Ok(Self(vec![one(&object)?])),
        }
    }
}

pub fn parse<T: FromStr<Err: ToString>>(text: &str) -> PyResult<T> {
    text.parse().map_err(invalid)
}

pub fn texts(all: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    all.into_iter().map(|one| one.to_string()).collect()
}

pub fn expected(what: &str, found: &Bound<'_, PyAny>) -> PyErr {
    let found = found.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    PyTypeError::new_err(format!("expected {what}, not {found}"))
}

/// A misspelt limit or filter must not be passed over. `options` names the class in
/// `sealwire._options` that lists the right ones.
pub fn unexpected(keyword: &str, options: &str) -> PyErr {
    let error = Python::attach(|py| {
        let module = py.import("sealwire._options")?;
        let error = module.call_method1("unexpected", (keyword, module.getattr(options)?))?;
        Ok(PyErr::from_value(error))
    });
    error.unwrap_or_else(|failure| failure)
}

/// Calls `each` with the name and value of every keyword argument.
pub fn fold_keywords<'py, T>(
    keywords: &Bound<'py, pyo3::types::PyDict>,
    start: T,
    mut each: impl FnMut(T, &str, &Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<T> {
    keywords.iter().try_fold(start, |folded, (name, value)| {
        let name = name.cast::<PyString>()?.to_str()?;
        each(folded, name, &value).inspect_err(|error| {
            drop(error.value(value.py()).call_method1("add_note", (format!("in `{name}`"),)));
        })
    })
}

/// Applies an argument, unless it is `None`.
pub fn given<'py, B, T: FromPyObjectOwned<'py>>(
    builder: B,
    value: &Bound<'py, PyAny>,
    apply: impl FnOnce(B, T) -> B,
) -> PyResult<B> {
    if value.is_none() {
        return Ok(builder);
    }
    Ok(apply(builder, value.extract().map_err(Into::into)?))
}

/// For a span that is used only much later.
#[pyfunction]
pub fn check_span(span: Option<Span>) {
    _ = span;
}
