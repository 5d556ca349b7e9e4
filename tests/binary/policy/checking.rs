//! What `check` finds in a policy, and that a rule means what it says.

use proptest::prelude::*;
use serde_json::json;

use super::{manifest, setup, verdict};
use crate::support::{Home, seeded};

fn rule(when: &str) -> String {
    format!("[[rules]]\noperations = 'refund'\nwhen = \"{when}\"\nverdict = 'deny'\n")
}

fn write(home: &Home, policy: &str) {
    home.manifest(manifest(policy).replace("URL", "http://127.0.0.1:1"));
}

#[test]
fn check_finds_what_would_leave_a_policy_without_effect() {
    let (home, _) = Home::ready("");
    let limit = |more: &str| format!("[[limits]]\noperations = 'refund'\nper = '1d'\n{more}\n");
    let nested = "[operations.refunds]\nservice = 'api'\nrequest = 'POST /'\nparams.to = { type = 'object', properties = { iban = { type = 'string' } } }\n";
    for (policy, saying) in [
        (rule("params.amuont > 5"), "did you mean params.amount?"),
        (rule("has(params.amuont)"), "did you mean params.amount?"),
        (rule("params['amuont'] > 5"), "did you mean params.amount?"),
        (rule("params.to.ibna == 'x'").replace("'refund'", "'refunds'") + nested, "params.to.ibna"),
        (rule("amount > 5"), "an argument is params.NAME"),
        (rule("agent.taintd"), "did you mean `tainted`?"),
        (rule("params.amount >"), "not a valid expression"),
        (rule("params.amount = 5"), "not a valid expression"),
        (rule(""), "not a valid expression"),
        (rule(&format!("{}true{}", "(".repeat(2000), ")".repeat(2000))), "not a valid expression"),
        (rule("length(params.amount) > 5"), "a function that does not exist"),
        (rule("true").replace("'refund'", "'refnud'"), "did you mean \"refund\"?"),
        (rule("true").replace("'refund'", "[]"), "would apply to nothing"),
        (rule("true").replace("deny", "allow"), "ask"),
        (rule("true") + "agents = ['bto']", "\"bto\" matches no agent"),
        (limit("max = -1"), "not negative"),
        (limit("max = '5'"), "with no quotes"),
        (limit("max = 5\nsum = 'params.amuont'"), "did you mean params.amount?"),
        (limit("max = 5\nsum = 'agent.trust'"), "cannot read `agent`"),
        (limit("max = 5") + &limit("max = 6"), "give each a `name`"),
        ("risk = 11".into(), "from 0 to 10"),
        ("risk = 'params.size'".into(), "params.size"),
        ("latency = '1s'".into(), "cannot be padded"),
        ("[approvals]\nnotify = { operation = 'slack' }".into(), "no such operation"),
        ("[approvals]\nnotify = { operation = 'refund' }".into(), "`amount` is required"),
    ] {
        write(&home, &policy);
        home.run("check").fails(saying);
    }
}

/// A condition on `params.amount`, and the amounts from 0 to 15 for which it holds, as bits.
fn condition() -> impl Strategy<Value = (String, u16)> {
    let leaf = (0..7, 0..16u16).prop_map(|(form, n)| {
        let (only, below) = (1u16 << n, (1u16 << n) - 1);
        match form {
            0 => (format!("params.amount < {n}"), below),
            1 => (format!("params['amount'] >= {n}"), !below),
            2 => (format!("params.amount > {n}.5"), !(below | only)),
            3 => (format!("[{n}].exists(each, each == params.amount)"), only),
            4 => (format!("[params.amount].all(params, params != {n})"), !only),
            5 => (format!("{{'a': params.amount}}.a in [{n}]"), only),
            _ => (format!("has(params.amount) && string(params.amount) == '{n}'"), only),
        }
    });
    leaf.prop_recursive(3, 8, 3, |inner| {
        (0..4, [inner.clone(), inner.clone(), inner]).prop_map(
            |(form, [(a, x), (b, y), (c, z)])| match form {
                0 => (format!("({a}) && ({b})"), x & y),
                1 => (format!("({a}) || ({b})"), x | y),
                2 => (format!("!({a})"), !x),
                _ => (format!("({a}) ? ({b}) : ({c})"), x & y | !x & z),
            },
        )
    })
}

#[test]
fn any_condition_denies_just_the_calls_that_it_describes() {
    let setup = setup("");
    let agrees = |(when, holds): (String, u16)| {
        setup.home.manifest(manifest(&rule(&when)).replace("URL", &setup.api.url()));
        let reloaded = setup.home.run("reload");
        if reloaded.code != Some(0) {
            prop_assert!(holds == 0 && reloaded.err.contains("can never be true"), "{reloaded:?}");
            return Ok(());
        }
        for amount in 0..16 {
            let expected = if holds >> amount & 1 == 1 { "denied_by_rule" } else { "allow" };
            prop_assert_eq!(
                verdict(&setup, &setup.token, "refund", json!({ "amount": amount })),
                expected
            );
        }
        Ok(())
    };
    seeded(25).run(&condition(), agrees).unwrap();
}

#[test]
fn a_misspelt_parameter_is_found_wherever_it_stands() {
    let home = Home::empty();
    let is_found = |((when, _), pick): ((String, u16), prop::sample::Index)| {
        let places: Vec<_> = when.match_indices("amount").map(|(at, _)| at).collect();
        let at = *pick.get(&places);
        write(&home, &rule(&format!("{}amuont{}", &when[..at], &when[at + 6..])));
        home.run("check --manifest-only").fails("did you mean params.amount?");
        Ok(())
    };
    seeded(60).run(&(condition(), any::<prop::sample::Index>()), is_found).unwrap();
}

#[test]
fn no_run_of_tokens_crashes_the_check() {
    let tokens = "params . amount agent risk ( ) [ ] { } ? : , ! - + == && in has all 1 1.5 1u 'é' ' null b'x' .? 99999999999999999999";
    let text =
        prop::collection::vec(prop::sample::select(tokens.split(' ').collect::<Vec<_>>()), 1..9);
    let home = Home::empty();
    let survives = |rules: Vec<Vec<&str>>| {
        write(&home, &rules.iter().map(|tokens| rule(&tokens.join(" "))).collect::<String>());
        let ran = home.run("check --manifest-only");
        prop_assert!(
            matches!(ran.code, Some(0 | 1)) && !ran.err.contains("internal error"),
            "{ran:?}"
        );
        Ok(())
    };
    seeded(20).run(&prop::collection::vec(text, 1..40), survives).unwrap();
}

#[test]
fn a_deeply_nested_expression_works_or_is_refused_and_the_daemon_lives() {
    let setup = setup("");
    let nested = |depth| {
        let (open, close) = ("int([".repeat(depth), "][0])".repeat(depth));
        rule(&format!("{open}params.amount{close} > 5"))
    };
    super::reload(&setup, &manifest(&nested(20)));
    write(&setup.home, &nested(300));
    setup.home.run("reload").fails("not a valid expression");
    let told =
        [5, 6].map(|amount| verdict(&setup, &setup.token, "refund", json!({ "amount": amount })));
    assert_eq!(told, ["allow", "denied_by_rule"]);
}
