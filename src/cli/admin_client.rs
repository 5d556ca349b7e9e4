//! The operator's requests that need no vault key. The console keeps only this for its lifetime.

use anyhow::Context as _;
use http::Method;
use serde::de::DeserializeOwned;

use super::client::Request;
use super::context::{Context, check_server, connect_as_operator};
use crate::broker::{Decided, Decision};
use crate::custody::Listing;
use crate::gate::ApprovalRequest;
use crate::identity::Token;
use crate::model::{ApprovalId, OperationName, Refusal};
use crate::operator::Overview;
use crate::sys::Layout;

pub struct AdminClient {
    pub layout: Layout,
    token: Token,
}

impl AdminClient {
    pub fn open(context: &mut Context) -> anyhow::Result<Self> {
        context.require_daemon()?;
        let token = Token::for_operator(&context.key()?);
        context.set_key(None);
        Ok(Self { layout: context.layout.clone(), token })
    }

    /// A long one is abridged.
    pub fn approval_requests(&self) -> anyhow::Result<Vec<ApprovalRequest>> {
        self.ask(Method::GET, "/approvals", Vec::new())
    }

    /// Whole, if it still waits.
    pub fn approval_request(&self, id: ApprovalId) -> anyhow::Result<Option<ApprovalRequest>> {
        self.ask(Method::GET, &format!("/approvals/{id}"), Vec::new())
    }

    /// `None` while the vault is locked.
    pub fn overview(&self) -> anyhow::Result<Option<Overview>> {
        self.ask(Method::GET, "/overview", Vec::new())
    }

    /// What the server behind this operation lists now, or why that is not known.
    pub fn tools(&self, operation: &OperationName) -> anyhow::Result<Result<Listing, Refusal>> {
        self.ask(Method::GET, &format!("/tools/{operation}"), Vec::new())
    }

    /// Says what came of it. It is an error if an approved call could not be made.
    pub fn settle(&self, id: ApprovalId, decision: &Decision) -> anyhow::Result<String> {
        Ok(
            match self.ask(
                Method::POST,
                &format!("/approvals/{id}"),
                serde_json::to_vec(decision)?,
            )? {
                Decided::Denied => format!("Denied {id}. Nothing was sent."),
                Decided::Released => {
                    format!("Approved {id}. The request that was waiting goes on.")
                }
                Decided::Answered { status: Some(status), .. } => {
                    format!("Approved {id}. The API answered {status}.")
                }
                Decided::Answered { ok, .. } => format!(
                    "Approved {id}. The API reported {}.",
                    if ok { "success" } else { "failure" }
                ),
                Decided::Failed(refusal) => {
                    let fate = if refusal.sent {
                        "failed, and may have reached the API"
                    } else {
                        "was not sent"
                    };
                    anyhow::bail!("{id} was approved, but {fate}: {}", refusal.message)
                }
            },
        )
    }

    fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<T> {
        let client = connect_as_operator(&self.layout)?.context("the daemon is not running")?;
        check_server(&client, &self.layout)?;
        client.request(Request::new(method, path, self.token.as_str(), body)?)?.parse()
    }
}
