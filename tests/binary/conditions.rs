//! A condition that can never hold does not load, and every other one does.

use proptest::prelude::*;
use serde_json::json;

use crate::support::{Api, Home, SERVICE, Setup, assert_has, seeded};

const OPERATIONS: &str = r#"
[operations.pay]
service = "api"
request = "POST /pay"
params.amount = { type = "integer", minimum = 1, maximum = 9000 }
params.price = { type = "number", exclusiveMinimum = 0, optional = true }
params.stage = { enum = ["test", "live"], optional = true }
params.version = { const = 2, optional = true }
params.mode = { anyOf = [{ enum = ["fast", "slow"] }, { type = "null" }], optional = true }
params.note = { type = ["string", "null"], maxLength = 20, optional = true }
params.id = { oneOf = [{ type = "integer" }, { type = "string" }], optional = true }
params.currency = { type = "string", pattern = "^[a-z]{3}$", optional = true }
params.urgent = { type = "boolean", default = false }
params.to = { type = "array", items = { type = "string" }, optional = true }
params.extra = { optional = true }

[operations.pay.params.lines]
type = "array"
maxItems = 10
optional = true
items = { type = "object", properties = { count = { type = "integer" }, unit = { enum = ["kg", "box"] } } }

[operations.pay.params.payee]
optional = true
type = "object"
allOf = [{ properties = { age = { type = "integer" } } }, { properties = { name = { type = "string" } } }]

[operations.quote]
service = "api"
request = "POST /quote"
params.amount = { type = "string" }
"#;

const PASTED: &str = "sk_live_51HxyzAbCdEf0123456789";

fn rule(operations: &str, when: &str) -> String {
    format!("[[rules]]\noperations = '{operations}'\nverdict = 'deny'\nwhen = {}\n", json!(when))
}

/// What `check` says of a manifest with this policy, or `None` if it passes.
fn errors(home: &Home, policy: &str) -> Option<String> {
    home.manifest(format!("{SERVICE}{OPERATIONS}{policy}").replace("URL", "http://127.0.0.1:1"));
    let ran = home.run("check --manifest-only");
    (ran.code != Some(0)).then(|| ran.fails("the manifest has"))
}

#[test]
fn a_condition_that_can_never_hold_is_refused_with_its_cause() {
    let home = Home::empty();
    let (number, never) = ("a number has no quotes", "can never be true");
    for (when, saying) in [
        ("agent.tainted == 'true'", "compares `agent.tainted` (a boolean) with text"),
        ("params.urgent == 1", "write true or false"),
        ("params.amount == '5000'", number),
        ("'5000' != params['amount']", number),
        ("agent.tainted || params.amount in [1, '2']", number),
        ("params.amount > '5000'", number),
        ("params.amount + '1' > 5", number),
        ("params.note == 5", number),
        ("params.?amount.orValue(0) == '5'", number),
        ("params.id == true", "never equal"),
        ("params.payee.age == '18'", number),
        ("params.lines[0].count == '1'", number),
        ("params.lines.map(line, line.count).exists(n, n == '1')", number),
        ("params.to == 'a@example.com'", "ITEM in LIST"),
        ("5 in params.to", number),
        ("type(params.id) == 'string'", "never equal"),
        ("params.stage == 'Live'", "did you mean 'live'?"),
        ("params.stage != 'production'", "it can be 'live', 'test'"),
        ("params.stage in ['test', 'lve']", "did you mean 'live'?"),
        ("params.mode != 'fats'", "did you mean 'fast'?"),
        ("params.version != 3", "it can be 2"),
        ("params.lines.all(line, line.unit != 'KG')", "did you mean 'kg'?"),
        ("params.lines.exists(line, line.cuont > 5)", "did you mean `count`?"),
        ("'amuont' in params", "did you mean 'amount'?"),
        ("operation != 'pya'", "did you mean 'pay'?"),
        ("operation == 'quote'", "it can be 'pay'"),
        ("params.amount * 1.2 > 5", "double(params.price) * 1.2"),
        ("size(params.amount) > 3", "applies `size`"),
        ("params.to.contains('a')", "ITEM in LIST"),
        ("params.amount.matches('^5')", "applies `matches`"),
        ("startsWith(params.note, 'a')", "a.startsWith(b)"),
        ("'a' in params.currency", "for text, use contains"),
        ("params.to.length > 3", "a length is size(a)"),
        ("!params.amount", "applies `!`"),
        ("params.stage == 'test' || 'live'", "write out each comparison"),
        ("params.to.exists(a, size(a))", "true or false is needed"),
        ("params.amount", "must give true or false"),
        ("params.urgent ? true : 'no'", "must give true or false"),
        ("params.note.matches('(')", "a pattern that is not valid"),
        ("risk > 10", never),
        ("agent.tainted && agent.trust > 80", never),
        ("agent.depth == 4", never),
        ("params.amount > 9000", never),
        ("params.amount / 100 > 5000", never),
        ("params.amount == 1.5", never),
        ("params.price <= 0", never),
        ("params.amount == null", never),
        ("size(params.lines) > 10", never),
        ("params.currency == 'USD'", never),
        ("params.stage.startsWith('prod')", never),
        ("params.amount > 100 && params.amount < 50", never),
        ("params.stage == 'test' && params.stage == 'live'", never),
    ] {
        let found = errors(&home, &rule("pay", when)).unwrap_or_else(|| panic!("{when} loads"));
        assert_has(&found, saying);
        assert_has(&found, "has 1 error");
    }
}

