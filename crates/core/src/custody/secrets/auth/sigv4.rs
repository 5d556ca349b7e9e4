//! AWS Signature Version 4.

use std::collections::BTreeMap;

use aws_lc_rs::{digest, hmac};
use http::header::AUTHORIZATION;
use jiff::Timestamp;
use percent_encoding::{percent_decode_str, percent_encode};

use super::Issued;
use crate::custody::egress::Outgoing;
use crate::custody::secrets::credentials::{Credentials, sensitive};
use crate::manifest::{Aws, Endpoint};
use crate::model::{Code, Refusal, aws_chunked};
use crate::request::RESERVED;

const PAYLOAD: &str = "x-amz-content-sha256";
const SESSION_TOKEN: &str = "x-amz-security-token";
/// Chunks that carry no signatures of their own, and then a checksum.
const CHUNKED: &str = "STREAMING-UNSIGNED-PAYLOAD-TRAILER";

pub struct Keys {
    id: String,
    secret: String,
    session_token: Option<String>,
}

pub struct Scope<'a> {
    pub time: Timestamp,
    pub region: &'a str,
    pub service: &'a str,
    pub is_s3: bool,
}

impl Keys {
    pub fn of_operator(aws: &Aws, credentials: Credentials) -> Result<Self, Refusal> {
        let session_token = aws.session_token.as_ref().map(|text| credentials.render(text));
        Ok(Self {
            id: credentials.render(&aws.access_key_id)?,
            secret: credentials.render(&aws.secret_access_key)?,
            session_token: session_token.transpose()?,
        })
    }

    pub fn of_role(token: &Issued) -> Option<Self> {
        let [id, secret] = token.more.first_chunk()?.each_ref().map(|part| part.expose().into());
        Some(Self { id, secret, session_token: Some(token.value.expose().into()) })
    }
}

impl<'a> Scope<'a> {
    pub fn of(aws: &'a Aws, time: Timestamp) -> Self {
        Self { time, region: &aws.region, service: &aws.service, is_s3: aws.is_s3() }
    }
}

/// Signs the request, and returns the signature.
pub fn sign(
    outgoing: &mut Outgoing,
    to: &Endpoint,
    keys: &Keys,
    scope: &Scope,
) -> Result<String, Refusal> {
    let target = Target::of(outgoing.target.path(), outgoing.target.query(), scope.is_s3);
    outgoing.target = target.sent.parse().map_err(|_| {
        Code::RequestTooLarge.because("once encoded, the path and query are too long")
    })?;
    let (time, payload) =
        (scope.time.strftime("%Y%m%dT%H%M%SZ").to_string(), payload(outgoing, scope)?);
    let headers = &mut outgoing.headers;
    // OpenSearch Serverless and Glacier refuse a request without it.
    let states_payload =
        scope.is_s3 || matches!(scope.service, "aoss" | "glacier") || headers.contains_key(PAYLOAD);
    for (name, value) in [
        ("x-amz-date", Some(&time)),
        (PAYLOAD, states_payload.then_some(&payload)),
        (SESSION_TOKEN, keys.session_token.as_ref()),
    ] {
        match value {
            Some(value) => headers.insert(name, sensitive(value.clone())?),
            None => headers.remove(name),
        };
    }

    // Those that AWS insists on, and none that a proxy might change.
    let mut signed = BTreeMap::from([("host", vec![to.authority.as_str().as_bytes().to_vec()])]);
    for (name, value) in headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())) {
        if name.starts_with("x-amz-") || matches!(name, "content-type" | "content-md5" | "range") {
            let words = value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            signed.entry(name).or_default().push(words.collect::<Vec<_>>().join(&b' '));
        }
    }
    let names = signed.keys().copied().collect::<Vec<_>>().join(";");
    let mut canonical =
        format!("{}\n{}\n{}\n", outgoing.method, target.path, target.query).into_bytes();
    for (name, values) in &signed {
        canonical.extend([name.as_bytes(), b":", &values.join(&b','), b"\n"].concat());
    }
    canonical.extend(format!("\n{names}\n{payload}").bytes());

    let steps = [&time[..8], scope.region, scope.service, "aws4_request"];
    let within = steps.join("/");
    let message = format!("AWS4-HMAC-SHA256\n{time}\n{within}\n{}", sha256(&canonical));
    let first = format!("AWS4{}", keys.secret).into_bytes();
    let signature = const_hex::encode(steps.iter().chain([&&*message]).fold(first, |key, step| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), step.as_bytes()).as_ref().to_vec()
    }));
    let authorization = format!(
        "AWS4-HMAC-SHA256 Credential={}/{within}, SignedHeaders={names}, Signature={signature}",
        keys.id
    );
    headers.insert(AUTHORIZATION, sensitive(authorization)?);
    Ok(signature)
}

