//! Holding an expression against the operations that it is for.
//!
//! It is an error only if it is wrong for all of them, so one rule can serve operations whose
//! parameters differ.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::explain::{Explanation, explain};
use super::findings::Findings;
use super::infer::Inference;
use super::types::{Kind, Numeric, Range, Type, Variant};
use super::{Expression, on_large_stack, schema};
use crate::manifest::node::Node;
use crate::manifest::{Param, Severity};
use crate::model::{closest, quotable};

/// An operation's name, and its parameters.
pub type Target<'a> = (&'a str, &'a [Param]);

/// Reports each parameter that it reads and that operations lack. Returns whether some operation
/// has each.
pub fn declared(expression: &Expression, node: &Node, operations: &[Target]) -> bool {
    let (paths, mut has_all) = (&expression.references.paths, true);
    for (path, _) in paths.iter().filter(|(path, _)| path[0] == "params" && path.len() > 1) {
        let mut lacking = operations.iter().filter(|(_, params)| !declares(params, &path[1..]));
        let is_guarded = paths.iter().any(|(other, is_test)| *is_test && path.starts_with(other));
        if !operations.is_empty() && lacking.clone().count() == operations.len() {
            let params = operations.iter().flat_map(|(_, params)| *params);
            let near = closest(&path[1], params.map(|param| param.name.as_str()));
            let hint = match near.filter(|near| *near != path[1]) {
                Some(near) => format!("did you mean params.{near}?"),
                None => "check the operation's `params`".into(),
            };
            let name = Vec::from_iter(path.iter().map(|part| quotable(part))).join(".");
            node.error(format!("no operation here has `{name}`"), hint);
            has_all = false;
        } else if let Some((operation, _)) = lacking.next().filter(|_| !is_guarded) {
            let name = path.join(".");
            node.report(
                Severity::Warning,
                format!("{operation} has no `{name}`, so a call that gets that far is denied"),
                format!("begin with has({name}) &&, or narrow `operations`"),
            );
        }
    }
    has_all
}

/// Reports values of the wrong type, and an expression that no call can give an effect.
pub fn types(expression: &Expression, node: &Node, operations: &[Target]) {
    let key = node.key;
    let Some(found) = on_large_stack(|| problems(expression, key, operations)) else {
        return node.error(format!("`{key}` could not be checked"), "try again, or simplify it");
    };
    // A bare `false` is no slip: it is a way to switch a rule off.
    let severity = if expression.text == "false" { Severity::Warning } else { Severity::Invalid };
    for Explanation { message, hint } in found {
        node.report(severity, format!("`{key}` {message}"), hint);
    }
}

fn problems(expression: &Expression, key: &str, operations: &[Target]) -> Vec<Explanation> {
    let (root, patterns) = (expression.program.expression(), &expression.references.patterns);
    let wanted = if key == "when" { Kind::Bool } else { Kind::Number };
    let is_effective = |variant: &Variant| match (key, variant) {
        ("sum", Variant::Number(_, range)) => range.high > 0.0,
        (_, Variant::Bool(holds)) => *holds,
        _ => true,
    };
    let (mut findings, mut has_effect) = (Findings::default(), operations.is_empty());
    for variables in distinct(expression, operations).map(|one| variables(expression, one)) {
        Inference::new(variables.clone(), patterns).check(root, wanted, &mut findings);
        has_effect = has_effect
            || Inference::new(variables, patterns).results(root).variants.iter().any(is_effective);
    }
    let source = expression.program.source_info();
    let found = Vec::from_iter(findings.faults().map(|fault| explain(fault, source)));
    if has_effect || !found.is_empty() {
        return found;
    }
    let (message, hint) = match key {
        "when" => (
            "can never be true, whatever the call",
            "no value passes all of its tests: compare them with each other and with the schemas. \
             `risk` is 0 to 10, `agent.trust` 0 to 1 and `agent.depth` 0 to 3, and an absent \
             argument is not null: test that with has()",
        ),
        "sum" => ("is never above zero, so it counts nothing", "compare it with the schemas"),
        _ => ("never gives a number", "compare it with the schemas"),
    };
    vec![Explanation { message: message.into(), hint: hint.into() }]
}

/// One of each group of operations that look alike to the expression. There may be thousands.
fn distinct<'a>(
    expression: &'a Expression,
    operations: &'a [Target],
) -> impl Iterator<Item = Target<'a>> {
    let mut seen = HashSet::new();
    operations.iter().copied().filter(move |(name, params)| {
        let read = params.iter().filter(|param| expression.reads("params", &param.name));
        let schemas = Vec::from_iter(read.map(|param| (&param.name, Arc::as_ptr(&param.schema))));
        seen.insert((expression.variables.contains("operation").then_some(*name), schemas))
    })
}

fn variables(expression: &Expression, (name, params): Target) -> Vec<(&'static str, Type)> {
    let read = params.iter().filter(|param| expression.reads("params", &param.name));
    let params = read.map(|param| (param.name.clone(), schema::type_of(param.schema.json())));
    let agent = [
        ("name", Type::text()),
        ("depth", Type::number(Numeric::Int, Range::new(0.0, 3.0))),
        ("tainted", Type::boolean(true, true)),
        ("flagged", Type::boolean(true, true)),
        ("trust", Type::number(Numeric::Double, Range::new(0.0, 1.0))),
    ];
    // Not this operation's own risk: a rule for all operations is for those to come too.
    let risk = |numeric| Type::number(numeric, Range::new(0.0, 10.0));
    vec![
        ("params", Type::record(params)),
        ("agent", Type::record(agent.map(|(field, of)| (field.to_owned(), of)))),
        ("operation", Type::exact(&name.into()).as_choices()),
        ("git", schema::type_of(&push_schema())),
        ("graphql", schema::type_of(&graphql_schema())),
        ("risk", risk(Numeric::Int).or(risk(Numeric::Double))),
    ]
}

fn record(fields: Value) -> Value {
    let required = Vec::from_iter(fields.as_object().into_iter().flat_map(|it| it.keys().cloned()));
    json!({ "type": "object", "properties": fields, "required": required, "additionalProperties": false })
}

fn graphql_schema() -> Value {
    let fields = json!({ "type": "array", "items": { "type": "string" } });
    record(json!({ "type": { "enum": ["query", "mutation"] }, "fields": fields }))
}

fn push_schema() -> Value {
    let (text, action) =
        (json!({ "type": "string" }), json!({ "enum": ["create", "update", "delete"] }));
    let one = record(
        json!({ "name": text, "action": action, "old": text, "new": text, "owned": { "type": "boolean" } }),
    );
    record(
        json!({ "refs": { "type": "array", "items": one }, "options": { "type": "array", "items": text } }),
    )
}

fn declares(params: &[Param], path: &[String]) -> bool {
    let Some(param) = params.iter().find(|param| param.name == path[0]) else { return false };
    let inner = |schema: &'_ Value, key: &String| {
        schema["additionalProperties"] != false || schema["properties"].get(key).is_some()
    };
    let descend = |schema, key| inner(schema, key).then(|| &schema["properties"][key]);
    path[1..].iter().try_fold(param.schema.json(), descend).is_some()
}
