//! What users have stored opens in every later version. The files in `tests/frozen` never change.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{Api, Home, assert_has, eventually};

const TOKEN: &str = include_str!("../frozen/format-3/token");

fn thaw(folder: &str) -> Home {
    let (home, source) =
        (Home::empty(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen").join(folder));
    let mut pending = vec![source.clone()];
    while let Some(path) = pending.pop() {
        let name = path.strip_prefix(&source).unwrap().to_str().unwrap();
        if path.is_dir() {
            fs::create_dir_all(home.path(name)).unwrap();
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else {
            home.write(name, fs::read(&path).unwrap());
        }
    }
    home
}

#[test]
fn format_3_with_its_anchor_log_checkpoint_and_cursor_opens_whole() {
    let (home, collector) = (thaw("format-3"), Api::ok());
    assert_eq!(
        home.json("audit verify --json"),
        json!({ "ok": true, "records": 15, "while_locked": 1, "unsealed": 0 })
    );
    assert_eq!(home.secret_names(), ["CI_JOB", "ROTATED"]);
    let deposited = &home.json("secret list --json")[0];
    assert_eq!(
        json!([deposited["depositor"], deposited["metadata"]]),
        json!(["bot", { "job": "42" }])
    );
    assert_eq!(
        home.run_with(
            "secret reveal ROTATED --allow-raw-output --key-file machine.key",
            "ENIGMAGENT_PASS",
            ""
        )
        .ok(),
        "second\nvalue é"
    );
    home.run("secret rollback ROTATED").ok();
    assert_eq!(home.reveal("ROTATED"), "first");
    let agents = home.run("agent list").ok();
    assert_has(&agents, "call read_*; deposit CI_=example.com; read metrics");
    assert_has(&agents, "resolve ROTATED");

    let service =
        format!("[services.c]\nurl = '{}'\nallow_networks = ['127.0.0.1']", collector.url());
    home.manifest(format!("{service}\n[audit.mirror]\nservice = 'c'\nrequest = 'POST /'"));
    assert_eq!(home.serve().request("GET", "/status", TOKEN.trim(), "").status, 200);
    let _daemon = home.serve();
    eventually("the mirror resumes", || !collector.received().is_empty());
    assert_eq!(collector.received()[0].json()[0]["seq"], 16);
    home.run("audit verify").ok();
}

#[test]
fn a_format_3_backup_restores() {
    let home = Home::empty();
    home.write("copy.json", include_str!("../frozen/format-3/backup.json"));
    home.run("vault restore copy.json").ok();
    assert_eq!(home.reveal("ROTATED"), "second\nvalue é");
}
