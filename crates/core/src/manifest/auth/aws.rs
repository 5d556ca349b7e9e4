//! `auth.type = "aws"`: Signature Version 4, with the operator's keys or with a role's.

use super::reader::{Reader, plain, word};
use crate::manifest::Text;
use crate::manifest::node::{Node, Table};

pub struct Aws {
    pub access_key_id: Text,
    pub secret_access_key: Text,
    pub session_token: Option<Text>,
    pub region: String,
    pub service: String,
    /// The form that asks STS for a role's keys, if the service has an issuer.
    pub assume_role: String,
}

const OWN: [&str; 7] = [
    "type",
    "access_key_id",
    "secret_access_key",
    "session_token",
    "region",
    "service",
    "role_arn",
];
const OF_ROLE: [&str; 5] = ["sts_url", "session_name", "external_id", "duration", "policy"];

impl Aws {
    pub(super) fn read<'a>(node: &Node<'a>, reader: &mut Reader<'a>) -> Option<Self> {
        let table = node.table(&[&OWN[..], &OF_ROLE].concat())?;
        let region = table.require("region", "\"us-east-1\"").and_then(|node| word(&node));
        let service = table.require("service", "\"s3\"").and_then(|node| word(&node));
        let [id, secret] =
            ["access_key_id", "secret_access_key"].map(|key| table.require(key, "\"{{NAME}}\""));
        let (id, secret) =
            (id.and_then(|node| reader.text(&node)), secret.and_then(|node| reader.secret(&node)));
        let session_token = table.read("session_token", |node| reader.secret(node));
        let region = region?.to_ascii_lowercase();
        if table.get("role_arn").is_some() {
            let china = if region.starts_with("cn-") { ".cn" } else { "" };
            let usual = format!("https://sts.{region}.amazonaws.com{china}");
            reader.issuer(&table, "sts_url", Some(&usual), "").or_else(|| {
                node.fail("there is no address for STS", "check `region` and `sts_url`")
            });
        } else {
            for node in OF_ROLE.iter().filter_map(|key| table.get(key)) {
                node.error(format!("`{}` is for a role", node.key), "add `role_arn`, or remove it");
            }
        }
        Some(Self {
            assume_role: assume_role(&table),
            access_key_id: id?,
            secret_access_key: secret?,
            session_token,
            region,
            service: service?.to_ascii_lowercase(),
        })
    }

    /// S3 signs a path its own way, and lets a body go unsigned.
    pub fn is_s3(&self) -> bool {
        matches!(&*self.service, "s3" | "s3-outposts" | "s3-object-lambda")
    }
}

fn assume_role(table: &Table) -> String {
    let seconds = table.read("duration", |node| match node.duration()?.as_secs() {
        seconds @ 900..=43_200 => Some(seconds.to_string()),
        _ => node.fail("STS takes a `duration` from 15m to 12h", "for example: \"1h\""),
    });
    let policy = table.read("policy", |node| match node.value.as_str() {
        Some(text) => Some(text.to_owned()),
        None => node.json().map(|policy| policy.to_string()),
    });
    let name = table.read("session_name", plain).unwrap_or_else(|| "enigmagent".to_owned());
    let pairs = [
        ("Action", Some("AssumeRole".to_owned())),
        ("Version", Some("2011-06-15".to_owned())),
        ("RoleArn", table.read("role_arn", plain)),
        ("RoleSessionName", Some(name)),
        ("ExternalId", table.read("external_id", plain)),
        ("DurationSeconds", seconds),
        ("Policy", policy),
    ];
    let given = pairs.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
}

/// An object's framing, checksums and metadata. None of them selects an action.
pub(super) fn describes_object(header: &str) -> bool {
    match header.strip_prefix("x-amz-") {
        Some("content-sha256" | "decoded-content-length" | "trailer") => true,
        Some("sdk-checksum-algorithm") => true,
        // It asks for the stored object's checksum, which a scrubbed one would fail.
        Some("checksum-mode") | None => false,
        // With `snowball-auto-extract`, MinIO would unpack an archive all over the bucket.
        Some(name) => {
            name.starts_with("checksum-") || name.starts_with("meta-") && !name.contains("snowball")
        }
    }
}