#[test]
fn a_condition_that_can_hold_loads() {
    let sound = [
        "params.amount > 5000.5 && params.price == 3 && risk == 6.5 && agent.trust < 1",
        "params.amount >= 9000 || params.amount > 9999",
        "params.price * 1.2 > 5 || params.price * 2 > 5 || double(params.amount) * 1.2 > 5",
        "has(params.stage) && params.stage != null && params.stage in ['live']",
        "params.mode == null || params.note == 'a' || params.id == 1 || params.id == 'a'",
        "type(params.id) == string ? params.id.startsWith('a') : params.id > 3",
        "params.extra == 1 && params.extra.a[0].b.size() > 2 || params.extra.matches('a')",
        "params.extra",
        "params.currency != 'USD' && matches(params.currency, params.note)",
        "params.lines.filter(line, line.unit == 'kg').size() > 2",
        "params.lines.exists_one(line, has(line.count)) && !params.to.exists_one(a, true)",
        "params.to.all(params, params.endsWith('.com')) && params.to + ['a'] == ['a']",
        "{'test': 1, 'live': 9}[params.stage] > 5 || {1: 2}.exists(key, key == 1)",
        "params.?stage.orValue('none') == 'none' || params.?note.hasValue()",
        "params.payee.name == 'a' && params.amount % 2 == 0 && -params.amount < 0",
        "agent.tainted && risk >= 9",
        "false",
    ];
    let several = [
        "params.amount == '5000'",
        "operation == 'quote' ? int(params.amount) > 9000 : params.amount > 5",
        "has(params.stage) && params.stage == 'live'",
    ];
    let rules = [&sound.map(|when| rule("pay", when))[..], &several.map(|when| rule("*", when))];
    let home = Home::empty();
    assert_eq!(errors(&home, &rules.concat().concat()), None);
    for wrong_for_all in ["params.amount == true", "has(params.stage) && params.stage == 'Live'"] {
        assert!(errors(&home, &rule("*", wrong_for_all)).is_some(), "{wrong_for_all}");
    }
}

#[test]
fn a_sum_a_risk_and_a_classifier_are_checked_too() {
    let home = Home::empty();
    let limit =
        |sum| format!("[[limits]]\noperations = 'pay'\nmax = 5\nper = '1d'\nsum = \"{sum}\"");
    let classifier = |when| {
        format!(
            "returns = 'body'\n[classifier]\noperation = 'quote'\nparams.amount = '{{text}}'\nwhen = \"{when}\""
        )
    };
    for (policy, saying) in [
        (limit("params.currency"), "`sum` must give a number"),
        (limit("params.amount > 5"), "`sum` must give a number"),
        (limit("-params.amount"), "counts nothing"),
        ("risk = 'params.amount'".into(), "`risk` must give a number"),
        ("risk = 'params.amount == 5 ? 9 : 1'".into(), "never equal"),
        ("risk = \"params.amount == 'a' ? 'high' : 1\"".into(), "`risk` must give a number"),
        (classifier("size(data.labels)"), "must give true or false"),
        (classifier("double(data.score) > '0.9'"), "applies `>`"),
    ] {
        assert_has(&errors(&home, &policy).unwrap_or_default(), saying);
    }
    for policy in [limit("size(params.to)"), classifier("data.score > 0.9 || data[0].bad")] {
        assert_eq!(errors(&home, &policy), None);
    }
}

#[test]
fn no_message_repeats_a_pasted_key() {
    let forms = "params.amount == 'K'; params.stage == 'K'; params.note.matches('K('); K; \
                 params.K > 1; params.extra.K.size() == 'a'; params.lines.all(a, a.K); 'K'; \
                 params.stage in {'K': 1}; {'K': 1}.other == 1; K(1)";
    let home = Home::empty();
    for form in forms.split("; ") {
        let found = errors(&home, &rule("pay", &form.replace('K', PASTED))).unwrap();
        assert!(!found.contains(PASTED), "{found}");
    }
}

