//! Whose task a name means. Revoking is for good, so nothing is guessed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sealwire_log::internal::ReaderExt;
use sealwire_log::{LogError, Reader};
use sealwire_proto::history::{Fact, History, HistoryError, Story};
use sealwire_proto::record::Event;
use sealwire_proto::revocation::{Revoked, Target, unknown_task};
use sealwire_proto::{Identity, TaskId};
use uuid::Uuid;

use crate::engine::Command;
use crate::model::runtime::blocking;
use crate::{Error, Node, Result};

impl Node {
    /// Everyone who is known here to have a task of this UUID.
    async fn originators(&self, task: Uuid) -> Result<BTreeSet<Identity>> {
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

    pub(super) async fn has_seen(&self, task: TaskId) -> Result<bool> {
        Ok(self.originators(task.uuid).await?.contains(&task.originator))
    }

    /// Fails unless a peer that was told of this node's revocation of `task` knows that task. Those
    /// that only have to hear of it may be yet to answer, and get `timeout` to.
    pub(super) async fn check_peers_know(&self, task: TaskId, timeout: Duration) -> Result<()> {
        let revoked = Revoked { target: Target::Task(task), signer: self.identity() };
        let answers = || async {
            // A receipt waits to share a commit, and a reader sees only what is committed.
            self.queue().command::<()>(Command::Sync).await?;
            let reader = self.reader().await?;
            blocking(move || Ok(answers_to(&reader, revoked, task).map_err(LogError::from)?)).await
        };
        let is_open = |all: Answers| !is_known(&all) && all.values().any(Option::is_none);
        self.wait_while(timeout, || async { answers().await.map(is_open) }).await?;
        let answers = answers().await?;
        if is_known(&answers) {
            return Ok(());
        }
        let names = self.aliases();
        let asked = answers.iter().filter(|(_, answer)| answer.is_some());
        let mut logs = vec!["this node".to_owned()];
        logs.extend(asked.map(|(peer, _)| names.name(peer)));
        Err(Error::Invalid(format!(
            "no log that was asked knows the task {} of {}\n  asked: {}. They refuse that task from now \
             on all the same\n  hint: check its name and its originator, and notify the originator if \
             that was not asked",
            task.uuid,
            names.name(&task.originator),
            logs.join(", ")
        )))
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

/// For each peer that was told, whether it knows the task, once it has answered.
type Answers = BTreeMap<Identity, Option<bool>>;

fn is_known(answers: &Answers) -> bool {
    answers.values().any(|answer| *answer == Some(true))
}

fn answers_to(reader: &Reader, revoked: Revoked, task: TaskId) -> Result<Answers, HistoryError> {
    let mut answers = Answers::new();
    let archived = reader.archived()?;
    for number in reader.postings(Fact::task(&task.uuid))?.into_iter().filter(|at| *at >= archived)
    {
        let entry = History::entry(reader, number)?;
        let Event::Sent(sent) = entry.event() else { continue };
        let stories = Story::of_burst(reader, number, &entry)?;
        for message in sent.burst.messages().filter(|message| message.revoked() == Some(revoked)) {
            let verdict = stories[message.index].verdict.as_ref();
            let knows = verdict.map(|it| it.refusal().is_none() && !unknown_task::is_remarked(it));
            let answer = answers.entry(sent.burst.route.receiver).or_default();
            *answer = knows.max(*answer);
        }
    }
    Ok(answers)
}
