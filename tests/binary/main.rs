//! The real binary, driven over real sockets against APIs on loopback.
#![allow(clippy::unwrap_used)]

mod support;

mod agents;
mod audit;
mod cli;
mod connections;
mod docs;
mod egress;
mod filter;
mod http2;
mod manifest;
mod operating;
mod paths;
mod reload;
mod requests;
mod rest;
mod vault;
