//! Reading another node's log from a directory, whether or not the directory's node is running.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use tokio::runtime::Handle;

use super::{CallNews, Origin};
use crate::audit::Remote;
use crate::audit::remote::caller::{Answers, Caller, silence};
use crate::audit::remote::{REACH_TIMEOUT, SILENCE_MAX};
use crate::model::options::CallOptions;
use crate::{Directory, Error, ErrorKind, Failure, Grant, Payload, Peer, Result, ToPeer};

/// Like [`Remote::new`], with each request sent as a command of `directory`.
pub fn remote_log(
    directory: &Directory,
    peer: impl ToPeer,
    grant: Option<&Grant>,
) -> Result<Remote> {
    let names = directory.config()?.peers;
    let caller = Auditor { directory: directory.clone(), grant: grant.cloned() };
    Ok(Remote::by(Arc::new(caller), peer.to_peer(&names)?, &names))
}

struct Auditor {
    directory: Directory,
    grant: Option<Grant>,
}

impl Auditor {
    fn origin(&self) -> Origin {
        Origin { grants: self.grants().into(), ..Origin::default() }
    }
}

impl Caller for Auditor {
    fn grants(&self) -> &[Grant] {
        self.grant.as_slice()
    }

    fn reach(&self, runtime: &Handle, peer: &Peer) -> Result<()> {
        let discover = super::Discover {
            origin: self.origin(),
            peer: peer.to_string(),
            timeout: REACH_TIMEOUT,
        };
        match runtime.block_on(super::ask(&self.directory, discover)) {
            Ok(_) | Err(Failure { kind: ErrorKind::Refused, .. }) => Ok(()),
            Err(failure) => Err(failure.into()),
        }
    }

    fn ask(
        &self,
        runtime: &Handle,
        peer: &Peer,
        capability: &str,
        args: Payload,
        term: Duration,
    ) -> Result<Answers> {
        let runtime = runtime.clone();
        let directory = self.directory.clone();
        let call = super::Call {
            origin: self.origin(),
            peer: peer.to_string(),
            capability: capability.parse()?,
            payload: args,
            options: CallOptions { timeout: Some(term), ..CallOptions::default() },
            wants_reply: true,
        };
        let (sender, answers) = sync_channel(2);
        std::thread::spawn(move || {
            let pass_on = |news| match news {
                CallNews::Logged(_) | CallNews::Unreached(_) => Ok(()),
                CallNews::Last(last) if last == Payload::null() => Ok(()),
                CallNews::Part(it) | CallNews::Last(it) => {
                    sender.send(Ok(it)).map_err(|_| Error::Stopped)
                }
            };
            if let Err(error) = runtime.block_on(super::run(&directory, call, pass_on)) {
                drop(sender.send(Err(error)));
            }
        });
        let mut answers = Some(answers);
        Ok(Box::new(std::iter::from_fn(move || {
            match answers.as_ref()?.recv_timeout(SILENCE_MAX) {
                Ok(answer) => Some(answer),
                Err(RecvTimeoutError::Disconnected) => None,
                Err(_) => answers.take().map(|_| Err(silence())),
            }
        })))
    }
}
