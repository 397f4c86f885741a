//! Tests that drive the `sealwire` binary.

mod audit;
mod calls;
mod collecting;
mod control;
mod counts;
mod first_use;
mod formats;
mod git;
mod grants;
mod guides;
mod handlers;
mod jobs;
mod logs;
mod monitoring;
mod postgres;
mod processes;
mod restores;
mod retention;
mod revocation;
mod room;
mod scan;
mod shell;
mod support;
mod systems;
mod unreached;
mod upgrade;
