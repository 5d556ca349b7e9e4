//! The core of enigmagent: all that decides a call, makes it and records it.
//!
//! Start at [`broker`], which holds the pipeline that every call goes through. The modules are
//! listed in import order: each uses only those above it.

use enigmagent_scan as scan;
use enigmagent_sys as sys;

pub mod clock;

pub mod model;

pub mod schedule;

pub mod tls;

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

/// A property test then tries the same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
