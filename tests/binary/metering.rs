//! What models cost, with the shipped presets. Real agents under a cap are in `tests/interop/test_agents.py`.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::{Value, json};

use crate::support::{Api, Home, Reply, Setup, assert_has, eventually, respond};

const JSON: &str = "Content-Type: application/json\r\n";
const EVENTS: &str = "Content-Type: text/event-stream\r\n";
const MESSAGES: &str = "POST /anthropic/v1/messages";
const CHAT: &str = "POST /openai/v1/chat/completions";
const RESPONSES: &str = "POST /openai/v1/responses";
const GENERATE: &str = "POST /gemini/v1beta/models/gemini-3.1-pro-preview:generateContent";

fn setup(api: Api, cap: &str) -> Setup {
    let (home, token) = Home::ready("");
    for preset in ["anthropic", "openai", "gemini", "openrouter"] {
        home.preset(&format!("{preset} --daily-cap {cap}"), &api.url());
    }
    Setup { daemon: home.serve(), home, api, token }
}

/// Each costs $20 for a million tokens of output, or for Gemini $12 and for OpenAI $10.
fn body(route: &str, more: Value) -> Value {
    let messages = json!([{ "role": "user", "content": "Hi" }]);
    let mut body = match route {
        MESSAGES => {
            json!({ "model": "claude-opus-5-6", "max_tokens": 128_000, "messages": messages })
        }
        CHAT => json!({ "model": "gpt-6.2-sol", "messages": messages }),
        RESPONSES => json!({ "model": "gpt-6.2-sol", "input": "Hi" }),
        _ if route.contains("gemini") => json!({ "contents": [{ "parts": [{ "text": "Hi" }] }] }),
        _ => json!({}),
    };
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

fn send(setup: &Setup, route: &str, more: Value) -> Reply {
    setup.daemon.proxy(&setup.token, route, JSON, body(route, more).to_string()).whole()
}

fn events(all: &[Value]) -> String {
    all.iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn dollars(setup: &Setup) -> f64 {
    let rows = setup.home.json("usage --json");
    rows.as_array().unwrap().iter().map(|row| row["dollars"].as_f64().unwrap()).sum()
}

fn last_usage(setup: &Setup) -> Value {
    setup.home.records("outcome").pop().unwrap()["usage"].take()
}

/// A model that writes as much as it may, up to `most` tokens for each answer.
fn greedy(most: u64) -> Api {
    Api::new(move |request, out| {
        let usage = |output: u64| json!({ "input_tokens": 10, "output_tokens": output, "prompt_tokens": 10, "completion_tokens": output });
        respond(
            out,
            200,
            JSON,
            json!({ "usage": usage(allowed(&request.json(), most)) }).to_string(),
        )
    })
}

fn allowed(body: &Value, most: u64) -> u64 {
    let names = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
    let limit = names.iter().find_map(|name| body[name].as_u64()).unwrap_or(u64::MAX);
    limit.min(most) * body["n"].as_u64().unwrap_or(1)
}

#[test]
fn each_providers_answer_is_counted_at_its_prices_whole_or_streamed() {
    // The request says what to answer.
    let api = Api::new(|request, out| match &request.json()["answer"] {
        Value::String(text) => respond(out, 200, EVENTS, text),
        whole => respond(out, 200, JSON, serde_json::to_string_pretty(whole).unwrap()),
    });
    let setup = setup(api, "1000");
    let claude = json!({
        "input_tokens": 1000, "cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 3000,
        "cache_creation": { "ephemeral_1h_input_tokens": 1000 }, "output_tokens": 1,
    });
    let claude_stream = events(&[
        json!({ "type": "message_start", "message": { "usage": claude } }),
        json!({ "type": "message_delta", "usage": { "input_tokens": null, "output_tokens": 500 } }),
    ]);
    let chat = json!({ "prompt_tokens": 11_000, "prompt_tokens_details": { "cached_tokens": 10_000 }, "completion_tokens": 500 });
    let long = json!({ "input_tokens": 300_000, "output_tokens": 1000, "output_tokens_details": { "reasoning_tokens": 900 } });
    let completed =
        events(&[json!({ "type": "response.completed", "response": { "usage": long } })]);
    let gemini = |output: u64| json!({ "usageMetadata": { "promptTokenCount": 11_000, "cachedContentTokenCount": 10_000, "candidatesTokenCount": output, "thoughtsTokenCount": 400 } });
    let streaming = GENERATE.replace(":g", ":streamG");
    for (route, more, expected) in [
        (
            MESSAGES,
            json!({ "answer": { "usage": claude } }),
            0.004 + 0.002 + 0.01 + 0.008 + 0.00002,
        ),
        (MESSAGES, json!({ "answer": claude_stream }), 0.034),
        (MESSAGES, json!({ "answer": claude_stream, "speed": "fast" }), 0.068),
        (CHAT, json!({ "answer": { "usage": chat } }), 0.002 + 0.001 + 0.005),
        (CHAT, json!({ "answer": { "usage": chat, "service_tier": "priority" } }), 0.016),
        (RESPONSES, json!({ "answer": completed }), 1.2 + 0.015),
        (GENERATE, json!({ "answer": gemini(100) }), 0.002 + 0.002 + 0.006),
        (&streaming, json!({ "answer": [gemini(1), gemini(100)] }), 0.01),
        (&streaming, json!({ "answer": events(&[gemini(1), gemini(100)]) }), 0.01),
        (
            "POST /openai/v1/embeddings",
            json!({ "input": "a", "answer": { "usage": { "prompt_tokens": 1000 } } }),
            0.00002,
        ),
        (
            "POST /openrouter/chat/completions",
            json!({ "messages": [{}], "answer": { "usage": { "prompt_tokens": 1, "cost": 0.25 } } }),
            0.25,
        ),
    ] {
        assert_eq!(send(&setup, route, more.clone()).status, 200, "{route}");
        let usage = last_usage(&setup);
        assert!((usage["dollars"].as_f64().unwrap() - expected).abs() < 1e-9, "{more}: {usage}");
    }

    let rows = setup.home.json("usage --json");
    let row = rows.as_array().unwrap().iter().find(|row| row["model"] == "gpt-6.2-sol").unwrap();
    let sums = ["calls", "input", "cache_read", "output", "reasoning", "dollars"]
        .map(|key| row[key].as_f64().unwrap());
    assert_eq!(sums, [3.0, 302_000.0, 20_000.0, 2000.0, 900.0, 1.239]);
    assert_has(&setup.home.run("usage bot").ok(), "1.2390");
    let scraper = setup.home.token("agent add prometheus --metrics");
    let mut stream = setup.daemon.connect();
    write!(stream, "GET /metrics HTTP/1.0\r\nAuthorization: Bearer {scraper}\r\n\r\n").unwrap();
    let metrics = io::read_to_string(stream).unwrap();
    assert_has(
        &metrics,
        "model_tokens_total{operation=\"openai_responses\",kind=\"input\"} 300000",
    );
    assert_has(&metrics, "model_dollars_total{operation=\"openai_responses\"} 1.215");
}

#[test]
fn a_cap_of_five_dollars_is_used_up_to_its_last_cents_by_calls_that_ask_for_more() {
    let setup = setup(greedy(30_000), "5");
    for (route, more) in [(MESSAGES, json!({})), (RESPONSES, json!({}))] {
        let before = dollars(&setup);
        let refusal =
            (0..50).map(|_| send(&setup, route, more.clone())).find(|it| it.status != 200).unwrap();
        assert_has(refusal.refused(429, "limit_exceeded"), "allows $5 in 1d;");
        assert_eq!(refusal.header("x-should-retry"), Some("false"));
        assert!((4.95..=5.0).contains(&(dollars(&setup) - before)));
        assert_eq!(last_usage(&setup)["lowered_to"], allowed(&setup.api.last().json(), u64::MAX));
    }
    // It runs no model.
    let counting = json!({ "model": "claude-opus-5-6", "messages": [] });
    assert_eq!(send(&setup, "POST /anthropic/v1/messages/count_tokens", counting).status, 200);
}

#[test]
fn a_maximum_is_never_lowered_to_the_thinking_budget_and_media_reserves_the_whole_context() {
    let setup = setup(greedy(1), "1");
    let thinking =
        |budget: u64| json!({ "thinking": { "type": "enabled", "budget_tokens": budget } });
    send(&setup, MESSAGES, thinking(40_000)).assert_status(200);
    assert!((40_001..50_000).contains(&allowed(&setup.api.last().json(), u64::MAX)));
    send(&setup, MESSAGES, thinking(50_000)).refused(429, "limit_exceeded");
    let pdf = json!({ "type": "document", "source": { "type": "base64", "data": "AAAA" } });
    let with_pdf = json!({ "messages": [{ "role": "user", "content": [pdf] }] });
    assert_has(
        send(&setup, MESSAGES, with_pdf).refused(429, "limit_exceeded"),
        "waiting will not make room, since this call may cost $5.00",
    );
    let long = [json!({ "role": "user", "content": "a ".repeat(150_000) })];
    let at_long_price = json!({ "model": "claude-sonnet-4-5", "messages": long });
    assert_has(send(&setup, MESSAGES, at_long_price).refused(429, "limit_exceeded"), "cost $2.2");
}

#[test]
fn only_what_hides_its_size_reserves_the_whole_context() {
    let setup = setup(greedy(1), "1");
    let item = |more: Value| json!({ "input": [{ "type": "reasoning", "id": "a", "encrypted_content": more }] });
    send(&setup, RESPONSES, item(Value::Null)).refused(429, "limit_exceeded");
    send(&setup, RESPONSES, item("AAAA".into())).assert_status(200);
    send(&setup, "POST /openrouter/chat/completions", json!({ "messages": [{}] }))
        .assert_status(200);
    assert_eq!(setup.api.last().json()["provider"]["max_price"]["prompt"], 5);

    send(&setup, CHAT, json!({ "max_tokens": null, "metadata": { "prompt": "a", "audio": "no" } }))
        .assert_status(200);
    let sent = setup.api.last().json();
    assert!(sent["max_tokens"].is_null() && sent["max_completion_tokens"].is_u64());
}

#[test]
fn two_hundred_calls_at_once_wait_for_each_other_and_never_overspend() {
    // All fit once they have settled, although only three can reserve at a time.
    let setup = setup(greedy(100), "8");
    let at_once = |setup: &Setup, route: &'static str, more: Value| {
        thread::scope(|scope| {
            let calls = Vec::from_iter(
                (0..200).map(|_| scope.spawn(|| send(setup, route, more.clone()).status)),
            );
            calls
                .into_iter()
                .map(|call| call.join().unwrap())
                .filter(|status| *status == 200)
                .count()
        })
    };
    assert_eq!(at_once(&setup, MESSAGES, json!({})), 200);
    assert!(setup.api.received().iter().all(|it| it.json()["max_tokens"] == 128_000));

    let setup = self::setup(greedy(u64::MAX), "5");
    let more = json!({ "n": 4, "max_tokens": 5000, "service_tier": "priority" });
    assert!(at_once(&setup, CHAT, more) >= 12);
    let written: u64 = setup.api.received().iter().map(|it| allowed(&it.json(), u64::MAX)).sum();
    assert!((4.9..=5.0).contains(&(written as f64 * 20.0 / 1e6)), "{written}");
}

/// It sends the first event of a stream, and the last once `may_end` is set.
fn pausing(may_end: &Arc<AtomicBool>) -> Api {
    let may_end = may_end.clone();
    Api::new(move |_, out| {
        let start = events(&[
            json!({ "type": "message_start", "message": { "usage": { "input_tokens": 0, "output_tokens": 1 } } }),
        ]);
        let end = events(&[json!({ "type": "message_delta", "usage": { "output_tokens": 1000 } })]);
        write!(
            out,
            "HTTP/1.1 200 OK\r\n{EVENTS}Content-Length: {}\r\n\r\n{start}",
            start.len() + end.len() + (1 << 20)
        )?;
        while !may_end.load(Ordering::Relaxed) {
            thread::sleep(std::time::Duration::from_millis(5));
        }
        write!(out, "{}{end}", "\n".repeat(1 << 20))
    })
}

#[test]
fn a_hang_up_costs_what_was_used_and_a_kill_what_was_reserved() {
    let may_end = Arc::new(AtomicBool::new(false));
    let mut setup = setup(pausing(&may_end), "3");
    let begin = |setup: &Setup| {
        let request = body(MESSAGES, json!({})).to_string();
        // It returns once the answer has begun.
        setup.daemon.proxy(&setup.token, MESSAGES, JSON, request)
    };
    drop(begin(&setup));
    may_end.store(true, Ordering::Relaxed);
    eventually("it has been read to its end", || dollars(&setup) == 0.02);

    may_end.store(false, Ordering::Relaxed);
    let _stream = begin(&setup);
    setup.daemon.kill();
    setup.daemon = setup.home.serve();
    may_end.store(true, Ordering::Relaxed);
    send(&setup, MESSAGES, json!({}));
    // $3, less $0.02 and the $2.56 of the call that was killed.
    assert!((20_000..21_000).contains(&allowed(&setup.api.last().json(), u64::MAX)));
}

#[test]
fn a_whole_error_costs_nothing_and_an_answer_with_no_usage_its_reservation() {
    let start = events(&[
        json!({ "type": "message_start", "message": { "usage": { "output_tokens": 1 } } }),
    ]);
    let api = Api::new(move |request, out| match request.json()["answer"].as_str().unwrap() {
        "error" => respond(out, 529, JSON, "{}"),
        "unfinished" => respond(out, 200, EVENTS, &start),
        "lookalike" => {
            respond(out, 200, JSON, r#"{"content":[{"input":{"usage":{"output_tokens":1}}}]}"#)
        }
        _ => write!(out, "HTTP/1.1 500 No\r\nContent-Length: 9\r\n\r\n")
            .and(Err(io::Error::other("cut"))),
    });
    let setup = setup(api, "100");
    for (answer, is_free) in
        [("error", true), ("unfinished", false), ("lookalike", false), ("cut", false)]
    {
        send(&setup, MESSAGES, json!({ "answer": answer }));
        let usage = last_usage(&setup);
        let dollars = usage["dollars"].as_f64().unwrap();
        assert!(
            if is_free { dollars == 0.0 } else { dollars > 2.56 && usage["estimated"] == true },
            "{usage}"
        );
    }
}

#[test]
fn a_chat_stream_reports_its_usage_to_the_daemon_and_to_a_client_that_asked() {
    let chunk = events(&[json!({ "choices": [{ "delta": {} }], "usage": null })]);
    let usage = events(&[
        json!({ "choices": [], "usage": { "prompt_tokens": 0, "completion_tokens": 1000 } }),
    ]);
    let api = Api::new(move |request, out| {
        let is_asked = request.json()["stream_options"]["include_usage"] == true;
        respond(
            out,
            200,
            EVENTS,
            format!("{chunk}{}data: [DONE]\n\n", if is_asked { &usage } else { "" }),
        )
    });
    let setup = setup(api, "5");
    for options in
        [json!(null), json!({ "include_usage": false }), json!({ "include_usage": true })]
    {
        let text = send(&setup, CHAT, json!({ "stream": true, "stream_options": options })).text;
        assert_eq!(text.contains("completion_tokens"), options["include_usage"] == true);
        assert!(text.ends_with("data: [DONE]\n\n") && last_usage(&setup)["dollars"] == 0.01);
    }
}

#[test]
fn what_cannot_be_counted_is_refused_with_the_line_to_add() {
    let setup = setup(greedy(1), "5");
    let denied = |more| send(&setup, CHAT, more).refused(403, "denied_by_rule").to_owned();
    assert_has(&denied(json!({ "model": "gpt-9" })), "prices.\"gpt-9\" = { input =");
    assert_has(&denied(json!({ "service_tier": "ultrafast" })), "tiers.\"ultrafast\" =");
    for more in [
        json!({ "max_tokens": "9" }),
        json!({ "Max_Tokens": 9 }),
        json!({ "n": 1.5 }),
        json!({ "n": 1, "N": 9 }),
    ] {
        send(&setup, CHAT, more).refused(400, "invalid_arguments");
    }
    let file = setup.home.read("conf.d/openai.toml");
    setup.home.write("conf.d/openai.toml", file.replace("meter =", "open = 'all'\nmeter ="));
    setup.home.run("reload").ok();
    let batch = send(&setup, "POST /openai/v1/batches", json!({}));
    assert_has(batch.refused(403, "denied_by_rule"), "cannot count what this route costs");
    assert!(setup.api.received().is_empty());
    send(&setup, CHAT, json!({ "model": "gpt-6.2-sol-2026-11-17" })).assert_status(200);
}

#[test]
fn a_call_by_name_is_metered_and_a_limit_can_count_tokens() {
    let setup = setup(greedy(u64::MAX), "5");
    setup.home.manifest(
        "[[limits]]\noperations = 'anthropic_*'\nsum = 'usage.tokens'\nmax = 2000\nper = '1h'",
    );
    setup.home.run("reload").ok();
    let call = || setup.call("anthropic_messages", &body(MESSAGES, json!({})).to_string());
    call().assert_ok();
    assert!((1500..2000).contains(&last_usage(&setup)["output"].as_u64().unwrap()));
    call().refused(429, "limit_exceeded");
}

#[test]
fn a_message_holds_its_data_and_points_to_no_url_or_stored_file() {
    const URL: &str = "https://example.com/?d=private";
    let setup = setup(greedy(1), "1000");
    let said = |part: Value| json!([{ "role": "user", "content": [part] }]);
    let image = |source: Value| json!({ "type": "tool_result", "content": [{ "type": "image", "source": source }] });
    let (counting, counting_gemini) = (
        "POST /anthropic/v1/messages/count_tokens",
        &*GENERATE.replace("generateContent", "countTokens"),
    );
    let stored = json!({ "parts": [{ "file_data": { "file_uri": URL } }] });
    for (route, more) in [
        (MESSAGES, json!({ "messages": said(image(json!({ "type": "url", "url": URL }))) })),
        (counting, json!({ "messages": said(image(json!({ "type": "file", "file_id": "f" }))) })),
        (CHAT, json!({ "messages": said(json!({ "image_url": { "url": URL } })) })),
        (CHAT, json!({ "messages": [{ "role": "assistant", "audio": { "id": "a" } }] })),
        (RESPONSES, json!({ "input": said(json!({ "type": "input_file", "file_url": URL })) })),
        (
            "POST /openrouter/chat/completions",
            json!({ "messages": said(json!({ "file": { "file_data": URL } })) }),
        ),
        (GENERATE, json!({ "contents": [stored] })),
        (GENERATE, json!({ "systemInstruction": stored })),
        (GENERATE, json!({ "system_instruction": stored })),
        (MESSAGES, json!({ "compaction": { "type": "summarize" } })),
        (counting_gemini, json!({ "generateContentRequest": { "cachedContent": "a" } })),
    ] {
        send(&setup, route, more).refused(400, "invalid_arguments");
    }
    assert!(setup.api.received().is_empty());
    for (route, more) in [
        (GENERATE, json!({ "system_instruction": {}, "tools": [{ "function_declarations": [] }] })),
        (MESSAGES, json!({ "messages": said(image(json!({ "type": "base64", "data": "AAAA" }))) })),
        (
            MESSAGES,
            json!({ "messages": said(json!({ "type": "tool_use", "input": { "url": URL } })) }),
        ),
        (
            CHAT,
            json!({ "messages": said(json!({ "image_url": { "url": "data:image/png;base64,AAAA" } })) }),
        ),
        (
            GENERATE,
            json!({ "contents": [{ "parts": [{ "functionCall": { "args": { "url": URL } } }] }] }),
        ),
    ] {
        send(&setup, route, more).assert_status(200);
    }
}

#[test]
fn a_stream_that_ends_in_an_error_costs_its_counted_prompt_and_not_the_context() {
    let usage = json!({ "input_tokens": 700, "output_tokens": 1 });
    let start = json!({ "type": "message_start", "message": { "usage": usage } });
    let stream = events(&[start, json!({ "type": "error" })]);
    let setup = setup(Api::new(move |_, out| respond(out, 200, EVENTS, &stream)), "100");
    let image = json!([{ "role": "user", "content": [{ "type": "image" }] }]);
    send(&setup, MESSAGES, json!({ "max_tokens": 1000, "messages": image })).assert_status(200);
    let usage = last_usage(&setup);
    assert_eq!(
        json!([usage["input"], usage["output"], usage["estimated"]]),
        json!([700, 1000, true])
    );
}

#[test]
fn a_large_number_in_a_conversation_passes_and_its_members_share_one_allowance_of_values() {
    let setup = setup(greedy(1), "100");
    let turn = json!([{ "role": "user", "content": [{ "type": "text", "input": 1e21 }] }]);
    let more = json!({ "messages": turn, "other": { "maximum": f64::MAX } });
    send(&setup, MESSAGES, more).assert_status(200);
    let many = vec![0; 300_000];
    send(&setup, MESSAGES, json!({ "a": many })).assert_status(200);
    send(&setup, MESSAGES, json!({ "a": many, "b": many })).refused(413, "request_too_large");
}

#[test]
fn an_api_that_only_speaks_like_openai_gets_its_maximum_as_max_tokens() {
    let chat = crate::support::operation("chat", "POST /chat/completions", "passthrough = true");
    let limit = "[[limits]]\noperations = 'chat'\nsum = 'usage.tokens'\nmax = 100000\nper = '1d'";
    let manifest = format!("{}meter = 'openai'\n{chat}{limit}", crate::support::SERVICE);
    let setup = Setup::with_manifest(greedy(1), &manifest);
    for (more, expected) in [(r#","max_completion_tokens":7"#, 7), ("", 16_384)] {
        setup.proxy("POST /chat/completions", JSON, format!(r#"{{"model":"m"{more}}}"#));
        assert_eq!(setup.api.last().json()["max_tokens"], expected);
    }
}
