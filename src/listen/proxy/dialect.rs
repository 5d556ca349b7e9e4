//! A refusal in the shape that the SDK which asked can show. Most lose the message of any other,
//! and Stripe's crashes on it.

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, USER_AGENT};
use memchr::memmem;
use serde_json::json;

use crate::listen::http::{self, Answer};
use crate::model::Refusal;

/// The SDKs that want `error` to be an object announce themselves by one of these.
const NESTING: [&str; 3] = ["x-stainless-lang", "x-stripe-client-user-agent", "x-goog-api-client"];

#[derive(Clone, Copy)]
pub enum Dialect {
    Ours,
    Nested,
    Git,
    Aws,
    Kubernetes,
}

impl Dialect {
    pub fn of(headers: &HeaderMap) -> Self {
        let begins = |name, start: &str| {
            headers.get(name).is_some_and(|value| value.as_bytes().starts_with(start.as_bytes()))
        };
        match () {
            () if NESTING.iter().any(|name| headers.contains_key(*name)) => Self::Nested,
            () if begins(USER_AGENT, "git/") => Self::Git,
            () if begins(AUTHORIZATION, "AWS4-") => Self::Aws,
            // Every program that is built on client-go says so.
            () if headers
                .get(USER_AGENT)
                .is_some_and(|it| memmem::find(it.as_bytes(), b" kubernetes/").is_some()) =>
            {
                Self::Kubernetes
            }
            () => Self::Ours,
        }
    }

    /// A body and its label.
    pub fn tell(self, refusal: &Refusal) -> Answer {
        let (code, message) = (refusal.code.name(), &refusal.message);
        match self {
            Self::Ours => http::json(refusal),
            Self::Nested => {
                let mut body = json!(refusal);
                body["error"] = json!({ "type": code, "code": code, "message": message });
                http::json(&body)
            }
            Self::Kubernetes => http::json(&json!({
                "kind": "Status",
                "apiVersion": "v1",
                "status": "Failure",
                "code": http::status_of(refusal.code).as_u16(),
                "message": format!("enigmagent: {code}: {message}"),
            })),
            Self::Git => {
                http::labelled("text/plain", format!("enigmagent: {code}: {message}\n").into())
            }
            Self::Aws => {
                let message =
                    message.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                http::labelled(
                    "application/xml",
                    format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>")
                        .into(),
                )
            }
        }
    }
}
