//! A CEL expression. Only this module knows the `cel` library.

mod check;
mod explain;
mod facts;
mod findings;
mod infer;
mod operators;
mod patterns;
mod references;
mod schema;
mod types;

use std::collections::{BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use cel::{Context, Deadline, Env, Program, RuntimeOptions};
use serde_json::Value;

use crate::manifest::node::Node;
pub(super) use check::Target;
use references::{KNOWN, NameTest, References};

const LONGEST: usize = 4096;
const LARGE_STACK: usize = 64 << 20;
/// Loops run over an agent's lists.
const MOST_ITERATIONS: u64 = 100_000;
const MOST_TIME: Duration = Duration::from_millis(250);

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(standard_env()));

/// What `known` asks of each value.
pub type IsKnown = Arc<dyn Fn(&str) -> bool + Send + Sync>;

pub struct Expression {
    program: Program,
    /// It has the compiled patterns.
    env: Arc<Env>,
    pub text: String,
    references: References,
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
        let program = match on_large_stack(|| ENV.compile(text)) {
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
        let references = References::of(program.expression(), node, variables);
        let env = match references.patterns.is_empty() {
            true => ENV.clone(),
            false => Arc::new(references.patterns.added_to(standard_env())),
        };
        let roots = references.paths.iter().map(|(path, _)| path[0].clone());
        let variables = roots.filter(|root| root != "params").collect();
        Some(Self { program, env, text: text.to_owned(), references, variables })
    }

    /// Reports each parameter that these lack, and whatever is wrong for all of them. A `when`
    /// must give a boolean, and any other key a number.
    pub(in crate::manifest) fn check_params(&self, node: &Node, operations: &[Target]) {
        if check::declared(self, node, operations) {
            check::types(self, node, operations);
        }
    }

    /// Whether its result can depend on this field of a variable, such as `agent.tainted`.
    pub fn reads(&self, variable: &str, field: &str) -> bool {
        self.references.reads(variable, field)
    }

    pub fn reads_variable(&self, variable: &str) -> bool {
        self.variables.contains(variable)
    }

    /// Whether it may loop over an argument.
    pub fn has_loop(&self) -> bool {
        self.references.has_loop
            && self.references.paths.iter().any(|(path, _)| path[0] == "params")
    }

    /// What it asks of `agent.name`. Only the vault knows whether any agent passes.
    pub fn name_tests(&self) -> &[NameTest] {
        &self.references.name_tests
    }

    /// A boolean or a finite number, or `None` if it cannot be evaluated or gives anything else.
    pub fn evaluate<'a>(
        &self,
        arguments: impl Iterator<Item = (&'a str, &'a Value)>,
        variable: impl Fn(&str) -> Option<Value>,
    ) -> Option<Value> {
        self.evaluate_knowing(arguments, variable, || Arc::new(|_| false))
    }

    /// The same for a rule, which can call `known`.
    pub fn evaluate_knowing<'a>(
        &self,
        arguments: impl Iterator<Item = (&'a str, &'a Value)>,
        variable: impl Fn(&str) -> Option<Value>,
        is_known: impl FnOnce() -> IsKnown,
    ) -> Option<Value> {
        let deadline = Deadline::after(MOST_TIME);
        let mut context = Context::with_env(self.env.clone());
        context.set_interrupt(&deadline);
        let read = arguments.filter(|(name, _)| self.reads("params", name));
        context.add_variable_from_value("params", map(read));
        for name in &self.variables {
            context.add_variable_from_value(name, convert(&variable(name)?));
        }
        if self.references.calls_known {
            let is_known = is_known();
            context
                .add_function(KNOWN, move |value: cel::Value| all_known(&value, &is_known))
                .ok()?;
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

fn all_known(value: &cel::Value, is_known: &IsKnown) -> bool {
    match value {
        cel::Value::String(text) => is_known(text),
        cel::Value::Int(number) => is_known(&number.to_string()),
        cel::Value::UInt(number) => is_known(&number.to_string()),
        cel::Value::List(items) => items.iter().all(|item| all_known(item, is_known)),
        _ => false,
    }
}

fn standard_env() -> Env {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS));
    patterns::add_macros(&mut env);
    env
}

/// On a thread of its own, since the parser can use up an ordinary stack well within its own
/// limit on nesting, which would end a daemon at a reload. So can a walk over what it has parsed.
fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    let roomy = thread::Builder::new().stack_size(LARGE_STACK);
    thread::scope(|scope| roomy.spawn_scoped(scope, work).ok()?.join().ok())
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
