//! `enigmagent reload`

use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};

use super::context::{Context, unexpected};
use super::output::{emit, say};
use crate::audit::{Record, Tail};
use crate::model::printable;
use crate::operator::{Command, Reply};
use crate::sys::process;

#[derive(Default, clap::Args)]
pub struct Reload {
    /// For a service manager: ask the system's daemon by SIGHUP, which needs no key
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    signal: Option<i32>,
}

impl Reload {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let changes = match self.signal {
            Some(pid) => by_signal(context, pid)?,
            None => {
                let Reply::Reloaded { changes, warnings } =
                    context.order_daemon(Command::Reload)?
                else {
                    return Err(unexpected());
                };
                warnings.iter().for_each(|warning| say!("{warning}"));
                changes
            }
        };
        say!(
            "Reloaded.{}",
            if changes.is_empty() { " No table of the manifest has changed." } else { "" }
        );
        changes.iter().try_for_each(|change| emit(printable(change)))
    }
}

/// A signal gets no answer, so this waits for the daemon's audit record.
fn by_signal(context: &Context, pid: i32) -> anyhow::Result<Vec<String>> {
    if !context.layout.is_system {
        bail!("only the system's daemon reloads on a signal; run `enigmagent reload`");
    }
    let mut lines = Tail::from_end(&context.layout.audit, 0)?;
    process::hang_up(pid).context("cannot signal the daemon")?;
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(60) {
        match lines.next_line()?.map(|line| Record::parse(line).unwrap_or_default()) {
            Some(record) if record.event == "reload" => {
                return Ok(record.list("changes").map(String::from).collect());
            }
            Some(record) if record.event == "reload_failed" => {
                bail!("the old manifest is still in force; the daemon's log says why")
            }
            Some(_) => {}
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    bail!("the daemon has not recorded a reload; see its log")
}
