//! Mistakes in `auth`, and what a signed request may be. tests/interop verifies the signatures.

use serde_json::json;

use crate::support::{Api, Home, Setup, assert_has, respond};

const AWS: &str =
    r#"type = "aws", access_key_id = "ID", secret_access_key = "{{KEY}}", region = "r""#;
const OAUTH: &str = r#"type = "oauth2", token_url = "https://a.test/t", client_id = "{{ID}}""#;
const HMAC: &str = r#"type = "hmac", key = "{{KEY}}", headers = { Sig = "{signature}" }"#;
const APP: &str = r#"type = "github_app", app_id = 1, private_key = "{{KEY}}""#;

fn signing(auth: &str) -> Setup {
    let api = Api::new(|request, out| respond(out, 200, "", json!(request.headers).to_string()));
    signing_for(api, auth)
}

fn signing_for(api: Api, auth: &str) -> Setup {
    let manifest = format!(
        r#"
[services.api]
url = "URL"
allow_networks = ["127.0.0.1/32"]
auth = {{ {auth} }}
[operations.get]
service = "api"
request = "GET /{{name}}"
params.name = {{ type = "string" }}
returns = "body"
[operations.receive]
service = "api"
request = "POST /"
passthrough = true
params.X-Amz-Target = {{ in = "header", enum = ["AmazonSQS.ReceiveMessage"] }}
[operations.put]
service = "api"
request = "PUT /object"
passthrough = true
encoding = "raw"
"#
    );
    Setup::with_manifest(api, &manifest)
}

