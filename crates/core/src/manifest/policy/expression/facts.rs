//! What follows from a condition being true: after `a > 9 &&`, `a` is above 9.

use cel::common::ast::{Expr, IdedExpr, operators as op};

use super::operators::literal;
use super::references::path;
use super::types::{Numeric, Range, Type, Variant};

/// A path, and the values that are left for it.
pub type Fact = (Vec<String>, Type);

pub fn plain_path(at: &IdedExpr) -> Option<Vec<String>> {
    path(&at.expr).filter(|(_, is_test)| !is_test).map(|(path, _)| path)
}

/// Adds what must be so of a path if this condition is true.
pub fn assume(condition: &IdedExpr, facts: &mut Vec<Fact>) {
    let constant = |at: &IdedExpr| match &at.expr {
        Expr::Literal(value) => Some(literal(value)),
        _ => None,
    };
    let bound = |limit: &IdedExpr, is_above: bool, is_strict: bool| {
        let [Variant::Number(_, Range { low, high })] = constant(limit)?.variants[..] else {
            return None;
        };
        let (low, high) = if is_strict { (low.next_up(), high.next_down()) } else { (low, high) };
        let (low, high) = if is_above { (low, f64::INFINITY) } else { (f64::NEG_INFINITY, high) };
        Some(Type::number(Numeric::Double, Range::new(low, high)))
    };
    let mut add = |at, fact: Option<Type>| facts.extend(plain_path(at).zip(fact));
    add(condition, Some(Variant::Bool(true).into()));
    let Expr::Call(call) = &condition.expr else { return };
    match (call.func_name.as_str(), &call.args[..]) {
        (op::LOGICAL_AND, both) => both.iter().for_each(|side| assume(side, facts)),
        (op::LOGICAL_NOT, [one]) => add(one, Some(Variant::Bool(false).into())),
        (op::EQUALS, [one, other]) => {
            add(one, constant(other));
            add(other, constant(one));
        }
        (name @ (op::LESS | op::LESS_EQUALS), [small, large])
        | (name @ (op::GREATER | op::GREATER_EQUALS), [large, small]) => {
            let is_strict = [op::LESS, op::GREATER].contains(&name);
            add(small, bound(large, false, is_strict));
            add(large, bound(small, true, is_strict));
        }
        _ => {}
    }
}