#[test]
fn a_pattern_is_compiled_once_and_not_for_each_item() {
    let when = r"!params.to.all(a, a.matches('^[\\w.]+@example[.]com$') && matches(a, '^a'))";
    let setup = Setup::new(Api::ok(), &format!("{OPERATIONS}{}", rule("pay", when)));
    let mut to = vec!["a@example.com"; 2000];
    setup.call("pay", &json!({ "amount": 1, "to": to }).to_string()).assert_ok();
    to.push("a@example.org");
    let denied = setup.call("pay", &json!({ "amount": 1, "to": to }).to_string());
    assert_has(denied.refused(403, "denied_by_rule"), "denies this call");
}

const COUNTS: [i64; 4] = [1, 2, 3, 4];
const STAGES: [&str; 2] = ["test", "live"];
const SMALL: &str = r#"
[operations.small]
service = "api"
request = "POST /"
params.count = { type = "integer", minimum = 1, maximum = 4 }
params.stage = { enum = ["test", "live"] }
"#;

/// For a count and a stage.
type Holds<'a> = dyn Fn(i64, &str) -> bool + 'a;

fn calls() -> impl Iterator<Item = (i64, &'static str)> {
    COUNTS.into_iter().flat_map(|count| STAGES.map(|stage| (count, stage)))
}

/// A well-typed condition, and the `calls` for which it holds, as bits.
fn condition() -> impl Strategy<Value = (String, u8)> {
    let leaf = (0..9, -1..7i64, prop::sample::select(&STAGES[..])).prop_map(|(form, n, stage)| {
        let (text, holds): (_, &Holds) = match form {
            0 => (format!("params.count < {n}"), &|count, _| count < n),
            1 => (format!("{n} <= params.count"), &|count, _| n <= count),
            2 => (format!("params.count * -2 + 7 == {n}"), &|count, _| 7 - 2 * count == n),
            3 => (format!("params.count / 2 >= {n}"), &|count, _| count / 2 >= n),
            4 => (format!("params.count % 3 in [{n}, 9]"), &|count, _| count % 3 == n),
            5 => (format!("[1, 3].all(a, a + params.count > {n})"), &|count, _| count >= n),
            6 => (format!("[2, 3].filter(a, a < params.count).size() == {n}"), &|count, _| {
                (count - 2).max(0) == n
            }),
            7 => (format!("params.stage.endsWith('{}')", &stage[2..]), &|_, own| own == stage),
            _ => (format!("params.stage == '{stage}'"), &|_, own| own == stage),
        };
        let bits = calls().enumerate().map(|(at, (count, own))| u8::from(holds(count, own)) << at);
        (text, bits.sum::<u8>())
    });
    leaf.prop_recursive(3, 8, 3, |inner| {
        let parts = [inner.clone(), inner.clone(), inner];
        (0..4, parts).prop_map(|(form, [(a, x), (b, y), (c, z)])| match form {
            0 => (format!("({a}) && ({b})"), x & y),
            1 => (format!("({a}) || ({b})"), x | y),
            2 => (format!("!({a})"), !x),
            _ => (format!("({a}) ? ({b}) : ({c})"), x & y | !x & z),
        })
    })
}

#[test]
fn no_condition_that_some_call_meets_is_refused() {
    let home = Home::empty();
    let all_load = |conditions: Vec<(String, u8)>| {
        let met = conditions.iter().filter(|(_, holds)| *holds != 0);
        let rules: String = met.map(|(when, _)| rule("small", when)).collect();
        prop_assert_eq!(errors(&home, &(SMALL.to_owned() + &rules)), None);
        Ok(())
    };
    seeded(20).run(&prop::collection::vec(condition(), 1..50), all_load).unwrap();
}

#[test]
fn a_slip_is_found_wherever_it_stands() {
    let home = Home::empty();
    let slips = [("params.count", "params.stage"), ("params.stage", "params.count")];
    let is_found = |((when, _), pick): ((String, u8), prop::sample::Index)| {
        let places = slips.map(|(from, to)| when.match_indices(from).map(move |(at, _)| (at, to)));
        let (at, wrong) = *pick.get(&Vec::from_iter(places.into_iter().flatten()));
        let mut when = when.clone();
        when.replace_range(at..at + wrong.len(), wrong);
        let found = errors(&home, &(SMALL.to_owned() + &rule("small", &when)));
        prop_assert!(found.is_some_and(|text| text.contains(wrong)), "{when}");
        Ok(())
    };
    seeded(60).run(&(condition(), any::<prop::sample::Index>()), is_found).unwrap();
}
