//! Moving in from the Node edition, and from `.env` files.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Api, Home, assert_has};

fn fixture(name: &str) -> Value {
    serde_json::from_slice(
        &fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen/node").join(name))
            .unwrap(),
    )
    .unwrap()
}

/// The command that imports `source` with the login of the fixture `name`.
fn import(home: &Home, name: &str, source: &Value) -> String {
    let login = &fixture("expected.json")[name];
    home.write("source.json", format!("\u{feff}{source:#}").replace('\n', "\r\n"));
    home.write("source.pass", format!("{}\n", login["password"].as_str().unwrap()));
    format!(
        "vault import source.json --username {} --source-passphrase-file source.pass",
        login["username"].as_str().unwrap()
    )
}

#[test]
fn every_vault_that_the_node_edition_wrote_imports_whole() {
    for (name, expected) in fixture("expected.json").as_object().unwrap() {
        let home = Home::empty();
        home.run("init --key-file key").ok();
        let command = import(&home, name, &fixture(name));
        let source = home.read("source.json");
        let ran = home.run(&command);
        assert_eq!(ran.err.contains("Review each one"), name.starts_with("v1"), "{name}");
        let table = ran.ok();
        assert_eq!(home.read("source.json"), source);

        let (entries, listed) =
            (expected["entries"].as_array().unwrap(), home.json("secret list --json"));
        assert_eq!(listed.as_array().unwrap().len(), entries.len(), "{name}");
        for entry in entries {
            let secret = entry["name"].as_str().unwrap();
            let stored =
                listed.as_array().unwrap().iter().find(|stored| stored["name"] == secret).unwrap();
            assert_eq!(stored["domains"], json!(Vec::from_iter(entry["domain"].as_str())));
            assert_has(&table, entry["domain"].as_str().unwrap_or("(unbound)"));
            let reveal = format!("secret reveal {secret} --allow-raw-output --key-file key");
            assert_eq!(home.run_with(&reveal, "ENIGMAGENT_PASS", "").ok(), entry["value"]);
        }
    }
}

#[test]
fn a_wrong_login_or_one_bad_entry_imports_nothing() {
    let home = Home::new();
    let changed = |name: &str, pointer: &str, value: Value| {
        let mut source = fixture(name);
        *source.pointer_mut(pointer).unwrap() = value;
        import(&home, name, &source)
    };
    for (name, pointer, value) in [
        ("v1-basic.json", "/entries/6/nonce", json!("AAAAAAAAAAAAAAAA")),
        ("v1-basic.json", "/check/nonce", json!("AAAAAAAAAAAAAAAA")),
        ("v2-basic.json", "/payload/nonce", json!("AAAAAAAAAAAAAAAA")),
        ("v2-basic.json", "/kdf_params/m", json!(4_000_000_000u32)),
        ("v2-basic.json", "/version", json!(1)),
    ] {
        home.run(&changed(name, pointer, value)).fails("vault_authentication_failed");
    }
    for name in ["v1-no-check.json", "v2-basic.json"] {
        home.run(&import(&home, name, &fixture(name)).replace("--username ", "--username x"))
            .fails("user name or passphrase");
    }
    assert!(home.secret_names().is_empty());
}

#[test]
fn nothing_is_overwritten_silently() {
    let home = Home::new();
    home.pipe("secret set note", "mine").ok();
    let command = import(&home, "v1-no-check.json", &fixture("v1-no-check.json"));
    home.run(&command).fails("has these already: NOTE");
    assert_eq!(home.secret_names(), ["note"]);
    home.run(&format!("{command} --overwrite")).ok();
    home.run("secret rollback NOTE").ok();
    assert_eq!(home.reveal("NOTE"), "mine");
}

