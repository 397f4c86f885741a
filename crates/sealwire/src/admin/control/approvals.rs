//! Commands for the person who approves calls and descriptions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Command, Host, Output};
use crate::engine::Query;
use crate::tools::Withheld;
use crate::{ApprovalRequest, Error, PendingApproval, Result, Time};

/// How long an answer has to reach its caller before it is said not to have.
const DELIVERY_WAIT: Duration = Duration::from_secs(3);

/// Yields all that waits for a person.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListWaiting;

#[derive(Debug, Serialize, Deserialize)]
pub struct Waiting {
    pub calls: Vec<WaitingCall>,
    pub descriptions: Vec<Withheld>,
    /// Otherwise no call can arrive or be answered.
    pub is_serving: bool,
    /// Whether a program with handlers or roots of its own has last served here. A node that was
    /// started without those would turn its requests away.
    pub has_program: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WaitingCall {
    pub id: String,
    pub asked: Time,
    pub expires: Time,
    request: String,
}

impl WaitingCall {
    fn of(pending: &PendingApproval) -> Self {
        let (id, request) = (pending.id().into(), pending.request().to_string());
        Self { id, asked: pending.asked(), expires: pending.expires(), request }
    }

    pub fn request(&self) -> Result<ApprovalRequest> {
        Ok(self.request.parse()?)
    }
}

impl Command for ListWaiting {
    const NAME: &str = "waiting";
    type Item = Waiting;

    async fn run(self, host: &mut Host, output: Output<Waiting>) -> Result<()> {
        let node = host.node().await?;
        let waiting = Waiting {
            calls: node.approvals().await?.iter().map(WaitingCall::of).collect(),
            descriptions: node.withheld().await?,
            is_serving: node.queue().query(Query::Serves).await?,
            has_program: node.queue().query(Query::HasProgram).await?,
        };
        output.send(waiting).await
    }
}

/// Answers one of those, and yields what came of it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decide {
    pub id: String,
    /// With one it is a denial, also if it is empty.
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decided {
    Description,
    /// The caller has the answer.
    Delivered,
    /// The answer is in the log, and the caller has yet to get it.
    Logged,
}

impl Command for Decide {
    const NAME: &str = "decide";
    type Item = Decided;

    async fn run(self, host: &mut Host, output: Output<Decided>) -> Result<()> {
        let node = host.node().await?;
        let id = self.id.trim().to_lowercase();
        let mut calls = node.approvals().await?;
        let mut descriptions = node.withheld().await?;
        calls.retain(|call| call.id() == id);
        descriptions.retain(|description| description.id == id);
        let caller = match (&calls[..], &descriptions[..], self.reason) {
            ([], [description], reason) => {
                match reason {
                    None => node.approve_description(description).await?,
                    Some(_) => node.dismiss_description(description).await?,
                }
                return output.send(Decided::Description).await;
            }
            ([call], [], None) => call.approve().await.map(|()| call.request().sender())?,
            ([call], [], Some(why)) => call.deny(&why).await.map(|()| call.request().sender())?,
            ([], [], _) => {
                return Err(Error::Invalid(format!(
                    "nothing waits as {id:?}: the id is mistyped, or it was taken back, has expired or changed, \
                     or has an answer, which stands; `sealwire approvals` lists what waits"
                )));
            }
            _ => {
                return Err(Error::Invalid(format!(
                    "several things wait as {id:?}, so none was answered"
                )));
            }
        };
        let is_undelivered =
            || async { Ok(node.queue().query::<u64>(Query::NewestUnreceipted(caller)).await? > 0) };
        node.wait_while(DELIVERY_WAIT, is_undelivered).await?;
        output
            .send(if is_undelivered().await? { Decided::Logged } else { Decided::Delivered })
            .await
    }
}
