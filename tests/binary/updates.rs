//! `connect PRESET --update`.

use std::collections::BTreeMap;

use crate::support::{Home, assert_has};

const EARLIER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/earlier-presets");
const HEX: &str = "0123456789abcdef0123456789abcdef";

/// Installs revision 1 of a preset as release 0.1.0 wrote it. Returns the flags that it was given.
fn install_released(home: &Home, name: &str) -> String {
    let preset: toml::Table =
        std::fs::read_to_string(format!("{EARLIER}/{name}.1.toml")).unwrap().parse().unwrap();
    let project = match name {
        "jira" => "ENG",
        "sentry" => "widgets",
        _ => "acme/widgets",
    };
    let examples = BTreeMap::from([
        ("url", "https://example.com"),
        ("repository", "acme/widgets"),
        ("project", project),
        ("email", "bot@example.com"),
        ("team", "ENG"),
        ("team-id", "01234567-89ab-cdef-0123-456789abcdef"),
        ("channel", "C0123456789"),
        ("bucket", "files"),
        ("prefix", "work/"),
        ("zone", HEX),
        ("page", HEX),
        ("organization", "acme"),
        ("chat", "42"),
    ]);
    let (mut text, mut flags) =
        (preset["manifest"].as_str().unwrap().replace("<<network>>\n", ""), String::new());
    for ask in preset["asks"].as_array().unwrap() {
        let key = ask["name"].as_str().unwrap();
        let answer = examples.get(key).copied().or_else(|| ask["default"].as_str()).unwrap();
        let (segment, pattern) = (answer.replace('/', "%2F"), answer.replace('.', r"\\."));
        for (filter, written) in
            [("", answer), ("|path", answer), ("|segment", &segment), ("|regex", &pattern)]
        {
            text = text.replace(&format!("<<{key}{filter}>>"), written);
        }
        flags += &format!(" --{key} {answer}");
    }
    let hosts = text
        .lines()
        .filter_map(|line| line.strip_prefix("url = \"https://")?.split(['/', '"']).next());
    let hosts = Vec::from_iter(hosts).join(",");
    for secret in preset["secrets"].as_array().unwrap() {
        home.pipe(
            &format!("secret set {} --domain {hosts}", secret["name"].as_str().unwrap()),
            HEX,
        )
        .ok();
    }
    let docs = preset["docs"].as_str().unwrap();
    let head = format!(
        "# Written by `enigmagent connect {name}`. After an edit, run `enigmagent reload`.\n# The API: {docs}\n"
    );
    home.write(&format!("conf.d/{name}.toml"), head + &text);
    flags
}

#[test]
fn each_released_preset_is_named_as_outdated_and_becomes_what_connect_now_writes() {
    let home = Home::new();
    for file in std::fs::read_dir(EARLIER).unwrap() {
        let file = file.unwrap().file_name().into_string().unwrap();
        let name = file.strip_suffix(".1.toml").unwrap();
        let (flags, command) = (install_released(&home, name), format!("connect {name} --update"));
        assert_has(&format!("{:?}", home.run("doctor")), &command);
        assert_has(&home.run(&command).ok(), "+# Preset revision: 2");
        let fresh = home.run(&format!("connect {name}{flags} --print")).ok();
        assert_eq!(home.read(&format!("conf.d/{name}.toml")).trim(), fresh.trim());
        assert_has(&home.run(&command).ok(), "is up to date");
    }
    assert!(!format!("{:?}", home.run("doctor")).contains("outdated"));
}

#[test]
fn edits_are_kept_in_any_line_ends_and_a_running_daemon_takes_the_result() {
    let home = Home::new();
    install_released(&home, "github");
    let file = "conf.d/github.toml";
    let edited = home.read(file).replace("maxItems = 10", "maxItems = 3");
    home.write(file, format!("\u{feff}{}\r\n\r\n", edited.replace('\n', " \r\n")));
    let (token, daemon) = (home.token("agent add bot --allow github_*"), home.serve());
    assert_has(&daemon.log(), "connect github --update");

    home.run("connect github --update").fails("--widen-grants");
    home.run("connect github --update --widen-grants --branches agent/*").ok();
    ["maxItems = 3", "only the branches agent/*"]
        .iter()
        .for_each(|part| assert_has(&home.read(file), part));
    assert_has(&daemon.request("GET", "/operations", &token, "").text, "github_read_logs");
    // An answer can be changed later too.
    home.run("connect github --update --branches=").ok();
    ["maxItems = 3", "own branches"].iter().for_each(|part| assert_has(&home.read(file), part));
}

#[test]
fn a_conflict_or_a_result_that_would_not_load_changes_nothing() {
    let home = Home::new();
    install_released(&home, "s3");
    let (file, original) = ("conf.d/s3.toml", home.read("conf.d/s3.toml"));
    let edited = original.replace("AWS_DEFAULT_REGION", "MY_REGION");
    home.write(file, &edited);
    home.run("connect s3 --update").fails("conflict");
    assert_has(&home.run("connect s3 --update --print").ok(), "<<<<<<<");
    assert_eq!(home.read(file), edited);

    home.write(file, &original);
    home.run("connect s3 --update --url https://other.example").fails("S3_SECRET_ACCESS_KEY");
    assert_eq!(home.read(file), original);
    home.run("connect s3 --update").ok();
    let only_creates = || home.read(file).contains("headers.If-None-Match");
    assert!(only_creates());
    home.run("connect s3 --update --overwrite").ok();
    home.run("connect s3 --update").ok();
    assert!(!only_creates());
    home.write(
        file,
        home.read(file).replace("# A write may replace", "#").replace("\"destroy\"", "'destroy'"),
    );
    home.run("connect s3 --update --overwrite=no").fails("in the way of --overwrite");
    home.run("connect slack --update").fails("has no slack.toml");
}