#[test]
fn each_mistake_in_auth_is_named() {
    let home = Home::empty();
    for (start, rest, saying) in [
        (r#"type = "oath2""#, "", r#"or "oauth2" or"#),
        (r#"type = "oauth2", client_id = "a""#, "", "has no `token_url`"),
        (r#"type = "oauth2", token_url = "https://a.test/{{KEY}}""#, "", "must be written out"),
        (r#"type = "oauth2", token_url = "http://a.test""#, "", "use https://"),
        (OAUTH, r#"scope = "a""#, "did you mean `scopes`"),
        (OAUTH, r#"refresh_token = "x{{KEY}}""#, "must be one secret"),
        (OAUTH, r#"client_secret = "pasted""#, "names no secret"),
        (OAUTH, r#"token_params.grant_type = "password""#, "sets `grant_type` itself"),
        (OAUTH, r#"token_params.a = "{{KEY}}""#, "takes no secret"),
        (OAUTH, r#"authorize_url = "https://a.test/a""#, "shows `client_id`"),
        (OAUTH, r#"device_url = "https://b.test/d""#, "at the host of `token_url`"),
        (AWS, "", "has no `service`"),
        (AWS, r#"service = "s3/x""#, "`service` is not valid"),
        (AWS, r#"service = "s3", policy = "{}""#, "`policy` is for a role"),
        (AWS, r#"service = "s3", role_arn = "a", duration = "1m""#, "from 15m to 12h"),
        (APP, r#"installation_id = "../2""#, "`installation_id` is not valid"),
        (APP, "installation_id = 2, repositories = []", "narrows nothing"),
        (r#"type = "google", key = "{{KEY}}""#, "", "has no `scopes`"),
        (HMAC, r#"message = "{signature}""#, "begins nothing known"),
        (r#"type = "hmac", key = "{{KEY}}""#, r#"message = "a""#, "no header carries"),
    ] {
        let auth = format!("{start}, {rest}");
        home.manifest(format!("[services.a]\nurl = \"https://a.test\"\nauth = {{ {auth} }}\n"));
        assert_has(&home.run("check --manifest-only").err, saying);
    }
}

#[test]
fn a_signature_that_the_api_echoes_is_scrubbed() {
    for (auth, header) in [
        (format!(r#"{AWS}, service = "s3""#), "authorization"),
        (format!(r#"{HMAC}, message = "{{body}}""#), "sig"),
    ] {
        let setup = signing(&auth);
        let by_name = || setup.call("get", r#"{"name":"a"}"#);
        let relayed = || setup.daemon.request("PUT", "/proxy/api/object", &setup.token, "text");
        for call in [&by_name as &dyn Fn() -> _, &relayed] {
            let (reply, sent) = (call(), setup.api.last());
            let signature = sent.header(header).unwrap().rsplit('=').next().unwrap();
            assert_eq!(signature.len(), 64);
            assert!(!reply.text.contains(signature) && reply.text.contains(&"*".repeat(64)));
        }
    }
}

#[test]
fn a_signed_argument_stays_inside_its_segment() {
    let setup = signing(&format!(r#"{AWS}, service = "s3""#));
    setup.call("get", r#"{"name":"a/b c:d"}"#).assert_ok();
    assert_eq!(setup.api.last().target, "/a%2Fb%20c%3Ad");
}

#[test]
fn framing_that_s3_would_store_as_content_is_refused() {
    let setup = signing(&format!(r#"{AWS}, service = "s3""#));
    let put = |headers: &str| {
        setup.daemon.request_with("PUT", "/proxy/api/object", &setup.token, headers, "0\r\n\r\n")
    };
    let (chunked, hash) = ("Content-Encoding: aws-chunked\r\n", "X-Amz-Content-SHA256: STREAMING");
    for headers in [
        chunked.to_owned(),
        format!("{chunked}{hash}-AWS4-HMAC-SHA256-PAYLOAD\r\n"),
        format!("{hash}-UNSIGNED-PAYLOAD-TRAILER\r\n"),
        "X-Amz-Acl: b\r\n".into(),
        "X-Amz-Meta-Snowball-Auto-Extract: true\r\n".into(),
    ] {
        put(&headers).refused(400, "invalid_arguments");
    }
    assert!(setup.api.received().is_empty());

    put("X-Amz-Security-Token: a\r\nX-Amz-Meta-A: c\r\n");
    let sent = setup.api.last();
    let mut names: Vec<_> =
        sent.headers.iter().filter_map(|(name, _)| name.strip_prefix("x-amz-")).collect();
    names.sort_unstable();
    assert_eq!(names, ["content-sha256", "date", "meta-a"]);
}

#[test]
fn a_form_cannot_name_another_action_than_the_target_that_was_granted() {
    let setup = signing(&format!(r#"{AWS}, service = "sqs""#));
    let post = |label: &str, body| {
        let headers =
            format!("X-Amz-Target: AmazonSQS.ReceiveMessage\r\nContent-Type: {label}\r\n");
        setup.daemon.request_with("POST", "/proxy/api/", &setup.token, &headers, body)
    };
    for label in ["application/x-www-form-urlencoded", "text/plain"] {
        assert_has(post(label, "Action=PurgeQueue").refused(400, "invalid_arguments"), "Target");
    }
    assert!(setup.api.received().is_empty());
    assert_eq!(post("application/x-amz-json-1.0", "{}").status, 200);
}

#[test]
fn a_key_of_the_wrong_kind_is_refused_without_being_shown() {
    for (auth, saying) in [
        (format!(r#"{APP}, installation_id = 2, api_url = "URL""#), "RSA key in PEM"),
        (
            r#"type = "google", key = "{{KEY}}", scopes = "a", token_url = "URL""#.into(),
            "JSON file",
        ),
        (format!(r#"{HMAC}, message = "a", key_encoding = "hex""#), "`key_encoding`"),
    ] {
        let setup = signing(&auth);
        assert_has(setup.call("get", r#"{"name":"a"}"#).refused(503, "secret_unavailable"), saying);
        assert!(setup.api.received().is_empty());
    }
}

#[test]
fn a_session_token_is_scrubbed_from_the_bytes_that_s3_repeats() {
    let keys = "<AccessKeyId>id-1</AccessKeyId><SecretAccessKey>key-1</SecretAccessKey>\
        <SessionToken>session/1</SessionToken><Expiration>2200-01-01T00:00:00Z</Expiration>";
    for source in [r#"session_token = "{{KEY}}""#, r#"role_arn = "a", sts_url = "URL""#] {
        let api = Api::new(move |request, out| match request.header("x-amz-security-token") {
            Some(token) => {
                let bytes: Vec<_> = token.bytes().map(|byte| format!("{byte:02x}")).collect();
                respond(out, 403, "", format!("{token} {}", bytes.join(" ")))
            }
            None => respond(out, 200, "", keys),
        });
        let setup = signing_for(api, &format!(r#"{AWS}, service = "s3", {source}"#));
        let reply = setup.call("get", r#"{"name":"a"}"#);
        assert_eq!(reply.json["status"], 403);
        assert_eq!(reply.data().as_str().unwrap().replace('*', ""), " ");
    }
}

#[test]
fn opensearch_serverless_gets_the_signed_digest_of_the_body() {
    let auth =
        "type = 'aws', access_key_id = 'AKID', secret_access_key = '{{KEY}}', region = 'us-east-1'";
    for (service, is_stated) in [("aoss", true), ("sqs", false)] {
        let setup = signing(&format!("{auth}, service = '{service}'"));
        setup.call("get", r#"{"name":"a"}"#).assert_ok();
        let sent = setup.api.last();
        let is_signed = sent.header("authorization").unwrap().contains("x-amz-content-sha256");
        let is_of_nothing =
            sent.header("x-amz-content-sha256").is_some_and(|it| it.starts_with("e3b0c442"));
        assert_eq!((is_signed, is_of_nothing), (is_stated, is_stated));
    }
}
