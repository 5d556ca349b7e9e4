//! `enigmagent status`, `lock` and `unlock`: the commands that need the daemon.

use anyhow::Context as _;
use http::Method;
use serde_json::{Value, json};

use super::context::{Context, unexpected};
use super::link::{self, Link};
use super::output::{Format, counted, emit, emit_json, say};
use crate::operator::{Command, Reply, Status};

pub fn lock(context: &mut Context) -> anyhow::Result<()> {
    context.require_daemon()?;
    context.accept_backup_key();
    context
        .order(Command::Lock)
        .context("the daemon was not locked; stopping it wipes its keys too")?;
    say!("Locked. The keys are wiped, and calls are refused until `enigmagent unlock`.");
    Ok(())
}

pub fn unlock(context: &mut Context) -> anyhow::Result<()> {
    context.order_daemon(Command::Unlock)?;
    say!("Unlocked.");
    Ok(())
}

/// Asks as the operator if the key is at hand, and else as an agent if a token is.
pub fn status(context: &mut Context, format: Format) -> anyhow::Result<()> {
    let token = link::take_token(link::TOKEN_VARIABLE)?;
    if let Some(token) = token.filter(|_| !matches!(context.find_key(false), Ok(Some(_)))) {
        let response =
            Link::new(context, None, token).request(Method::GET, "/status", Vec::new())?;
        let status: Value = response.parse()?;
        return if format.json {
            emit_json(&status)
        } else {
            emit(headline(status["unlocked"] == true))
        };
    }
    context.require_daemon()?;
    if context.find_key(true)?.is_none() {
        say!("For more, give the passphrase or set ENIGMAGENT_API_TOKEN.");
        return if format.json { emit_json(&json!({ "status": "ok" })) } else { emit("running") };
    }
    let Reply::Status(status) = context.order_daemon(Command::Status)? else {
        return Err(unexpected());
    };
    if format.json {
        let mut all = json!(status);
        all["status"] = "ok".into();
        return emit_json(&all);
    }
    let Status { version, pid, unlocked, tcp, operations, secrets, agents, .. } = &status;
    emit(format_args!("{} (version {version}, pid {pid})", headline(*unlocked)))?;
    status.cluster_error.iter().try_for_each(|it| emit(format_args!("calls are refused: {it}")))?;
    let port = tcp.map(|address| format!(" and {address}")).unwrap_or_default();
    emit(format_args!("listening on {}{port}", context.layout.agent_socket().display()))?;
    emit(format_args!(
        "{}, {}, {}, {} in flight, {}",
        counted(*operations, "operation"),
        counted(*secrets, "secret"),
        counted(*agents, "agent"),
        counted(status.calls_in_flight, "call"),
        counted(status.audit.seq, "audit record"),
    ))
}

fn headline(unlocked: bool) -> &'static str {
    if unlocked { "running, unlocked" } else { "running, locked" }
}
