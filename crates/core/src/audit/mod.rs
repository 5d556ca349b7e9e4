//! The audit log: a closed set of events, written as JSON lines under a keyed hash chain.

mod action;
mod backwards;
mod chain;
mod checkpoint;
mod digests;
mod event;
mod files;
mod foreign;
mod history;
mod log;
mod record;
mod recorded;
mod retention;
mod search;
mod segment;
mod story;
mod tail;
mod throttle;
mod verify;
mod writer;

pub use action::{Action, Decider};
pub use chain::Head;
pub use digests::{Digest, Digests, Shown};
pub use event::{Alarm, CallFacts, Event, RefusalDetails, Who};
pub use foreign::{make_room, set_aside_if_foreign};
pub use history::{History, last_written};
pub use log::{AuditError, Log};
pub use record::Record;
pub use recorded::{Auditable, Receipt, Recorded};
pub use search::{Query, Search};
pub use story::{Ending, Heading, Story};
pub use tail::Tail;
pub use throttle::{Source, Throttle};
pub use verify::{Broken, Verified, verify};
