//! The sandbox's interface, on a system that has none.
#![allow(dead_code)]

mod interface;
mod options;

use std::io;
use std::net::SocketAddr;
use std::process::{Command, ExitStatus};

pub use interface::{Launcher, Listeners, SOCKET, file_path};
pub use options::Options;

const REFUSAL: &str = "the sandbox needs Linux; give --no-sandbox to run the program without one";

pub enum Sandbox {}

impl Options {
    pub fn manage_saved(&self, _: &Launcher) -> anyhow::Result<()> {
        anyhow::bail!(REFUSAL)
    }
}

impl Sandbox {
    pub fn prepare(options: &Options, _: &Launcher, _: &Command) -> anyhow::Result<Option<Self>> {
        anyhow::ensure!(options.no_sandbox, REFUSAL);
        Ok(None)
    }

    pub fn strip(&self, _: &mut Command) {
        match *self {}
    }

    pub fn listen(&self, _: &[SocketAddr]) -> anyhow::Result<Listeners> {
        match *self {}
    }

    pub fn run(self, _: Command, _: &[(&str, &[u8])]) -> io::Result<ExitStatus> {
        match self {}
    }
}
