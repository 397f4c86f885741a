//! Python objects as payloads, and back, with nothing in between.

use std::cell::RefCell;
use std::collections::HashMap;

use bytes::Bytes;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMemoryView, PyString, PyTuple,
};
use pyo3::{IntoPyObjectExt, intern};
use sealwire::Payload;
use sealwire::internal::proto::internal::PayloadExt;
use sealwire::internal::proto::value::{Number, Set, ValueRef, View};
use serde::de::DeserializeOwned;
use serde::ser::{Error as _, Serialize, SerializeMap, Serializer};

use crate::error::{OrRaise, invalid};

/// From this size a value is likely to repeat its keys, which then share one object.
const SHARED_KEYS_BYTES: usize = 4096;
const SHARED_KEYS_MAX: usize = 1024;

/// A payload on its way to or from Python.
pub struct Value(pub Payload);

impl Value {
    pub fn of(value: &impl Serialize) -> sealwire::Result<Self> {
        Ok(Self(Payload::value(value)?))
    }

    pub fn decode<T: DeserializeOwned>(&self) -> PyResult<T> {
        self.0.decode().ok_or_else(|| invalid("expected a structured value, not bytes"))?.or_raise()
    }
}

impl FromPyObject<'_, '_> for Value {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyMemoryView>() {
            return object.call_method0(intern!(object.py(), "tobytes"))?.extract();
        }
        if !object.is_exact_instance_of::<PyDict>()
            && let Ok(bytes) = object.extract::<PyBackedBytes>()
        {
            return Ok(Self(Payload::bytes(Bytes::from_owner(bytes))));
        }
        let interrupt = RefCell::new(None);
        let payload = Payload::value(&Structured { object: &object, interrupt: &interrupt });
        interrupt.into_inner().map_or_else(|| payload.map(Self).or_raise(), Err)
    }
}

struct Structured<'a, 'py> {
    object: &'a Bound<'py, PyAny>,
    /// A `KeyboardInterrupt` or the like, which must come out as itself.
    interrupt: &'a RefCell<Option<PyErr>>,
}

impl Structured<'_, '_> {
    fn write<S: Serializer>(&self, serializer: S) -> PyResult<Result<S::Ok, S::Error>> {
        static LOWER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        static SET_ITEMS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let Self { object, interrupt } = *self;
        Ok(if let Ok(text) = object.cast_exact::<PyString>() {
            serializer.serialize_str(text.to_str()?)
        } else if let Ok(integer) = object.cast_exact::<PyInt>() {
            match integer.extract() {
                Ok(integer) => serializer.serialize_i64(integer),
                Err(_) => match integer.extract() {
                    Ok(integer) => serializer.serialize_u64(integer),
                    Err(_) => Err(S::Error::custom(
                        "an integer must be from -2^63 to 2^64-1; send it as text",
                    )),
                },
            }
        } else if let Ok(dict) = object.cast_exact::<PyDict>() {
            // A model's own code runs while this is read, and could change it.
            self.write_map(&dict.copy()?, serializer)
        } else if let Ok(list) = object.cast_exact::<PyList>() {
            serializer.collect_seq(list.iter().map(|item| Item(item, interrupt)))
        } else if let Ok(number) = object.cast_exact::<PyFloat>() {
            serializer.serialize_f64(number.value())
        } else if let Ok(boolean) = object.cast_exact::<PyBool>() {
            serializer.serialize_bool(boolean.is_true())
        } else if object.is_none() {
            serializer.serialize_unit()
        } else if let Ok(bytes) = object.cast_exact::<PyBytes>() {
            serializer.serialize_bytes(bytes.as_bytes())
        } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            serializer.collect_seq(tuple.iter().map(|item| Item(item, interrupt)))
        } else if object.get_type().is(SET_ITEMS.import(
            object.py(),
            "sealwire._kinds",
            "SetItems",
        )?) {
            let items = object.cast::<PyList>()?.iter().map(|item| Item(item, interrupt));
            Set(&items.collect::<Vec<_>>()).serialize(serializer)
        } else {
            let lower = LOWER.import(object.py(), "sealwire._lowering", "lower")?;
            Item(lower.call1((object,))?, interrupt).serialize(serializer)
        })
    }

    fn write_map<S: Serializer>(
        &self,
        dict: &Bound<'_, PyDict>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(dict.len()))?;
        for (key, value) in dict {
            // The encoder would spell a number as text, and it would come back as text.
            let Some(key) = key.cast::<PyString>().ok().and_then(|key| key.to_str().ok()) else {
                return Err(S::Error::custom(format!("a key must be text, and {key:?} is not")));
            };
            map.serialize_entry(key, &Item(value, self.interrupt))?;
        }
        map.end()
    }
}

impl Serialize for Structured<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.write(serializer).unwrap_or_else(|error| {
            let py = self.object.py();
            let reason = error.value(py).to_string();
            if !error.is_instance_of::<PyException>(py) {
                self.interrupt.replace(Some(error));
            }
            Err(S::Error::custom(reason))
        })
    }
}

struct Item<'a, 'py>(Bound<'py, PyAny>, &'a RefCell<Option<PyErr>>);

impl Serialize for Item<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Structured { object: &self.0, interrupt: self.1 }.serialize(serializer)
    }
}

impl<'py> IntoPyObject<'py> for Value {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let keys = (self.0.data().len() >= SHARED_KEYS_BYTES).then(HashMap::new);
        match self.0.view().as_value() {
            Some(value) => Reading { py, keys }.read(value),
            None => Ok(PyBytes::new(py, self.0.data()).into_any()),
        }
    }
}

struct Reading<'a, 'py> {
    py: Python<'py>,
    keys: Option<HashMap<&'a str, Bound<'py, PyString>>>,
}

impl<'a, 'py> Reading<'a, 'py> {
    fn read(&mut self, value: ValueRef<'a>) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        match value.view().ok_or_else(|| invalid("the payload is not a structured value"))? {
            View::Null => Ok(py.None().into_bound(py)),
            View::Bool(value) => value.into_bound_py_any(py),
            View::Number(Number::Unsigned(number)) => number.into_bound_py_any(py),
            View::Number(Number::Negative(number)) => number.into_bound_py_any(py),
            View::Number(Number::Float(number)) => number.into_bound_py_any(py),
            View::Text(text) => text.into_bound_py_any(py),
            View::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
            View::List(mut items) => {
                let list = PyList::empty(py);
                items.try_for_each(|item| list.append(self.read(item)?))?;
                Ok(list.into_any())
            }
            View::Map(mut entries) => {
                let dict = PyDict::new(py);
                entries
                    .try_for_each(|(key, value)| dict.set_item(self.key(key), self.read(value)?))?;
                Ok(dict.into_any())
            }
        }
    }

    fn key(&mut self, text: &'a str) -> Bound<'py, PyString> {
        let new = || PyString::new(self.py, text);
        match self.keys.as_mut().filter(|keys| keys.len() < SHARED_KEYS_MAX) {
            Some(keys) => keys.entry(text).or_insert_with(new).clone(),
            None => new(),
        }
    }
}
