//! While a process does not have the log: it joins the one that has, or takes the log once that is free.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::pending;
use sealwire_os::lock::Lock;
use tokio::time::{Instant, sleep};

use super::holding::{Tenure, is_occupied};
use super::linking::Parting;
use super::{Process, Start};
use crate::directory::lock::DirectoryLock;
use crate::directory::socket::{Client, JOIN};
use crate::engine::SessionError;
use crate::engine::proxy::Proxy;
use crate::model::limits::{MEMBER_LEASE, REOPEN_INTERVAL};
use crate::model::runtime::blocking;
use crate::net::members::Dialler;
use crate::net::pipe::Pipe;
use crate::node::builder::Turn;
use crate::{Error, Result, Role};

/// How soon a process looks again at its directory, at first and at most.
const RETRY_FIRST: Duration = Duration::from_millis(2);
const RETRY_LONGEST: Duration = Duration::from_millis(100);
/// How often it looks at the lease of a log in PostgreSQL.
const LEASE_INTERVAL: Duration = Duration::from_millis(100);
/// One that is stopping, or that only calls, lets the others take the log first.
const DEFERENCE: Duration = Duration::from_millis(150);

enum Found {
    Link(Pipe, Role),
    Free(Option<DirectoryLock>),
}

impl Process {
    /// `None` if the node is closed first. It blocks.
    pub(super) fn await_log(&self, turn: Turn, start: &mut Start) -> Result<Option<Tenure>> {
        let may_wait = self.is_pooled || self.node.core.builder.options.serves();
        if let Turn::Ours(lock) = turn {
            match self.take_log(lock, None) {
                Err(error) if is_occupied(&error) && self.is_pooled => {}
                Err(error) if is_occupied(&error) && may_wait => {
                    tracing::warn!("standing by: another node with this identity is active");
                }
                taken => return taken.map(Some),
            }
        }
        let dialler = Dialler::new(&self.key, self.node.core.builder.fabric.clone(), &self.relays)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Error::io("start a member's runtime"))?;
        let tenure = runtime.block_on(async {
            let tenure = self.stand_in(&dialler, start).await;
            dialler.close().await;
            tenure
        });
        // A look at the database may still be under way.
        runtime.shutdown_background();
        tenure
    }

    async fn stand_in(&self, dialler: &Dialler, start: &mut Start) -> Result<Option<Tenure>> {
        let clock = self.node.core.builder.clock.clone();
        let mut proxy = Proxy::new(&self.service, self.dispatchers.clone(), clock);
        let mut enrolment = None;
        let mut pause = Duration::ZERO;
        loop {
            let defers = proxy.is_retiring || !self.node.core.builder.options.serves();
            let search = async {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                tokio::select! {
                    pipe = self.join_locally() => pipe.map(|pipe| Found::Link(pipe, Role::Local)),
                    found = self.dial(dialler, start.is_waiting()) => found,
                    lock = self.await_free(defers && !start.is_waiting()) => lock.map(Found::Free),
                }
            };
            let found = tokio::select! {
                found = search => found?,
                () = self.wait_unlinked(&mut proxy) => return Ok(None),
            };
            pause = match found {
                Found::Link(pipe, role) => {
                    enrolment = self.enrol(role, enrolment)?;
                    match self.converse(pipe, role, &mut proxy, start).await? {
                        Parting::Closed => return Ok(None),
                        Parting::Lost => Duration::ZERO,
                        Parting::Unanswered => RETRY_LONGEST,
                    }
                }
                Found::Free(lock) => match self.take_log(lock, Some(&proxy)) {
                    Ok(tenure) => {
                        self.node.queue().give_to_engine(proxy.into_inputs(tenure.engine.log_id()));
                        self.strike();
                        return Ok(Some(tenure));
                    }
                    Err(error) if is_occupied(&error) => LEASE_INTERVAL,
                    Err(Error::Log(error)) if error.is_passing() => LEASE_INTERVAL,
                    Err(error) if start.is_waiting() => return Err(error),
                    Err(error) => {
                        tracing::error!(%error, "cannot take the log, and tries again");
                        REOPEN_INTERVAL
                    }
                },
            };
        }
    }

    fn enrol(&self, role: Role, earlier: Option<Lock>) -> Result<Option<Lock>> {
        match &self.node.core.builder.directory {
            Some(directory) if role == Role::Local => {
                directory.enrol(self.service.id, earlier).map(Some)
            }
            _ => {
                self.strike();
                Ok(None)
            }
        }
    }

    pub(super) fn strike(&self) {
        crate::directory::roll::Roll::strike(&self.node.core.builder.directory, self.service.id);
    }

    async fn join_locally(&self) -> Result<Pipe> {
        let builder = &self.node.core.builder;
        let may_join = self.remote.is_none() && !builder.is_command && !builder.options.is_alone;
        let Some(directory) = builder.directory.clone().filter(|_| may_join) else {
            return pending().await;
        };
        let directory = directory.with_key(self.key.clone());
        let start = Instant::now();
        loop {
            if let Some(client) = Client::connect(&directory, JOIN).await? {
                return Ok(Pipe::new(client.into_stream()));
            }
            sleep(backoff(start)).await;
        }
    }

    async fn dial(&self, dialler: &Dialler, is_starting: bool) -> Result<Found> {
        let role = match &self.remote {
            Some(_) => Role::Remote,
            None if self.is_pooled => Role::Replica,
            None => return pending().await,
        };
        let builder = &self.node.core.builder;
        // The process that has the log may be in this very directory.
        if role == Role::Replica && builder.directory.as_ref().is_some_and(|it| it.has_socket()) {
            sleep(DEFERENCE).await;
        }
        let start = Instant::now();
        let has_warned = Cell::new(false);
        let note = |error: SessionError| {
            if error.is_lasting && is_starting && role == Role::Remote {
                return Err(Error::Invalid(format!("cannot join the service: {}", error.cause)));
            }
            if start.elapsed() > MEMBER_LEASE && !has_warned.replace(true) {
                tracing::warn!(cause = error.cause, "cannot reach its service, and keeps trying");
            }
            Ok(())
        };
        let addresses = async || self.addresses().await;
        Ok(Found::Link(dialler.reach(self.node.identity(), addresses, note).await?, role))
    }

    async fn addresses(&self) -> Vec<String> {
        if let Some(remote) = &self.remote {
            return remote.service.addresses().to_vec();
        }
        let storage = self.node.core.builder.storage.clone();
        let announced = blocking(move || Ok(storage.backend().announced()?)).await.ok().flatten();
        if announced.is_some() {
            self.node.core.place.lock().address = announced;
        }
        // Behind address translation, only the operator knows where the others are.
        let aliases = self.node.aliases();
        let own = aliases.iter().filter(|(_, peer)| peer.identity() == self.node.identity());
        let named = own.flat_map(|(_, peer)| peer.addresses().iter().cloned());
        announced.map(|address| address.to_string()).into_iter().chain(named).collect()
    }

    /// Returns when the log seems free. It outlasts any outage of a database.
    async fn await_free(&self, defers: bool) -> Result<Option<DirectoryLock>> {
        if self.remote.is_some() {
            return pending().await;
        }
        if defers {
            sleep(DEFERENCE).await;
        }
        let start = Instant::now();
        loop {
            let builder = &self.node.core.builder;
            let storage = builder.storage.clone();
            let is_taken = self.is_in_postgres
                && match blocking(move || Ok(storage.backend().is_active_elsewhere())).await? {
                    Ok(is_taken) => is_taken,
                    // Opening the log reports any other.
                    Err(error) => error.is_passing(),
                };
            if is_taken {
                sleep(LEASE_INTERVAL).await;
                continue;
            }
            match builder.take_turn()? {
                Turn::Ours(lock) => return Ok(lock),
                Turn::Theirs => sleep(backoff(start)).await,
            }
        }
    }
}

fn backoff(start: Instant) -> Duration {
    (start.elapsed() / 8).clamp(RETRY_FIRST, RETRY_LONGEST)
}
