//! A credential broker for AI agents: an agent calls a named operation and never sees a key.
//!
//! This crate has the doors, the daemon and the commands. The pipeline is in [`enigmagent_core`].
//! The modules are listed in import order: each uses only those above it.

use enigmagent_core::{
    audit, broker, clock, custody, gate, identity, manifest, model, request, schedule, selftest,
    store, tls,
};
use enigmagent_scan as scan;
use enigmagent_sys as sys;

pub mod operator;

pub mod listen;

pub mod daemon;

pub mod cli;

/// The version of this build.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
