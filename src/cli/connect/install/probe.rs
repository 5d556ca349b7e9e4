//! Trying one harmless read. It takes no short cut: it is an agent's call, and is audited as one.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, bail};
use enigmagent_import::convert::brief;
use http::Method;
use serde_json::Value;

use crate::cli::client::Response;
use crate::cli::connect::Network;
use crate::cli::context::{Access, Context, unexpected};
use crate::cli::link::Link;
use crate::cli::output::say;
use crate::daemon::{self, Daemon};
use crate::identity::{Grant, Token};
use crate::manifest::Manifest;
use crate::model::{AgentName, OperationName, Refusal};
use crate::operator::{AgentInfo, Change, Command, Grants, Reply, Terms};
use crate::sys::{self, Layout, process};

/// Bounds the token's life if this command is killed before it can remove the agent.
const LIFETIME: Duration = Duration::from_secs(120);
const AGENT_PREFIX: &str = "connect-";

pub fn run(probe: &OperationName, manifest: Manifest, context: &mut Context) -> anyhow::Result<()> {
    let is_running = context.daemon()?.is_some();
    if let Some(reason) = obstacle(is_running, context)? {
        say!("Did not try {probe}, because {reason}.");
        return Ok(());
    }
    let name: AgentName =
        format!("{AGENT_PREFIX}{}", const_hex::encode(sys::random::<4>())).parse()?;
    let token = add_agent(&name, probe, context)?;
    let response = if is_running {
        call(&context.layout.agent_socket(), &token, probe)
    } else {
        call_own_daemon(manifest, token, probe.clone(), context)
    };
    context.order(Command::Change(Change::RemoveAgent { name }))?;

    let response = response?;
    let refusal = serde_json::from_slice::<Refusal>(&response.body).ok();
    if let Some((refusal, advice)) =
        refusal.as_ref().and_then(|it| Some((it, Network::advice(it)?)))
    {
        bail!("{}. {advice}", refusal.message);
    }
    let answer: Value = response.parse()?;
    let status = answer.get("status").map(|status| format!(" {status}")).unwrap_or_default();
    let data = answer.get("data").map(|data| format!(": {}", brief(&data.to_string())));
    let outcome = format!("the API answered{status}{}", data.unwrap_or_default());
    if matches!(answer["status"].as_u64(), Some(401 | 403)) {
        bail!("{outcome}. To enter another key, run this again with --replace-secret");
    } else if !is_success(&answer) {
        bail!(outcome);
    }
    say!("Tried {probe}, and {outcome}");
    Ok(())
}

/// Removes the agents that killed commands made for this probe.
pub fn remove_abandoned_agents(probe: &OperationName, context: &mut Context) -> anyhow::Result<()> {
    let Reply::Agents(agents) = context.order(Command::ListAgents)? else {
        return Err(unexpected());
    };
    let is_abandoned = |agent: &AgentInfo| {
        let lifetime = agent.expires.map(|end| end.duration_since(agent.issued).unsigned_abs());
        agent.name.as_str().starts_with(AGENT_PREFIX)
            && agent.allow.patterns() == [probe.as_str()]
            && lifetime == Some(LIFETIME)
    };
    for AgentInfo { name, .. } in agents.into_iter().filter(is_abandoned) {
        context.order(Command::Change(Change::RemoveAgent { name }))?;
    }
    Ok(())
}

/// Slack and GraphQL report a failure with status 200, and so does a login page, which has no data.
fn is_success(answer: &Value) -> bool {
    let data = &answer["data"];
    let has_errors = data["errors"].as_array().is_some_and(|errors| !errors.is_empty());
    answer["ok"] == true && !data.is_null() && data["ok"] != false && !has_errors
}

fn obstacle(is_running: bool, context: &mut Context) -> anyhow::Result<Option<&'static str>> {
    if !is_running {
        // Root must not talk to the network from folders that another user can rearrange.
        let is_anothers = process::uid() != context.layout.daemon_uid();
        return Ok(is_anothers.then_some("the daemon is not running, and runs as another user"));
    }
    let Reply::Status(status) = context.order(Command::Status)? else { return Err(unexpected()) };
    Ok((!status.unlocked).then_some("the daemon is locked; `enigmagent unlock` opens it"))
}

fn add_agent(
    name: &AgentName,
    probe: &OperationName,
    context: &mut Context,
) -> anyhow::Result<Token> {
    let change = Change::AddAgent {
        name: name.clone(),
        grants: Grants { allow: Grant::try_from(vec![probe.to_string()])?, ..Grants::default() },
        resolve: Vec::new(),
        terms: Terms { ttl: Some(LIFETIME), uid: Some(process::uid()), ..Terms::default() },
    };
    match context.order(Command::Change(change))? {
        Reply::Agent(_, Some(token)) => Ok(token),
        _ => Err(unexpected()),
    }
}

fn call(socket: &Path, token: &Token, probe: &OperationName) -> anyhow::Result<Response> {
    let link = Link::pinned(socket, token.as_str().to_owned().into());
    link.request(Method::POST, &format!("/operations/{probe}"), Vec::new())
}

/// Runs the daemon in this process for the one call. It has no port and its sockets are in a
/// private folder, so the agents of a stopped daemon get no moment of service.
fn call_own_daemon(
    mut manifest: Manifest,
    token: Token,
    probe: OperationName,
    context: &mut Context,
) -> anyhow::Result<Response> {
    let sockets = tempfile::Builder::new().prefix("enigmagent-").tempdir()?;
    let layout = Layout { run: sockets.path().to_owned(), ..context.layout.clone() };
    (manifest.listen.tcp, manifest.resolve) = (None, None);
    (manifest.listen.socket_mode, manifest.listen.socket_group) = (0o600, None);
    let key = context.key()?;
    let Access::Locked(lock) = context.access()? else {
        return call(&context.layout.agent_socket(), &token, &probe);
    };
    let runtime = daemon::runtime()?;
    let response = runtime.block_on(async {
        let daemon = Daemon::start(&layout, lock, manifest, Some(key))?;
        let socket = layout.agent_socket();
        let mut calling = Some(tokio::task::spawn_blocking(move || call(&socket, &token, &probe)));
        let mut response = None;
        let until_answered = async || match calling.take() {
            Some(calling) => response = calling.await.ok(),
            None => std::future::pending().await,
        };
        daemon.run(until_answered, None).await?;
        response.context("the call ended without an answer")?
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(5));
    response
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::is_success;

    #[test]
    fn a_failure_inside_a_200_is_no_success() {
        for (data, expected) in [
            (json!({ "ok": true, "channel": {} }), true),
            (json!({ "result": {}, "errors": [] }), true),
            (json!("<ListBucketResult/>"), true),
            (json!({ "ok": false, "error": "invalid_auth" }), false),
            (json!({ "data": null, "errors": [{ "message": "Entity not found" }] }), false),
        ] {
            assert_eq!(is_success(&json!({ "ok": true, "data": data })), expected, "{data}");
        }
    }
}
