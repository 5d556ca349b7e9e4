//! `connect --openapi`, with honest descriptions and with hostile ones.

use serde_json::{Map, Value, json};

use crate::support::{Api, Home, KEY, NO_TAINT_RULE, assert_has, seeded};

const SHOP: &str = r##"
openapi: 3.0.3
servers: [{ url: "https://{region}.shop.example/v1", variables: { region: { default: eu } } }]
security: [{ key: [] }]
paths:
  /pets/{pet id}:
    parameters: [{ name: pet id, in: path, required: true, schema: { type: integer } }]
    get:
      operationId: getPet
      tags: [pets]
      parameters:
        - { name: "page[size]", in: query, schema: { type: integer, maximum: 9, exclusiveMaximum: true } }
        - { name: X-Key, in: header, schema: { type: string } }
        - { name: X-HTTP-Method-Override, in: header, schema: { type: string } }
    patch:
      operationId: read
      tags: [pets]
      requestBody: { content: { application/merge-patch+json: { schema: { $ref: "#/components/schemas/Pet" } } } }
  /photos:
    post: { operationId: upload, requestBody: { content: { image/png: {} } } }
    put: { operationId: far, servers: [{ url: "https://other.example" }] }
    get: { operationId: framed, parameters: [{ name: id, in: cookie, required: true }] }
    patch: { operationId: outside, requestBody: { $ref: "other.yaml#/Body" } }
components:
  securitySchemes: { key: { type: apiKey, in: header, name: X-Key } }
  schemas:
    Pet:
      allOf:
        - { required: [id, name], properties: { id: { readOnly: true }, name: { maxLength: 3 } } }
        - properties:
            tame: { enum: [yes, no], default: no }
            age: { type: integer, nullable: true }
            mother: { $ref: "#/components/schemas/Pet" }
"##;

fn home_with(description: impl AsRef<[u8]>) -> Home {
    let home = Home::new();
    home.write("shop.spec", description);
    home
}

fn import(api: &Api, rest: &str) -> String {
    format!("connect --openapi shop.spec --url {} --allow-network 127.0.0.1 {rest}", api.url())
}

fn described(paths: Value, schemas: Value) -> String {
    let (servers, components) =
        (json!([{ "url": "https://a.example" }]), json!({ "schemas": schemas }));
    json!({ "openapi": "3.1.0", "servers": servers, "paths": paths, "components": components })
        .to_string()
}

fn posting(schema: Value) -> Value {
    json!({ "post": { "requestBody": { "content": { "application/json": { "schema": schema } } } } })
}

