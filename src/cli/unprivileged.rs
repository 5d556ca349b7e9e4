//! Orders that parse `state.db` while no daemon runs. The daemon's user can write that file, so
//! root has a child process of that user carry them out, and trusts it as it would the daemon.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context as _, anyhow};

use super::output::emit_json;
use crate::custody::vault::LARGEST;
use crate::model::RequestContext;
use crate::operator::{Operator, Order, Reply};
use crate::sys::{self, Layout, process};

pub fn is_needed(order: &Order, layout: &Layout) -> bool {
    order.command.opens_state() && process::uid() == 0 && layout.daemon_uid() != 0
}

/// Root's side. It must not hold the installation's lock.
pub fn execute(order: &Order, layout: &Layout) -> anyhow::Result<Reply> {
    let owner = layout.daemon_uid();
    let failed = || format!("cannot run this program as {}", process::user_name(owner));
    // That user need not be able to reach the program by its path.
    let program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg("execute").env_clear().current_dir("/");
    process::run_as(&mut command, owner);
    if !layout.is_system {
        command.arg("--home").arg(&layout.state);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().with_context(failed)?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).with_context(failed)?;
    input.write_all(&serde_json::to_vec(order)?).with_context(failed)?;
    drop(input);
    let answer = sys::read_limited(output, 2 * LARGEST);
    child.wait()?;
    let answer = serde_json::from_slice::<Result<Reply, String>>(&answer?);
    answer.ok().with_context(failed)?.map_err(|message| anyhow!(message))
}

/// The child's side.
pub fn serve(layout: &Layout) -> anyhow::Result<()> {
    let attempt = || -> anyhow::Result<Reply> {
        let order = sys::read_limited(std::io::stdin(), 1 << 20)?;
        let order: Order = serde_json::from_slice(&order).ok().context("this is not an order")?;
        let lock = Operator::try_lock(layout)?;
        let lock = lock.context("another enigmagent process has just started; try again")?;
        Ok(Operator::new(layout, lock)?.execute(&order, &RequestContext::local())?)
    };
    emit_json(&attempt().map_err(|error| format!("{error:#}")))
}
