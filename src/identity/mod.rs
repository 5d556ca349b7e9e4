//! Who is calling, and what they were granted.

mod agent;
mod grant;
mod roster;
mod token;

pub use agent::{Agent, DepositGrant, Pass};
pub use grant::{Grant, Granted};
pub use roster::{Bearer, Caller, Roster};
pub use token::{Token, TokenDigest};
