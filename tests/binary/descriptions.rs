//! `connect --openapi`, with what real descriptions have.

use serde_json::{Value, json};

use crate::support::{Api, Daemon, Home, NO_TAINT_RULE, Received, assert_has};

struct Imported {
    daemon: Daemon,
    _home: Home,
    api: Api,
    token: String,
    said: String,
}

impl Imported {
    fn of(yaml: &str) -> Self {
        Self::with(Home::new(), yaml, "")
    }

    /// `yaml` continues a description of OpenAPI 3, in the folder `spec`.
    fn with(home: Home, yaml: &str, secrets: &str) -> Self {
        let api = Api::ok();
        std::fs::create_dir_all(home.path("spec")).unwrap();
        home.write("spec/s.yaml", format!("openapi: 3.0.3\n{yaml}"));
        let flags = format!("--all --url {} --allow-network 127.0.0.1", api.url());
        let ran = home.pipe(&format!("connect --openapi spec/s.yaml {flags}"), secrets);
        assert_eq!(ran.code, Some(0), "{}", ran.err);
        home.write("conf.d/taint.toml", NO_TAINT_RULE);
        let token = home.token("agent add bot --allow *");
        Self { daemon: home.serve(), _home: home, api, token, said: ran.err }
    }

    #[track_caller]
    fn sent(&self, name: &str, arguments: Value) -> Received {
        self.daemon.call(&self.token, &format!("s_{name}"), &arguments.to_string()).assert_ok();
        self.api.last()
    }

    #[track_caller]
    fn refuses(&self, name: &str, arguments: Value) {
        let reply = self.daemon.call(&self.token, &format!("s_{name}"), &arguments.to_string());
        reply.refused(400, "invalid_arguments");
    }
}

#[test]
fn references_lead_to_files_beneath_the_descriptions_folder_and_nowhere_else() {
    let home = Home::new();
    std::fs::create_dir_all(home.path("spec/ops")).unwrap();
    home.write(
        "spec/ops/purge.yml",
        "operationId: purge\nparameters: [{ $ref: '../shared.json#/tag' }]",
    );
    let tag =
        json!({ "name": "tag", "in": "query", "required": true, "schema": { "$ref": "#/short" } });
    home.write("spec/shared.json", json!({ "tag": tag, "short": { "maxLength": 1 } }).to_string());
    for name in ["outside.yaml", "spec/.hidden.yaml", "spec/notes.txt"] {
        home.write(name, "summary: PRIVATE");
    }
    std::os::unix::fs::symlink("../outside.yaml", home.path("spec/link.yaml")).unwrap();
    let (other, outside) = (Api::ok(), home.path("outside.yaml").display().to_string());
    let remote = other.url() + "/a.yaml";
    let refused = [
        "../outside.yaml",
        "%2e%2e/outside.yaml",
        &outside,
        ".hidden.yaml",
        "notes.txt",
        "link.yaml",
        &remote,
    ];
    let paths = refused
        .iter()
        .enumerate()
        .map(|(at, to)| format!("  /{at}: {{ get: {{ $ref: '{to}' }} }}\n"));
    let yaml = format!(
        "paths:\n  /all: {{ delete: {{ $ref: ops/purge.yml }} }}\n{}",
        String::from_iter(paths)
    );

    let imported = Imported::with(home, &yaml, "");
    assert_eq!(imported.sent("delete_purge", json!({ "tag": "a" })).target, "/all?tag=a");
    imported.refuses("delete_purge", json!({}));
    imported.refuses("delete_purge", json!({ "tag": "ab" }));
    assert_eq!(imported.said.matches("no JSON or YAML file beneath").count(), refused.len());
    assert!(other.received().is_empty());
}

#[test]
fn a_schema_refuses_nothing_that_the_description_asks_for_or_shows() {
    let imported = Imported::of(
        r##"
paths:
  /a:
    post:
      operationId: add
      summary: one
      summary: two
      requestBody:
        content:
          application/json:
            example: { extra: 1 }
            schema:
              properties:
                owner: { allOf: [{ $ref: "#/components/schemas/Base" }, { required: [id] }] }
                base: { $ref: "#/components/schemas/Base" }
                when: { type: string, format: date-time }
                seed: { type: integer, format: int32, minimum: -9223372036854776000 }
                code: { type: string, enum: [1, 2, null], nullable: true }
                name: { type: string, pattern: "^(?!x)", minLength: 3, maxLength: 1 }
                tags: { type: array, enum: [a, b], items: { type: string } }
components:
  schemas:
    Base: { required: [id], properties: { id: { type: string, readOnly: true }, n: { type: integer } } }
"##,
    );
    let all = json!({
        "owner": { "id": "P1" }, "base": {}, "when": "2030-01-01", "seed": 1_u64 << 40,
        "code": null, "name": "ab", "tags": ["a"], "extra": 2,
    });
    assert_eq!(imported.sent("write_add", all.clone()).json(), all);
    imported.sent("write_add", json!({ "code": "1", "owner": {} }));
    for wrong in [json!({ "base": { "id": "P1" } }), json!({ "tags": ["c"] }), json!({ "more": 1 })]
    {
        imported.refuses("write_add", wrong);
    }
    assert_has(&imported.said, "`body.name` has a `pattern` that is not checked");
}

