//! The only code that can read a [`Secret`](secret::Secret): it stores one, makes a credential of
//! it, or indexes it for a search. The rest of custody gets finished requests and scrubbers.

pub mod auth;
pub mod catalog;
pub mod credentials;
pub mod deposit;
pub mod disclose;
pub mod minted;
mod outside;
pub mod renewals;
pub mod secret;
pub mod upstream;
pub mod upstreams;
pub mod vault;
