//! The real binary, driven over real sockets against APIs on loopback.
#![allow(clippy::unwrap_used)]

mod support;

mod agents;
mod audit;
mod backups;
mod cli;
mod connections;
mod docs;
mod egress;
mod filter;
mod frozen;
mod http2;
mod import;
mod lifetimes;
mod manifest;
mod mirror;
mod operating;
mod paths;
mod project;
mod reload;
mod requests;
mod rest;
mod values;
mod vault;
