//! Setting a node up, and asking things of one that runs.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sealwire::internal::NodeBuilderExt;
use sealwire::log::Erasure;
use sealwire::{NodeBuilder, Position, TaskId, ToPeer};
use tokio::sync::{Mutex, oneshot};

use crate::call::CallHandle;
use crate::convert::{
    Many, Moment, Number, PeerText, Span, TaskName, fold_keywords, given, texts, unexpected,
};
use crate::error::OrRaise;
use crate::grant::{AnyGrant, Issuer};
use crate::inbox::Inbox;
use crate::operation::{Operation, to_the_end};
use crate::process::{has_lost_threads, runtime};
use crate::revocation::{Revocation, revoke};
use crate::task::Task;

/// Each method gives a new one.
#[pyclass(frozen, module = "sealwire._native")]
pub struct Builder {
    builder: NodeBuilder,
    /// Held by a start that nobody waits for any more, until it has freed the directory again.
    starting: Arc<Mutex<()>>,
}

impl From<NodeBuilder> for Builder {
    fn from(builder: NodeBuilder) -> Self {
        Self { builder, starting: Arc::default() }
    }
}

#[pymethods]
impl Builder {
    #[new]
    fn new(directory: PathBuf) -> Self {
        sealwire::Node::builder(directory).into()
    }

    /// `settings` are the keyword arguments of `Node`.
    fn with_settings(&self, settings: &Bound<'_, PyDict>) -> PyResult<Self> {
        let builder =
            fold_keywords(settings, self.builder.clone(), |builder, name, value| match name {
                "listen" => given(builder, value, |b, address: String| b.listen(address)),
                "monitor" => given(builder, value, |b, address: String| b.monitor(address)),
                "postgres" => given(builder, value, |b, url: String| b.postgres(url)),
                "trust" => items::<PeerText, Many<String>>(value).map(|roots| {
                    roots.iter().fold(builder, |builder, (root, patterns)| {
                        patterns
                            .0
                            .iter()
                            .fold(builder, |builder, pattern| builder.trust(root, pattern))
                    })
                }),
                "peers" => items::<String, PeerText>(value).map(|peers| {
                    peers.iter().fold(builder, |builder, (name, peer)| builder.peer(name, peer))
                }),
                "witnesses" => given(builder, value, |b, Many::<PeerText>(peers)| {
                    peers.iter().fold(b, |builder, peer| builder.witness(peer))
                }),
                "key" => match value.extract::<Option<&str>>()? {
                    Some(pem) => Ok(builder.key(sealwire::parse_key(pem).or_raise()?)),
                    None => Ok(builder),
                },
                "new_log_if_missing" => {
                    given(builder, value, |b, may| if may { b.new_log_if_missing() } else { b })
                }
                "serves" => {
                    given(builder, value, |b, does| if does { b } else { b.without_serving() })
                }
                "handlers_at_once" => {
                    given(builder, value, |b, Number(most)| b.handlers_at_once(most))
                }
                "handlers_per_task" => {
                    given(builder, value, |b, Number(most)| b.handlers_per_task(most))
                }
                _ => Err(unexpected(name, "Settings")),
            });
        builder.map(Self::from)
    }

    fn with_handler(
        &self,
        pattern: &str,
        inbox: &Inbox,
        number: usize,
        idempotent: bool,
        serial: bool,
    ) -> Self {
        let handler = inbox.handler(number);
        let handler = if idempotent { handler.idempotent() } else { handler };
        self.builder
            .clone()
            .handler(pattern, if serial { handler.serial() } else { handler })
            .into()
    }

    fn issuer(&self, py: Python<'_>) -> PyResult<Issuer> {
        runtime()?;
        py.detach(|| self.builder.issuer()).map(Issuer).or_raise()
    }

    fn recover(&self, moved: bool, keep_grants: bool) -> PyResult<Operation> {
        let in_memory = || sealwire::Error::Invalid("this node has no directory to recover".into());
        let directory = self.builder.directory().or_raise()?.ok_or_else(in_memory).or_raise()?;
        Ok(Operation::new(to_the_end(async move {
            let log = match (moved, keep_grants) {
                (true, _) => directory.confirm_moved().await,
                (false, true) => directory.recover_keeping_grants().await,
                (false, false) => directory.recover().await,
            };
            Ok(log?.to_string())
        })))
    }

    fn start(&self) -> Operation {
        let (builder, starting) = (self.builder.clone(), self.starting.clone());
        Operation::new(async move {
            let (turn, (mut sender, started)) = (starting.lock_owned().await, oneshot::channel());
            tokio::spawn(async move {
                let node = sealwire::internal::start_or_give_up(builder, sender.closed()).await;
                if let Err(Ok(Node(unwanted))) = &sender.send(node.map(Node)) {
                    drop(unwanted.shutdown().await);
                }
                drop(turn);
            });
            started.await.map_err(|_| sealwire::Error::Stopped)?
        })
    }
}

fn items<'py, K, V>(mapping: &Bound<'py, PyAny>) -> PyResult<Vec<(K, V)>>
where
    K: FromPyObjectOwned<'py>,
    V: FromPyObjectOwned<'py>,
{
    if mapping.is_none() {
        return Ok(Vec::new());
    }
    mapping.cast::<pyo3::types::PyMapping>()?.items()?.extract()
}

