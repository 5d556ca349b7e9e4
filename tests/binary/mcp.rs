//! MCP's tools and the bridge, and the OpenAPI document. Real clients are in `tests/interop`.

use std::io::{BufReader, Write};

use serde_json::{Value, json};

use crate::support::{
    Api, Bridge, Daemon, Door, PING, SERVICE, Setup, assert_has, operation, read_head,
};

const REMOVE: &str = r#"
[operations.remove]
service = "api"
description = "Remove things"
request = "DELETE /things"
params.kind = { const = "old" }
params.ids = { type = "array", uniqueItems = true, items.enum = [1, 2] }
params.word = { type = ["string", "null"], pattern = '^\p{L}$', description = "A word", optional = true }
params.box = { type = "object", allOf = [{ properties = { size = { type = "integer" }, id = false } }, { required = ["size"] }], optional = true }
params.stored = { type = "null", optional = true }
params.age = { oneOf = [{ type = "integer", exclusiveMinimum = 0 }, { type = "string", format = "duration" }], optional = true }

[operations.search]
service = "api"
request = "POST /search"
effect = "read"
"#;

fn bridge(setup: &Setup, token: &str) -> Bridge {
    setup.home.write("token", format!("\u{feff}{token} \r\n"));
    Bridge::start(setup.home.command("mcp --token-file token").env_remove("ENIGMAGENT_PASS"))
}

#[test]
fn each_granted_operation_is_a_tool_with_hints_and_a_portable_schema() {
    let setup = Setup::new(Api::ok(), &format!("{PING}{REMOVE}"));
    let token = setup.home.token("agent add some --allow remove search write");
    let tools = setup.daemon.mcp(&token, "tools/list", json!({}))["result"]["tools"].take();
    assert_eq!(tools, bridge(&setup, &token).ask("tools/list", json!({}))["tools"]);
    let hints = |tool: &Value| {
        json!([
            tool["name"],
            tool["annotations"]["readOnlyHint"],
            tool["annotations"]["destructiveHint"]
        ])
    };
    assert_eq!(
        tools.as_array().unwrap().iter().map(hints).collect::<Value>(),
        json!([
            ["remove", false, true],
            ["search", true, false],
            ["write", false, false],
            ["enigmagent_list", true, false]
        ])
    );
    assert_eq!(tools[0]["description"], "Remove things");
    let properties = json!({
        "kind": { "enum": ["old"], "type": "string" },
        "ids": { "type": "array", "items": { "type": "integer", "description": "One of [1,2]" } },
        "word": { "anyOf": [{ "type": "string", "description": "A word" }, { "type": "null" }] },
        "box": { "type": "object", "properties": { "size": { "type": "integer" } }, "required": ["size"] },
        "age": { "anyOf": [{ "type": "integer", "minimum": 0 }, { "type": "string" }] },
    });
    assert_eq!(
        tools[0]["inputSchema"],
        json!({ "type": "object", "properties": properties, "required": ["kind", "ids"], "additionalProperties": false })
    );

    let paths = setup.daemon.request("GET", "/openapi.json", &token, "").json["paths"].take();
    assert_eq!(
        paths.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["/operations/remove", "/operations/search", "/operations/write"]
    );
    let listed = setup.daemon.mcp(&token, "tools/call", json!({ "name": "enigmagent_list" }));
    assert_eq!(
        listed["result"]["structuredContent"],
        setup.daemon.request("GET", "/list", &token, "").json
    );
}

#[test]
fn the_bridge_outlives_the_daemon_and_announces_changed_tools() {
    let mut setup = Setup::new(Api::ok(), PING);
    let token = setup.home.token("agent add some --allow ping");
    setup.daemon.stop();
    let mut bridge = bridge(&setup, &token);
    assert_eq!(bridge.tools(), ["enigmagent_list"]);
    setup.daemon = setup.home.serve();
    assert_eq!(bridge.receive()["method"], "notifications/tools/list_changed");
    assert_eq!(bridge.tools(), ["ping", "enigmagent_list"]);

    setup.daemon.kill();
    std::thread::scope(|scope| {
        let call = scope.spawn(|| bridge.ask("tools/call", json!({ "name": "ping" })));
        setup.daemon = setup.home.serve();
        assert_eq!(call.join().unwrap()["structuredContent"]["ok"], true);
    });
    setup.home.run("agent grant some write").ok();
    assert_eq!(bridge.receive()["method"], "notifications/tools/list_changed");
    assert_eq!(bridge.tools(), ["ping", "write", "enigmagent_list"]);
    for name in ["ping?dry_run=true", "../list", "", "ping\n"] {
        assert_eq!(
            bridge.ask("tools/call", json!({ "name": name }))["structuredContent"]["error"],
            "operation_not_allowed"
        );
    }
    setup
        .home
        .run_with("mcp", "ENIGMAGENT_API_TOKEN", "eag_00")
        .fails("does not accept this token");
}

