//! What an expression refers to: variables, functions, patterns and the names of agents.

use std::collections::BTreeSet;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};
use regex::Regex;

use super::ENV;
use super::patterns::{MATCHES, Patterns};
use crate::manifest::node::Node;
use crate::model::{AgentName, closest, quotable};

const OF_AGENT: &[&str] = &["name", "depth", "tainted", "flagged", "trust"];
/// Our own function, for rules.
pub const KNOWN: &str = "known";
pub const TYPES: &[&str] =
    &["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

#[derive(Default)]
pub struct References {
    /// What it reads, such as `["params", "amount"]`, and whether it copes with that being absent.
    pub paths: BTreeSet<(Vec<String>, bool)>,
    pub patterns: Patterns,
    pub name_tests: Vec<NameTest>,
    pub has_loop: bool,
    pub calls_known: bool,
}

/// A comparison of `agent.name` with some text.
pub struct NameTest {
    pub text: String,
    pattern: Regex,
}

impl NameTest {
    pub fn passes(&self, agent: &AgentName) -> bool {
        self.pattern.is_match(agent.as_str())
    }
}

impl References {
    /// Reports each function that does not exist, and each variable but `params` and `variables`.
    pub fn of(root: &IdedExpr, node: &Node, variables: &[&str]) -> Self {
        let mut walk = Walk { node, bound: Vec::new(), found: Self::default() };
        walk.expression(root);
        if walk.found.calls_known && !variables.contains(&"agent") {
            node.error(format!("`{}` cannot call `known`", node.key), "only a rule's `when` can");
        }
        let known = || variables.iter().copied().chain(["params"]);
        for (path, _) in &walk.found.paths {
            match (path[0].as_str(), path.get(1)) {
                (root, _) if !known().any(|name| name == root) => unknown(node, root, known()),
                ("agent", Some(field)) if !OF_AGENT.contains(&field.as_str()) => {
                    unknown(node, field, OF_AGENT.iter().copied())
                }
                _ => {}
            }
        }
        walk.found
    }

    pub fn reads(&self, variable: &str, field: &str) -> bool {
        let mut paths = self.paths.iter().filter(|(path, _)| path[0] == variable);
        paths.any(|(path, _)| path.get(1).is_none_or(|read| read == field))
    }
}

/// For `a.b`, `a["b"]`, `a.?b` and `has(a.b)`. The flag is set if `b` need not be there.
pub fn path(expr: &Expr) -> Option<(Vec<String>, bool)> {
    let (above, name, is_test) = match expr {
        Expr::Ident(name) => return Some((vec![name.clone()], false)),
        Expr::Select(select) => (&select.operand.expr, select.field.as_str(), select.test),
        Expr::Call(CallExpr { func_name, args, .. }) => match (func_name.as_str(), &args[..]) {
            (operators::INDEX, [above, name]) => (&above.expr, literal_text(name)?, false),
            (operators::OPT_INDEX | operators::OPT_SELECT, [above, name]) => {
                (&above.expr, literal_text(name)?, true)
            }
            _ => return None,
        },
        _ => return None,
    };
    let (mut path, is_optional) = path(above)?;
    path.push(name.to_owned());
    Some((path, is_test || is_optional))
}

/// The receiver, if there is one, and then the arguments.
pub fn operands(call: &CallExpr) -> Vec<&IdedExpr> {
    call.target.as_deref().into_iter().chain(&call.args).collect()
}

pub fn literal_text(expr: &IdedExpr) -> Option<&str> {
    match &expr.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn unknown<'a>(node: &Node, name: &str, known: impl Iterator<Item = &'a str> + Clone) {
    let hint = match closest(name, known.clone()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!(
            "there are {}; an argument is params.NAME, and text needs quotes",
            known.collect::<Vec<_>>().join(", ")
        ),
    };
    node.error(format!("`{}` cannot read `{}`", node.key, quotable(name)), hint);
}

struct Walk<'a> {
    node: &'a Node<'a>,
    /// The variables of the loops around this point.
    bound: Vec<&'a str>,
    found: References,
}

impl<'a> Walk<'a> {
    fn expression(&mut self, IdedExpr { expr, .. }: &'a IdedExpr) {
        if let Some((path, is_test)) = path(expr) {
            if !self.bound.contains(&path[0].as_str()) && !TYPES.contains(&path[0].as_str()) {
                self.found.paths.insert((path, is_test));
            }
            return;
        }
        match expr {
            Expr::Call(call) => {
                let operands = operands(call);
                self.function(call);
                self.name_tests(&call.func_name, &operands);
                self.all(operands);
            }
            Expr::Comprehension(each) => {
                self.found.has_loop = true;
                self.all([&each.iter_range, &each.accu_init]);
                let outer = self.bound.len();
                let variables = [&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2);
                self.bound.extend(variables.map(String::as_str));
                self.all([&each.loop_cond, &each.loop_step, &each.result]);
                self.bound.truncate(outer);
            }
            Expr::List(list) => self.all(&list.elements),
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.all([&entry.key, &entry.value]);
                    }
                }
            }
            Expr::Select(select) => self.expression(&select.operand),
            _ => {}
        }
    }

    fn all(&mut self, inner: impl IntoIterator<Item = &'a IdedExpr>) {
        inner.into_iter().for_each(|inner| self.expression(inner));
    }

    fn function(&mut self, call: &CallExpr) {
        let (name, key) = (&call.func_name, self.node.key);
        self.found.calls_known |= name == KNOWN;
        if name.starts_with(char::is_alphabetic) && name != KNOWN && ENV.function(name).is_none() {
            self.node.error(
                format!("`{key}` calls a function that does not exist"),
                "CEL has size, contains, startsWith, endsWith, matches, has, all, exists, int, double and string, and a rule has known",
            );
        }
        let pattern = call.args.last().and_then(literal_text).filter(|_| name == MATCHES);
        if pattern.is_some_and(|pattern| self.found.patterns.add(pattern).is_err()) {
            self.node.error(
                format!("`{key}` gives `matches` a pattern that is not valid"),
                "check its brackets and escapes; patterns run in linear time, so they have no lookaround or backreference",
            );
        }
    }

    fn name_tests(&mut self, function: &str, operands: &[&IdedExpr]) {
        let is_name = |operand: &IdedExpr| {
            path(&operand.expr).is_some_and(|(path, _)| path == ["agent", "name"])
                && !self.bound.contains(&"agent")
        };
        let is_equality = [operators::EQUALS, operators::NOT_EQUALS].contains(&function);
        let other = match *operands {
            [name, other] if is_name(name) => other,
            [other, name] if is_name(name) && is_equality => other,
            _ => return,
        };
        let texts = match &other.expr {
            Expr::List(list) => &list.elements,
            _ => std::slice::from_ref(other),
        };
        for text in texts.iter().filter_map(literal_text) {
            let exact = regex::escape(text);
            let pattern = match function {
                operators::EQUALS | operators::NOT_EQUALS | operators::IN => format!("^{exact}$"),
                "startsWith" => format!("^{exact}"),
                "endsWith" => format!("{exact}$"),
                "contains" => exact,
                MATCHES => text.to_owned(),
                _ => return,
            };
            let test = Regex::new(&pattern).map(|pattern| NameTest { text: text.into(), pattern });
            self.found.name_tests.extend(test);
        }
    }
}