#[pyclass(frozen, module = "sealwire._native")]
pub struct Node(pub sealwire::Node);

impl Drop for Node {
    fn drop(&mut self) {
        // The last handle would wait for a writer that is in another process.
        if has_lost_threads() {
            std::mem::forget(self.0.clone());
        }
    }
}

#[pymethods]
impl Node {
    fn issuer(&self) -> Issuer {
        Issuer(self.0.issuer().clone())
    }

    fn peer(&self) -> String {
        self.0.peer().to_string()
    }

    fn address(&self) -> Option<String> {
        self.0.address().map(|address| address.to_string())
    }

    fn task(&self, name: Option<TaskName>, terms: &Bound<'_, PyDict>) -> PyResult<Task> {
        let builder = name.map_or_else(|| self.0.new_task(), |name| self.0.task(&name.0));
        Task::open(&self.0, builder, terms)
    }

    fn join(&self, grant: AnyGrant) -> PyResult<Task> {
        self.0.join(&grant.0).map(Task).or_raise()
    }

    fn call_at(&self, position: Number<u64>) -> CallHandle {
        CallHandle(self.0.call_at(Position(position.0)))
    }

    fn connect(&self, peer: PeerText, timeout: Span) -> Operation {
        let node = self.0.clone();
        Operation::unit(async move { node.connect(peer, timeout.0).await })
    }

    fn connected_peers(&self) -> PyResult<Vec<String>> {
        runtime()?;
        Ok(texts(self.0.connected_peers().iter().map(|peer| peer.identity)))
    }

    fn trust(&self, root: PeerText, pattern: String) -> Operation {
        let node = self.0.clone();
        Operation::unit(to_the_end(async move { node.trust(root, &pattern).await }))
    }

    fn distrust(&self, root: PeerText, pattern: Option<String>) -> Operation {
        let node = self.0.clone();
        Operation::unit(to_the_end(async move { node.distrust(root, pattern.as_deref()).await }))
    }

    fn add_peer(&self, name: String, peer: PeerText) -> Operation {
        let node = self.0.clone();
        Operation::unit(to_the_end(async move { node.add_peer(&name, peer).await }))
    }

    fn revoke(&self, grant: AnyGrant, options: &Bound<'_, PyDict>) -> PyResult<Operation> {
        revoke(self.0.revoke(&grant.0), options)
    }

    fn revoke_task(
        &self,
        name: TaskName,
        originator: Option<PeerText>,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Operation> {
        let Some(originator) = originator else {
            return revoke(self.0.revoke_task_named(&name.0), options);
        };
        let originator = self.0.resolve(originator).or_raise()?.identity();
        revoke(self.0.revoke_task(TaskId::named(originator, &name.0)), options)
    }

    fn revoke_identity(
        &self,
        identity: PeerText,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Operation> {
        revoke(self.0.revoke_identity(identity), options)
    }

    fn revocations(&self) -> Operation {
        let node = self.0.clone();
        Operation::new(async move {
            Ok(Vec::from_iter(node.revocations().await?.into_iter().map(Revocation)))
        })
    }

    fn query(&self, filter: &Bound<'_, PyDict>) -> PyResult<Operation> {
        let (node, filter) = (self.0.clone(), crate::query::filter(filter, &self.0.aliases())?);
        Ok(Operation::new(async move { node.query(filter).await.map(crate::query::Rows) }))
    }

    fn erase(
        &self,
        task: Option<TaskName>,
        originator: Option<PeerText>,
        before: Option<Moment>,
    ) -> PyResult<Operation> {
        let (node, task) = (self.0.clone(), task.map(|name| name.uuid()));
        let originator =
            originator.map(|peer| peer.to_peer(&node.aliases())).transpose().or_raise()?;
        let originator = originator.map(|peer| peer.identity());
        let erasure = Erasure { task, originator, before: before.map(|moment| moment.0) };
        Ok(Operation::new(to_the_end(async move {
            let erased = node.erase(erasure).await?;
            let left = erased.left.into_iter().map(|it| (it.kind.as_str(), it.field, it.count));
            Ok((erased.payloads, erased.in_use, Vec::from_iter(left)))
        })))
    }

    fn head(&self) -> Operation {
        let node = self.0.clone();
        Operation::new(async move { Ok(node.head().await?.note()) })
    }

    fn recover(&self, keep_grants: bool) -> Operation {
        let node = self.0.clone();
        Operation::new(async move {
            let head = if keep_grants {
                node.recover_keeping_grants().await
            } else {
                node.recover().await
            };
            Ok(head?.log.to_string())
        })
    }

    fn status(&self) -> Operation {
        let node = self.0.clone();
        Operation::new(async move { crate::audit::structured(&node.status().await?) })
    }

    fn shutdown(&self, grace: Option<Span>) -> Operation {
        let node = self.0.clone();
        Operation::unit(to_the_end(async move {
            match grace {
                Some(Span(grace)) => node.shutdown_within(grace).await,
                None => node.shutdown().await,
            }
        }))
    }
}
