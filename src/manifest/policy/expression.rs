//! A CEL expression. Only this file knows the `cel` library.

use std::collections::{BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use cel::common::ast::{EntryExpr, Expr, IdedExpr, LiteralValue};
use cel::{Context, Deadline, Env, ParseErrors, Program, RuntimeOptions};
use serde_json::Value;

use crate::manifest::node::Node;
use crate::manifest::{Operation, Param, Severity};
use crate::model::closest;

const LONGEST: usize = 4096;
const PARSER_STACK: usize = 64 << 20;
/// Loops run over an agent's lists, on the thread that serves everyone.
const MOST_ITERATIONS: u64 = 100_000;
const MOST_TIME: Duration = Duration::from_millis(250);

const OF_AGENT: &[&str] = &["name", "depth", "tainted", "flagged", "trust"];
const TYPES: &[&str] =
    &["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS));
    Arc::new(env)
});

pub struct Expression {
    program: Program,
    pub text: String,
    /// What it reads, such as `["params", "amount"]`, and whether it only asks if that is there.
    paths: BTreeSet<(Vec<String>, bool)>,
    /// The variables that it reads, other than `params`.
    variables: BTreeSet<String>,
}

impl Expression {
    /// It may read `params`, and these `variables`.
    pub(in crate::manifest) fn read(node: &Node, variables: &[&str]) -> Option<Self> {
        let text = node.text()?.trim();
        let example = "it is CEL, such as \"params.amount > 5000 && params.currency == 'usd'\"";
        if text.len() > LONGEST {
            return node.fail(
                format!("`{}` may have {LONGEST} bytes", node.key),
                "split it over several rules",
            );
        }
        let compiled = compile(text);
        let program = match compiled {
            Some(Ok(program)) => program,
            failed => {
                let column = failed.and_then(|result| Some(result.err()?.errors.first()?.pos.1));
                let place = column
                    .map(|column| format!(", from character {column} on"))
                    .unwrap_or_default();
                return node
                    .fail(format!("`{}` is not a valid expression{place}", node.key), example);
            }
        };
        let mut walk = Walk { node, bound: Vec::new(), paths: BTreeSet::new() };
        walk.expression(program.expression());
        let known = || variables.iter().copied().chain(["params"]);
        for (path, _) in &walk.paths {
            match (path[0].as_str(), path.get(1)) {
                (root, _) if !known().any(|name| name == root) => unknown(node, root, known()),
                ("agent", Some(field)) if !OF_AGENT.contains(&field.as_str()) => {
                    unknown(node, field, OF_AGENT.iter().copied())
                }
                _ => {}
            }
        }
        let paths = walk.paths;
        let variables =
            paths.iter().map(|(path, _)| path[0].clone()).filter(|root| root != "params").collect();
        Some(Self { program, text: text.to_owned(), paths, variables })
    }

    /// Reports each parameter that it reads and that these lack.
    pub(in crate::manifest) fn check_params(&self, node: &Node, operations: &[(&str, &[Param])]) {
        for (path, _) in self.paths.iter().filter(|(path, _)| path[0] == "params" && path.len() > 1)
        {
            let mut lacking = operations.iter().filter(|(_, params)| !declares(params, &path[1..]));
            let is_guarded =
                self.paths.iter().any(|(other, is_test)| *is_test && path.starts_with(other));
            let name = path.join(".");
            if !operations.is_empty() && lacking.clone().count() == operations.len() {
                let declared = operations
                    .iter()
                    .flat_map(|(_, params)| *params)
                    .map(|param| param.name.as_str());
                let hint = closest(&path[1], declared).filter(|near| *near != path[1]);
                let hint = hint.map_or("check the operation's `params`".into(), |near| {
                    format!("did you mean params.{near}?")
                });
                node.error(format!("no operation here has `{name}`"), hint);
            } else if let Some((operation, _)) = lacking.next().filter(|_| !is_guarded) {
                let message =
                    format!("{operation} has no `{name}`, so a call that gets that far is denied");
                node.report(
                    Severity::Warning,
                    message,
                    format!("begin with has({name}) &&, or narrow `operations`"),
                );
            }
        }
    }

    pub(in crate::manifest) fn check_against(&self, node: &Node, operations: &[&Operation]) {
        let all: Vec<_> =
            operations.iter().map(|one| (one.name.as_str(), &one.params[..])).collect();
        self.check_params(node, &all);
    }

    /// A boolean or a finite number, or `None` if it cannot be evaluated or gives anything else.
    pub fn evaluate<'a>(
        &self,
        arguments: impl Iterator<Item = (&'a str, &'a Value)>,
        variable: impl Fn(&str) -> Option<Value>,
    ) -> Option<Value> {
        let is_read = |name: &str| {
            self.paths
                .iter()
                .any(|(path, _)| path[0] == "params" && path.get(1).is_none_or(|read| read == name))
        };
        let deadline = Deadline::after(MOST_TIME);
        let mut context = Context::with_env(ENV.clone());
        context.set_interrupt(&deadline);
        context.add_variable_from_value("params", map(arguments.filter(|(name, _)| is_read(name))));
        for name in &self.variables {
            context.add_variable_from_value(name, convert(&variable(name)?));
        }
        match catch_unwind(AssertUnwindSafe(|| self.program.execute(&context))).ok()?.ok()? {
            cel::Value::Bool(holds) => Some(holds.into()),
            cel::Value::Int(number) => Some(number.into()),
            cel::Value::UInt(number) => Some(number.into()),
            cel::Value::Float(number) => number.is_finite().then(|| number.into()),
            _ => None,
        }
    }
}

