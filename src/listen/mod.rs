//! The doors, and the server that they stand in. A door only translates to and from HTTP.

mod admin;
mod authenticated;
mod clients;
mod confinement;
mod described;
mod hangup;
mod http;
pub mod mcp;
mod origin;
mod portable;
mod proxy;
mod resolve;
mod rest;
mod server;

pub use admin::Admin;
pub use clients::Clients;
pub use confinement::{ConfineRequest, JSON_LINES};
pub use described::{AGENT, Described, EDITION};
pub use proxy::proxy_token;
pub use resolve::Resolver;
pub use rest::Rest;
pub use server::{Listener, serve};
