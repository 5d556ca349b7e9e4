//! The real binary, driven over real sockets against APIs on loopback.
#![allow(clippy::unwrap_used)]

mod support;

mod abuse;
mod agents;
mod audit;
mod backups;
mod cli;
mod composed;
mod connect;
mod connections;
mod console;
mod credentials;
mod docs;
mod doors;
mod egress;
mod filter;
mod frozen;
mod guards;
mod http2;
mod idempotency;
mod import;
mod lifetimes;
mod manifest;
mod mcp;
mod messages;
mod mirror;
mod oauth;
mod openapi;
mod operating;
mod paths;
mod policy;
mod project;
mod reload;
mod remote;
mod remote_cli;
mod requests;
mod rest;
mod run;
mod scan;
mod selftest;
mod stores;
mod streams;
mod tokens;
mod values;
mod vault;
