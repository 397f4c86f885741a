//! The processes of one configured server: one for each set of settings and roots among its clients.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use parking_lot::Mutex;
use sealwire::{HandlerError, Identity};
use serde_json::Value;
use tokio::sync::mpsc;

use super::changes::Changes;
use super::client::Client;
use super::confinement::Confinement;
use super::launch::{Launch, Shared};
use super::project::Project;
use super::roots::Roots;
use super::server::Server;
use crate::binding::Reply;
use crate::oauth::Bearer;
use crate::rpc::Answer;
use crate::{Files, config};

/// Processes of one server. Past this, the one that has been idle longest makes way.
const PROCESSES_MAX: usize = 32;

/// An attached client's number. `None` is every caller that has no folder or environment here.
pub type ClientId = Option<u64>;

pub struct Pool {
    pub name: String,
    pub settings: config::Server,
    files: Files,
    confinement: Arc<Confinement>,
    /// Whether it has been seen to ask for roots.
    wants_roots: Arc<AtomicBool>,
    pub changes: Arc<Changes>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    shared: Arc<Shared>,
    launches: HashMap<ClientId, Arc<Launch>>,
    /// That of the process which says what the server offers, unless another has changed since.
    listing: Option<Arc<Launch>>,
    /// The most recently used is the last.
    members: Vec<Member>,
    /// Questions that await an answer, by who may give it and the id that it knows them by.
    questions: HashMap<(Identity, String), Weak<Question>>,
    is_stopped: bool,
}

struct Member {
    server: Arc<Server>,
    /// All that have ever called it.
    clients: BTreeSet<ClientId>,
    /// Whether it was given other roots before. It may have kept them, so no other client gets it.
    has_former_roots: bool,
}

/// A question to a client, which can be answered until this is dropped.
pub struct Question {
    /// JSON text. Two processes may have chosen the same id, so the client sees this one.
    pub id: String,
    /// The id under which a server asked, and whether it asked for roots.
    asked: (String, bool),
    answers: mpsc::UnboundedSender<Answered>,
}

pub struct Answered {
    pub id: String,
    pub is_roots: bool,
    pub answer: Answer,
}

/// Which roots a call's process must have.
pub enum Rooted {
    With(Option<String>),
    /// The client cannot be asked during this method, so it gets the process that it used last.
    AsBefore,
}

impl Pool {
    pub fn new(
        name: &str,
        settings: config::Server,
        files: Files,
        confinement: Arc<Confinement>,
    ) -> Self {
        let (wants_roots, state) = Default::default();
        let changes = Arc::new(Changes::new());
        Self { name: name.into(), settings, files, confinement, wants_roots, changes, state }
    }

    pub fn share(&self, shared: Arc<Shared>) {
        let mut state = self.state.lock();
        if state.shared != shared {
            state.launches.clear();
            state.shared = shared;
        }
    }

    pub fn wants_roots(&self) -> bool {
        self.wants_roots.load(Ordering::Relaxed)
    }

    /// What `list` gives for the process that says what the server offers. That is the one that last
    /// changed, or the one that listed before, or else that of the first client for which it works.
    pub async fn list<T, F: Future<Output = Result<T, String>>>(
        &self,
        clients: impl Fn() -> Vec<(ClientId, Arc<Client>)>,
        list: impl Fn(Arc<Server>) -> F,
    ) -> Result<T, String> {
        let (latest, mut tried, shared) = {
            let state = self.state.lock();
            let latest = state.members.iter().find(|it| self.changes.is_latest(&it.server));
            let latest = latest.map(|member| member.server.clone());
            (latest, Vec::from_iter(state.listing.clone()), state.shared.clone())
        };
        let known = latest.map(Ok).or_else(|| Some(self.lister(tried.first()?.clone())));
        let mut first_error = None;
        if let Some(server) = known {
            match list(server?).await {
                Err(error) => first_error = Some(error),
                listed => return listed,
            }
        }
        // One that comes meanwhile is tried too, or this failure could undo its success.
        let mut seen = BTreeSet::new();
        while let Some((_, client)) = clients().into_iter().find(|(id, _)| seen.insert(*id)) {
            let listed = match Launch::new(&self.settings, &client, &shared, true).map(Arc::new) {
                Ok(launch) if tried.contains(&launch) => continue,
                Ok(launch) => {
                    tried.push(launch.clone());
                    let listed = list(self.lister(launch.clone())?).await;
                    let listing = &mut self.state.lock().listing;
                    if listed.is_ok() || listing.is_none() {
                        *listing = Some(launch);
                    }
                    listed
                }
                Err(error) => Err(error),
            };
            match listed {
                Err(error) => drop(first_error.get_or_insert(error)),
                listed => return listed,
            }
        }
        Err(first_error.expect("a host is its own first client"))
    }

    fn lister(&self, launch: Arc<Launch>) -> Result<Arc<Server>, String> {
        let state = &mut *self.state.lock();
        match state.members.iter().find(|member| member.server.launch == launch) {
            Some(member) => Ok(member.server.clone()),
            None => {
                let member = self.begin(state, launch)?;
                Ok(state.members.push_mut(member).server.clone())
            }
        }
    }

    /// Why a client does not get this server, if it belongs to projects that the client is not in.
    pub fn exclusion(&self, id: ClientId, client: &Client) -> Option<String> {
        let state = self.state.lock();
        if state.launches.contains_key(&id) {
            return None;
        }
        Project::new(&self.settings, client, &state.shared, false).err()
    }

