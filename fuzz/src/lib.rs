//! What the fuzz targets share: a manifest, an agent, and a request as the API would get it.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use enigmagent_core::identity::{Agent, Caller, Granted};
use enigmagent_core::manifest::{Loaded, Manifest};
use enigmagent_core::model::RequestContext;
use enigmagent_core::request::{
    Content, Destination, Draft, PassthroughRequest, Payload, Routes, Wire,
};
use enigmagent_sys::Layout;
use http::header::CONTENT_TYPE;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method};
use serde_json::{Map, Value};

/// Every secret's value. It has characters that each encoding treats differently.
pub const KEY: &str = "sk/9fK2+Qx7 \"mZ\\4&v=p?0aB";

const SERVICE: &str = "[services.api]\nurl = 'https://api.example.com'\n";

pub struct Sent {
    pub operation: String,
    /// What rules, limits and approvals would see.
    pub arguments: Map<String, Value>,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub fn load(text: &str) -> Loaded {
    Loaded::from_text(text, &Layout::home(Path::new("/nonexistent")))
}

/// `operations` are of the service `api`.
pub fn try_manifest(operations: &str) -> Option<Manifest> {
    load(&format!("{SERVICE}{operations}")).manifest
}

pub fn manifest(operations: &str) -> Manifest {
    try_manifest(operations).expect("the target's manifest is valid")
}

fn caller() -> Caller<'static> {
    static WHO: LazyLock<(Arc<Agent>, RequestContext)> =
        LazyLock::new(|| (Agent::of_daemon().into(), RequestContext::local()));
    Caller::standing_in(&WHO.0, &WHO.1)
}

/// `None` if it is refused.
pub fn call(manifest: &Manifest, operation: &str, arguments: &[u8]) -> Option<Sent> {
    let caller = caller();
    let granted = Granted::find(&caller, manifest, operation).ok()?;
    Sent::of(&*Draft::new(granted, arguments, manifest).ok()?)
}

/// A `POST` by passthrough. `None` if it is refused.
pub fn post(manifest: &Manifest, target: &[u8], label: &str, body: &[u8]) -> Option<Sent> {
    let target = PathAndQuery::try_from(target).ok().filter(|_| target.starts_with(b"/"))?;
    let (caller, body) = (caller(), Bytes::copy_from_slice(body));
    let request = PassthroughRequest {
        method: &Method::POST,
        destination: Destination::Service("api"),
        path: target.path(),
        query: target.query().unwrap_or_default(),
        headers: &HeaderMap::from_iter([(CONTENT_TYPE, label.parse().ok()?)]),
        content: if body.is_empty() { Content::None } else { Content::Whole(&body) },
        is_websocket: false,
    };
    let routes = Routes::find(&caller, manifest, &request).ok()?;
    Sent::of(&*routes.draft(&request, manifest).ok()?)
}

impl Sent {
    fn of(draft: &Draft) -> Option<Self> {
        let operation = draft.operation();
        let fill = |wire: &Wire| {
            let filled = wire.filled(|name| {
                let is_checked = operation.secrets.iter().any(|known| known.name == *name);
                assert!(is_checked, "the domain of {name} would not be checked");
                Ok(KEY)
            });
            filled.ok()
        };
        let target = String::from_utf8(fill(draft.target())?).unwrap();
        assert!(target.starts_with('/') && !target.contains([' ', '#', '\r', '\n']), "{target}");
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        Some(Self {
            operation: operation.name.to_string(),
            arguments: draft.arguments(),
            path: path.to_owned(),
            query: query.to_owned(),
            headers: draft.headers().iter().cloned().collect(),
            body: match draft.body() {
                Payload::Built(wire) => fill(wire)?,
                Payload::Given(bytes) => bytes.to_vec(),
                Payload::Streamed => unreachable!("the body had arrived"),
            },
        })
    }

    /// The decoded segments. None would be a step up to a server that decodes before it splits.
    pub fn segments(&self) -> Vec<String> {
        let decode = |raw| percent_encoding::percent_decode_str(raw).decode_utf8().unwrap().into();
        let segments: Vec<String> = self.path.split('/').skip(1).map(decode).collect();
        let mut pieces = segments.iter().flat_map(|segment| segment.split(['/', '\\', ';']));
        assert!(pieces.all(|piece| piece != "." && piece != ".."), "{}", self.path);
        segments
    }
}

pub fn pairs(form: &[u8]) -> Vec<(String, String)> {
    form_urlencoded::parse(form).into_owned().collect()
}

/// What a server could take for the field `name`, if it ignores letter case, spaces and brackets.
pub fn values_of<'a>(name: &str, fields: &'a [(String, String)]) -> Vec<&'a str> {
    let is_meant = |key: &str| key.split('[').next().unwrap().trim().eq_ignore_ascii_case(name);
    fields.iter().filter(|(key, _)| is_meant(key)).map(|(_, value)| &**value).collect()
}

/// An operation with a checked amount and a fixed currency, for `assert_checked`.
pub fn payment(encoding: &str) -> Manifest {
    manifest(&format!(
        "[operations.pay]
        service = 'api'
        request = 'POST /pay'
        passthrough = true
        encoding = '{encoding}'
        forward_query = ['expand']
        params.amount = {{ type = 'integer', minimum = 1, maximum = 100 }}
        body.currency = 'eur'"
    ))
}

/// Among all that the API could read, there is the one amount that was checked, and one currency.
pub fn assert_checked(sent: &Sent, fields: &[(String, String)]) {
    let amount = sent.arguments["amount"].as_f64().unwrap();
    assert!((1.0..=100.0).contains(&amount));
    let read: Vec<_> = values_of("amount", fields).iter().map(|text| text.parse()).collect();
    assert_eq!(read, [Ok(amount)]);
    assert_eq!(values_of("currency", fields), ["eur"]);
    assert_eq!(values_of("_method", fields), [""; 0]);
}

/// Every key and string of a document, decoded.
pub fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(all) => {
            all.keys().map(String::as_str).chain(all.values().flat_map(strings)).collect()
        }
        _ => Vec::new(),
    }
}
