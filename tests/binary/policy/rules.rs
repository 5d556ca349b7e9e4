//! Rules and risk.

use serde_json::json;

use super::{ASK, child, setup, verdict};
use crate::support::{Door, assert_has};

fn deny(operations: &str, when: &str) -> String {
    format!("[[rules]]\noperations = '{operations}'\nwhen = \"{when}\"\nverdict = 'deny'\n")
}

#[test]
fn the_strictest_rule_wins_and_is_named_through_every_door() {
    let setup = setup(&format!("{ASK}{}", deny("ref*", "params.amount > 100")));
    for door in Door::ALL {
        let call = |amount| door.call(&setup, &setup.token, "refund", json!({ "amount": amount }));
        assert_eq!(call(50)["ok"], true, "{door:?}");
        let refusal = call(101);
        assert_eq!(
            json!([refusal["error"], refusal["rule"]]),
            json!(["denied_by_rule", "rule 2"]),
            "{door:?}"
        );
    }
    assert_eq!(setup.api.received().len(), Door::ALL.len());
    assert_eq!(setup.home.records("refused")[0]["rule"], "rule 2");

    let rehearsed = setup.call("refund?dry_run=true", r#"{"amount":51}"#).json;
    assert_eq!(json!([rehearsed["verdict"], rehearsed["rule"]]), json!(["ask", "large"]));
    let denied = setup.call("refund?dry_run=true", r#"{"amount":101}"#);
    assert_has(denied.refused(403, "denied_by_rule"), "`rule 2`");
    assert!(super::waiting(&setup).is_empty());
}

#[test]
fn a_rule_that_cannot_be_evaluated_denies() {
    let setup = setup(&ASK.replace("refund", "post").replace("amount", "text"));
    let odd =
        [json!("6,000"), json!("NaN"), json!("7"), json!(null), json!([7]), json!(true), json!({})];
    for arguments in odd.map(|text| json!({ "text": text })).into_iter().chain([json!({})]) {
        for door in [Door::Socket, Door::McpHttp, Door::Passthrough] {
            let refusal = door.call(&setup, &setup.token, "post", arguments.clone());
            assert_eq!(refusal["error"], "denied_by_rule", "{door:?} {arguments}");
        }
    }
    assert!(setup.api.received().is_empty());
    for (number, expected) in [
        (json!(50.0), "allow"),
        (json!(50.001), "ask"),
        (json!(u64::MAX), "ask"),
        (json!(i64::MIN), "allow"),
    ] {
        assert_eq!(
            verdict(&setup, &setup.token, "post", json!({ "text": number })),
            expected,
            "{number}"
        );
    }
}

#[test]
fn a_rule_that_gives_no_boolean_or_loops_for_too_long_denies() {
    let rules = deny("refund", "[params.amount, true][0]")
        + &deny("post", "params.text.exists(a, params.text.exists(b, a + b == 1))");
    let setup = setup(&rules);
    assert_eq!(verdict(&setup, &setup.token, "refund", json!({ "amount": 0 })), "denied_by_rule");
    assert_eq!(verdict(&setup, &setup.token, "post", json!({ "text": [0, 0] })), "allow");
    let long = setup.call("post", &json!({ "text": vec![0; 5000] }).to_string());
    assert_has(long.refused(403, "denied_by_rule"), "cannot be evaluated");
}

#[test]
fn a_rule_is_for_its_agents_and_their_children_and_grants_nothing() {
    let rules = deny("refund", "true")
        + "agents = ['intern*']\n"
        + &deny("post", "agent.depth > 1 || agent.name == 'intern1' && operation == 'post'");
    let setup = setup(&rules);
    let intern = setup.home.token("agent add intern1 --allow refund post");
    let one = json!({ "amount": 1 });
    assert_eq!(verdict(&setup, &setup.token, "refund", one.clone()), "allow");
    assert_eq!(verdict(&setup, &intern, "refund", one.clone()), "denied_by_rule");
    assert_eq!(verdict(&setup, &child(&setup, &intern), "refund", one), "denied_by_rule");
    assert_eq!(verdict(&setup, &intern, "ticket", json!({})), "operation_not_allowed");
    let first = child(&setup, &setup.token);
    let verdicts = [&first, &child(&setup, &first), &intern]
        .map(|token| verdict(&setup, token, "post", json!({})));
    assert_eq!(verdicts, ["allow", "denied_by_rule", "denied_by_rule"]);
}

#[test]
fn risk_comes_from_the_method_or_a_number_or_the_arguments() {
    let cases = [
        ("GET", "", 1, 1.0),
        ("POST", "", 1, 5.0),
        ("DELETE", "", 1, 8.0),
        ("POST", "effect = 'read'", 1, 1.0),
        ("GET", "risk = 6.5", 1, 6.5),
        ("POST", "risk = 'params.size > 3 ? 9 : 2'", 4, 9.0),
        ("POST", "risk = 'params.size > 3 ? 9 : 2'", 3, 2.0),
        ("POST", "risk = 'params.size'", 99, 10.0),
        ("POST", "risk = 'params.size'", -4, 0.0),
    ];
    let operation = |(number, (method, more, ..)): (usize, &(&str, &str, i32, f64))| {
        format!(
            "[operations.op{number}]\nservice = 'api'\nrequest = '{method} /'\n{more}\nparams.size = {{ type = 'integer' }}\nparams.guess = {{ type = 'number' }}\n"
        )
    };
    let operations: String = cases.iter().enumerate().map(operation).collect();
    let setup = setup(&(operations + &deny("op*", "risk == params.guess")));
    for (number, (.., size, risk)) in cases.into_iter().enumerate() {
        let told = [risk, risk + 1.0].map(|guess| {
            verdict(
                &setup,
                &setup.token,
                &format!("op{number}"),
                json!({ "size": size, "guess": guess }),
            )
        });
        assert_eq!(told, ["denied_by_rule", "allow"], "op{number}");
    }
}
