//! The literal patterns of `matches`, compiled once. The library's own `matches` compiles its
//! pattern at each use, and so for each item of an agent's list.

use std::collections::HashMap;

use cel::Env;
use cel::common::ast::{CallExpr, Expr, IdedExpr, LiteralValue};
use cel::common::types::{CelBool, CelString, STRING_TYPE};
use cel::common::value::CowVal;
use cel::parser::{Macro, MacroExprHelper, ParseError};
use regex::Regex;

/// What a `matches` with a literal pattern is parsed as. No expression can spell this name.
pub const MATCHES: &str = "@matches";

#[derive(Clone, Default)]
pub struct Patterns(HashMap<String, Regex>);

impl Patterns {
    /// The error quotes the pattern, and so is not for a message.
    pub fn add(&mut self, pattern: &str) -> Result<(), regex::Error> {
        self.0.insert(pattern.to_owned(), Regex::new(pattern)?);
        Ok(())
    }

    pub fn get(&self, pattern: &str) -> Option<&Regex> {
        self.0.get(pattern)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn added_to(&self, mut env: Env) -> Env {
        let patterns = self.clone();
        env.add_overload_with(MATCHES, MATCHES, vec![STRING_TYPE, STRING_TYPE], move |operands| {
            let text = |at: usize| Some(operands.get(at)?.downcast_ref::<CelString>()?.inner());
            let is_match = || Some(patterns.get(text(1)?)?.is_match(text(0)?));
            let failed = || cel::ExecutionError::function_error(MATCHES, "no such pattern");
            Ok(CowVal::owned(CelBool::from(is_match().ok_or_else(failed)?)))
        })
        .expect("no standard function has this name");
        env
    }
}

/// For `text.matches('…')` and `matches(text, '…')`.
pub fn add_macros(env: &mut Env) {
    for spelling in [Macro::receiver("matches", 1, expand), Macro::global("matches", 2, expand)] {
        env.add_macro(spelling).expect("no standard macro has this name");
    }
}

fn expand(
    helper: &mut MacroExprHelper,
    target: &mut Option<IdedExpr>,
    arguments: &mut Vec<IdedExpr>,
) -> Result<Option<IdedExpr>, ParseError> {
    if !matches!(
        arguments.last().map(|last| &last.expr),
        Some(Expr::Literal(LiteralValue::String(_)))
    ) {
        return Ok(None);
    }
    let args = target.take().into_iter().chain(arguments.drain(..)).collect();
    let call = CallExpr { func_name: MATCHES.into(), target: None, args };
    Ok(Some(helper.next_expr(Expr::Call(call))))
}
