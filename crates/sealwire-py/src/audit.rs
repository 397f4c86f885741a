//! Reading, verifying and tracing logs, and evidence. Reports reach Python as structured values.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sealwire::audit::{self, Local, Remote, Subject};
use sealwire::{Aliases, Error, Payload, Result};
use serde::Serialize;

use crate::convert::{PeerText, TaskName};
use crate::error::OrRaise;
use crate::grant::AnyGrant;
use crate::node::Node;
use crate::operation::Operation;
use crate::process::runtime;
use crate::query::{Rows, filter};
use crate::value::Value;

#[pyclass(frozen, module = "sealwire._native")]
pub struct Source(Arc<dyn audit::Source>, Aliases);

#[pymethods]
impl Source {
    #[new]
    fn open(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        runtime()?;
        Ok(Self(py.detach(|| Local::open(path)).or_raise()?.shared(), Aliases::default()))
    }

    #[staticmethod]
    fn of(node: &Node) -> PyResult<Self> {
        let _runtime = runtime()?.enter();
        Ok(Self(Local::of(&node.0).shared(), node.0.aliases()))
    }

    #[staticmethod]
    fn remote(node: &Node, peer: PeerText, grant: Option<AnyGrant>) -> PyResult<Self> {
        let _runtime = runtime()?.enter();
        let remote = Remote::new(&node.0, peer, grant.as_ref().map(|grant| &grant.0));
        Ok(Self(remote.or_raise()?.shared(), node.0.aliases()))
    }

    fn name(&self) -> String {
        self.0.name()
    }

    fn query(&self, conditions: &Bound<'_, PyDict>) -> PyResult<Operation> {
        let source = self.0.clone();
        let filter = filter(conditions, &self.1)?;
        Ok(Operation::new(blocking(move || source.rows(&filter)?.collect::<Result<_>>().map(Rows))))
    }
}

#[pyfunction]
pub fn verify(sources: Vec<Py<Source>>) -> Operation {
    let sources = shared(&sources);
    Operation::new(blocking(move || {
        let report = audit::verify(&sources, |_, _, _| ());
        Ok((report.is_sound(), report.is_complete(), structured(&report.findings)?))
    }))
}

#[pyfunction]
pub fn trace(task: TaskName, sources: Vec<Py<Source>>) -> Operation {
    let task = Subject::from(task.uuid());
    let sources = shared(&sources);
    Operation::new(blocking(move || structured(&audit::trace(&sources, &task))))
}

#[pyfunction]
pub fn gather(task: TaskName, sources: Vec<Py<Source>>, with_payloads: bool) -> Operation {
    let task = Subject::from(task.uuid());
    let sources = shared(&sources);
    Operation::new(blocking(move || {
        audit::Evidence::gather(&sources, &task, with_payloads).map(Evidence)
    }))
}

#[pyclass(frozen, module = "sealwire._native")]
pub struct Evidence(audit::Evidence);

#[pymethods]
impl Evidence {
    #[new]
    fn new(py: Python<'_>, text: &str) -> PyResult<Self> {
        py.detach(|| text.parse::<audit::Evidence>()).map(Self).or_raise()
    }

    fn text(&self) -> String {
        self.0.to_string()
    }

    fn trace(&self) -> PyResult<Value> {
        structured(self.0.trace()).or_raise()
    }

    fn disclosure(&self) -> PyResult<Value> {
        structured(&self.0.disclosure()).or_raise()
    }
}

fn shared(sources: &[Py<Source>]) -> Vec<Arc<dyn audit::Source>> {
    sources.iter().map(|source| source.get().0.clone()).collect()
}

pub fn structured(report: &impl Serialize) -> Result<Value> {
    Ok(Value(Payload::value(report)?))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::Stopped)?
}
