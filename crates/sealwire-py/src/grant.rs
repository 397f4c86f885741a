//! Grants and approvals, and issuing them.

use std::time::SystemTime;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use sealwire::internal::GrantBuilderExt;
use sealwire::internal::explain::Explainer;
use sealwire::internal::options::GrantOptions;
use sealwire::internal::proto::internal::GrantExt;
use sealwire::internal::text::short;
use sealwire::{Error, GrantBuilder};
use uuid::Uuid;

use crate::convert::{Many, PeerText, datetime, expected, now, parse, texts};
use crate::error::{OrRaise, invalid};
use crate::keywords;
use crate::value::Value;

/// A signed, expiring permission for one holder, with the chain that leads to it from a root.
///
/// `str(grant)` is one line to save or send, and `Grant(text)` reads it and checks its seals.
#[pyclass(frozen, eq, hash, module = "sealwire")]
#[derive(PartialEq)]
pub struct Grant(pub sealwire::Grant);

impl std::hash::Hash for Grant {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.0.digest().hash(hasher);
    }
}

#[pymethods]
impl Grant {
    #[new]
    fn new(py: Python<'_>, text: &str) -> PyResult<Self> {
        py.detach(|| text.parse()).map(Self).map_err(invalid)
    }

    /// Who signed its last link.
    #[getter]
    fn issuer(&self) -> String {
        self.0.terms().issuer.to_string()
    }

    /// The one identity that can use it.
    #[getter]
    fn holder(&self) -> String {
        self.0.terms().holder.to_string()
    }

    /// Who signed its first link.
    #[getter]
    fn root(&self) -> String {
        self.0.chain().root().to_string()
    }

    /// The UUID of its task, or `None` for standing authority.
    #[getter]
    fn task(&self) -> Option<Uuid> {
        self.0.terms().task.map(|task| task.uuid)
    }

    /// Who asked for its task.
    #[getter]
    fn originator(&self) -> Option<String> {
        self.0.terms().task.map(|task| task.originator.to_string())
    }

    /// The patterns that its last link allows.
    #[getter]
    fn patterns(&self) -> Vec<String> {
        texts(self.0.terms().rules.iter().map(|rule| &rule.pattern))
    }

    /// When the first of its links expires.
    #[getter]
    fn expires(&self) -> SystemTime {
        datetime(self.0.chain().expires())
    }

    /// How many more times it may be delegated.
    #[getter]
    fn depth(&self) -> u8 {
        self.0.terms().depth
    }

    /// What names it in logs and revocations.
    #[getter]
    fn digest(&self) -> String {
        self.0.digest().to_string()
    }

    /// Who may do what, where, until when and in whose name, in plain words.
    fn explain(&self) -> String {
        explainer().grant(&self.0)
    }

    fn __str__(&self, py: Python<'_>) -> PyResult<String> {
        let text = py.detach(|| self.0.to_text());
        text.map_err(|cause| Error::Io { action: "hand over a grant".into(), cause }).or_raise()
    }

    fn __repr__(&self) -> String {
        let terms = self.0.terms();
        let expires = self.0.chain().expires();
        let issuer = short(&terms.issuer);
        let holder = short(&terms.holder);
        format!("<Grant {issuer} → {holder}: {} until {expires:.0}>", self.patterns().join(", "))
    }

    fn __getnewargs__(&self, py: Python<'_>) -> PyResult<(String,)> {
        Ok((self.__str__(py)?,))
    }
}

fn explainer() -> Explainer {
    Explainer { names: Default::default(), now: now() }
}

/// A `Grant`, or its text.
pub struct AnyGrant(pub sealwire::Grant);

impl FromPyObject<'_, '_> for AnyGrant {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match (object.cast::<Grant>(), object.cast::<PyString>()) {
            (Ok(grant), _) => Ok(Self(grant.get().0.clone())),
            (_, Ok(text)) => parse(text.to_str()?).map(Self),
            _ => Err(expected("a Grant or its text", &object)),
        }
    }
}

