//! `POST /scan` and `POST /messages/...`: the built-in operations, with their data alone.

use hyper::body::Incoming;

use super::Asked;
use crate::broker::Refused;
use crate::listen::http::{self, Answer};
use crate::model::BuiltIn;

pub fn at(first: &str, rest: Option<&str>) -> Option<BuiltIn> {
    match (first, rest) {
        ("scan", None | Some("input")) => Some(BuiltIn::ScanInput),
        ("scan", Some("output")) => Some(BuiltIn::ScanOutput),
        ("messages", Some("sign")) => Some(BuiltIn::Sign),
        ("messages", Some("verify")) => Some(BuiltIn::Verify),
        _ => None,
    }
}

impl Asked<'_> {
    pub(super) async fn built_in(&self, which: BuiltIn, body: Incoming) -> Result<Answer, Refused> {
        let (body, _memory) =
            self.read(body, None, self.broker.manifest().listen.max_request).await?;
        let _serving = self.client.serve();
        Ok(http::json_bytes(self.broker.built_in(self.bearer, which, &body).await?.into_bytes()))
    }
}
