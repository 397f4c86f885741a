//! Erasure, retention and backup of what a gateway keeps beside its own log. In any other directory
//! they do nothing.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use sealwire::audit::Erased;
use sealwire::internal::control;
use sealwire::log::{Erasure, Filter};
use sealwire::{Directory, Node, TaskId};
use sealwire_mcp::{Files, OWN_TASK, log_limits};

/// How soon a running gateway's host follows a change of `retention`.
const RETENTION_INTERVAL: Duration = Duration::from_secs(1);

/// Adds to `erased` what it erases.
pub async fn erase(directory: &Directory, erasure: Erasure, erased: &mut Erased) -> Result<()> {
    let files = Files::new(directory.path());
    let Some(host) = files.host_with_log(directory)? else { return Ok(()) };
    files.erase_stderr()?;
    let more = erase_if_known(&host, erasure.clone()).await;
    let more = more.context("the gateway's own log is erased, but not that of its host")?;
    erased.payloads += more.payloads;
    erased.in_use += more.in_use;

    // A client's answers to an old server's questions travel in the gateway's own task, and do not
    // say whose they are. What stays open there only watches for changes, and holds nothing.
    let task = Some(TaskId::uuid_of(OWN_TASK));
    let is_covered = erasure.task.is_none() || erasure.task == task;
    for log in [directory, &host] {
        let own = erase_if_known(log, Erasure { task, ..erasure.clone() }).await?;
        erased.payloads += own.payloads;
        if is_covered {
            erased.in_use = erased.in_use.saturating_sub(own.in_use);
        }
    }
    Ok(())
}

/// A task may have called only servers on other machines.
async fn erase_if_known(log: &Directory, erasure: Erasure) -> Result<Erased> {
    let filter = Filter { task: erasure.task, originator: erasure.originator, ..Filter::default() };
    if erasure.task.is_some() && !has_any(log, filter).await? {
        return Ok(Erased::default());
    }
    Ok(control::ask(log, control::Erase(erasure)).await?)
}

/// Opening a log to ask this also applies its retention.
async fn has_any(log: &Directory, filter: Filter) -> Result<bool> {
    let page = control::ask(log, control::Query::new(Filter { limit: Some(1), ..filter })).await?;
    Ok(!page.rows.is_empty())
}

/// The host's log was restored or moved together with the gateway's.
pub async fn recover(directory: &Directory, how: control::Recover) -> Result<()> {
    if let Some(host) = Files::new(directory.path()).host_with_log(directory)? {
        control::ask(&host, how).await.context("the log of the gateway's host is not recovered")?;
    }
    Ok(())
}

pub fn back_up(directory: &Directory, to: &Path, with_key: bool) -> Result<()> {
    let files = Files::new(directory.path());
    if files.config_path().exists() {
        files.back_up(directory, to, with_key).context("the copy lacks the gateway's own files")?;
    }
    Ok(())
}

/// Does for a stopped gateway what opening its own log does for that.
pub async fn apply_retention(directory: &Directory) {
    let apply = async {
        let files = Files::new(directory.path());
        let Some(retention) = directory.config().ok().and_then(|it| it.retention) else {
            return Ok(());
        };
        files.expire_stderr(Some(retention))?;
        if let Some(host) = files.host_with_log(directory)? {
            has_any(&host, Filter::default()).await?;
        }
        anyhow::Ok(())
    };
    if let Err(error) = apply.await {
        tracing::warn!(%error, "old payloads could not be erased");
    }
}

/// Keeps a running gateway, its host and its standard error to the limits in its file.
pub async fn follow_retention(
    directory: &Directory,
    files: &Files,
    nodes: [&Node; 2],
) -> Infallible {
    let mut followed = directory.config().ok().as_ref().map(log_limits);
    loop {
        tokio::time::sleep(RETENTION_INTERVAL).await;
        let Ok(config) = directory.config() else { continue };
        let limits = Some(log_limits(&config));
        let follow = async {
            if limits != followed {
                followed = limits;
                files.host(directory)?;
                for node in nodes {
                    node.reload().await?;
                }
            }
            files.expire_stderr(config.retention)
        };
        if let Err(error) = follow.await {
            tracing::warn!(%error, "old payloads could not be erased");
        }
    }
}
