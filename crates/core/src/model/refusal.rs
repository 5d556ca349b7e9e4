//! Every way in which a call can be turned down or fail.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What the agent is told in place of a result.
///
/// The message is ours: it never holds a secret, an upstream URL or a library's error text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    #[serde(rename = "error")]
    pub code: Code,
    pub message: Cow<'static, str>,
    /// The request may have reached the API, so repeating it could repeat its effect.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sent: bool,
    /// The API's own status, if one came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The name of the rule or limit behind it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Arc<str>>,
    /// In how many seconds a limit will have room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<u32>,
    /// The API's certificate was not accepted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bad_certificate: bool,
    /// The first argument that it is about.
    #[serde(skip)]
    pub parameter: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidJson,
    InvalidArguments,
    Unauthorized,
    OperationNotAllowed,
    WebsocketNotAllowed,
    DeniedByRule,
    ApprovalDenied,
    AgentSuspended,
    SensitiveArgument,
    InvalidMessage,
    InvalidHost,
    BrowserOriginNotAllowed,
    RawResolveDisabled,
    NoDomainBinding,
    NotFound,
    MethodNotAllowed,
    RequestTimeout,
    IdempotencyConflict,
    ObjectExists,
    RequestTooLarge,
    VaultLocked,
    LimitExceeded,
    DestinationNotAllowed,
    RedirectNotAllowed,
    OperationFailed,
    OperationResponseTooLarge,
    ToolChanged,
    SecretUnavailable,
    DomainMismatch,
    AuditUnavailable,
    VaultUnavailable,
    StateUnavailable,
    BrokerBusy,
    OperationTimeout,
}

impl Code {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }

    pub fn because(self, message: impl Into<Cow<'static, str>>) -> Refusal {
        Refusal {
            code: self,
            message: message.into(),
            sent: false,
            status: None,
            rule: None,
            retry_after: None,
            bad_certificate: false,
            parameter: None,
        }
    }

    /// `does` is the rest of a sentence that begins with the name of a rule or limit.
    pub fn by(self, rule: &Arc<str>, does: &str) -> Refusal {
        Refusal { rule: Some(rule.clone()), ..self.because(format!("`{rule}` {does}")) }
    }
}

impl Refusal {
    pub fn about(self, parameter: &str) -> Self {
        Self { parameter: Some(parameter.into()), ..self }
    }

    pub fn unauthorized() -> Self {
        Code::Unauthorized.because("send a valid token in the header `Authorization: Bearer TOKEN`; a pinned one works only from its user, on the Unix socket")
    }

    pub fn locked() -> Self {
        Code::VaultLocked.because("the vault is locked; the operator can run `enigmagent unlock`")
    }

    pub fn suspended() -> Self {
        Code::AgentSuspended.because("this agent is suspended; only the operator can end that")
    }

    pub fn too_large(limit: usize) -> Self {
        Code::RequestTooLarge.because(format!("the body may have at most {limit} bytes"))
    }
}
