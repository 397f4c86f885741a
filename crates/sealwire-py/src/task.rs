//! Tasks, and the ways to send a request in one.

use std::future::IntoFuture;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sealwire::internal::options::{CallOptions, TaskOptions};
use sealwire::internal::{CallExt, TaskBuilderExt, ToolsBuilderExt};
use sealwire::{Payload, TaskBuilder};
use uuid::Uuid;

use crate::call::{CallHandle, Replies};
use crate::convert::PeerText;
use crate::error::OrRaise;
use crate::grant::{AnyGrant, Draft, Grant};
use crate::operation::Operation;
use crate::value::Value;
use crate::{keywords, tools};

#[pyclass(frozen, module = "sealwire._native")]
pub struct Task(pub sealwire::Task);

impl Task {
    /// `terms` are the keyword arguments of `Node.task`.
    pub fn open(builder: TaskBuilder, terms: &Bound<'_, PyDict>) -> PyResult<Self> {
        let (options, rule) = keywords::read_with_rule(terms, "TaskTerms")?;
        builder.options(TaskOptions { rule, ..options }).open().map(Self).or_raise()
    }
}

fn call_options(options: Options) -> PyResult<CallOptions> {
    keywords::read(options, "CallOptions")
}

type Options<'a, 'py> = &'a Bound<'py, PyDict>;

#[pymethods]
impl Task {
    fn uuid(&self) -> Uuid {
        self.0.id().uuid
    }

    fn originator(&self) -> String {
        self.0.id().originator.to_string()
    }

    fn grants(&self) -> Vec<Grant> {
        self.0.grants().iter().cloned().map(Grant).collect()
    }

    fn call(
        &self,
        peer: PeerText,
        name: &str,
        args: Value,
        options: Options,
    ) -> PyResult<Operation> {
        let call = self.0.call(peer, name, &args.0).options(call_options(options)?);
        Ok(Operation::new(async move { call.await.map(Value) }))
    }

    fn start(
        &self,
        peer: PeerText,
        name: &str,
        args: Value,
        options: Options,
    ) -> PyResult<Operation> {
        let call = self.0.call::<Payload>(peer, name, &args.0).options(call_options(options)?);
        Ok(Operation::new(async move { call.start().await.map(CallHandle) }))
    }

    fn stream(
        &self,
        peer: PeerText,
        name: &str,
        args: Value,
        options: Options,
    ) -> PyResult<Replies> {
        Ok(Replies::new(
            self.0.stream(peer, name, &args.0).options(call_options(options)?).into_future(),
        ))
    }

    fn send(
        &self,
        peer: PeerText,
        name: &str,
        args: Value,
        options: Options,
    ) -> PyResult<Operation> {
        Ok(Operation::unit(
            self.0.send(peer, name, &args.0).options(call_options(options)?).into_future(),
        ))
    }

    fn post(
        &self,
        peer: PeerText,
        name: &str,
        args: Value,
        options: Options,
    ) -> PyResult<Operation> {
        let post = self.0.post(peer, name, &args.0).options(call_options(options)?);
        Ok(Operation::new(async move { post.await.map(CallHandle) }))
    }

    fn draft(&self, holder: PeerText, terms: &Bound<'_, PyDict>) -> PyResult<Draft> {
        Draft::new(self.0.grant(holder), terms)
    }

    fn once(
        &self,
        holder: PeerText,
        at: PeerText,
        name: &str,
        args: Value,
        terms: Options,
    ) -> PyResult<Draft> {
        Draft::new(self.0.grant(holder).exactly(at, name, &args.0), terms)
    }

    fn discover(&self, peer: PeerText, options: Options) -> PyResult<Operation> {
        let builder = self.0.tools(peer).options(keywords::read(options, "ToolOptions")?);
        Ok(tools::offers(self.0.node().clone(), builder))
    }

    fn tools(&self, peer: PeerText, options: Options) -> PyResult<Operation> {
        let builder = self.0.tools(peer).options(keywords::read(options, "ToolOptions")?);
        Ok(tools::tools(self.0.node().clone(), builder))
    }

    fn remaining(&self, peer: PeerText, grant: AnyGrant) -> Operation {
        let call = self.0.remaining(peer, &grant.0);
        Operation::new(async move {
            let all = call.await?.into_iter();
            Ok(Vec::from_iter(
                all.map(|left| (left.link, left.pattern.to_string(), left.uses, left.budget)),
            ))
        })
    }

    fn revoke(&self, options: Options) -> PyResult<Operation> {
        crate::revocation::revoke(self.0.revoke(), options)
    }
}
