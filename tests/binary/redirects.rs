//! Which redirects a call by name follows, and which headers come back.

use serde_json::json;

use crate::support::{Api, KEY, SERVICE, Setup, operation, respond};

/// `/v1/old` leads to `to`, and `/v1/open` to wherever its query says.
fn redirecting(to: &str, rest: &str) -> Setup {
    let to = to.to_owned();
    let api = Api::new(move |request, out| {
        let (path, query) = request.target.split_once("?").unwrap_or((&request.target, ""));
        let chosen = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "next");
        match (path, chosen) {
            ("/v1/open", Some((_, next))) => {
                respond(out, 302, &format!("Location: {next}\r\n"), "")
            }
            ("/v1/old", _) => respond(out, 301, &format!("Location: {to}\r\n"), "moved"),
            _ => respond(out, 200, "", json!({ "at": request.target }).to_string()),
        }
    });
    let old = operation("old", "GET /old", "returns = ['at']\nquery.size = 5");
    Setup::with_manifest(api, &format!("{}{rest}\n{old}", SERVICE.replace("URL", "URL/v1")))
}

#[test]
fn a_read_follows_a_redirect_within_its_service() {
    for (to, arrives) in
        [("/v1/new", "/v1/new?size=5"), ("new?a[b]=1", "/v1/new?size=5&a%5Bb%5D=1")]
    {
        let setup = redirecting(to, "");
        assert_eq!(setup.call("old", "").data(), &json!({ "at": arrives }));
        assert_eq!(setup.api.last().header("authorization"), Some(&*format!("Bearer {KEY}")));
    }
}

#[test]
fn a_redirect_is_no_way_around_the_manifest() {
    let rest = [
        operation("open", "GET /open", "params.next = { type = 'string' }"),
        operation("write", "POST /old", ""),
        operation("fixed", "GET /old", "follow_redirects = false\nquery.size = 6"),
        operation(
            "bounded",
            "GET /files/{name}",
            "params.name = { enum = ['public'] }\nreturns = 'body'",
        ),
        operation(
            "narrow",
            "GET /users/{id}",
            "params.id = { type = 'integer' }\nreturns = ['name']",
        ),
        operation(
            "ruled",
            "GET /repos/{name}",
            "params.name = { type = 'string' }\nreturns = 'body'",
        ),
        "[[rules]]\noperations = ['ruled']\nwhen = 'params.name == \"b\"'\nverdict = 'deny'\n"
            .into(),
        operation("acts", "GET /logout", "effect = 'write'"),
        operation("tainting", "GET /inbox", "untrusted = true\nreturns = 'body'"),
    ];
    let refused = [
        "/admin",
        "/v1/../admin",
        "/v1/%2e%2e/admin",
        "/v1/files/secret",
        "/v1/logout",
        "/v1/inbox",
    ];
    for to in refused {
        let setup = redirecting(to, &rest.concat());
        setup.call("old", "").failed(502, "redirect_not_allowed");
        assert_eq!(setup.api.received().len(), 1, "{to}");
    }
    let setup = redirecting("/v1/files/public", &rest.concat());
    for (name, arguments) in [("open", r#"{"next":"/v1/%6beys"}"#), ("fixed", ""), ("write", "")] {
        setup.call(name, arguments).failed(502, "redirect_not_allowed");
    }
    assert_eq!(setup.api.received().len(), 3);
    setup.call("old", "").assert_ok();
    let narrow = setup.home.token("agent add narrow --allow old");
    setup.daemon.call(&narrow, "old", "").failed(502, "redirect_not_allowed");

    let circle = redirecting("/v1/old", "");
    circle.call("old", "").failed(502, "redirect_not_allowed");
    assert_eq!(circle.api.received().len(), 6);
}

#[test]
fn a_listed_host_gets_no_credential_and_its_answer_is_scrubbed() {
    let storage = Api::new(|_, out| respond(out, 200, "", json!({ "at": KEY }).to_string()));
    let listed = format!("storage = ['{}']\nquery.key = '{{{{KEY}}}}'", storage.url());
    let setup = redirecting(&format!("{}/log", storage.url()), &listed);
    assert_eq!(setup.call("old", "").data()["at"], "*".repeat(KEY.len()));
    let got = storage.last();
    assert_eq!((&*got.target, got.header("authorization")), ("/log", None));

    let key = String::from_iter(form_urlencoded::byte_serialize(KEY.as_bytes()));
    let open = operation("open", "GET /open", "params.next = { type = 'string' }");
    let setup =
        redirecting(&format!("{}/log?key={key}", storage.url()), &format!("{listed}\n{open}"));
    setup.call("old", "").failed(502, "redirect_not_allowed");
    let chosen = json!({ "next": storage.url() + "/any" }).to_string();
    setup.call("open", &chosen).failed(502, "redirect_not_allowed");
    assert_eq!(storage.received().len(), 1);
}

#[test]
fn chosen_headers_come_back_scrubbed_and_no_others() {
    let api = Api::new(|_, out| {
        let headers = format!("Link: <a?key={KEY}>; rel=\"next\"\r\nLink: <b>\r\nX-Other: 1\r\n");
        respond(out, 200, &headers, "[]")
    });
    let list =
        |names| operation("list", "GET /", &format!("returns = 'body'\nreturns_headers = {names}"));
    let setup = Setup::new(api, &list("['Link', 'X-Total']"));
    let link = format!("<a?key={}>; rel=\"next\", <b>", "*".repeat(KEY.len()));
    assert_eq!(setup.call("list", "").json["headers"], json!({ "link": link }));
    setup.home.manifest(SERVICE.replace("URL", &setup.api.url()) + &list("['Set-Cookie']"));
    setup.home.run("check").fails("carries a credential");
}
