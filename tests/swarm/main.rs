//! Whole nodes, driven as their users drive them.

mod audit;
mod calls;
mod counts;
mod crashes;
mod delegation;
mod failures;
mod grants;
mod guarantees;
mod keys;
mod load;
mod monitoring;
mod options;
mod paths;
mod planners;
mod postgres;
mod processes;
mod registers;
mod restores;
mod revocation;
mod room;
mod strangers;
mod streams;
mod support;
mod verdicts;
mod witnesses;
