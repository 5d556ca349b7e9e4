//! Readers that turn a request's bytes into facts for rules, approvals and the log. No I/O.

pub mod git;
pub mod graphql;
pub mod prompt;
pub mod usage;
