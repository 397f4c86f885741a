//! Setting a node up, and asking things of one that runs.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sealwire::internal::{NodeBuilderExt, NodeOptions};
use sealwire::log::Erasure;
use sealwire::{Description, Handler, NodeBuilder, Position, TaskId, ToPeer};
use tokio::sync::{Mutex, oneshot};

use crate::approvals::{PendingApproval, Withheld};
use crate::call::CallHandle;
use crate::convert::{
    Many, Moment, Number, PeerText, Span, TaskName, fold_keywords, texts, unexpected,
};
use crate::error::OrRaise;
use crate::grant::{AnyGrant, Issuer};
use crate::inbox::Inbox;
use crate::operation::{Latch, Operation, to_the_end};
use crate::process::{check_threads, has_lost_threads};
use crate::revocation::{Revocation, revoke};
use crate::task::Task;
use crate::value::Value;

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
        let builder = fold_keywords(settings, self.builder.clone(), |builder, name, value| {
            if name == "key" {
                return match value.extract::<Option<&str>>()? {
                    Some(pem) => Ok(builder.key(sealwire::parse_key(pem).or_raise()?)),
                    None => Ok(builder),
                };
            }
            if name == "member_of" {
                return Ok(match value.extract::<Option<(PeerText, AnyGrant)>>()? {
                    Some((service, grant)) => builder.member_of(service, &grant.0),
                    None => builder,
                });
            }
            let mut options = builder.options();
            set_option(&mut options, name, value)?;
            Ok(builder.with_options(options))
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
        description: Value,
    ) -> PyResult<Self> {
        let description: Option<Description> = description.decode()?;
        let handler = description.into_iter().fold(inbox.handler(number), Handler::describe);
        let handler = if idempotent { handler.idempotent() } else { handler };
        let handler = if serial { handler.serial() } else { handler };
        Ok(self.builder.clone().handler(pattern, handler).into())
    }

    fn issuer(&self, py: Python<'_>) -> PyResult<Issuer> {
        check_threads()?;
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
        let builder = self.builder.clone();
        let starting = self.starting.clone();
        Operation::new(async move {
            let turn = starting.lock_owned().await;
            let (mut sender, started) = oneshot::channel();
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

/// `None` leaves an option as it is.
fn set_option(options: &mut NodeOptions, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
    match name {
        "listen" => options.listen = value.extract::<Option<_>>()?.or(options.listen.take()),
        "relay" => {
            if let Some(Many(urls)) = value.extract::<Option<Many<String>>>()? {
                options.relay.extend(urls);
            }
        }
        "relay_grant" => {
            options.relay_grant = value.extract::<Option<AnyGrant>>()?.map(|grant| grant.0)
        }
        "relay_ca" => path(value)?.iter().for_each(|file| options.set_relay_ca(file)),
        "relay_only" => options.relay_only = value.extract::<Option<bool>>()? == Some(true),
        "monitor" => options.monitor = value.extract()?,
        "postgres" => options.postgres = value.extract()?,
        "pool" => options.pool = value.extract::<Option<bool>>()? == Some(true),
        "trust" => {
            for (root, Many(patterns)) in items::<PeerText, Many<String>>(value)? {
                options.add_trust(root.to_text(), patterns);
            }
        }
        "peers" => {
            for (name, peer) in items::<String, PeerText>(value)? {
                options.add_peer(&name, &peer.to_text());
            }
        }
        "witnesses" => {
            if let Some(Many(peers)) = value.extract::<Option<Many<PeerText>>>()? {
                options.witnesses.extend(peers.iter().map(ToPeer::to_text));
            }
        }
        "max_log_size" => options.max_log_size = size(value)?,
        "archive_to" => path(value)?.iter().for_each(|folder| options.set_archive_to(folder)),
        "new_log_if_missing" => {
            options.new_log_if_missing = value.extract::<Option<bool>>()? == Some(true)
        }
        "serves" => options.without_serving = value.extract::<Option<bool>>()? == Some(false),
        "handlers_at_once" => options.handlers_at_once = limit(value)?,
        "handlers_per_task" => options.handlers_per_task = limit(value)?,
        _ => return Err(unexpected(name, "Settings")),
    }
    Ok(())
}

/// With any `~` expanded.
fn path(value: &Bound<'_, PyAny>) -> PyResult<Option<PathBuf>> {
    let Some(path) = value.extract::<Option<PathBuf>>()? else { return Ok(None) };
    value.py().import("os.path")?.call_method1("expanduser", (path,))?.extract()
}

/// Text, or a number of bytes.
fn size(value: &Bound<'_, PyAny>) -> PyResult<Option<String>> {
    value.extract().or_else(|_: PyErr| Ok(limit(value)?.map(|bytes| bytes.to_string())))
}

fn limit(value: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    let limit: Option<Number<usize>> = value.extract()?;
    Ok(limit.map(|limit| limit.0))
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
        Task::open(builder, terms)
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
        check_threads()?;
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

    fn approvals(&self) -> Operation {
        let node = self.0.clone();
        Operation::new(async move {
            Ok(Vec::from_iter(node.approvals().await?.into_iter().map(PendingApproval)))
        })
    }

    fn withheld(&self) -> Operation {
        let node = self.0.clone();
        Operation::new(async move { Ok(Withheld::all(&node, node.withheld().await?)) })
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

    /// Fails with the cause if the node stops by itself.
    fn stopped(&self, unless: &Latch) -> Operation {
        let (stopped, reached) = (self.0.stopped(), unless.wait());
        Operation::unit(async move {
            tokio::select! {
                cause = stopped => match cause {
                    sealwire::Error::Stopped => Ok(()),
                    cause => Err(cause),
                },
                _ = reached => Ok(()),
            }
        })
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
