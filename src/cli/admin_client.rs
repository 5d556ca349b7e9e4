//! The operator's requests that need no vault key. The console keeps only this for its lifetime.

use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;

use super::client::Request;
use super::context::{Context, check_server, connect_as_operator};
use super::output::counted;
use crate::audit::Decider;
use crate::broker::{Decided, Decision};
use crate::custody::Listing;
use crate::daemon;
use crate::gate::ApprovalRequest;
use crate::identity::Token;
use crate::model::{AgentName, ApprovalId, OperationName, Refusal};
use crate::operator::{Intervention, Overview, Reply};
use crate::sys::{Layout, process};

#[derive(Debug, thiserror::Error)]
#[error(
    "the daemon has another key than this command was given, as after `vault passwd`; run the command again"
)]
pub struct KeyChanged;

pub struct AdminClient {
    pub layout: Layout,
    /// How long the daemon may take to answer, if it has no API to wait for.
    pub patience: Duration,
    token: Token,
}

impl AdminClient {
    pub fn open(context: &mut Context) -> anyhow::Result<Self> {
        context.require_daemon()?;
        let token = Token::for_operator(&context.key()?);
        context.set_key(None);
        Ok(Self { layout: context.layout.clone(), patience: Duration::MAX, token })
    }

    /// A long one is abridged.
    pub fn approval_requests(&self) -> anyhow::Result<Vec<ApprovalRequest>> {
        self.get("/approvals")
    }

    /// Whole, if it still waits.
    pub fn approval_request(&self, id: ApprovalId) -> anyhow::Result<Option<ApprovalRequest>> {
        self.get(&format!("/approvals/{id}"))
    }

    /// `None` while the vault is locked.
    pub fn overview(&self) -> anyhow::Result<Option<Overview>> {
        self.get("/overview")
    }

    /// What the server behind this operation lists now, or why that is not known.
    pub fn tools(&self, operation: &OperationName) -> anyhow::Result<Result<Listing, Refusal>> {
        self.get(&format!("/tools/{operation}"))
    }

    /// For an approved call by name, it returns once the API has answered.
    pub fn settle(
        &self,
        id: ApprovalId,
        decision: Decision,
        console: bool,
    ) -> anyhow::Result<Decided> {
        let uid = process::uid();
        let behind_sudo = std::env::var("SUDO_USER").ok().filter(|_| uid == 0);
        let by = behind_sudo.unwrap_or_else(|| process::user_name(uid));
        let body = serde_json::to_vec(&(decision, Decider { by, console }))?;
        self.ask(Method::POST, &format!("/approvals/{id}"), body, Duration::MAX)
    }

    pub fn intervene(&self, how: Intervention, agent: &AgentName) -> anyhow::Result<Reply> {
        self.ask(Method::POST, "/interventions", serde_json::to_vec(&(how, agent))?, self.patience)
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.ask(Method::GET, path, Vec::new(), self.patience)
    }

    fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        patience: Duration,
    ) -> anyhow::Result<T> {
        let client = connect_as_operator(&self.layout)?.context("the daemon is not running")?;
        check_server(&client, &self.layout)?;
        let request = Request::new(method, path, self.token.as_str(), body)?;
        let exchange = async { tokio::time::timeout(patience, client.exchange(request)).await };
        let response = daemon::runtime()?.block_on(exchange).map_err(|_| {
            anyhow!("the daemon has not answered for {}", counted(patience.as_secs(), "second"))
        })??;
        ensure!(response.status != StatusCode::UNAUTHORIZED, KeyChanged);
        response.parse()
    }
}