#[test]
fn an_odd_domain_or_name_loses_no_secret() {
    let (home, mut source) = (Home::new(), fixture("v1-basic.json"));
    let entries = &mut source["entries"];
    (entries[0]["domain"], entries[2]["domain"], entries[3]["domain"]) =
        (json!(" GitHub.com. "), json!("https://x/\u{1b}[2J"), json!(7));
    (entries[4]["name"], entries[5]["name"], entries[6]["name"]) =
        (json!("non ascii"), json!("github_token"), json!("non_ascii"));
    let table = home.run(&import(&home, "v1-basic.json", &source)).ok();
    assert_has(&table, r#"its domain "https://x/\u001b[2J" is not understood"#);
    let listed = home.json("secret list --json");
    let rows: Vec<_> = listed
        .as_array()
        .unwrap()
        .iter()
        .map(|secret| json!([secret["name"], secret["domains"][0]]))
        .collect();
    let expected = json!([
        ["DOC_notes.md", null],
        ["GITHUB_TOKEN", "github.com"],
        ["github_token_2", "example.com"],
        ["non_ascii", "example.com"],
        ["non_ascii_2", "example.com"],
        ["UNBOUND", null],
        ["user@example.com:api-key.v1", null],
    ]);
    assert_eq!(json!(rows), expected);
}

#[test]
fn an_operations_file_becomes_a_manifest_that_makes_the_same_requests() {
    let api = Api::ok();
    let (home, token) = Home::ready("");
    let operations = json!([
        { "name": "whoami", "url": format!("{}/user?page=1", api.url()), "secret": "KEY" },
        { "name": "2.\"odd\"\n", "url": format!("{}/{{{{KEY}}}}?q={{{{KEY}}}}", api.url()), "secret": "{{KEY}}", "header": "X-Key", "prefix": "{{KEY}} " },
    ]);
    home.write("operations.json", operations.to_string());
    let ran = home.run("vault import-operations operations.json");
    assert_has(&ran.err, "allow_networks");
    home.manifest(ran.ok().replace("\nurl =", "\nallow_networks = ['127.0.0.1']\nurl ="));
    let daemon = home.serve();
    daemon.call(&token, "whoami", "").assert_ok();
    assert_eq!(
        (
            &*api.last().target,
            api.last().header("authorization").unwrap().starts_with("Bearer sk-")
        ),
        ("/user?page=1", true)
    );
    daemon.call(&token, "op_2__odd__", "").assert_ok();
    assert_eq!(api.last().target, "/%7B%7BKEY%7D%7D?q=%7B%7BKEY%7D%7D");
    assert!(api.last().header("x-key").unwrap().starts_with("{{KEY}} sk-"));
}

#[test]
fn an_env_file_as_people_save_it_imports_byte_for_byte_or_not_at_all() {
    let home = Home::new();
    home.write(".env", "\u{feff}# Keys\r\nexport A=pa$$word#1 # note\r\n\r\nB = \"x $HOME # y\"\r\nEMPTY=\r\nC='one\r\ntwo'");
    let ran = home.run("secret import .env --domain example.com");
    assert_has(&ran.err, "no value: EMPTY");
    assert_eq!(ran.ok(), "A\nB\nC\n");
    assert_eq!(
        ["A", "B", "C"].map(|name| home.reveal(name)),
        ["pa$$word#1", "x $HOME # y", "one\ntwo"]
    );

    home.write(".env", "NEW=1\nA=2\n");
    home.run("secret import .env").fails("has these already: A");
    home.write(".env", "NEW=1\nOTHER=\"hidden\n");
    assert!(!home.run("secret import .env").fails("line 2 opens a quote").contains("hidden"));
    assert_eq!(home.secret_names(), ["A", "B", "C"]);
}

#[test]
fn a_dotenv_file_in_utf_16_is_read_by_its_mark() {
    let text = "\u{feff}A_KEY=valué-12345\r\n";
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let home = Home::new();
        home.write("a.env", Vec::from_iter(text.encode_utf16().flat_map(unit)));
        home.run("secret import a.env").ok();
        assert_eq!(home.reveal("A_KEY"), "valué-12345");
    }
}
