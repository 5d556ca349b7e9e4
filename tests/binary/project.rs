//! What the docs say of the project itself.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The text of each file at or below `path` that has one of these extensions.
fn texts(path: PathBuf, kinds: &[&str]) -> Vec<(PathBuf, String)> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| texts(entry.unwrap().path(), kinds)).collect(),
        Err(_) if kinds.iter().any(|kind| path.extension() == Some(kind.as_ref())) => {
            Vec::from_iter(fs::read_to_string(&path).map(|text| (path, text)))
        }
        Err(_) => Vec::new(),
    }
}

fn sources(path: PathBuf) -> Vec<(PathBuf, String)> {
    texts(path, &["rs", "py"])
}

#[test]
fn each_module_imports_only_those_above_it() {
    for (folder, ends) in [("crates/core/src", ["clock", "broker"]), ("src", ["operator", "cli"])] {
        let folder = root().join(folder);
        let listing = fs::read_to_string(folder.join("lib.rs")).unwrap();
        let modules: Vec<&str> = listing
            .lines()
            .filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';'))
            .collect();
        assert_eq!([modules[0], modules[modules.len() - 1]], ends);
        for (position, module) in modules.iter().enumerate() {
            let files = [module.to_string(), format!("{module}.rs")]
                .map(|path| sources(folder.join(path)))
                .concat();
            assert!(!files.is_empty());
            for (path, text) in files {
                let below = modules[position + 1..].iter().find(|below| {
                    [":", ";"].iter().any(|end| text.contains(&format!("crate::{below}{end}")))
                });
                assert_eq!(below, None, "{path:?}");
            }
        }
    }
}

#[test]
fn each_promise_names_a_test_that_exists() {
    let all: String = ["crates", "src", "tests"]
        .iter()
        .flat_map(|folder| sources(root().join(folder)))
        .map(|(_, text)| text)
        .collect();
    let promises = fs::read_to_string(root().join("SECURITY.md")).unwrap();
    let names: Vec<&str> =
        promises.lines().filter_map(|line| line.strip_suffix("` |")?.rsplit('`').next()).collect();
    assert!(names.len() > 25);
    for name in names {
        assert!(all.contains(&format!(" {name}(")), "{name}");
    }
}

#[test]
fn each_link_in_the_docs_leads_somewhere() {
    let anchor_of = |line: &str| {
        let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        let is_dropped = |c: char| !c.is_alphanumeric() && !" -_".contains(c);
        Some(heading.replace(is_dropped, "").replace(' ', "-"))
    };
    let places = [
        "README.md",
        "SECURITY.md",
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "docs",
        "clients/python/README.md",
    ];
    let pages = places.map(|place| texts(root().join(place), &["md"])).concat();
    assert!(pages.len() > places.len());
    let mut broken = Vec::new();
    for (page, text) in &pages {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor =
                |text: String| text.lines().filter_map(anchor_of).any(|it| it == anchor);
            if !target.exists()
                || !(anchor.is_empty() || fs::read_to_string(target).is_ok_and(has_anchor))
            {
                broken.push((page, link));
            }
        }
    }
    assert_eq!(broken, []);
}

#[test]
fn each_message_on_the_troubleshooting_page_is_one_of_ours() {
    let ours = ["crates", "src"].iter().flat_map(|folder| sources(root().join(folder)));
    let ours = String::from_iter(ours.map(|(_, text)| text));
    let page = fs::read_to_string(root().join("docs/troubleshooting.md")).unwrap();
    let shown =
        Vec::from_iter(page.lines().filter_map(|it| it.strip_prefix("| `")?.split('`').next()));
    assert!(shown.len() > 30);
    assert_eq!(shown.iter().find(|message| !ours.contains(**message)), None);
}
