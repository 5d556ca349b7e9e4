//! What `enigmagent run` refuses to make a sandbox of. The sandbox itself needs bubblewrap, so
//! the interop tests have the rest.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::TempDir;

use crate::support::{Api, PING, Setup, assert_has};

struct User {
    setup: Setup,
    home: TempDir,
}

impl User {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        fs::create_dir(home.path().join("project")).unwrap();
        Self { setup: Setup::new(Api::ok(), PING), home }
    }

    /// What `run` says. It must have failed before it made a token.
    fn refusal(&self, options: &str, folder: impl AsRef<Path>) -> String {
        let mut run = self.setup.home.command(&format!("run {options} -- /bin/true"));
        run.env("ENIGMAGENT_API_TOKEN", &self.setup.token).env("HOME", self.home.path());
        let output = run.current_dir(self.home.path().join(folder)).output().unwrap();
        assert!(!output.status.success());
        assert_eq!(self.setup.home.records("delegate").len(), 0);
        String::from_utf8(output.stderr).unwrap()
    }
}

#[test]
fn the_working_folder_may_not_hold_the_home_or_the_daemons_files() {
    let user = User::new();
    for folder in ["", "..", "/"] {
        let said = user.refusal("", folder);
        assert_has(&said, "is or holds your home");
        assert_has(&said, "--no-folder");
    }
    fs::create_dir(user.home.path().join(".local")).unwrap();
    for folder in [user.setup.home.path(""), user.setup.home.path("vault"), ".local".into()] {
        assert_has(&user.refusal("", folder), "enigmagent keeps its own files in");
    }
    assert_has(&user.refusal("", "/usr"), "the sandbox has its own version");
}

#[test]
fn no_option_opens_the_daemons_files_or_the_token_file() {
    let user = User::new();
    let vault = user.setup.home.path("vault");
    fs::write(user.home.path().join("project/token"), &user.setup.token).unwrap();
    symlink(user.home.path(), user.home.path().join("project/data")).unwrap();
    for (options, why) in [
        (&*format!("--read {}", vault.display()), "enigmagent keeps its own files in"),
        ("--write ..", "is or holds your home"),
        ("--read /proc", "the sandbox has its own version"),
        ("--token-file token --read token", "leads to a wider token"),
        ("--read data", "a link that an agent could have made"),
        ("--read missing", "cannot find missing"),
    ] {
        assert_has(&user.refusal(options, "project"), why);
    }
}

#[test]
fn a_value_given_to_keep_env_is_not_repeated() {
    let said = User::new().refusal("--keep-env KEY=hunter2", "project");
    assert!(said.contains("without its value") && !said.contains("hunter2"), "{said}");
}
