//! The operator's TOML, compiled once into an immutable [`Manifest`].
//!
//! Everything that can be decided without a call is decided here: where each argument goes, which
//! secrets an operation needs, which schema it must meet. Nothing is parsed again per call.

mod headers;
mod load;
mod node;
mod operation;
mod outline;
mod params;
mod path;
mod placement;
mod problem;
mod returns;
mod schema;
mod service;
mod settings;
mod template;

use std::path::PathBuf;
use std::sync::Arc;

pub use headers::Header;
pub use load::{Loaded, load};
pub use operation::{Encoding, Operation};
pub use outline::Outline;
pub use params::{Audit, Param};
pub use path::{Part, Segment};
pub use placement::takes_body;
pub use problem::{Location, Problem, Problems, Severity};
pub use returns::{Fields, Returns};
pub use schema::Schema;
pub use service::{Endpoint, Login, Service};
pub use settings::{Listen, Proxy, Retention, Tls};
pub use template::{Piece, SecretUse, Template, Text};

use crate::model::OperationName;

pub struct Manifest {
    pub listen: Listen,
    pub retention: Retention,
    pub outline: Outline,
    /// Every file that was read for it.
    pub files: Vec<PathBuf>,
    /// For each service, by its `index`, the secrets that any of its operations sends.
    pub secrets_by_service: Vec<Vec<SecretUse>>,
    pub operations: foldhash::HashMap<OperationName, Arc<Operation>>,
}