#[test]
fn each_body_goes_in_a_media_type_that_fits_it() {
    let imported = Imported::of(
        r#"
paths:
  /a:
    get:
      requestBody: { content: { application/x-www-form-urlencoded: { schema: { type: object, properties: {}, additionalProperties: false } } } }
    patch:
      requestBody: { content: { application/json-patch+json: &any { schema: { type: object } }, application/merge-patch+json: *any } }
    put: { requestBody: { content: { image/png: {} } } }
    post:
      requestBody:
        content:
          application/x-www-form-urlencoded:
            encoding: { deep: { style: deepObject } }
            schema: { properties: { to: &list { type: array, items: { type: string } }, deep: *list, object: { type: object } } }
  /b:
    patch: { requestBody: { content: { application/json-patch+json: *any } } }
    put: { requestBody: { content: { text/xml: *any } } }
    post:
      requestBody: { content: { multipart/form-data: { schema: { properties: { file: { type: string, format: binary }, n: { type: integer } } } } } }
  /c:
    post:
      parameters: [{ name: name, in: query, required: true, schema: { type: string } }]
      requestBody: { content: { application/json: { schema: { properties: { name: { type: string } } } } } }
"#,
    );
    let form = json!({ "to": ["a", "b"], "deep": ["c"], "object": {} });
    for (name, arguments, label, body) in [
        ("read_get_a", json!({}), None, ""),
        (
            "write_patch_a",
            json!({ "body": { "a": 1 } }),
            Some("application/merge-patch+json"),
            r#"{"a":1}"#,
        ),
        ("write_patch_b", json!({ "body": [{}] }), Some("application/json-patch+json"), "[{}]"),
        ("write_put_a", json!({ "body": { "base64": "UE5H" } }), Some("image/png"), "PNG"),
        ("write_put_b", json!({ "body": "<a/>" }), Some("text/xml"), "<a/>"),
        (
            "write_post_a",
            form,
            Some("application/x-www-form-urlencoded"),
            "to=a&to=b&deep%5B0%5D=c&object=%7B%7D",
        ),
        (
            "write_post_c",
            json!({ "name": "a", "body": { "name": "b" } }),
            Some("application/json"),
            r#"{"name":"b"}"#,
        ),
    ] {
        let sent = imported.sent(name, arguments);
        assert_eq!((sent.header("content-type"), &*sent.body), (label, body), "{name}");
    }
    let parts = imported.sent("write_post_b", json!({ "file": { "text": "hi" }, "n": 1 })).body;
    assert!(parts.find("name=\"n\"").unwrap() < parts.find("filename=").unwrap());
}

#[test]
fn paths_and_servers_are_read_however_they_are_spelt() {
    let imported = Imported::of(
        r#"
servers: [{ url: "http://api.example/api/v1/" }]
paths:
  /files/{id}#share: { get: { operationId: a } }
  /search?type=user&q={text}: { get: { operationId: b, parameters: [{ name: text, in: path, schema: { type: string } }] } }
  pets/:id: { get: { operationId: c, parameters: [{ name: id, in: path, schema: { type: array } }] } }
  /store/{key+}: { get: { operationId: d, servers: [{ url: "//API.example/api/v2" }] } }
  /x?_method=DELETE: { get: {} }
  /y?_method={m}: { get: {} }
  /z: { get: { servers: [{ url: "https://api.example/api/v1/?a=1" }] } }
  /list:
    get:
      operationId: e
      parameters:
        - { name: f, in: query, explode: false, schema: { type: array } }
        - { name: page, in: query, schema: { properties: { size: { type: integer } } } }
        - { name: Content-Length, in: header, required: true, schema: { type: integer } }
"#,
    );
    for (name, arguments, target) in [
        ("a", json!({ "id": "7" }), "/api/v1/files/7"),
        ("b", json!({ "q": "x" }), "/api/v1/search?type=user&q=x"),
        ("c", json!({ "id": [1, 2] }), "/api/v1/pets/1%2C2"),
        ("d", json!({ "key": "a/b" }), "/api/v2/store/a/b"),
        ("e", json!({ "f": ["a", "b"], "size": 1 }), "/api/v1/list?f=a%2Cb&size=1"),
    ] {
        assert_eq!(imported.sent(&format!("read_{name}"), arguments).target, target);
    }
    assert_has(&imported.said, "Converted 5 of 8 operations");
}

#[test]
fn a_credential_is_never_an_argument_however_it_is_declared() {
    let key = |name, place| {
        format!("{{ name: {name}, in: {place}, required: true, description: Authentication }}")
    };
    let bearer = ("/me", "authorization", Some("Bearer first-secret"));
    for (schemes, security, parameters, secrets, (target, header, value)) in [
        ("a: { type: oauth2 }", "[{ a: [] }]", key("token", "query"), "first-secret", bearer),
        (
            "a: { type: OAuth2 }, b: { type: HTTP, scheme: Bearer }",
            "{ A: [], b: [], gone: [] }",
            key("token", "header"),
            "first-secret",
            bearer,
        ),
        (
            "",
            "[]",
            key("X-API-Key", "header"),
            "first-secret",
            ("/me", "x-api-key", Some("first-secret")),
        ),
        (
            "a: { type: apikey, in: Cookie, name: id }",
            "[a]",
            key("id", "cookie"),
            "first-secret",
            ("/me", "cookie", Some("id=first-secret")),
        ),
        (
            "a: { type: apiKey, in: query, name: key }, b: { type: apiKey, in: query, name: token }",
            "[{ a: [] }, { b: [] }]",
            format!("{}, {}", key("key", "query"), key("token", "query")),
            "first-secret\nsecond-secret",
            ("/me?key=first-secret&token=second-secret", "authorization", None),
        ),
    ] {
        let yaml = format!(
            "components: {{ securitySchemes: {{ {schemes} }} }}\nsecurity: {security}\n\
             paths: {{ /me: {{ get: {{ parameters: [{parameters}] }} }} }}"
        );
        let imported = Imported::with(Home::new(), &yaml, secrets);
        let sent = imported.sent("read_get_me", json!({}));
        assert_eq!((&*sent.target, sent.header(header)), (target, value), "{yaml}");
        imported.refuses("read_get_me", json!({ "token": "mine" }));
    }
}
