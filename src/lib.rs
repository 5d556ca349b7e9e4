//! A credential broker for AI agents: an agent calls a named operation and never sees a key.
//!
//! Start at [`broker`], which holds the pipeline that every call goes through. The modules are
//! listed in import order: each uses only those above it.

pub mod sys;

pub mod clock;

pub mod model;

pub mod scan;

pub mod store;

pub mod manifest;

pub mod audit;

pub mod identity;

pub mod request;

pub mod gate;

pub mod custody;

pub mod selftest;

pub mod metrics;

pub mod broker;

pub mod operator;

pub mod listen;

pub mod daemon;

pub mod cli;

/// The version of this build.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
