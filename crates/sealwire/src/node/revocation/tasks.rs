//! Whose task a name means. Revoking is for good, so nothing is guessed.

use std::collections::BTreeSet;

use sealwire_log::internal::ReaderExt;
use sealwire_log::{LogError, Reader};
use sealwire_proto::history::{Fact, History};
use sealwire_proto::record::Event;
use sealwire_proto::{Identity, TaskId};
use uuid::Uuid;

use crate::model::runtime::blocking;
use crate::{Error, Node, Result};

impl Node {
    /// Everyone who is known here to have a task of this UUID.
    pub(super) async fn originators(&self, task: Uuid) -> Result<BTreeSet<Identity>> {
        self.log_issued().await?;
        let reader = self.reader().await?;
        let own = self.identity();
        let directory = self.core.builder.directory.clone();
        blocking(move || {
            let mut originators = in_log(&reader, task)?;
            if directory.is_some_and(|directory| directory.has_task(task)) {
                originators.insert(own);
            }
            Ok(originators)
        })
        .await
    }

    pub(super) async fn task_named(&self, name: &str) -> Result<TaskId> {
        let uuid = TaskId::uuid_of(name);
        let problem = match Vec::from_iter(self.originators(uuid).await?)[..] {
            [originator] => return Ok(TaskId { originator, uuid }),
            [] => format!(
                "no task named {name:?} has been granted, sent or received here; check its spelling, or \
                 name its originator if that holds a standing grant from this identity"
            ),
            ref several => {
                let all: Vec<_> = several.iter().map(ToString::to_string).collect();
                format!(
                    "several have a task named {name:?}, so name its originator: {}",
                    all.join(", ")
                )
            }
        };
        Err(Error::Invalid(problem))
    }
}

/// A refused envelope only claims its originator.
fn in_log(reader: &Reader, uuid: Uuid) -> Result<BTreeSet<Identity>> {
    let mut originators = BTreeSet::new();
    let mut note =
        |task: TaskId| originators.extend((task.uuid == uuid).then_some(task.originator));
    let archived = reader.archived().map_err(LogError::from)?;
    for number in reader.postings_from(Fact::task(&uuid), archived, usize::MAX)? {
        let entry = ReaderExt::entry(reader, number)?;
        entry.each_outflow(|outflow| outflow.chain.terms().task.into_iter().for_each(&mut note));
        if let Event::Received(received) = entry.event()
            && received.burst.route.lane.stream.carries_requests()
        {
            received.accepted().for_each(|(message, _)| note(message.scope.task));
        }
    }
    Ok(originators)
}
