//! What waits for a person: calls, and descriptions of tools.

use std::time::SystemTime;

use pyo3::prelude::*;
use sealwire::Node;

use crate::convert::datetime;
use crate::grant::ApprovalRequest;
use crate::operation::{Operation, to_the_end};

#[pyclass(frozen, module = "sealwire._native")]
pub struct PendingApproval(pub sealwire::PendingApproval);

#[pymethods]
impl PendingApproval {
    fn fields(&self) -> (&str, ApprovalRequest, SystemTime, SystemTime) {
        let request = ApprovalRequest(self.0.request().clone());
        (self.0.id(), request, datetime(self.0.asked()), datetime(self.0.expires()))
    }

    fn approve(&self) -> Operation {
        let pending = self.0.clone();
        Operation::unit(to_the_end(async move { pending.approve().await }))
    }

    fn deny(&self, reason: String) -> Operation {
        let pending = self.0.clone();
        Operation::unit(to_the_end(async move { pending.deny(&reason).await }))
    }
}

#[pyclass(frozen, module = "sealwire._native")]
pub struct Withheld(Node, sealwire::tools::Withheld);

impl Withheld {
    pub fn all(node: &Node, all: impl IntoIterator<Item = sealwire::tools::Withheld>) -> Vec<Self> {
        all.into_iter().map(|withheld| Self(node.clone(), withheld)).collect()
    }
}

#[pymethods]
impl Withheld {
    fn fields(&self) -> (&str, String, &str, &[String], &str, &str) {
        let it = &self.1;
        (&it.id, it.peer.to_string(), it.pattern.as_str(), &it.findings, &it.diff, &it.review)
    }

    fn approve(&self) -> Operation {
        let (node, withheld) = (self.0.clone(), self.1.clone());
        Operation::unit(to_the_end(async move { node.approve_description(&withheld).await }))
    }
}
