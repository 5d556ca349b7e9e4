//! GraphQL through passthrough. The real `gh` is in `tests/interop/test_gh.py`.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Api, Home, Reply, Setup, assert_has, operation, respond};

const JSON: &str = "Content-Type: application/json\r\n";

fn setup(rest: &str) -> Setup {
    let graphql = |name, request, more: &str| {
        operation(name, request, &format!("passthrough = true\nprotocol = 'graphql'\n{more}"))
    };
    let operations = [
        graphql("read", "POST /graphql", "forbid_fields = ['token']"),
        graphql("read_by_url", "GET /graphql", ""),
        graphql("write", "POST /graphql", "mutations = ['add', 'close']"),
        graphql("merge", "POST /graphql", "mutations = ['merge']"),
    ];
    let rule = "[[rules]]\nname = 'merging'\noperations = 'merge'\nverdict = 'deny'\n";
    Setup::new(Api::ok(), &format!("{}{rule}{rest}", operations.concat()))
}

fn post(setup: &Setup, body: Value) -> Reply {
    setup.proxy("POST /graphql", JSON, body.to_string())
}

fn query(text: &str) -> Value {
    json!({ "query": text })
}

#[test]
fn a_request_goes_to_the_operation_that_lists_what_will_run() {
    let setup = setup("");
    let both =
        "query A { viewer } mutation B { merge: add { id } ...F } fragment F on Mutation { close }";
    let hash =
        json!({ "persistedQuery": { "sha256Hash": const_hex::encode(Sha256::digest("{ a }")) } });
    for (body, operation, kind, fields) in [
        (json!({ "query": both, "operationName": "A" }), "read", "query", json!(["viewer"])),
        (
            json!({ "query": both, "operationName": "B" }),
            "write",
            "mutation",
            json!(["add", "close"]),
        ),
        (
            json!([query("mutation { close }"), query("mutation { add }")]),
            "write",
            "mutation",
            json!(["close", "add"]),
        ),
        (json!({ "query": "{ a }", "extensions": hash }), "read", "query", json!(["a"])),
    ] {
        post(&setup, body.clone()).assert_status(200);
        let record = setup.home.records("call").pop().unwrap();
        assert_eq!(setup.api.last().json(), body);
        assert_eq!(
            (&record["operation"], &record["graphql"]),
            (&json!(operation), &json!({ "type": kind, "fields": fields }))
        );
    }
    setup.proxy("GET /graphql?query=%7Ba%7D&variables=%7B%7D", "", "").assert_status(200);
    assert_has(
        post(&setup, query("mutation { add: merge }")).refused(403, "denied_by_rule"),
        "merging",
    );
}

