//! What Sealwire's own command, gateway and Python package need beyond the documented API. It may
//! change in any release, so they pin this crate exactly.

pub use sealwire_log as log;
pub use sealwire_proto as proto;

pub use crate::admin::control;
pub use crate::admin::start::start_or_give_up;
pub use crate::audit::evidence::EvidenceExt;
pub use crate::audit::excerpt::Excerpt;
pub use crate::audit::rows::RowsExt;
pub use crate::audit::source::{SourceExt, Whole};
pub use crate::directory::ext::DirectoryExt;
pub use crate::engine::{check_form, link};
pub use crate::issuer::options::{GrantBuilderExt, begin_grant};
pub use crate::model::error::{concerns_caller, with_traceback};
pub use crate::model::options;
pub use crate::model::options::node::NodeOptions;
pub use crate::model::postgres_url::hide_postgres_urls;
pub use crate::model::refusal::explain_refusal;
pub use crate::model::text;
pub use crate::node::call::{handle::CallHandleExt, replies::RepliesExt, submission::CallExt};
pub use crate::node::explain;
pub use crate::node::handler::HandlerExt;
pub use crate::node::request::{ContextExt, Hold};
pub use crate::node::task::TaskBuilderExt;
pub use crate::node::tools::ToolsBuilderExt;
pub use crate::testing::carrier::{Captured, Carrier, SwarmExt};
use crate::{Directory, NodeBuilder, Result};

/// The relay that the command runs.
#[cfg(feature = "relay")]
pub mod relay {
    pub use crate::model::options::relay::RelayOptions;
    pub use crate::net::relay::direct::fuzzing::read_direct;
    pub use crate::net::relay::frame::{Frame, Hello};
    pub use crate::net::relay::idle::IdleHosts;
    pub use crate::net::relay::server::Relay;
}

/// An auditor's source for a log in any storage.
pub fn local_log(name: &str, storage: log::Storage) -> crate::audit::Local {
    crate::audit::Local::in_storage(name, storage)
}

/// A node with a new key and its log in memory, on the real network and clock.
pub fn node_in_memory() -> NodeBuilder {
    let storage = log::Storage::memory(log::MemoryDisk::default());
    NodeBuilder::new(None, storage)
        .key(crate::Keypair::from_seed(&rand::random()))
        .new_log_if_missing()
}

/// More of [`NodeBuilder`].
pub trait NodeBuilderExt {
    /// What has been set so far.
    fn options(&self) -> NodeOptions;

    /// Replaces all that [`options`](Self::options) gives.
    fn with_options(self, options: NodeOptions) -> Self;

    /// Keeps the log somewhere other than the node's directory.
    fn storage(self, storage: log::Storage) -> Self;

    /// For a program with state of its own, which fails to start beside another node.
    fn alone(self) -> Self;

    /// Its directory, with the key and the database that it was given. `None` for a node in memory.
    fn directory(&self) -> Result<Option<Directory>>;
}

impl NodeBuilderExt for NodeBuilder {
    fn options(&self) -> NodeOptions {
        self.options.clone()
    }

    fn with_options(self, options: NodeOptions) -> Self {
        self.set_options(options)
    }

    fn storage(self, storage: log::Storage) -> Self {
        self.with_storage(storage)
    }

    fn alone(mut self) -> Self {
        self.options.is_alone = true;
        self
    }

    fn directory(&self) -> Result<Option<Directory>> {
        self.given_directory()
    }
}
