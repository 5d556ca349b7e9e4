//! The doors, and the server that they stand in. A door only translates to and from HTTP.

mod admin;
mod clients;
mod http;
mod origin;
mod resolve;
mod rest;
mod server;

pub use admin::Admin;
pub use clients::Clients;
pub use resolve::Resolver;
pub use rest::Rest;
pub use server::{Listener, serve};
