//! Nodes in memory, for `sealwire.testing`.

use std::time::SystemTime;

use pyo3::prelude::*;

use crate::convert::{Span, datetime};
use crate::node::{Builder, Node};
use crate::operation::{Operation, to_the_end};

#[pyclass(frozen, module = "sealwire._native")]
pub struct Swarm(sealwire::testing::Swarm);

#[pymethods]
impl Swarm {
    #[new]
    fn new() -> Self {
        Self(sealwire::testing::Swarm::new())
    }

    fn node(&self) -> PyResult<Builder> {
        crate::process::runtime()?;
        Ok(self.0.node().into())
    }

    fn now(&self) -> SystemTime {
        datetime(self.0.now())
    }

    fn advance(&self, span: Span) {
        self.0.advance(span.0);
    }

    fn isolate(&self, node: &Node, is_isolated: bool) {
        self.0.isolate(&node.0, is_isolated);
    }

    fn crash(&self, node: &Node) -> Operation {
        let swarm = self.0.clone();
        let node = node.0.clone();
        Operation::unit(to_the_end(async move {
            swarm.crash(&node).await;
            Ok(())
        }))
    }

    fn restart(&self, node: &Node) -> Operation {
        let swarm = self.0.clone();
        let node = node.0.clone();
        Operation::new(to_the_end(async move { swarm.restart(&node).await.map(Node) }))
    }
}
