//! Reading, verifying and tracing logs, and evidence. Reports reach Python as structured values.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sealwire::audit::{self, Local, Remote, Subject};
use sealwire::{Aliases, Error, Payload, Position, Result};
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
    fn open(py: Python<'_>, path: PathBuf, archives: Vec<PathBuf>) -> PyResult<Self> {
        runtime()?;
        let log = py.detach(|| with_archives(Local::open(path)?, &archives));
        Ok(Self(log.or_raise()?, Aliases::default()))
    }

    #[staticmethod]
    fn of(node: &Node, archives: Vec<PathBuf>) -> PyResult<Self> {
        let _runtime = runtime()?.enter();
        Ok(Self(with_archives(Local::of(&node.0), &archives).or_raise()?, node.0.aliases()))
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
}

fn with_archives(log: Local, directories: &[PathBuf]) -> Result<Arc<dyn audit::Source>> {
    let files = directories.iter().map(Local::archives_in).collect::<Result<Vec<_>>>()?;
    Ok(log.with_archives(files.concat()).shared())
}

/// Those of the first source's node come first.
fn names(sources: &[Py<Source>]) -> Aliases {
    let known = sources.first().map(|source| source.get().1.clone());
    audit::names(&shared(sources), known.unwrap_or_default())
}

/// Gives the rows, and warnings of what they may lack.
#[pyfunction]
pub fn query(sources: Vec<Py<Source>>, conditions: &Bound<'_, PyDict>) -> PyResult<Operation> {
    let filter = filter(conditions, &names(&sources))?;
    let sources = shared(&sources);
    Ok(Operation::new(blocking(move || {
        let mut found = audit::query(&sources, &filter)?;
        let rows = found.by_ref().map(|found| found.map(|it| (it.node, it.row)));
        Ok((Rows(rows.collect::<Result<_>>()?), found.warnings()))
    })))
}

/// Gives the envelope's row and then its replies', and the rest of its details.
#[pyfunction]
pub fn show(
    position: u64,
    sources: Vec<Py<Source>>,
    conditions: &Bound<'_, PyDict>,
) -> PyResult<Operation> {
    let names = names(&sources);
    let filter = filter(conditions, &names)?;
    let sources = shared(&sources);
    Ok(Operation::new(blocking(move || {
        let details = audit::show(&sources[0], Position(position), &filter, &sources, &names)?;
        let text = details.to_text(&names);
        let audit::Details {
            node,
            row,
            summary,
            refusal,
            step,
            replies,
            replies_left_out,
            warnings,
            ..
        } = details;
        let rows = Rows([row].into_iter().chain(replies).map(|row| (node, row)).collect());
        Ok((rows, structured(&(summary, refusal, step, replies_left_out, warnings))?, text))
    })))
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
pub fn trace(task: TaskName, sources: Vec<Py<Source>>, with_payloads: bool) -> Operation {
    let task = Subject::from(task.uuid());
    let sources = shared(&sources);
    let trace = if with_payloads { audit::trace_with_payloads } else { audit::trace };
    Operation::new(blocking(move || structured(&trace(&sources, &task))))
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