/// On a thread of its own, since the parser can use up an ordinary stack well within its own
/// limit on nesting, which would end a daemon at a reload.
fn compile(text: &str) -> Option<Result<Program, ParseErrors>> {
    let roomy = thread::Builder::new().stack_size(PARSER_STACK);
    thread::scope(|scope| roomy.spawn_scoped(scope, || ENV.compile(text)).ok()?.join().ok())
}

/// A whole number is an `int`, as a literal is, so that the two can be added.
fn convert(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number
            .as_i64()
            .map(Into::into)
            .or(number.as_u64().map(Into::into))
            .unwrap_or(number.as_f64().into()),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Value::Object(members) => map(members.iter().map(|(key, member)| (key.as_str(), member))),
    }
}

fn map<'a>(members: impl Iterator<Item = (&'a str, &'a Value)>) -> cel::Value {
    members.map(|(key, member)| (key.to_owned(), convert(member))).collect::<HashMap<_, _>>().into()
}

fn declares(params: &[Param], path: &[String]) -> bool {
    let Some(param) = params.iter().find(|param| param.name == path[0]) else { return false };
    let inner = |schema: &'_ Value, key: &String| {
        schema["additionalProperties"] != false || schema["properties"].get(key).is_some()
    };
    let descend = |schema, key| inner(schema, key).then(|| &schema["properties"][key]);
    path[1..].iter().try_fold(param.schema.json(), descend).is_some()
}

fn unknown<'a>(node: &Node, name: &str, known: impl Iterator<Item = &'a str> + Clone) {
    let hint = match closest(name, known.clone()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!(
            "there are {}; an argument is params.NAME, and text needs quotes",
            known.collect::<Vec<_>>().join(", ")
        ),
    };
    // A long one might be a pasted key.
    node.error(
        format!("`{}` cannot read `{}`", node.key, if name.len() <= 16 { name } else { "…" }),
        hint,
    );
}

/// Collects what an expression reads, and reports the functions that do not exist.
struct Walk<'a> {
    node: &'a Node<'a>,
    /// The variables of the loops around this point.
    bound: Vec<&'a str>,
    paths: BTreeSet<(Vec<String>, bool)>,
}

impl<'a> Walk<'a> {
    fn expression(&mut self, IdedExpr { expr, .. }: &'a IdedExpr) {
        if let Some(path) = path(expr) {
            if !self.bound.contains(&path[0].as_str()) && !TYPES.contains(&path[0].as_str()) {
                self.paths.insert((path, matches!(expr, Expr::Select(select) if select.test)));
            }
            return;
        }
        match expr {
            Expr::Call(call) => {
                if call.func_name.starts_with(char::is_alphabetic)
                    && ENV.function(&call.func_name).is_none()
                {
                    let hint = "CEL has size, contains, startsWith, endsWith, matches, has, all, exists, int, double and string";
                    self.node.error(
                        format!("`{}` calls a function that does not exist", self.node.key),
                        hint,
                    );
                }
                call.target
                    .as_deref()
                    .into_iter()
                    .chain(&call.args)
                    .for_each(|inner| self.expression(inner));
            }
            Expr::Comprehension(each) => {
                [&each.iter_range, &each.accu_init]
                    .into_iter()
                    .for_each(|inner| self.expression(inner));
                let outer = self.bound.len();
                self.bound.extend(
                    [&each.iter_var, &each.accu_var]
                        .into_iter()
                        .chain(&each.iter_var2)
                        .map(String::as_str),
                );
                [&each.loop_cond, &each.loop_step, &each.result]
                    .into_iter()
                    .for_each(|inner| self.expression(inner));
                self.bound.truncate(outer);
            }
            Expr::List(list) => list.elements.iter().for_each(|inner| self.expression(inner)),
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        [&entry.key, &entry.value]
                            .into_iter()
                            .for_each(|inner| self.expression(inner));
                    }
                }
            }
            Expr::Select(select) => self.expression(&select.operand),
            _ => {}
        }
    }
}

/// For `a.b` and `a["b"]`.
fn path(expr: &Expr) -> Option<Vec<String>> {
    let (above, name) = match expr {
        Expr::Ident(name) => return Some(vec![name.clone()]),
        Expr::Select(select) => (&select.operand.expr, select.field.as_str()),
        Expr::Call(call) if call.func_name == cel::common::ast::operators::INDEX => {
            match &call.args[..] {
                [above, IdedExpr { expr: Expr::Literal(LiteralValue::String(name)), .. }] => {
                    (&above.expr, name.inner())
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    Some([path(above)?, vec![name.to_owned()]].concat())
}
