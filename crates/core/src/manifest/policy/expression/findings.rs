//! What the parts of an expression demand of their operands, and where no operation meets that.

use std::collections::BTreeMap;

use cel::common::ast::IdedExpr;

use super::types::{Kind, Type};

/// For each demand that a part of the expression makes, the fault if no operation has met it.
#[derive(Default)]
pub struct Findings<'a>(BTreeMap<(u64, Demand<'a>), Option<Fault<'a>>>);

pub struct Fault<'a> {
    pub demand: Demand<'a>,
    pub at: &'a IdedExpr,
    pub operands: Vec<(&'a IdedExpr, Type)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand<'a> {
    /// The expression as a whole gives this.
    Result(Kind),
    /// An operand of `&&`, `||` or `?` is a boolean.
    Condition,
    /// Two values are of one kind, and neither is a choice that the other lacks.
    Comparable,
    /// This operator or function takes such operands.
    Operands(&'a str),
    /// This function is called in that way.
    Form(&'a str),
    Iterable,
    Field(&'a str),
}

impl<'a> Findings<'a> {
    pub fn faults(&self) -> impl Iterator<Item = &Fault<'a>> {
        self.0.values().flatten()
    }

    /// An operand without a value says nothing: the operation lacks that parameter, or the fault
    /// is further in.
    pub fn note(
        &mut self,
        at: &'a IdedExpr,
        demand: Demand<'a>,
        is_met: bool,
        of: &[(&'a IdedExpr, &Type)],
    ) {
        if of.iter().any(|(_, known)| known.is_never()) {
            return;
        }
        let operands = of.iter().map(|(operand, _)| (*operand, Type::default())).collect();
        let finding = self.0.entry((at.id, demand)).or_insert(Some(Fault { demand, at, operands }));
        finding.take_if(|_| is_met);
        let earlier = finding.iter_mut().flat_map(|fault| &mut fault.operands);
        for ((_, all), (_, known)) in earlier.zip(of) {
            *all = std::mem::take(all).or((*known).clone());
        }
    }
}
