//! `check`, and manifests as people really write them.

use std::fs;

use crate::support::{Api, Home, KEY, PING, SERVICE, assert_has};

const HEAD: &str = "[services.api]\nurl = 'https://api.example.com'\n";

fn operation(request: &str, rest: &str) -> String {
    format!("{HEAD}[operations.op]\nservice = 'api'\nrequest = '{request}'\n{rest}")
}

#[test]
fn every_error_is_reported_at_once_with_its_file_line_and_a_hint() {
    let (home, _) = Home::ready("");
    home.manifest(
        r#"[services.api]
        url = "https://api.example.com"
        headers = { A = "{{KEY}}", B = "{{ABSENT}}" }
        timout = "5s"
        [services.private]
        url = "https://10.1.2.3"
        [operations.get]
        service = "apii"
        request = "FETCH /x/{id}"
        params.name = { type = "string", maxlength = 5 }
        "#,
    );
    home.write("conf.d/more.toml", "[operations.get]\n\n[listen]\ntcp = localhost\n");
    let found = home.run("check --json");
    assert_eq!(found.code, Some(1));
    let found: Vec<serde_json::Value> = serde_json::from_str(&found.out).unwrap();
    let expected = [
        ("more.toml", 1, "defined twice", "enigmagent.toml:7"),
        ("more.toml", 4, "not valid TOML", "quotes"),
        (
            "enigmagent.toml",
            3,
            "ABSENT is not in the vault",
            "secret set ABSENT --domain api.example.com",
        ),
        ("enigmagent.toml", 3, "KEY is not bound to api.example.com", "secret bind KEY"),
        ("enigmagent.toml", 4, "unknown key `timout`", "`timeout`"),
        ("enigmagent.toml", 6, "not public", "allow_networks"),
        ("enigmagent.toml", 8, "no service `apii`", "\"api\""),
        ("enigmagent.toml", 9, "unknown method", "GET"),
        ("enigmagent.toml", 9, "{id} is not a declared parameter", "declare it"),
        ("enigmagent.toml", 10, "unknown key `maxlength`", "`maxLength`"),
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (problem, (file, line, message, hint)) in found.iter().zip(expected) {
        assert_eq!(problem["line"], line, "{problem}");
        for (key, part) in [("file", file), ("message", message), ("hint", hint)] {
            assert_has(problem[key].as_str().unwrap(), part);
        }
    }
    assert_has(&home.run("check").fails("10 errors"), "enigmagent.toml:4: error: unknown key");
    home.run("serve").fails("enigmagent.toml:4: error: unknown key");
}

#[test]
fn what_would_weaken_a_grant_or_misdirect_a_key_is_an_error() {
    let home = Home::empty();
    let text = "params.a = { type = 'string' }\n";
    for (manifest, message) in [
        (operation("POST /", "params.a = { maxLength = 5 }"), "others would pass"),
        (operation("POST /", "params.a = { type = 'string', maximum = 5 }"), "others would pass"),
        (
            operation("POST /", "params.a = { type = 'array', items = { pattern = 'x' } }"),
            "others would pass",
        ),
        (operation("POST /", "params.a = { '$ref' = 'file:///etc/passwd' }"), "unknown key `$ref`"),
        (operation("POST /", "params.a = { type = 'string', pattern = '(?=x)' }"), "not valid"),
        (operation("POST /", "params.a = { type = 'string', format = 'e-mail' }"), "not valid"),
        (operation("POST /", "params.a = { type = 'int' }"), "the types are"),
        (
            operation("POST /", "params.a = { type = 'string', required = false }"),
            "optional = true",
        ),
        (
            operation("POST /", "params.a = { enum = ['x'], default = 'y' }"),
            "the default must be one of",
        ),
        (operation("POST /", "params.a = 'string'"), "must be a schema"),
        (operation("POST /", &format!("{text}body = {{ a = 1 }}")), "could replace `a`"),
        (operation("POST /", &format!("{text}body = {{ A = 1 }}")), "could replace `a`"),
        (operation("POST /", &format!("{text}body = {{ 'a[b]' = 1 }}")), "could replace `a`"),
        (operation("POST /?a=1", text), "could replace `a`"),
        (
            operation("GET /", "headers = { A = '1' }\nparams.a = { in = 'header' }"),
            "could replace `a`",
        ),
        (operation("GET /", "params.host = { in = 'header' }"), "sets `host` itself"),
        (
            operation("POST /", "params.a = { allOf = [{ minimum = 1 }, { maximum = 9 }] }"),
            "others would pass",
        ),
        (
            operation("GET /?a[b]=1", &format!("{text}query = {{ a = '{{a}}' }}")),
            "could replace `a`",
        ),
        (operation("POST /?b=1", &format!("{text}body = {{ b = '{{a}}' }}")), "could replace `b`"),
        (operation("POST /", "body = '{\"a\":1}'"), "sent in quotes"),
        (
            operation("POST /", &format!("{text}headers = {{ Content-Type = 'text/xml' }}")),
            "says otherwise",
        ),
        (operation("GET /users/:a", text), "write {a}"),
        (operation("GET /", "timeout = '1M'"), "with its unit"),
        (operation("GET /", "body = { a = 1 }"), "has no body"),
        (operation("GET /{a}", "params.a = { optional = true }"), "cannot be optional"),
        (operation("GET /{a*}/x", text), "last segment"),
        (operation("GET /%{a}", text), "begins no escape"),
        (operation("GET /a/../b", ""), "`..` segment"),
        (operation("GET https://evil.test/", ""), "begins with /"),
        (operation("GET /", "headers = { A = 'Bearer {{KEY}' }"), "does not begin a secret's name"),
        (operation("GET /", "returns = ['items[0]']"), "no wildcard or index"),
        (operation("GET /", "timeout = 30"), "with its unit"),
        (
            operation("GET /", "").replace("operations.op", "operations.'a.b'"),
            "an operation's name",
        ),
        (HEAD.replace("api.example", "{{HOST}}"), "must be written out"),
        (HEAD.replace("api.example", "user:pass@example"), "belong in `auth`"),
        (HEAD.replace("api.example.com", "2130706433"), "four decimal numbers"),
        (HEAD.replace("api.example.com", "[::ffff:10.0.0.1]"), "not public"),
        (HEAD.replace("https", "http"), "plain HTTP"),
        (format!("{HEAD}ca_file = 'absent.pem'"), "absent.pem"),
    ] {
        home.manifest(&manifest);
        let ran = home.run("check --manifest-only");
        assert!(ran.code == Some(1) && ran.err.contains(message), "{manifest}\n{ran:?}");
    }
}

#[test]
fn what_is_sent_as_written_but_looks_like_a_reference_gets_a_warning() {
    let home = Home::empty();
    for (line, warning) in [
        ("body = { text = 'Hello {name}' }", "{name} stands inside a longer string"),
        ("body = { text = '{{name}}' }", "an argument takes one brace"),
        ("headers = { X-Key = '${KEY}' }", "a secret is {{NAME}}"),
        ("returns = ['choices.0.text']", "not a position in an array"),
    ] {
        home.manifest(operation(
            "POST /{name}",
            &format!("params.name = {{ type = 'string' }}\n{line}"),
        ));
        let ran = home.run("check --manifest-only");
        assert_has(&ran.err, warning);
        ran.ok();
    }
}

#[test]
fn a_key_pasted_into_the_manifest_is_not_repeated_in_an_error() {
    let home = Home::empty();
    for line in [
        "headers = { A = \"Bearer @ }",
        "headers = { A = @ }",
        "headers = { A = \"{{@}}\" }",
        "auth = \"@\"",
        "timeout = \"@\"",
    ] {
        home.manifest(format!("{HEAD}{}", line.replace('@', KEY)));
        assert!(!home.run("check").fails("enigmagent.toml:3").contains("9fK2"), "{line}");
    }
    home.manifest("");
}

#[test]
fn a_manifest_as_people_save_it_makes_the_same_request() {
    let api = Api::ok();
    let clean = format!(
        "{}[operations.post]\nservice = \"api\"\nrequest = \"POST /x\"\nreturns = \"body\"\nbody.text = \"\"\"\none\ntwo\"\"\"\n",
        SERVICE.replace("URL", &format!("{}/v1", api.url()))
    );
    let (home, token) = Home::ready("");
    let result = |manifest: &str| {
        home.manifest(manifest);
        let reply = home.serve().call(&token, "post", "");
        let sent = api.last();
        (reply.text, sent.method, sent.target, sent.headers, sent.body)
    };
    let expected = result(&clean);
    assert_eq!((&*expected.2, &*expected.4), ("/v1/x", r#"{"text":"one\ntwo"}"#));
    for variant in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        clean.replace("POST /x", " post   /x "),
        clean.replace("/v1\"", "/v1/ \"").replace("http:", "HTTP:"),
        clean.replace("\"body\"", "\"Body\"").replace("{{KEY}}", "{{ key }}"),
        clean.replace(" = ", "\t=\t").replace("]\n", "]  \n\n\n").trim_end().to_owned(),
    ] {
        assert_eq!(result(&variant), expected, "{variant}");
    }
}

#[test]
fn a_manifest_that_cannot_be_read_as_meant_gets_a_message_that_names_the_cause() {
    let home = Home::empty();
    home.run("check").fails("enigmagent init");
    let utf16: Vec<u8> =
        format!("\u{feff}{HEAD}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (content, cause) in [
        (utf16, "not UTF-8"),
        (HEAD.replace('\'', "”").into(), "typographic quote"),
        (HEAD.replace(" =", "\u{a0}=").into(), "no-break space"),
        (HEAD.replace('\n', "\r").into(), "line ends"),
        (HEAD.replace("services", "Services").into(), "did you mean `services`?"),
    ] {
        home.manifest(content);
        home.run("check").fails(cause);
    }
}

#[test]
fn a_manifest_that_others_can_write_is_refused() {
    let (home, _) = Home::ready(&SERVICE.replace("URL", "http://127.0.0.1:1"));
    home.write("conf.d/ping.toml", PING);
    home.write("conf.d/.ping.toml.swp", "an editor's leftover");
    assert_eq!(home.run("check").ok(), "ok: 2 operations\n");
    for (name, mode) in
        [("enigmagent.toml", 0o666), ("conf.d/ping.toml", 0o660), ("conf.d", 0o777), ("", 0o770)]
    {
        let before = home.mode(name);
        home.chmod(name, mode);
        home.run("check").fails("chmod go-w");
        home.run("serve").fails("other users can write");
        home.chmod(name, before);
    }
    fs::remove_dir_all(home.path("conf.d")).unwrap();
    home.run("check").ok();
}

#[test]
fn check_does_not_pass_secrets_that_it_could_not_look_at() {
    let (home, _) = Home::ready(&SERVICE.replace("URL", "http://127.0.0.1:1"));
    home.run_with("check", "ENIGMAGENT_PASS", "").fails("--manifest-only");
    assert_has(
        &home.run_with("check --manifest-only", "ENIGMAGENT_PASS", "").ok(),
        "secrets not checked",
    );
}