/// When S3 turns a signature down it repeats what was signed, the session token included, as
/// bytes in hex with spaces between them. The scrubber does not look for that by itself.
pub fn as_s3_repeats(aws: &Aws, session_token: &str) -> Option<String> {
    let bytes = session_token.bytes().map(|byte| const_hex::encode([byte]));
    aws.is_s3().then(|| bytes.collect::<Vec<_>>().join(" "))
}

pub fn sha256(bytes: &[u8]) -> String {
    const_hex::encode(digest::digest(&digest::SHA256, bytes))
}

/// What stands for the body in the signature. An upload to S3 keeps its SDK's digest or
/// checksum, which S3 verifies, so nothing has to be held in memory.
fn payload(outgoing: &Outgoing, scope: &Scope) -> Result<String, Refusal> {
    let stated = outgoing.headers.get(PAYLOAD).and_then(|value| value.to_str().ok()).unwrap_or("");
    let is_chunked = aws_chunked::is_named(&outgoing.headers);
    let is_digest = stated.len() == 64 && stated.bytes().all(|byte| byte.is_ascii_hexdigit());
    match outgoing.whole_body() {
        _ if scope.is_s3 && is_chunked && stated == CHUNKED => Ok(CHUNKED.to_owned()),
        // Signed as it is, the framing would be stored as part of the object.
        _ if is_chunked || stated.starts_with("STREAMING-") => Err(Code::InvalidArguments.because(
            "chunks with signatures of their own cannot be signed anew; turn off the SDK's chunked encoding or payload signing",
        )),
        _ if scope.is_s3 && is_digest => Ok(stated.to_owned()),
        Some(body) => Ok(sha256(&body)),
        None if scope.is_s3 => Ok("UNSIGNED-PAYLOAD".to_owned()),
        None => Err(super::unread_body()),
    }
}

/// A path and query, as they are sent and as they are signed.
struct Target {
    /// Spelled the one way that every server canonicalizes alike.
    sent: String,
    path: String,
    query: String,
}

impl Target {
    fn of(path: &str, query: Option<&str>, is_s3: bool) -> Self {
        let encode = |bytes: &[u8]| percent_encode(bytes, RESERVED).to_string();
        let respell = |text: &str| encode(&percent_decode_str(text).collect::<Vec<_>>());
        let segments: Vec<String> = path.split('/').map(respell).collect();
        let mut sent = segments.join("/");
        let path = if is_s3 {
            // S3 signs the key, in which a slash is a slash however it was written.
            sent.replace("%2F", "/")
        } else {
            // The others drop empty segments, and encode what was sent once more.
            let ends = [0, segments.len() - 1];
            let kept =
                segments.iter().enumerate().filter(|(at, s)| !s.is_empty() || ends.contains(at));
            kept.map(|(_, segment)| encode(segment.as_bytes())).collect::<Vec<_>>().join("/")
        };

        let mut pairs = Vec::new();
        for pair in query.unwrap_or("").split('&').filter(|pair| !pair.is_empty()) {
            let parts: Vec<String> = pair.replace('+', " ").splitn(2, '=').map(respell).collect();
            sent.extend([if pairs.is_empty() { "?" } else { "&" }, &parts.join("=")]);
            pairs.push([parts[0].clone(), parts.get(1).cloned().unwrap_or_default()]);
        }
        pairs.sort();
        let query = pairs.iter().map(|pair| pair.join("=")).collect::<Vec<_>>().join("&");
        Self { sent, path, query }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Or a request could be checked as one thing and signed as another.
        #[test]
        fn respelling_changes_neither_segments_nor_pairs(
            path in "(/([a:@+;é]|%2[fF05]|%3A|%){0,4}){1,4}",
            query in "([ab+;=&é]|%2[6bB05]|%3D|%){0,12}",
        ) {
            let segments = |path: &str| -> Vec<Vec<u8>> {
                path.split('/').map(|segment| percent_decode_str(segment).collect()).collect()
            };
            let pairs = |query: &str| -> Vec<_> {
                form_urlencoded::parse(query.as_bytes()).into_owned().collect()
            };
            let sent = Target::of(&path, Some(&query), true).sent;
            let (new_path, new_query) = sent.split_once('?').unwrap_or((&sent, ""));
            prop_assert_eq!(segments(new_path), segments(&path));
            prop_assert_eq!(pairs(new_query), pairs(&query));
        }
    }
}
