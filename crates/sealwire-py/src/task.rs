//! Tasks, and the ways to send a request in one.

use std::future::IntoFuture;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sealwire::{Node, Payload, TaskBuilder};
use uuid::Uuid;

use crate::call::{CallHandle, Replies};
use crate::convert::{Many, PeerText, Span, fold_keywords, given, texts, unexpected};
use crate::error::OrRaise;
use crate::grant::{AnyGrant, Draft, Grant, with_rules};
use crate::operation::Operation;
use crate::value::Value;

#[pyclass(frozen, module = "sealwire._native")]
pub struct Task(pub sealwire::Task);

impl Task {
    /// `terms` are the keyword arguments of `Node.task`.
    pub fn open(node: &Node, builder: TaskBuilder, terms: &Bound<'_, PyDict>) -> PyResult<Self> {
        let rules = with_rules(node.grant(node.identity()), terms, |rules, name, _| match name {
            "ttl" | "principal" | "under" => Ok(rules),
            _ => Err(unexpected(name, "TaskTerms")),
        })?;
        let builder =
            fold_keywords(terms, builder.limit(|_| rules), |builder, name, value| match name {
                "ttl" => given(builder, value, |b, Span(ttl)| b.ttl(ttl)),
                "principal" => given(builder, value, |b, name: String| b.principal(name)),
                "under" => given(builder, value, |b, AnyGrant(standing)| b.under(&standing)),
                _ => Ok(builder),
            })?;
        builder.open().map(Self).or_raise()
    }
}

/// The kinds of request share their methods but no trait.
macro_rules! with_options {
    ($request:expr, $options:expr) => {
        fold_keywords($options, $request, |request, name, value| match name {
            "key" => given(request, value, |r, key: String| r.key(key)),
            "timeout" => given(request, value, |r, Span(timeout)| r.timeout(timeout)),
            "deadline" => given(request, value, |r, Span(deadline)| r.deadline(deadline)),
            "grant" => given(request, value, |r, AnyGrant(grant)| r.grant(grant)),
            "delegate" => given(request, value, |r, Many::<AnyGrant>(grants)| {
                grants.into_iter().fold(r, |r, grant| r.delegate(grant.0))
            }),
            "approvals" => given(request, value, |r, Many::<AnyGrant>(approvals)| {
                approvals.into_iter().fold(r, |r, approval| r.approval(approval.0))
            }),
            "traceparent" => given(request, value, |r, text: String| r.traceparent(text)),
            _ => Err(unexpected(name, "CallOptions")),
        })?
    };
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
        let call = with_options!(self.0.call(peer, name, &args.0), options);
        Ok(Operation::new(async move { call.await.map(Value) }))
    }

    fn start(
        &self,
        peer: PeerText,
        name: &str,
        args: Value,
        options: Options,
    ) -> PyResult<Operation> {
        let call = with_options!(self.0.call::<Payload>(peer, name, &args.0), options);
        Ok(Operation::new(async move { call.start().await.map(CallHandle) }))
    }

    fn stream(
        &self,
        peer: PeerText,
        name: &str,
        args: Value,
        options: Options,
    ) -> PyResult<Replies> {
        Ok(Replies::new(with_options!(self.0.stream(peer, name, &args.0), options).into_future()))
    }

    fn send(
        &self,
        peer: PeerText,
        name: &str,
        args: Value,
        options: Options,
    ) -> PyResult<Operation> {
        Ok(Operation::unit(with_options!(self.0.send(peer, name, &args.0), options).into_future()))
    }

    fn post(
        &self,
        peer: PeerText,
        name: &str,
        args: Value,
        options: Options,
    ) -> PyResult<Operation> {
        let post = with_options!(self.0.post(peer, name, &args.0), options);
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

    fn discover(&self, peer: PeerText) -> Operation {
        let task = self.0.clone();
        Operation::new(async move { task.discover(peer).await.map(texts) })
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
