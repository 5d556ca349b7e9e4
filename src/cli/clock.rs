//! `enigmagent clock`

use super::context::Context;
use super::output::say;
use crate::operator::Command;

#[derive(clap::Subcommand)]
pub enum ClockCommand {
    /// Take the system clock as right. Whatever has expired by it is then deleted
    Accept,
}

impl ClockCommand {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let Self::Accept = self;
        context.order(Command::AcceptClock)?;
        say!("The time is now that of the system clock.");
        Ok(())
    }
}
