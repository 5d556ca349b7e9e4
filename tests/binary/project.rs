//! What the docs say of the project itself.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The text of each Rust or Python file at or below `path`.
fn sources(path: PathBuf) -> Vec<(PathBuf, String)> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|kind| kind == "rs" || kind == "py") => {
            Vec::from_iter(fs::read_to_string(&path).map(|text| (path, text)))
        }
        Err(_) => Vec::new(),
    }
}

#[test]
fn each_module_imports_only_those_above_it() {
    let listing = fs::read_to_string(root().join("src/lib.rs")).unwrap();
    let modules: Vec<&str> = listing
        .lines()
        .filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';'))
        .collect();
    assert_eq!((modules[0], modules[modules.len() - 1]), ("sys", "cli"));
    for (position, module) in modules.iter().enumerate() {
        let files = [format!("src/{module}"), format!("src/{module}.rs")]
            .map(|path| sources(root().join(path)))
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

#[test]
fn each_promise_names_a_test_that_exists() {
    let all: String = ["src", "tests"]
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
