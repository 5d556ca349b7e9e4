//! The operator's TOML, compiled once into an immutable [`Manifest`].
//!
//! Everything that can be decided without a call is decided here: where each argument goes, which
//! secrets an operation needs, which schema it must meet. Nothing is parsed again per call.

mod auth;
mod capture;
mod effect;
mod endpoint;
mod failure;
mod field;
mod headers;
mod inline;
mod labels;
mod load;
mod meter;
mod mirror;
mod node;
mod open;
mod operation;
mod outline;
mod params;
mod passthrough;
mod path;
mod place;
mod placement;
mod policy;
mod problem;
mod program;
mod returns;
mod routes;
mod schema;
mod sdk;
mod service;
mod settings;
mod shape;
mod spelling;
mod store;
mod template;
mod tool;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

pub use auth::{
    Algorithm, Alphabet, AppRole, Auth, Aws, GitHubApp, Google, Hmac, Login, OAuth2, Pattern, Stamp,
};
pub use capture::Capture;
pub use effect::Effect;
pub use endpoint::Endpoint;
pub use failure::{FailureTest, Symptom};
pub use field::{Field, Home};
pub use headers::{Header, RESERVED as RESERVED_HEADERS};
pub use inline::OPAQUE;
pub use labels::{Labels, Target, Vouches};
pub use load::{Loaded, load};
pub use meter::{Meter, Price, Provider, USUAL_CONTEXT, USUAL_MAX_OUTPUT};
pub use mirror::{Mirror, MirrorFormat};
pub use operation::Operation;
pub use outline::Outline;
pub use params::{Audit, Param, Style};
pub use passthrough::{
    GraphqlFields, KEY_HEADERS, OVERRIDE_HEADERS, Passthrough, Paths, Protocol, SHORTEST_KEY,
    Selected, Treatment, is_routine,
};
pub use path::{Part, Segment};
pub use placement::{alike, takes_body};
pub use policy::{
    Amount, Burst, Classifier, Expect, Guard, InternalCall, IsKnown, Limit, LimitTerms, Policy,
    PolicyTest, Risk, Rule, Taint, TestCall, Unit, Verdict,
};
pub use problem::{Location, Problem, Problems, Severity};
pub use returns::{Fields, Returns};
pub use routes::{Route, RouteIndex};
pub use schema::{Schema, intersect};
pub use sdk::Sdk;
pub use service::{Issuer, Service};
pub use settings::{Listen, Proxy, Resolve, Retention, Tls};
pub use shape::Encoding;
pub use spelling::Spelling;
pub use store::Store;
pub use template::{Piece, Role, SecretUse, Template, Text};
pub use tool::{Pin, Tool};

use crate::model::{BuiltIn, Host, OperationName, SecretName};

pub struct Manifest {
    pub listen: Listen,
    /// `None` unless raw resolution is on.
    pub resolve: Option<Resolve>,
    pub retention: Retention,
    pub policy: Policy,
    pub mirror: Option<Mirror>,
    pub outline: Outline,
    /// Every file that was read for it.
    pub files: Vec<PathBuf>,
    pub services: BTreeMap<String, Arc<Service>>,
    pub stores: BTreeMap<String, Arc<Store>>,
    /// For each service and store, by its `index`, the secrets that any of its requests needs.
    pub secrets_by_service: Vec<Vec<SecretUse>>,
    /// The secrets that are captured from each host.
    pub captures: BTreeMap<Host, BTreeSet<SecretName>>,
    /// Each spelling of the passthrough operations of each service, by its name.
    pub passthrough: foldhash::HashMap<String, Vec<Arc<Operation>>>,
    /// The same, by their service's origin.
    pub origins: foldhash::HashMap<String, Vec<Arc<Operation>>>,
    /// For each service, by its name, what stands for a request to one of its storage hosts.
    pub storage: foldhash::HashMap<String, Vec<Arc<Operation>>>,
    pub routes: RouteIndex,
    /// The first spelling of each.
    pub operations: foldhash::HashMap<OperationName, Arc<Operation>>,
}

impl Manifest {
    pub fn operation(&self, name: &str) -> Option<&Operation> {
        self.operations.get(name).map(Arc::as_ref)
    }

    /// Every spelling of these passthrough operations.
    pub fn spellings(&self, operations: &[Arc<Operation>]) -> Vec<Arc<Operation>> {
        let names: BTreeSet<_> = operations.iter().map(|operation| &operation.name).collect();
        let all = self.passthrough.values().flatten();
        all.filter(|spelling| names.contains(&spelling.name)).cloned().collect()
    }

    pub fn operation_names(&self) -> BTreeSet<&str> {
        self.operations.keys().map(OperationName::as_str).collect()
    }

    /// The same with the built-in operations.
    pub fn grantable_names(&self) -> BTreeSet<&str> {
        self.operation_names().into_iter().chain(BuiltIn::ALL.map(BuiltIn::name)).collect()
    }

    pub fn is_captured(&self, name: &SecretName) -> bool {
        self.captures.values().any(|names| names.contains(name))
    }
}
