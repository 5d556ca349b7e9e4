//! Running the system's own tools.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context as _, ensure};

use super::input::{self, Hidden};
use crate::model::printable;

/// Runs a program to its end, and returns what it printed. Root runs these, so they are looked
/// for only where root's programs are, and get none of our environment.
pub fn run(program: &str, arguments: &[&str], input: &[u8]) -> anyhow::Result<Hidden> {
    let mut child = Command::new(program)
        .args(arguments)
        .env_clear()
        .env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let written = child.stdin.take().map(|mut stdin| stdin.write_all(input));
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {}", printable(complaint.trim()));
    written.transpose()?;
    input::from_bytes(&output.stdout)
}
