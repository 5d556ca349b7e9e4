//! `open`: a whole host in one line.

use crate::support::{Api, Home, NO_TAINT_RULE, Setup, assert_has, operation};

const PUBLIC: &str = "[services.api]\nurl = 'URL/base'\nallow_networks = ['127.0.0.1/32']\n";

#[test]
fn any_path_and_query_goes_on_as_it_came_and_taints_its_reader() {
    let setup = Setup::with_manifest(Api::ok(), &format!("{PUBLIC}open = 'read'"));
    let program = setup.home.program(&setup.token, "--allow api_read_any");
    for target in [
        "",
        "/",
        "/a/",
        "/@scope%2fname",
        "/a%2Fb/c+d=e,f?path=x&key=value&x&pageToken=0123456789abcdefgh&keywords=a+long+list+of+words",
    ] {
        assert_eq!(
            program.get(&format!("{}/base{target}", setup.api.url())).status,
            200,
            "{target}"
        );
        assert_eq!(setup.api.last().target, format!("/base{target}"));
        assert_eq!(setup.proxy(&format!("GET {target}"), "", "").status, 200, "{target}");
        assert_eq!(setup.api.last().target, format!("/base{target}"));
    }
    assert_eq!(setup.home.json("agent list --json")[0]["tainted"], true);
    let count = setup.api.received().len();
    for target in [
        "/other",
        "/base2",
        "/base/../other",
        "/base/a%2f..%2f..%2fother",
        "/base//a",
        "/base/;a/b",
    ] {
        assert_ne!(program.get(&format!("{}{target}", setup.api.url())).status, 200, "{target}");
    }
    setup.proxy("POST /a", "", "").refused(403, "operation_not_allowed");
    assert_eq!(setup.api.received().len(), count);
}

#[test]
fn all_adds_writes_and_deletes_each_with_the_key() {
    let setup = Setup::new(Api::ok(), &format!("open = 'all'{NO_TAINT_RULE}"));
    let writer = setup.home.token("agent add writer --allow api_write_any");
    for (method, status) in
        [("POST", 200), ("PUT", 200), ("PATCH", 200), ("DELETE", 403), ("GET", 403)]
    {
        assert_eq!(setup.daemon.proxy(&writer, &format!("{method} /api/x"), "", "").status, status);
        assert_eq!(setup.proxy(&format!("{method} /x"), "", "").status, 200);
        assert_has(setup.api.last().header("authorization").unwrap(), "Bearer ");
    }
    let form = "Content-Type: application/x-www-form-urlencoded\r\n";
    assert_eq!(setup.proxy("POST /x", form, "path=y").status, 200);
    setup.proxy("POST /x", form, "_method=DELETE").refused(400, "invalid_arguments");
}

#[test]
fn a_clients_own_key_does_not_reach_an_open_host() {
    let setup = Setup::with_manifest(Api::ok(), &format!("{PUBLIC}open = 'read'"));
    let own = "a-strangers-own-key-0123456789";
    let headers = format!(
        "X-Api-Key: {own}\r\nX-Vendor-Token: {own}\r\nX-Vendor-Api: {own}\r\nCookie: s={own}\r\nNpm-Command: view\r\n"
    );
    assert_eq!(setup.proxy("GET /a", &headers, "").status, 200);
    assert!(!format!("{:?}", setup.api.last()).contains(own));
    assert_eq!(setup.api.last().header("npm-command"), Some("view"));
    for name in [
        "key",
        "access_token",
        "apiKey",
        "client_secret",
        "access_token[]",
        "api_token_v2",
        "apikey2",
        "authorization",
    ] {
        setup.proxy(&format!("GET /a?{name}={own}"), "", "").refused(400, "invalid_arguments");
    }
}

#[test]
fn an_open_host_is_no_way_around_a_narrower_operations_rule() {
    let rule = "[[rules]]\noperations = 'users'\nverdict = 'deny'\n";
    let setup = Setup::new(
        Api::ok(),
        &format!("open = 'read'\n{}{rule}", operation("users", "GET /admin/users", "")),
    );
    let reader = setup.home.token("agent add reader --allow api_read_any");
    let program = setup.home.program(&reader, "");
    for path in [
        "/admin/users",
        "/admin%2Fusers",
        "/%61dmin/users",
        "/Admin/users/",
        "/admin//users",
        "/admin%5Cusers",
        "/admin/%u0075sers",
        "/admin/%2575sers",
        "/admin%252fusers",
        "/admin/users%20",
    ] {
        let reply = program.get(&(setup.api.url() + path));
        assert!(reply.header("enigmagent-error").is_some(), "{path}");
    }
    assert_eq!(setup.daemon.proxy(&reader, "HEAD /api/admin/users", "", "").status, 403);
    assert!(setup.api.received().is_empty());
    assert_eq!(setup.daemon.proxy(&reader, "HEAD /api/admin/other", "", "").status, 200);
}

#[test]
fn an_open_host_is_no_way_to_an_answer_that_holds_a_credential() {
    let batch = operation("batch", "POST /batch", "passthrough = true\nprotocol = 'git-lfs'");
    let mint = operation(
        "mint",
        "POST /keys",
        "capture = { field = 'key', secret = 'MINTED', domain = 'example.com' }",
    );
    let setup = Setup::new(Api::ok(), &format!("open = 'all'\n{batch}{mint}"));
    let writer = setup.home.token("agent add writer --allow api_write_any");
    for path in ["/batch", "/keys", "/Keys/", "/%2562atch"] {
        setup
            .daemon
            .proxy(&writer, &format!("POST /api{path}"), "", "")
            .whole()
            .refused(403, "operation_not_allowed");
    }
}

#[test]
fn a_mistake_about_it_is_named() {
    let (home, service) = (Home::new(), "url = 'https://example.com'");
    for (manifest, cause) in [
        (format!("[services.api]\n{service}\nopen = 'write'"), r#"use "read" or "all""#),
        (
            format!("[services.'my api']\n{service}\nopen = 'read'"),
            "becomes part of an operation's",
        ),
        (
            format!(
                "[services.api]\n{service}\nopen = 'READ'\n{}",
                operation("api_read_any", "GET /", "")
            ),
            "defined twice",
        ),
        (
            format!("[services.api]\n{service}\nstorage = ['https://files.example.com/a']"),
            "with no path",
        ),
        (format!("[services.api]\n{service}\nfiles.'~/../x' = ''"), "a path in the home"),
        (format!("[services.api]\n{service}\nfiles.'~/x' = '{{token}}'"), "outlasts the run"),
    ] {
        home.manifest(manifest);
        home.run("check").fails(cause);
    }
}
