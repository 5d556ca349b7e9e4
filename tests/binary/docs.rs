//! Every manifest that we show to people loads.

use std::fs;
use std::path::Path;

use crate::support::{Home, Pki};

#[test]
fn the_starter_manifest_is_valid_with_and_without_its_example() {
    let home = Home::empty();
    home.run("init").ok();
    assert_eq!(home.run("check").ok(), "ok: 0 operations\n");
    let starter = home.read("enigmagent.toml");
    let (settings, example) = starter.split_at(starter.find("# [services").unwrap());
    home.manifest(settings.to_owned() + &example.replace("# ", ""));
    home.pipe("secret set GITHUB_TOKEN --domain api.github.com", "value").ok();
    assert_eq!(home.run("check").ok(), "ok: 2 operations\n");
}

#[test]
fn the_toml_blocks_of_each_page_make_a_valid_manifest() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let (home, pki) = (Home::empty(), Pki::for_names(&["localhost"]));
    for (name, pem) in [("ca.pem", &pki.ca), ("cert.pem", &pki.certificate), ("key.pem", &pki.key)]
    {
        home.write(name, pem);
    }
    let mut blocks_seen = 0;
    for page in pages
        .chain([root.join("README.md")])
        .filter(|page| page.extension().is_some_and(|kind| kind == "md"))
    {
        let text = fs::read_to_string(&page).unwrap();
        let blocks: Vec<&str> =
            text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        blocks_seen += blocks.len();
        home.manifest(blocks.join("\n"));
        let ran = home.run("check --manifest-only");
        assert!(ran.code == Some(0) && ran.err.is_empty(), "{page:?}: {}", ran.err);
    }
    assert!(blocks_seen > 5);
}