/// One exact call that waits for approval.
///
/// `str(request)` is one line for an approver, which holds the arguments. `ApprovalRequest(text)`
/// and `sealwire approve` read it.
#[pyclass(frozen, module = "sealwire")]
pub struct ApprovalRequest(pub sealwire::ApprovalRequest);

#[pymethods]
impl ApprovalRequest {
    #[new]
    fn new(text: &str) -> PyResult<Self> {
        parse(text).map(Self)
    }

    /// Who wants to make the call.
    #[getter]
    fn sender(&self) -> String {
        self.0.sender().to_string()
    }

    /// Who would run it.
    #[getter]
    fn receiver(&self) -> String {
        self.0.receiver().to_string()
    }

    /// What would be called.
    #[getter]
    fn capability(&self) -> &str {
        self.0.capability().as_str()
    }

    /// The only arguments that an approval would allow.
    #[getter]
    fn args(&self) -> Value {
        Value(self.0.payload().clone())
    }

    /// The user for whom the task's originator says that it acts.
    #[getter]
    fn principal(&self) -> Option<&str> {
        self.0.grant().chain().principal()
    }

    /// The chain under which the call is made.
    #[getter]
    fn grant(&self) -> Grant {
        Grant(self.0.grant().clone())
    }

    /// For each link that asks for approval: how many it needs, and among whom.
    #[getter]
    fn approvers(&self) -> Vec<(u8, Vec<String>)> {
        self.0.approvers().iter().map(|all| (all.needed, texts(&all.among))).collect()
    }

    /// All that an approver would be agreeing to, in plain words that are safe to print.
    fn explain(&self) -> String {
        explainer().approval_request(&self.0)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        let sender = short(&self.0.sender());
        let receiver = short(&self.0.receiver());
        format!("<ApprovalRequest {sender} → {receiver}: {}>", self.0.capability())
    }

    fn __getnewargs__(&self) -> (String,) {
        (self.__str__(),)
    }
}

/// A grant that is not signed yet. `Node.issue_all` signs many at once.
#[pyclass(frozen, module = "sealwire")]
pub struct Draft(Mutex<Option<GrantBuilder>>);

impl Draft {
    /// `terms` are the keyword arguments of `Node.grant`.
    pub fn new(builder: GrantBuilder, terms: &Bound<'_, PyDict>) -> PyResult<Self> {
        let (options, rule) = keywords::read_with_rule(terms, "NodeTerms")?;
        let builder = builder.options(&GrantOptions { rule, ..options }).or_raise()?;
        Ok(Self(Mutex::new(Some(builder))))
    }

    fn take(&self) -> PyResult<GrantBuilder> {
        let builder = self.0.lock().take();
        builder.ok_or_else(|| invalid("this draft has been issued already"))
    }
}

#[pymethods]
impl Draft {
    /// Signs it.
    fn issue(&self, py: Python<'_>) -> PyResult<Grant> {
        let builder = self.take()?;
        py.detach(|| builder.issue()).map(Grant).or_raise()
    }
}

#[pyclass(frozen, module = "sealwire._native")]
pub struct Issuer(pub sealwire::Issuer);

#[pymethods]
impl Issuer {
    fn identity(&self) -> String {
        self.0.identity().to_string()
    }

    fn draft(&self, holder: PeerText, terms: &Bound<'_, PyDict>) -> PyResult<Draft> {
        Draft::new(self.0.grant(holder), terms)
    }

    fn issue_all(&self, py: Python<'_>, drafts: Many<Py<Draft>>) -> PyResult<Vec<Grant>> {
        let builders = drafts.0.iter().map(|draft| draft.get().take());
        let builders = builders.collect::<PyResult<Vec<_>>>()?;
        Ok(py.detach(|| self.0.issue_all(builders)).or_raise()?.into_iter().map(Grant).collect())
    }

    fn approve(&self, request: &ApprovalRequest) -> PyResult<Grant> {
        self.0.approve(&request.0).map(Grant).or_raise()
    }
}
