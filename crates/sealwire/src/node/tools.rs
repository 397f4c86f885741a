//! A peer's capabilities as tools for a model, for any framework.
//!
//! A description is text that the peer writes into the model's context. So each is scanned, and pinned
//! in this node's log at first use. One that has a finding or has changed is withheld until a person
//! approves it.

mod conditions;
mod naming;
mod pins;
mod tool;

use std::collections::BTreeMap;
use std::future::IntoFuture;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub use pins::Withheld;
pub use tool::{Asked, Paused, Tool, ToolResult};

use crate::model::description::{Described, Discovery};
use crate::model::limits::DESCRIBED_MAX;
use crate::model::options::{CallOptions, ToolOptions};
use crate::{Description, Error, Grant, Pattern, Peer, Result, Task, ToPeer};

/// Something at a peer that a task's grants cover.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Offer {
    /// A capability, or all under a pattern.
    pub pattern: Pattern,
    /// Empty while it is withheld.
    pub description: Description,
    /// What the task's grants ask of a call, in sentences for a model.
    pub conditions: Vec<String>,
    /// The description that waits for a person, if one does.
    pub withheld: Option<Withheld>,
}

/// The tools that a task has at one peer, as they were described when it was asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tools {
    /// In the order of their capabilities.
    pub tools: Vec<Tool>,
    /// Descriptions that wait for a person. Meanwhile a new tool is left out, and one that was in use
    /// says that it is unavailable, and only finishes calls that were begun.
    pub withheld: Vec<Withheld>,
}

/// Asks a peer for its tools when it is awaited.
#[must_use = "nothing is asked until this is awaited"]
pub struct ToolsBuilder {
    task: Task,
    peer: Result<Peer>,
    options: ToolOptions,
}

/// What front ends need of a [`ToolsBuilder`].
pub trait ToolsBuilderExt {
    /// Sets all of its options.
    fn options(self, options: ToolOptions) -> Self;
}

impl ToolsBuilderExt for ToolsBuilder {
    fn options(self, options: ToolOptions) -> Self {
        Self { options, ..self }
    }
}

impl Task {
    /// The capabilities at `peer` that this task's grants cover, as tools. A handler of a whole
    /// pattern gives a tool for each capability that a grant names. The task must have a name.
    pub fn tools(&self, peer: impl ToPeer) -> ToolsBuilder {
        let peer = self.node().resolve(peer);
        ToolsBuilder { task: self.clone(), peer, options: ToolOptions::default() }
    }
}

impl ToolsBuilder {
    /// Takes the peer's descriptions as they are, with no scan or pin.
    pub fn trusted(mut self) -> Self {
        self.options.trusted = true;
        self
    }

    /// Puts this before each tool's name, to tell several peers' tools apart.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.options.prefix = Some(prefix.into());
        self
    }

    /// How long the peer has to describe its tools, and to run each call: five minutes by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// How long a call's approvers have to answer: a day by default.
    pub fn wait_for_approval(mut self, within: Duration) -> Self {
        self.options.wait_for_approval = Some(within);
        self
    }

    /// What [`Task::discover`] lists, with descriptions and conditions.
    pub async fn offers(self) -> Result<Vec<Offer>> {
        let Self { task, peer, options } = self;
        let peer = peer?;
        let asking = CallOptions { timeout: options.timeout, ..CallOptions::default() };
        let describe = Discovery { describe: true };
        let mut all = BTreeMap::<Pattern, (Option<Description>, Vec<Grant>)>::new();
        for (grant, covered) in
            task.ask_each_grant::<Vec<Described>>(&peer, &describe, &asking).await?
        {
            if covered.len() > DESCRIBED_MAX {
                return Err(Error::Invalid(format!(
                    "the peer describes over {DESCRIBED_MAX} capabilities; use a narrower grant"
                )));
            }
            // The peer's word for what a grant covers is not taken.
            let is_covered =
                |it: &Described| conditions::covers(&grant, &peer.identity(), &it.pattern);
            for Described { pattern, about } in covered.into_iter().filter(is_covered) {
                all.entry(pattern).or_insert((about, Vec::new())).1.push(grant.clone());
            }
        }
        let (mut offers, mut are_said) = (Vec::new(), Vec::new());
        for (pattern, (about, grants)) in all {
            are_said.push(about.is_some());
            let (conditions, description) =
                (conditions::of(&grants, &pattern), about.unwrap_or_default());
            offers.push(Offer { pattern, description, conditions, withheld: None });
        }
        match options.trusted {
            true => Ok(offers),
            false => pins::screen(task.node(), peer.identity(), offers, are_said).await,
        }
    }

    async fn build(self) -> Result<Tools> {
        if self.task.0.is_unnamed {
            return Err(Error::Invalid(
                "a tool's call happens once in its task, and a task with no name cannot be found \
                 again after a restart; name the task"
                    .into(),
            ));
        }
        let Self { task, peer, options } = self;
        let peer = peer?;
        let asked = Self { task: task.clone(), peer: Ok(peer.clone()), options: options.clone() };
        let mut offers = asked.offers().await?;
        offers.retain(|it| !it.pattern.is_built_in() && !it.pattern.as_str().ends_with('*'));
        let patterns = Vec::from_iter(offers.iter().map(|offer| offer.pattern.as_str()));
        let names = naming::names(options.prefix.as_deref().unwrap_or_default(), &patterns)?;
        let source = Arc::new(tool::Source { task, peer, options });
        let mut tools = Tools { tools: Vec::new(), withheld: Vec::new() };
        for (name, offer) in names.into_iter().zip(offers) {
            tools.withheld.extend(offer.withheld.clone());
            // A framework needs a tool that was in use, to finish the calls that it has begun.
            if offer.withheld.as_ref().is_none_or(|withheld| withheld.earlier.is_some()) {
                tools.tools.push(Tool::new(source.clone(), name, offer));
            }
        }
        Ok(tools)
    }
}

impl IntoFuture for ToolsBuilder {
    type Output = Result<Tools>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.build())
    }
}

impl Tools {
    /// The one that a model calls `name`.
    pub fn get(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.name() == name)
    }
}