    /// Its settings for one client's calls. An error may be shown to the model.
    pub fn launch(&self, id: ClientId, client: &Client) -> Result<Arc<Launch>, String> {
        self.launch_in(&mut self.state.lock(), id, client)
    }

    fn launch_in(
        &self,
        state: &mut State,
        id: ClientId,
        client: &Client,
    ) -> Result<Arc<Launch>, String> {
        if let Some(launch) = state.launches.get(&id) {
            return Ok(launch.clone());
        }
        let launch = Launch::new(&self.settings, client, &state.shared, false)?;
        // The same allocation makes later comparisons quick.
        let mut known = state.members.iter().map(|member| &member.server.launch);
        let launch = known.find(|known| ***known == launch).cloned().unwrap_or(launch.into());
        Ok(state.launches.entry(id).or_insert(launch).clone())
    }

    /// The process for one call. An error may be shown to the model.
    pub fn choose(
        &self,
        id: ClientId,
        client: &Client,
        rooted: Rooted,
    ) -> Result<Arc<Server>, String> {
        let state = &mut *self.state.lock();
        let launch = self.launch_in(state, id, client)?;
        let last = |fits: &dyn Fn(&Member) -> bool| {
            state.members.iter().rposition(|member| member.server.launch == launch && fits(member))
        };
        // It can be given other roots only if no other client has relied on the old ones.
        let is_its_own =
            |member: &Member| member.clients.iter().all(|it| id.is_some() && *it == id);
        let is_open = |member: &Member| !member.has_former_roots || is_its_own(member);
        let found = match &rooted {
            Rooted::With(roots) => last(&|it| it.server.roots.get() == *roots && is_open(it))
                .or_else(|| last(&|member| roots.is_some() && is_its_own(member))),
            Rooted::AsBefore => last(&|member| id.is_some() && member.clients.contains(&id))
                .or_else(|| last(&|member| member.server.roots.get().is_none())),
        };
        let mut member = match found {
            Some(index) => state.members.remove(index),
            None => self.begin(state, launch)?,
        };
        if let Rooted::With(roots) = rooted {
            let former = member.server.roots.get();
            member.has_former_roots |= former.is_some() && former != roots;
            member.server.roots.set(roots);
        }
        member.clients.insert(id);
        Ok(state.members.push_mut(member).server.clone())
    }

    fn begin(&self, state: &mut State, launch: Arc<Launch>) -> Result<Member, String> {
        if state.is_stopped {
            return Err("the server was stopped".into());
        }
        if state.members.len() >= PROCESSES_MAX {
            let idle = state.members.iter().position(|it| Arc::strong_count(&it.server) == 1);
            let busy = || format!("its {PROCESSES_MAX} processes are all busy with other clients");
            end(state.members.remove(idle.ok_or_else(busy)?));
        }
        let bearer = Bearer::new(&self.files, &self.name, &launch.settings);
        let roots = Arc::new(Roots::new(self.wants_roots.clone()));
        let (confinement, shared) = (self.confinement.clone(), state.shared.clone());
        let server = Server::new(&self.name, launch, bearer, roots, confinement, shared);
        let server = Arc::new(server);
        tokio::spawn(self.changes.clone().follow(Arc::downgrade(&server), server.events()));
        Ok(Member { server, clients: BTreeSet::new(), has_former_roots: false })
    }

    /// Ends the processes whose clients have all left, but for the one that lists.
    pub fn keep_only(&self, is_attached: impl Fn(&ClientId) -> bool) {
        let State { launches, members, listing, .. } = &mut *self.state.lock();
        launches.retain(|id, _| is_attached(id));
        let is_left = |member: &mut Member| {
            let server = &member.server;
            let lists = listing.as_ref() == Some(&server.launch) && server.roots.get().is_none();
            let is_on_trial = member.clients.is_empty() && Arc::strong_count(server) > 1;
            !lists && !is_on_trial && !member.clients.iter().any(&is_attached)
        };
        members.extract_if(.., is_left).for_each(end);
    }

    pub async fn stop(&self) {
        let members = {
            let mut state = self.state.lock();
            state.is_stopped = true;
            std::mem::take(&mut state.members)
        };
        self.changes.stop();
        join_all(members.iter().map(|member| member.server.stop())).await;
    }

    /// Lets `gateway` answer a question, which was asked under the id `asked`.
    pub fn await_answer(
        &self,
        gateway: Identity,
        asked: (String, bool),
        answers: mpsc::UnboundedSender<Answered>,
    ) -> Arc<Question> {
        let id = (rand::random::<u64>() >> 11).to_string();
        let question = Arc::new(Question { id: id.clone(), asked, answers });
        let questions = &mut self.state.lock().questions;
        questions.retain(|_, question| question.strong_count() > 0);
        questions.insert((gateway, id), Arc::downgrade(&question));
        question
    }

    pub fn answer(&self, gateway: Identity, reply: Reply) -> Result<(), HandlerError> {
        let question = self.state.lock().questions.remove(&(gateway, reply.id));
        let question = question
            .and_then(|question| question.upgrade())
            .ok_or("that question is no longer open")?;
        // Written anew, so that an answer cannot carry a second message.
        let answer = match reply.answer {
            Ok(result) => {
                Ok(serde_json::from_str::<Value>(&result).map_err(HandlerError::new)?.to_string())
            }
            fault => fault,
        };
        let (id, is_roots) = question.asked.clone();
        question.answers.send(Answered { id, is_roots, answer }).ok();
        Ok(())
    }
}

fn end(member: Member) {
    tokio::spawn(async move { member.server.stop().await });
}
