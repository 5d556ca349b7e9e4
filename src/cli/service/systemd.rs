//! systemd: the files in `systemd/`, installed from a copy inside the program.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context as _, bail, ensure};

use crate::cli::output::say;
use crate::cli::programs::run;
use crate::sys::{self, Layout};

/// A copy, because a program in a user's home could be swapped by that user.
const PROGRAM: &str = "/usr/local/bin/enigmagent";
const SYSUSERS: &str = "/etc/sysusers.d/enigmagent.conf";
const TMPFILES: &str = "/etc/tmpfiles.d/enigmagent.conf";
const SERVICE: &str = "/etc/systemd/system/enigmagent.service";
const FILES: [(&str, &str); 4] = [
    (SYSUSERS, include_str!("../../../systemd/enigmagent.sysusers")),
    (TMPFILES, include_str!("../../../systemd/enigmagent.tmpfiles")),
    (SERVICE, include_str!("../../../systemd/enigmagent.service")),
    ("/etc/systemd/system/enigmagent.socket", include_str!("../../../systemd/enigmagent.socket")),
];

pub fn is_installed() -> bool {
    is_packaged() || Path::new(SERVICE).exists()
}

fn is_packaged() -> bool {
    ["/usr/lib", "/lib"]
        .iter()
        .any(|lib| Path::new(lib).join("systemd/system/enigmagent.service").exists())
}

pub fn install() -> anyhow::Result<()> {
    ensure!(
        !is_packaged(),
        "the enigmagent package has set the service up already; upgrade that instead"
    );
    let layout = Layout::system();
    let is_roots = |path: &Path| {
        path.symlink_metadata().is_ok_and(|found| std::os::unix::fs::MetadataExt::uid(&found) == 0)
    };
    let is_new = !is_installed();
    let was_run_by_root = is_roots(&layout.state) && is_roots(&layout.vault());

    sys::check_trusted("/usr/local/bin".as_ref(), 0)
        .map_or_else(|why| say!("warning: {why}, and so replace the service's program"), drop);
    // The program that is running, and not whatever has its name by now.
    replace(PROGRAM, &fs::read("/proc/self/exe")?, 0o755)?;
    for (path, text) in FILES {
        replace(path, text.replace("/usr/bin/enigmagent", PROGRAM).as_bytes(), 0o644)?;
    }
    run("systemd-sysusers", &[SYSUSERS], b"")?;
    if was_run_by_root {
        let [state, audit] = [&layout.state, &layout.audit].map(|path| path.to_string_lossy());
        run("chown", &["-RP", "enigmagent:enigmagent", &state, &audit], b"")?;
    }
    run("systemd-tmpfiles", &["--create", TMPFILES], b"")?;
    run("systemctl", &["daemon-reload"], b"")?;
    if is_new && layout.vault().exists() {
        enable()?;
    }
    run("systemctl", &["try-restart", "enigmagent.service"], b"")?;
    say!("Installed {PROGRAM}, the user enigmagent and the units in /etc/systemd/system.");
    Ok(())
}

pub fn enable() -> anyhow::Result<()> {
    run("systemctl", &["enable", "enigmagent.service"], b"").map(drop)
}

pub fn uninstall() -> anyhow::Result<()> {
    if !fs::read_to_string(SERVICE).is_ok_and(|unit| unit.contains(PROGRAM)) {
        ensure!(
            !is_packaged(),
            "the service belongs to the enigmagent package; remove that instead"
        );
        bail!("the service is not installed");
    }
    run("systemctl", &["disable", "--now", "enigmagent.socket", "enigmagent.service"], b"")?;
    for path in
        FILES.map(|(path, _)| path).iter().chain(&[PROGRAM]).filter(|path| Path::new(path).exists())
    {
        fs::remove_file(path).with_context(|| format!("cannot remove {path}"))?;
    }
    run("systemctl", &["daemon-reload"], b"")?;
    say!("Removed the service. The vault, the manifest, the audit log and their user were kept.");
    if is_packaged() {
        say!("To run the package's service: sudo systemctl enable --now enigmagent");
    }
    Ok(())
}

/// The TCP addresses of the socket unit, drop-ins included, or `None` if there is no such unit.
pub fn socket_addresses() -> Option<Vec<SocketAddr>> {
    let shown =
        run("systemctl", &["show", "--property=Listen", "--value", "enigmagent.socket"], b"")
            .ok()?;
    let addresses = shown.lines().filter_map(|line| line.split(' ').next()?.parse().ok());
    (!shown.trim().is_empty()).then(|| addresses.collect())
}

/// By renaming, which works on a running program too.
fn replace(path: &str, content: &[u8], mode: u32) -> anyhow::Result<()> {
    let write = || -> anyhow::Result<()> {
        let folder = Path::new(path).parent().context("it has no folder")?;
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        file.as_file().set_permissions(PermissionsExt::from_mode(mode))?;
        file.persist(path)?.sync_all()?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {path}"))
}
