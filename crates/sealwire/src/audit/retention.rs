//! Erasing payloads and saved approval requests at the age that the settings give.

use std::time::Duration;

use sealwire_log::internal::ReaderExt;
use sealwire_log::{Erasure, Log, Reader};
use sealwire_proto::Time;

use super::upkeep::saved_approval_requests;
use crate::engine::Command;
use crate::model::clock::Clock;
use crate::model::runtime::blocking;
use crate::{Directory, Node, Result, hours, minutes, seconds};
use tokio::sync::oneshot;

/// Erases what is due before it returns, since the program may be about to end. Then it goes on in
/// the background for as long as this process has the log.
pub(crate) async fn start_retention(node: &Node) {
    let node = node.borrowed();
    let mut age = node.file().await.retention;
    let mut due = erase_or_warn(&node, age).await;
    let term = node.term();
    tokio::spawn(async move {
        while node.term() == term {
            // The alarm is dropped when the settings change, and when the log closes or fails.
            match node.queue().command::<oneshot::Receiver<()>>(Command::SetAlarm(due)).await {
                Ok(_) if node.file().await.retention != age => {}
                Ok(alarm) => drop(alarm.await),
                Err(_) if node.queue().is_open() => tokio::time::sleep(seconds(1)).await,
                Err(_) => return,
            }
            age = node.file().await.retention;
            due = erase_or_warn(&node, age).await;
        }
    });
}

/// Whether a stopped node should be started to erase. A backup is left as it is, since starting would
/// recover it.
pub(crate) fn is_erasure_due(log: &Log, directory: &Directory) -> Result<bool> {
    let Some(age) = directory.config()?.retention else { return Ok(false) };
    let due = next_erasure(&log.reader(), Some(directory), age)?;
    Ok(!log.is_backup() && due.is_some_and(|due| due <= Clock::system().now()))
}

/// When the next erasure is due, or `None` if nothing is kept. It reads little of the log.
fn next_erasure(
    reader: &Reader,
    directory: Option<&Directory>,
    age: Duration,
) -> Result<Option<Time>> {
    let payload = reader.oldest_retained()?;
    let requests = directory.map(saved_approval_requests).transpose()?.unwrap_or_default();
    let oldest = requests.into_iter().map(|(_, saved)| saved).chain(payload).min();
    Ok(oldest.map(|oldest| oldest + age + lateness(age)))
}

/// Each erasure rewrites a file, so it waits this long to gather a batch.
fn lateness(age: Duration) -> Duration {
    (age / 20).min(hours(1))
}

/// Says when to come again.
async fn erase_or_warn(node: &Node, age: Option<Duration>) -> Time {
    let Some(age) = age else { return Time::NEVER };
    erase_if_due(node, age).await.unwrap_or_else(|error| {
        if node.queue().is_open() {
            tracing::warn!(%error, "old payloads could not be erased");
        }
        node.issuer().now() + minutes(1)
    })
}

async fn erase_if_due(node: &Node, age: Duration) -> Result<Time> {
    let now = node.issuer().now();
    let reader = node.reader().await?;
    let directory = node.core.builder.directory.clone();
    match blocking(move || next_erasure(&reader, directory.as_ref(), age)).await? {
        None => Ok(now + age),
        Some(due) if due > now => Ok(due),
        Some(_) => {
            node.erase(Erasure { before: Some(now - age), ..Erasure::default() }).await?;
            // What is in use stays due, and must not keep this busy.
            Ok(now + lateness(age).max(seconds(1)))
        }
    }
}
