//! launchd: the scripts in `launchd/`, run from a copy inside the program.

use std::fs;
use std::path::Path;

use crate::cli::output::say;
use crate::cli::programs;

const PLIST: &str = "dev.enigmagent.daemon.plist";

pub fn is_installed() -> bool {
    Path::new("/Library/LaunchDaemons").join(PLIST).exists()
}

pub fn install() -> anyhow::Result<()> {
    run(include_str!("../../../launchd/install.sh"))?;
    say!("Installed the LaunchDaemon, under the user _enigmagent.");
    Ok(())
}

pub fn uninstall() -> anyhow::Result<()> {
    run(include_str!("../../../launchd/uninstall.sh"))?;
    say!("Removed the LaunchDaemon. The vault, the manifest and the audit log were kept.");
    Ok(())
}

fn run(script: &str) -> anyhow::Result<()> {
    // Not in TMPDIR, which under sudo can still be a folder of the calling user's.
    let folder = tempfile::tempdir_in("/var/root")?;
    let path = folder.path().join("script.sh");
    fs::write(
        folder.path().join(PLIST),
        include_str!("../../../launchd/dev.enigmagent.daemon.plist"),
    )?;
    fs::write(&path, script)?;
    programs::run(
        "sh",
        &[&path.to_string_lossy(), &std::env::current_exe()?.to_string_lossy()],
        b"",
    )
    .map(drop)
}
