//! Revoking, and how far a revocation has got.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sealwire::Revoke;

use crate::convert::{Many, PeerText, Span, fold_keywords, given, texts, unexpected};
use crate::grant::AnyGrant;
use crate::operation::Operation;

pub fn revoke(revoke: Revoke, options: &Bound<'_, PyDict>) -> PyResult<Operation> {
    let revoke = fold_keywords(options, revoke, |revoke, name, value| match name {
        "notify" => {
            given(revoke, value, |r, Many::<PeerText>(peers)| peers.iter().fold(r, Revoke::notify))
        }
        "standing" => given(revoke, value, |r, AnyGrant(grant)| r.standing(&grant)),
        "timeout" => given(revoke, value, |r, Span(timeout)| r.timeout(timeout)),
        _ => Err(unexpected(name, "RevokeOptions")),
    })?;
    Ok(Operation::new(async move { revoke.await.map(Revocation) }))
}

/// It becomes Python's `Revocation`.
pub struct Revocation(pub sealwire::Revocation);

impl<'py> IntoPyObject<'py> for Revocation {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let report = self.0;
        let refused = report.refused.iter().map(|(peer, code)| (peer.to_string(), code.as_str()));
        let fields = (
            report.target,
            texts(report.receipted),
            texts(report.pending),
            BTreeMap::from_iter(refused),
            report.signer.to_string(),
            texts(report.passing_on),
            report.may_hold_elsewhere,
        );
        py.import("sealwire._records")?.call_method1("Revocation", fields)
    }
}