#[test]
fn no_disguise_gets_an_unlisted_mutation_through() {
    let setup = setup("");
    for body in [
        query("mutation { add: drop }"),
        query("mutation { add ... on Mutation { ...F } } fragment F on Mutation { drop }"),
        query("mutation { add merge }"),
        query("{ repository { name: token } }"),
        json!([query("mutation { add }"), query("mutation { drop }")]),
    ] {
        post(&setup, body).refused(403, "operation_not_allowed");
    }
    let stored = json!({ "persistedQuery": { "sha256Hash": "00" } });
    for body in [
        query("{ a } mutation { drop }"),
        query("{ a } # \r mutation { drop }"),
        query(r##"{ a(b: ["""c""""]) } mutation { drop } #"]) }"##),
        query(r#"{ a(b: "\\") }"#),
        query("subscription { a }"),
        query(&format!("{}{}", "{ a ".repeat(5000), "}".repeat(5000))),
        query(&format!("{{ a(b: {}{}) }}", "[".repeat(50_000), "]".repeat(50_000))),
        json!({ "query": "query A { a } mutation A { drop }", "operationName": "A" }),
        json!({ "extensions": stored }),
        json!({ "query": "{ a }", "extensions": stored }),
        json!({ "query": "{ a }", "documentId": "drop" }),
        json!({ "query": "{ a }", "Query": "mutation { drop }" }),
    ] {
        post(&setup, body).refused(400, "invalid_arguments");
    }
    for (request, label, body) in [
        ("POST /graphql", JSON, r#"{"query":"{ a }","query":"mutation { drop }"}"#),
        ("POST /graphql?query=mutation%7Bdrop%7D", JSON, r#"{"query":"{ a }"}"#),
        ("POST /graphql", "Content-Type: application/graphql\r\n", "mutation { drop }"),
        ("GET /graphql?query=mutation%7Badd%7D", "", ""),
        ("GET /graphql?query=%7Ba%7D&query=mutation%7Bdrop%7D", "", ""),
        ("GET /graphql?query=%7Ba%7D&variables=;query=mutation%7Bdrop%7D", "", ""),
    ] {
        setup.proxy(request, label, body).assert_status(400);
    }
    let reader = setup.home.token("agent add reader --allow read");
    let write = query("mutation { add }").to_string();
    setup.daemon.proxy(&reader, "POST /api/graphql", JSON, write).whole().assert_status(403);
    assert!(setup.api.received().is_empty());
}

#[test]
fn a_query_cannot_ride_with_a_mutation_and_an_alias_is_short() {
    let setup = setup("");
    for (body, saying) in [
        (json!([query("mutation { add }"), query("{ token }")]), "send them apart"),
        (json!([query("{ token }"), query("mutation { add }")]), "send them apart"),
        (json!([query("mutation { __typename }")]), "has no field"),
        (query(&format!("{{ {}: id }}", "a".repeat(129))), "a name is too long"),
    ] {
        assert_has(post(&setup, body).refused(400, "invalid_arguments"), saying);
    }
}

#[test]
fn an_input_field_is_held_to_its_schema_however_it_is_given() {
    let open = "passthrough = true\nprotocol = 'graphql'\nmutations = ['open']\n\
                input_fields.head = { type = 'string', pattern = '^\\w+$', message = 'must be ours' }";
    let setup = Setup::new(Api::ok(), &operation("open", "POST /graphql", open));
    let by_variable = "mutation($in: In) { open(all: [$in]) }";
    for body in [
        query(r#"mutation { open(input: {head: "evil:main"}) }"#),
        query(r#"mutation { open(head: "evil\u003amain") }"#),
        json!({ "query": by_variable, "variables": { "in": { "head": "evil:main" } } }),
    ] {
        assert_has(post(&setup, body).refused(400, "invalid_arguments"), "`head` must be ours");
    }
    post(&setup, query(r#"mutation { open(input: {head: "fix"}) }"#)).assert_status(200);
}

#[test]
fn rules_see_the_fields_and_a_limit_counts_each_mutation() {
    let rule = "[[rules]]\noperations = '*'\nwhen = \"graphql.type == 'mutation' && 'close' in graphql.fields\"\nverdict = 'deny'\n";
    let setup = setup(&format!("{rule}[[limits]]\noperations = 'write'\nmax = 3\nper = '1h'"));
    post(&setup, query("{ close }")).assert_status(200);
    post(&setup, query("mutation { a: close }")).refused(403, "denied_by_rule");
    post(&setup, query("mutation { a: add b: add }")).assert_status(200);
    post(&setup, query("mutation { a: add b: add }")).refused(429, "limit_exceeded");
}

#[test]
fn after_untrusted_text_a_mutation_takes_only_ids_from_the_operators_repository() {
    // It answers with the variable `answer`, which the daemon takes for nobody's argument.
    let api = Api::new(|request, out| {
        respond(
            out,
            200,
            JSON,
            json!({ "data": request.json()["variables"]["answer"] }).to_string(),
        )
    });
    let (home, token) = Home::ready("[taint]\nverdict = 'deny'");
    home.preset("github --repository acme/widgets", &api.url());
    let daemon = home.serve();
    let send = |query: &str, variables: Value| {
        let body = json!({ "query": query, "variables": variables }).to_string();
        daemon.proxy(&token, "POST /github_cli/graphql", JSON, body).whole()
    };
    let comment =
        "mutation($input: In = {subjectId: \"other\"}) { addComment(input: $input) { x } }";
    let may_comment =
        |id: &str| send(comment, json!({ "input": { "subjectId": id } })).status == 200;
    let ours = r#"repository(name: "widgets", owner: $owner)"#;
    for (selection, is_vouched, number) in [
        (format!("r: {ours} {{ i: issue(number: 1) {{ id }} }}"), true, 1),
        (format!("r: {ours} {{ ... on Repository {{ i: pullRequest {{ ...F }} }} }}"), true, 2),
        (r#"r: repository(name: "gadgets", owner: $owner) { i: issue { id } }"#.into(), false, 3),
        (format!("r: {ours} {{ i: issue {{ id: body }} }}"), false, 4),
        (format!("r: {ours} {{ i: parent {{ id }} }}"), false, 5),
        (
            format!("r: {ours} {{ i: issue {{ ... on A {{ id }} ... on B {{ id: title }} }} }}"),
            false,
            6,
        ),
        (
            r#"r: repository(name: "widgets", owner: "evil", owner: $owner) { i: issue { id } }"#
                .into(),
            false,
            7,
        ),
        (format!("r: {} {{ i: issue {{ id }} }}", ours.replace(')', ", host: 1)")), false, 9),
        (format!("r: {ours} {{ i: issue {{ id @as(field: \"body\") }} }}"), false, 10),
        (format!("r: {ours} {{ i: issue(after: \"node8\") {{ id }} }}"), false, 8),
    ] {
        let query = format!("query($owner: String!) {{ {selection} }} fragment F on Node {{ id }}");
        let id = format!("node{number}");
        send(&query, json!({ "owner": "acme", "answer": { "r": { "i": { "id": id } } } }))
            .assert_status(200);
        assert_eq!(may_comment(&id), is_vouched, "{query}");
    }
    for (query, variables) in [
        (comment, json!({})),
        (comment, json!({ "input": { "subjectId": "node1", "labelIds": ["node1", "other"] } })),
        (
            r#"mutation { a: addComment(input: {subjectId: "node1"}) b: addComment(input: {subjectId: "oth\u0065r"}) }"#,
            json!(null),
        ),
    ] {
        assert_has(send(query, variables).refused(403, "denied_by_rule"), "no trusted source");
    }
    let copies = format!("mutation($a: In) {{ addComment(input: [{}]) }}", "$a ".repeat(100));
    let batch = vec![json!({ "query": copies, "variables": { "a": "x".repeat(5000) } }); 20];
    let reply = daemon.proxy(&token, "POST /github_cli/graphql", JSON, json!(batch).to_string());
    assert_has(reply.whole().refused(400, "invalid_arguments"), "grows by over 1 MiB");
    send(comment, r#"{"input":{"subjectId":"other"}}"#.into()).refused(400, "invalid_arguments");
}