#[test]
fn the_resolve_tool_exists_only_with_a_token_for_raw_values() {
    let setup =
        Setup::with_manifest(Api::ok(), &format!("[resolve]\nenabled = true\n{SERVICE}{PING}"));
    setup.home.pipe("secret set DB --domain db.example.com", "hunter2").ok();
    let raw = setup.home.token("agent add backend --resolve DB");
    let question = json!({ "name": "enigmagent_resolve", "arguments": { "placeholder": "DB", "origin": "https://db.example.com" } });
    let mut trusted = bridge(&setup, &raw);
    assert_eq!(trusted.tools(), ["enigmagent_resolve"]);
    assert_eq!(
        trusted.ask("tools/call", question.clone())["structuredContent"],
        json!({ "value": "hunter2" })
    );
    assert_eq!(bridge(&setup, &setup.token).ask("tools/call", question.clone())["isError"], true);
    assert_eq!(setup.daemon.mcp(&raw, "tools/call", question)["result"]["isError"], true);
}

#[test]
fn a_printed_configuration_starts_the_bridge_and_holds_no_secret() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.write("token", &setup.token);
    for (client, key) in [
        ("claude-code", "mcpServers"),
        ("claude-desktop", "mcpServers"),
        ("cursor", "mcpServers"),
        ("cline", "mcpServers"),
        ("zed", "context_servers"),
        ("vscode", "servers"),
    ] {
        let printed = setup
            .home
            .run_with(&format!("mcp --print-config {client}"), "ENIGMAGENT_API_TOKEN", &setup.token)
            .ok();
        assert!(
            printed.contains("ENIGMAGENT_API_TOKEN")
                && !printed.contains(&setup.token)
                && !printed.contains("PASS\"")
        );
        let server = setup.home.json(&format!("mcp --print-config {client} --token-file token"))
            [key]["enigmagent"]
            .take();
        let mut command = std::process::Command::new(server["command"].as_str().unwrap());
        command
            .env_clear()
            .args(server["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
        assert_eq!(Bridge::start(&mut command).tools().len(), 3);
    }
    assert_has(
        &setup.home.run("mcp --print-config continue").ok(),
        "mcpServers:\n  - name: enigmagent\n    command: \"/",
    );
}

#[test]
fn a_printed_config_can_wrap_a_local_server_in_run() {
    let home = crate::support::Home::empty();
    let printed =
        home.json("mcp --print-config cursor --allow slack_* -- npx -y @acme/server-slack@2");
    let arguments = printed["mcpServers"]["server-slack"]["args"].as_array().unwrap();
    assert_eq!(arguments[0], "run");
    assert_eq!(
        json!(arguments[3..]),
        json!(["--allow", "slack_*", "--no-folder", "--", "npx", "-y", "@acme/server-slack@2"])
    );
}

#[test]
fn a_query_that_a_route_does_not_know_changes_nothing() {
    let setup = Setup::new(Api::ok(), PING);
    let params = json!({ "name": "write", "arguments": {} });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let headers =
        "Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n";
    let post = |path: &str| {
        setup.daemon.request_with("POST", path, &setup.token, headers, &call.to_string())
    };
    for route in ["mcp", "tokens", "secrets", "confine", "scan", "messages/sign", "messages/verify"]
    {
        for query in ["dry_run=true", "x"] {
            let reply = post(&format!("/{route}?{query}"));
            assert_has(reply.refused(400, "invalid_arguments"), "takes no query");
        }
    }
    assert!(setup.api.received().is_empty());
    assert_eq!((post("/mcp").status, setup.api.received().len()), (200, 1));
}

#[test]
fn a_value_in_quotes_is_taken_over_mcp_alone_and_only_where_no_text_would_be() {
    let params = "params.n = { type = 'integer', maximum = 9 }\n\
                  params.list = { type = 'array', optional = true }\n\
                  params.either = { type = ['integer', 'string'], optional = true }";
    let setup = Setup::new(
        Api::ok(),
        &(operation("go", "POST /go", params) + "[listen]\ntcp = '127.0.0.1:0'"),
    );
    let quoted = json!({ "n": "5", "list": "[1,\"2\"]", "either": "7" });
    for door in Door::ALL.into_iter().filter(|door| door.is_by_name()) {
        let is_mcp = matches!(door, Door::McpHttp | Door::McpStdio);
        let call = |arguments| door.call(&setup, &setup.token, "go", arguments);
        assert_eq!(call(quoted.clone())["ok"] == true, is_mcp);
        for wrong in [
            json!({ "n": "10" }),
            json!({ "n": "five" }),
            json!({ "n": 1, "list": "[{\"a\":1,\"a\":2}]" }),
        ] {
            assert_eq!(call(wrong)["error"], "invalid_arguments");
        }
    }
    assert_eq!(setup.api.last().json(), json!({ "n": 5, "list": [1, "2"], "either": "7" }));
}

#[test]
fn a_client_need_only_accept_json() {
    let setup = Setup::new(Api::ok(), PING);
    let list = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;
    for (accept, status) in [("*/*", 200), ("Application/JSON;q=0.9", 200), ("text/html", 406)] {
        let headers = format!("\r\nAccept: {accept}\r\nContent-Type: application/json\r\n");
        let message =
            Daemon::message("POST", "/mcp", &setup.token, list).replacen("\r\n", &headers, 1);
        let mut stream = setup.daemon.connect();
        stream.write_all(message.as_bytes()).unwrap();
        let (start, _) = read_head(&mut BufReader::new(stream)).unwrap();
        assert_has(&start, &format!(" {status} "));
    }
}
