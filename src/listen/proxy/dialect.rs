//! A refusal in the shape that the SDK which asked can show. Most lose the message of any other,
//! and Stripe's crashes on it.

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, USER_AGENT};
use memchr::memmem;
use serde_json::json;

use crate::listen::http::{self, Answer};
use crate::model::Refusal;

/// The SDKs that want `error` to be an object announce themselves by one of these.
const NESTING: [&str; 4] =
    ["anthropic-version", "originator", "x-stainless-lang", "x-stripe-client-user-agent"];

#[derive(Clone, Copy)]
pub enum Dialect {
    Ours,
    Nested,
    Google,
    Git,
    Aws,
    Kubernetes,
}

impl Dialect {
    pub fn of(headers: &HeaderMap) -> Self {
        let begins = |name, start: &str| {
            headers.get(name).is_some_and(|value| value.as_bytes().starts_with(start.as_bytes()))
        };
        let names = |part: &str| {
            headers
                .get(USER_AGENT)
                .is_some_and(|it| memmem::find(it.as_bytes(), part.as_bytes()).is_some())
        };
        match () {
            () if NESTING.iter().any(|name| headers.contains_key(*name)) => Self::Nested,
            () if headers.contains_key("x-goog-api-client") => Self::Google,
            // OpenRouter's, which want a number for `code` too.
            () if begins(USER_AGENT, "speakeasy-sdk/") || names("ai-sdk/google") => Self::Google,
            () if names("ai-sdk") => Self::Nested,
            () if begins(USER_AGENT, "git/") => Self::Git,
            () if begins(AUTHORIZATION, "AWS4-") => Self::Aws,
            // Every program that is built on client-go says so.
            () if names(" kubernetes/") => Self::Kubernetes,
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
                // It is OpenAI's word for a budget, and keeps Codex from waiting for the next day.
                let kind = if is_for_long(refusal) { "insufficient_quota" } else { &code };
                body["type"] = json!("error");
                body["error"] = json!({ "type": kind, "code": code, "message": message });
                http::json(&body)
            }
            Self::Google => {
                const RETRY: &str = "type.googleapis.com/google.rpc.RetryInfo";
                let delay =
                    |seconds| json!({ "@type": RETRY, "retryDelay": format!("{seconds}s") });
                let mut body = json!(refusal);
                body["error"] = json!({
                    "code": http::status_of(refusal.code).as_u16(),
                    "status": code,
                    "message": message,
                    "details": Vec::from_iter(refusal.retry_after.map(delay)),
                });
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

/// The SDKs of OpenAI and Anthropic take a wait of over a minute for none, and try again at once.
pub fn is_for_long(refusal: &Refusal) -> bool {
    refusal.retry_after.is_some_and(|seconds| seconds > 60)
}