#[test]
fn what_is_imported_can_be_called_and_the_rest_is_named_with_its_reason() {
    let (api, home) = (Api::ok(), home_with(format!("\u{feff}{}", SHOP.replace('\n', "\r\n"))));
    let daemon = home.serve();
    let ran = home.pipe(&import(&api, "--all"), KEY);
    for line in [
        "Each request will have headers.X-Key = \"{{SHOP_TOKEN}}\"",
        "Skipped far (PUT /photos): it has a server of its own",
        "Skipped framed (GET /photos): it needs `id`, and a manifest cannot put an argument in a cookie",
        "Skipped outside (PATCH /photos): it refers to other.yaml#/Body, which is no JSON or YAML file",
        "`body.mother` may hold anything: its schema contains itself",
        "`X-HTTP-Method-Override` is left out",
    ] {
        assert_has(&ran.err, line);
    }
    assert_eq!(home.run("check").ok(), "ok: 3 operations\n");
    assert!(api.received().is_empty() && home.json("agent list --json") == json!([]));

    let token = home.token("agent add bot --allow shop_*");
    let get = |arguments| daemon.call(&token, "shop_read_get_pet", arguments);
    let answer = get(r#"{"pet_id":7,"page_size":8}"#).json;
    assert_eq!(answer, json!({ "operation": "shop_read_get_pet", "status": 200, "ok": true }));
    assert_eq!(api.last().target, "/v1/pets/7?page%5Bsize%5D=8");
    assert_eq!(api.last().header("x-key"), Some(KEY));
    assert_eq!(get(r#"{"pet_id":7,"page_size":9}"#).status, 400);
    assert_eq!(get(r#"{"pet_id":7,"X-Key":"mine"}"#).status, 400);

    let patch = |rest| daemon.call(&token, "shop_write_read", &format!(r#"{{"pet_id":7,{rest}}}"#));
    assert_eq!(patch(r#""name":"Rex","age":null"#).status, 200);
    assert_eq!(api.last().json(), json!({ "name": "Rex", "age": null }));
    assert_eq!(api.last().header("content-type"), Some("application/merge-patch+json"));
    assert_eq!(patch(r#""name":"Rex","tame":"no""#).status, 200);
    for wrong in [r#""name":1234"#, r#""name":"a","id":1"#, r#""name":"a","other":1"#] {
        assert_eq!(patch(wrong).status, 400, "{wrong}");
    }
}

#[test]
fn an_import_guesses_targets_and_never_vouches_or_contains() {
    let description = r#"
    swagger: 2.0
    paths:
      /page: { get: { parameters: [{ name: pageUrl, in: query, type: string }, { name: q, in: query, type: string }] } }
      /mail:
        post:
          parameters:
            - { name: to, in: formData, type: string, required: true }
            - { name: copy, in: formData, type: string }
            - { name: text, in: formData, type: string }
        put: { parameters: [{ name: to, in: formData, type: string }] }
    "#;
    let (api, home) = (Api::ok(), home_with(description));
    home.pipe(&import(&api, "--all --returns body"), "").ok();
    let text = home.read("conf.d/shop.toml");
    let manifest: toml::Table = text.parse().unwrap();
    let targets = |name: &str| {
        let params = manifest["operations"][name]["params"].as_table().unwrap();
        let labelled = params.iter().filter_map(|(name, it)| Some((name, it.get("target")?)));
        Vec::from_iter(labelled.map(|(name, target)| format!("{name} {}", json!(target))))
            .join(", ")
    };
    assert_eq!(targets("shop_read_get_page"), "pageUrl true");
    assert_eq!(targets("shop_write_post_mail"), r#"to true, copy true, text "links""#);
    assert_eq!(targets("shop_write_put_mail"), "");
    assert!(!text.contains("vouches") && !text.contains("contained"));
}

#[test]
fn swagger_has_its_bodies_forms_and_logins_converted() {
    let swagger = r#"
    swagger: 2.0
    basePath: /api
    securityDefinitions: { login: { type: basic } }
    paths:
      /a:
        delete: { parameters: [{ name: b, in: body, schema: { properties: { why: { type: string } } } }] }
        put: { parameters: [{ name: b, in: body, required: true, schema: { type: array } }] }
        post:
          parameters:
            - { name: text, in: formData, type: string, required: true }
            - { name: ids, in: query, type: array, items: { type: integer } }
    "#;
    let (api, home) = (Api::ok(), home_with(swagger));
    home.pipe(&import(&api, "--all --returns body"), "me\npass\n").ok();
    home.write("conf.d/taint.toml", NO_TAINT_RULE);
    let (token, daemon) = (home.token("agent add bot --allow *"), home.serve());
    for (name, arguments, target, body) in [
        ("shop_delete_delete_a", r#"{"why":"x"}"#, "/api/a", r#"{"why":"x"}"#),
        ("shop_write_put_a", r#"{"body":[1]}"#, "/api/a", "[1]"),
        ("shop_write_post_a", r#"{"text":"a","ids":[1,2]}"#, "/api/a?ids=1%2C2", "text=a"),
    ] {
        assert_eq!(daemon.call(&token, name, arguments).json["data"], json!({}));
        assert_eq!((&*api.last().target, &*api.last().body), (target, body));
    }
    assert_eq!(api.last().header("authorization"), Some("Basic bWU6cGFzcw=="));
}

#[test]
fn operations_are_listed_or_picked_and_printing_changes_nothing() {
    let home = home_with(SHOP);
    assert_has(&home.run("connect --openapi shop.spec").ok(), "GET /pets/{pet id}");
    assert_eq!(home.json("connect --openapi shop.spec --json")[0]["id"], "getPet");
    let pick = |flags| home.run(&format!("connect --openapi shop.spec --print {flags}"));
    for (flags, count) in [("--tag pets", 2), ("--tag pets --method GET", 1), ("--id read", 1)] {
        assert_eq!(pick(flags).ok().matches("[operations.").count(), count, "{flags}");
    }
    assert_has(&pick("--id getpet").err, "did you mean `getPet`");
    assert_has(&pick("--all --name x").err, "secret set X_TOKEN --domain eu.shop.example");
    pick("--id framed").fails("none of the operations");
    assert_eq!(home.path("conf.d").read_dir().unwrap().count(), 0);
}

#[test]
fn importing_grants_nothing_and_a_description_cannot_direct_an_existing_secret() {
    let home = home_with(SHOP);
    let command = "connect --openapi shop.spec --all";
    home.run("agent add bot --allow *").ok();
    home.run(command).fails("bot (3 operations)");
    home.run("agent rm bot").ok();
    home.pipe("secret set SHOP_TOKEN --domain shop.example", KEY).ok();
    home.run(command).fails("only the description says that it should go to eu.shop.example");
    home.run(&format!("{command} --url https://us.shop.example")).ok();
    assert_has(&home.read("conf.d/shop.toml"), "\"https://us.shop.example/v1\"");

    for server in ["https://a.example/{{KEY}}", "http://127.0.0.1", "https://a@b.example", "/v1"] {
        home.write("shop.spec", SHOP.replace("https://{region}.shop.example/v1", server));
        assert_eq!(home.run(&format!("{command} --print")).code, Some(1), "{server}");
    }
    home.write("shop.spec", SHOP.replace("https://{region}.shop.example/v1", ".other.example"));
    let printed = home.run(&format!("{command} --print --url https://a.example")).ok();
    assert_has(&printed, "\"https://a.example/.other.example\"");
}

#[test]
fn no_text_of_a_description_names_a_secret_or_reaches_the_terminal() {
    let home = home_with("");
    let hostile = r#"(\{\{KEY\}\}|%7B%7BKEY%7D%7D|\{a\}|[{}?="'\\\n\x1b\u{9b}\u{202e}/ a]|\n\[services\.x\]\n){1,4}"#;
    let check = |text: String| {
        let parameter = |place| json!({ "name": text, "in": place, "description": text, "schema": { "default": text, "enum": [text] } });
        let get = |place| json!({ "get": { "operationId": text, "summary": text, "tags": [text], "parameters": [parameter(place)] } });
        let paths = json!({
            "/plain": { "get": {} },
            "/query": get("query"),
            "/header": get("header"),
            format!("/a/{{{text}}}"): get("path"),
            format!("/b/{text}"): get("cookie"),
            "/body": posting(json!({ "properties": { &text: { "const": text, "format": text } } })),
            format!("/c?{text}={text}#{text}"): get("query"),
            "/server": { "get": { "servers": [{ "url": format!("https://a.example/{text}") }] } },
            "/raw": { "post": { "requestBody": { "content": { format!("text/{text}"): {} } } } },
            "/ref": posting(json!({ "$ref": text })),
            "/type": { "post": { "requestBody": { "content": { format!("{text}+json"): {} } } } },
        });
        home.write("shop.spec", described(paths, json!({})));
        let ran = home.run("connect --openapi shop.spec --all --print");
        let shown = ran.err.clone() + &ran.out + &home.run("connect --openapi shop.spec").ok();
        assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}']), "{shown}");
        // The vault is empty, so this would fail on any mention of a secret.
        home.manifest(ran.ok());
        home.run("check").ok();
        Ok(())
    };
    seeded(60).run(&hostile, check).unwrap();
}

#[test]
fn names_stay_apart_and_do_not_depend_on_the_pick() {
    let get =
        |id: &str| json!({ "get": { "operationId": id, "description": "word ".repeat(200_000) } });
    let long = "x".repeat(100);
    let paths =
        json!({ "/1": get("a.b"), "/2": get("aB"), "/3": get(&long), "/4": get(&(long + "y")) });
    let home = home_with(described(paths, json!({})));
    home.run("connect --openapi shop.spec --all").ok();
    assert_eq!(home.run("check").ok(), "ok: 4 operations\n");
    let (all, one) = (
        home.read("conf.d/shop.toml"),
        home.run("connect --openapi shop.spec --id aB --print").ok(),
    );
    assert_has(&all, &one[one.find("[operations").unwrap()..]);
    assert!(all.len() < 4000);
}

#[test]
fn an_id_in_another_script_gives_way_to_the_route() {
    let paths = json!({ "/pets": { "get": { "operationId": "查询宠物" } } });
    let printed =
        home_with(described(paths, json!({}))).run("connect --openapi shop.spec --all --print");
    assert_has(&printed.ok(), "[operations.shop_read_get_pets]");
}

#[test]
fn a_broken_json_file_is_not_blamed_on_yaml() {
    let home = Home::empty();
    home.write("shop.json", "// Ours\n{\n\"openapi\": \"3.1.0\"\n}");
    home.run("connect --openapi shop.json").fails("not valid JSON: expected value at line 1");
}

#[test]
fn references_and_aliases_that_explode_are_stopped() {
    let named = |level: usize| json!({ "$ref": format!("#/components/schemas/{level}") });
    let twice =
        |level: usize| json!({ "properties": { "a": named(level + 1), "b": named(level + 1) } });
    let mut schemas: Map<_, _> = (0..60).map(|level| (level.to_string(), twice(level))).collect();
    let circle = json!({ "$ref": "#/paths/~1circle" });
    let either = |level: usize| json!({ "anyOf": [named(level + 1), named(level + 1)] });
    schemas.extend((100..160).map(|level| (level.to_string(), either(level))));
    let paths =
        json!({ "/deep": posting(named(0)), "/bomb": posting(named(100)), "/circle": circle });
    let home = home_with(described(paths, schemas.into()));
    let ran = home.run("connect --openapi shop.spec --all");
    assert_has(&ran.err, "(POST /bomb): it is too large");
    assert_has(&ran.err, "may hold anything: the whole schema would be too large");
    assert!(home.read("conf.d/shop.toml").len() < 100_000);
    assert_has(&ran.err, "Skipped /circle: its references go round");
    assert_eq!(home.run("check").ok(), "ok: 1 operation\n");

    for seed in ["[x]".to_owned(), "x".repeat(1 << 20)] {
        let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9));
        let levels: String = (0..12).map(level).collect();
        home.write("shop.spec", format!("openapi: 3.0.0\na0: &a0 {seed}\n{levels}"));
        home.run("connect --openapi shop.spec").fails("too large");
    }
    for broken in [format!("a: [\n{KEY}"), "[".repeat(100_000)] {
        home.write("shop.spec", broken);
        home.run("connect --openapi shop.spec").fails("not valid");
    }
}
