//! URLs that an answer hands out on a storage host.

use serde_json::{Value, json};

use crate::support::{Api, KEY, Program, Setup, operation, respond};

const GRANT: &str = "RemoteAuth a-token-for-this-object-0123456789";

/// The API redirects to the query's `to`, answers a batch with its own body, and otherwise repeats the query.
fn start() -> (Setup, Program, Api) {
    let storage = Api::new(|request, out| {
        respond(out, 200, "", json!(request.header("authorization")).to_string())
    });
    let api = Api::new(|request, out| match request.target.split_once("?to=") {
        Some(("/logs", to)) => respond(out, 302, &format!("Location: {to}\r\n"), ""),
        Some((_, to)) => respond(out, 200, &format!("Location: {to}\r\n"), to),
        None => respond(
            out,
            200,
            "",
            request.body.replace("OURS", request.header("authorization").unwrap()),
        ),
    });
    let routes = [
        ("logs", "GET /logs", "forward_query = ['to']"),
        ("issue", "GET /issue", "forward_query = ['to']\nuntrusted = true"),
        ("download", "POST /download", "protocol = 'git-lfs'\neffect = 'read'"),
        ("upload", "POST /upload", "protocol = 'git-lfs'"),
    ];
    let routes = routes.map(|(name, request, rest)| {
        operation(name, request, &format!("passthrough = true\n{rest}"))
    });
    let setup = Setup::new(api, &format!("storage = ['{}']\n{}", storage.url(), routes.concat()));
    let program = setup.home.program(&setup.token, "");
    (setup, program, storage)
}

fn batch(setup: &Setup, program: &Program, route: &str, actions: Value) -> Value {
    let object = json!({ "oid": "ab", "size": 2, "actions": actions, "_links": { "a": GRANT } });
    let body = json!({ "objects": [object] }).to_string();
    let reply = program.fetch(&format!("POST {}/{route}", setup.api.url()), "", &body);
    assert!(
        reply.status == 200 && !reply.text.contains(GRANT) && !reply.text.contains("header"),
        "{}",
        reply.text
    );
    reply.json["objects"][0].clone()
}

#[test]
fn a_redirect_to_storage_passes_as_that_method_and_url_for_that_token_and_without_our_key() {
    let (setup, program, storage) = start();
    let url = format!("{}/log%2F1.zip?sig=a%2Bb;c", storage.url());
    let escaped = url.replace(';', "%3B");
    program.get(&escaped).refused(403, "operation_not_allowed");
    // Only a redirect hands a URL out. Anyone can write one into an issue.
    assert_eq!(program.get(&format!("{}/issue?to={escaped}", setup.api.url())).text, escaped);
    program.get(&escaped).refused(403, "operation_not_allowed");

    assert_eq!(program.get(&format!("{}/logs?to={escaped}", setup.api.url())).status, 302);
    let own = format!("Authorization: Bearer {}\r\n", program.token());
    assert_eq!(program.fetch(&format!("GET {escaped}"), &own, "").text, "null");
    assert_eq!(storage.last().target, "/log%2F1.zip?sig=a%2Bb%3Bc");
    for request in [format!("PUT {escaped}"), format!("GET {escaped}&data=1"), format!("GET {url}")]
    {
        program.fetch(&request, "", "").refused(403, "operation_not_allowed");
    }
    setup.home.program(&setup.token, "").get(&escaped).refused(403, "operation_not_allowed");
    assert_eq!(storage.received().len(), 1);
    assert_eq!(setup.home.records("call").last().unwrap()["operation"], "api_storage_read");

    setup.home.run("agent grant bot issue --remove *").ok();
    program.get(&escaped).refused(403, "operation_not_allowed");
}

#[test]
fn a_url_on_a_host_that_is_not_listed_is_not_handed_out() {
    let ((setup, program, _), stranger) = (start(), Api::ok());
    let url = format!("{}/x", stranger.url());
    assert_eq!(program.get(&format!("{}/logs?to={url}", setup.api.url())).status, 302);
    batch(&setup, &program, "download", json!({ "download": { "href": url } }));
    program.get(&url).refused(403, "operation_not_allowed");
}

#[test]
fn the_headers_of_an_lfs_action_reach_the_storage_and_never_the_agent() {
    let (setup, program, storage) = start();
    let (object, verify) =
        (format!("{}/ab?sig=1", storage.url()), format!("{}/verify", storage.url()));
    let actions = json!({
        "upload": { "href": object, "header": { "Authorization": GRANT, "X-Amz-Date": "today", "Host": "other" } },
        "verify": { "href": verify, "header": { "Authorization": "OURS" } },
    });
    // An operation that only reads hands out no write.
    assert_eq!(batch(&setup, &program, "download", actions.clone())["actions"], json!({}));
    program.fetch(&format!("PUT {object}"), "", "hi").refused(403, "operation_not_allowed");

    let told = batch(&setup, &program, "upload", actions.clone());
    assert_eq!(told["actions"]["upload"], json!({ "href": object, "expires_in": 300 }));
    let reply = program.fetch(&format!("PUT {object}"), "X-Amz-Acl: public\r\n", "hi");
    assert_eq!(reply.json, format!("RemoteAuth {}", "*".repeat(GRANT.len() - 11)));
    let sent = storage.last();
    assert_eq!(
        [sent.header("authorization"), sent.header("x-amz-date")],
        [Some(GRANT), Some("today")]
    );
    assert_eq!((&*sent.body, sent.header("host")), ("hi", Some(&*storage.address.to_string())));

    assert_eq!(sent.header("x-amz-acl"), None);
    program.fetch(&format!("PUT {object}"), "", "again").refused(403, "operation_not_allowed");
    assert_eq!(program.fetch(&format!("POST {verify}"), "", "{}").text, "null");
    batch(&setup, &program, "upload", actions);
    program.fetch(&format!("PUT {object}"), "", KEY).refused(403, "sensitive_argument");
    let unreadable = format!("POST {}/upload", setup.api.url());
    program
        .fetch(&unreadable, "", &json!({ "header": GRANT }).to_string())
        .failed(502, "operation_failed");
}

#[test]
fn an_upload_that_was_handed_out_to_a_clean_agent_ends_with_its_taint() {
    let (setup, program, storage) = start();
    let url = format!("{}/ab", storage.url());
    batch(&setup, &program, "upload", json!({ "upload": { "href": url } }));
    assert_eq!(program.get(&format!("{}/issue?to=x", setup.api.url())).status, 200);
    program.fetch(&format!("PUT {url}"), "", "hi").refused(403, "operation_not_allowed");
    assert!(storage.received().is_empty());
}
