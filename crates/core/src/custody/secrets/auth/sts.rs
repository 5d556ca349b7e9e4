//! Temporary AWS keys, from STS's `AssumeRole`.

use std::time::SystemTime;

use http::header::ACCEPT;
use jiff::Timestamp;

use super::Issued;
use super::issuer::{self, Asking};
use super::sigv4::{self, Keys, Scope};
use crate::custody::Secret;
use crate::custody::egress::Outgoing;
use crate::manifest::{Aws, Encoding};
use crate::model::Refusal;

/// Any other is the server's own text, and is not repeated.
const ERRORS: [&str; 8] = [
    "AccessDenied",
    "ExpiredToken",
    "InvalidClientTokenId",
    "InvalidParameterValue",
    "MalformedPolicyDocument",
    "RegionDisabledException",
    "SignatureDoesNotMatch",
    "ValidationError",
];

pub async fn assume_role(
    asking: Asking<'_>,
    aws: &Aws,
    since: SystemTime,
) -> Result<Issued, Refusal> {
    let keys = Keys::of_operator(aws, asking.credentials)?;
    let sign = |outgoing: &mut Outgoing| {
        // Or AWS would answer in JSON, which the servers that imitate it do not.
        outgoing.headers.remove(ACCEPT);
        let scope = Scope { service: "sts", is_s3: false, ..Scope::of(aws, Timestamp::now()) };
        sigv4::sign(outgoing, &asking.issuer.service.endpoint, &keys, &scope).map(drop)
    };
    let body = (Encoding::Form, aws.assume_role.clone());
    let answer = asking.post(&asking.issuer.path, body, sign).await?;
    let xml = str::from_utf8(&answer.bytes).unwrap_or_default();
    if !answer.status.is_success() {
        let known = ERRORS.into_iter().find(|known| element(xml, "Code") == Some(known));
        return Err(answer.refusal(known, "the operator should check the keys and the role"));
    }
    let token = |name| issuer::token(element(xml, name));
    let value = token("SessionToken")?;
    let mut more = vec![token("AccessKeyId")?, token("SecretAccessKey")?];
    more.extend(sigv4::as_s3_repeats(aws, value.expose()).map(|text| Secret::new(&text).into()));
    Ok(Issued { value, more, term: issuer::until(since, element(xml, "Expiration"))? })
}

/// The text of the first such element. Keys and times have nothing that XML escapes, so text with
/// an entity in it counts as none.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (text, _) = xml.split_once(&format!("<{name}>"))?.1.split_once('<')?;
    Some(text.trim()).filter(|text| !text.contains('&'))
}
