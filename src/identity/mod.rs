//! Who is calling, and what they were granted.

mod agent;
mod caller;
mod children;
mod delegation;
mod grant;
mod roster;
mod token;

pub use agent::{Agent, DepositGrant, Loan, Pass};
pub use caller::{Asker, Caller};
pub use children::{Child, Children};
pub use delegation::Wish;
pub use grant::{Grant, Granted};
pub use roster::{Bearer, Roster};
pub use token::{Token, TokenDigest};
