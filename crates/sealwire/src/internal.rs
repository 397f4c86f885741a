//! What Sealwire's own command, gateway and Python package need beyond the documented API. It may
//! change in any release, so they pin this crate exactly.

pub use sealwire_proto as proto;

pub use crate::admin::control;
pub use crate::model::text;
pub use crate::node::explain;
