//! The answer to a batch request of git LFS. It names a URL for each object, and may give headers
//! with credentials for it. The agent gets the URLs and none of those headers.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tickets::LIFETIME;
use crate::model::{Code, Refusal};

/// All the headers of one action. Real ones take a few hundred bytes.
const LONGEST_HEADERS: usize = 8 << 10;

/// Only the fields that are named here reach the agent.
#[derive(Serialize, Deserialize)]
pub struct Batch {
    #[serde(skip_serializing_if = "Option::is_none")]
    transfer: Option<String>,
    objects: Vec<Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hash_algo: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Object {
    oid: String,
    size: i64,
    /// Tells the client to look for no credentials of its own.
    #[serde(skip_deserializing, default = "yes")]
    authenticated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    actions: Option<BTreeMap<Kind, Action>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Download,
    Upload,
    Verify,
}

#[derive(Serialize, Deserialize)]
pub struct Action {
    pub href: String,
    #[serde(skip_serializing)]
    header: Option<BTreeMap<String, String>>,
    /// The client asks again once this is over.
    #[serde(skip_deserializing, default = "lifetime")]
    expires_in: u64,
}

impl Batch {
    pub fn parse(body: &[u8]) -> Result<Self, Refusal> {
        serde_json::from_slice(body)
            .map_err(|_| Code::OperationFailed.because("the API's answer is no git LFS batch"))
    }

    /// Each with the method that the client will use.
    pub fn actions(&self) -> impl Iterator<Item = (Method, &Action)> {
        let all = self.objects.iter().flat_map(|object| object.actions.iter().flatten());
        all.map(|(kind, action)| match kind {
            Kind::Download => (Method::GET, action),
            Kind::Upload => (Method::PUT, action),
            Kind::Verify => (Method::POST, action),
        })
    }

    pub fn keep_downloads(&mut self) {
        let all = self.objects.iter_mut().filter_map(|object| object.actions.as_mut());
        all.for_each(|actions| actions.retain(|kind, _| *kind == Kind::Download));
    }

    pub fn for_agent(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a batch is plain data")
    }
}

impl Action {
    /// Those whose value `may_leave`, but for the ones that frame a request.
    pub fn headers(&self, may_leave: impl Fn(&str) -> bool) -> HeaderMap {
        const FRAMING: [&str; 5] =
            ["connection", "content-length", "expect", "host", "transfer-encoding"];
        let mut size = 0;
        let header = |(name, value): (&String, &String)| {
            size += name.len() + value.len();
            let name =
                HeaderName::try_from(name).ok().filter(|it| !FRAMING.contains(&it.as_str()))?;
            let value = HeaderValue::try_from(value).ok().filter(|_| may_leave(value))?;
            (size <= LONGEST_HEADERS).then_some((name, value))
        };
        self.header.iter().flatten().filter_map(header).collect()
    }
}

fn yes() -> bool {
    true
}

fn lifetime() -> u64 {
    LIFETIME.as_secs()
}
