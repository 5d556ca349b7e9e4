//! Evaluating an expression over types in place of values, for one operation.

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, MapExpr, operators as op,
};

use super::facts::{Fact, assume, plain_path};
use super::findings::{Demand, Findings};
use super::operators::{self, equals, literal, not};
use super::patterns::Patterns;
use super::references::{TYPES, literal_text, operands};
use super::types::{Kind, Range, Type, Variant};

pub struct Inference<'a> {
    /// The innermost come last.
    variables: Vec<(&'a str, Type)>,
    patterns: &'a Patterns,
    findings: Findings<'a>,
    /// What the left side of each `&&` around this point has shown of a path, if that is followed.
    facts: Option<Vec<Fact>>,
}

impl<'a> Inference<'a> {
    pub fn new(variables: Vec<(&'a str, Type)>, patterns: &'a Patterns) -> Self {
        Self { variables, patterns, findings: Findings::default(), facts: None }
    }

    /// Adds to what other operations have shown.
    pub fn check(mut self, root: &'a IdedExpr, wanted: Kind, findings: &mut Findings<'a>) {
        self.findings = std::mem::take(findings);
        self.demand_result(root, wanted);
        *findings = self.findings;
    }

    /// What the whole can give. This sees that `a > 9 && a < 5` is never true.
    pub fn results(mut self, root: &'a IdedExpr) -> Type {
        self.facts = Some(Vec::new());
        self.infer(root)
    }

    fn demand_result(&mut self, at: &'a IdedExpr, wanted: Kind) {
        if let Expr::Call(call) = &at.expr
            && let (op::CONDITIONAL, [test, branches @ ..]) = (&*call.func_name, &call.args[..])
        {
            self.condition(test);
            return branches.iter().for_each(|branch| self.demand_result(branch, wanted));
        }
        let result = self.infer(at);
        let is_met = result.kinds().contains(&wanted);
        self.findings.note(at, Demand::Result(wanted), is_met, &[(at, &result)]);
    }

    fn infer(&mut self, at: &'a IdedExpr) -> Type {
        let known = match &at.expr {
            Expr::Literal(value) => literal(value),
            Expr::Ident(name) => match self.variables.iter().rfind(|(own, _)| own == name) {
                Some((_, known)) => known.clone(),
                None if TYPES.contains(&name.as_str()) => Variant::Other.into(),
                None => Type::any(),
            },
            Expr::Select(select) => {
                let field = self.field(at, &select.operand, &select.field);
                if select.test {
                    return Type::boolean(!field.is_never(), true);
                }
                field
            }
            Expr::List(list) => {
                let items = Type::union(list.elements.iter().map(|item| self.infer(item)));
                if !list.optional_indices.is_empty() {
                    return Type::any();
                }
                let length = Range::only(list.elements.len() as f64);
                Variant::List(length, operators::bounded(items).into()).into()
            }
            Expr::Map(map) => self.map(map),
            Expr::Call(call) => self.call(at, call),
            Expr::Comprehension(each) => self.comprehension(each),
            _ => Type::any(),
        };
        let Some((facts, own)) = self.facts.as_ref().zip(plain_path(at)) else { return known };
        let about = facts.iter().filter(|(path, _)| *path == own);
        about.fold(known, |known, (_, fact)| known.and(fact))
    }

    fn field(&mut self, at: &'a IdedExpr, of: &'a IdedExpr, name: &'a str) -> Type {
        let container = self.infer(of);
        let field = operators::index(&container, &Variant::ExactText(name.into()).into());
        let field = field.unwrap_or_default();
        self.findings.note(at, Demand::Field(name), !field.is_never(), &[(of, &container)]);
        field
    }

    fn map(&mut self, map: &'a MapExpr) -> Type {
        let field = |entry: &'a EntryExpr| {
            let EntryExpr::MapEntry(entry) = entry else { return None };
            let value = self.infer(&entry.value);
            Some((literal_text(&entry.key).filter(|_| !entry.optional)?.to_owned(), value))
        };
        let fields: Option<Vec<_>> = map.entries.iter().map(|one| &one.expr).map(field).collect();
        fields.map_or_else(Type::any, Type::record)
    }

    fn call(&mut self, at: &'a IdedExpr, call: &'a CallExpr) -> Type {
        let (name, operands) = (call.func_name.as_str(), operands(call));
        match (name, &operands[..]) {
            (op::LOGICAL_AND, &[one, other]) => self.conjunction(one, other),
            (op::LOGICAL_OR, &[one, other]) => {
                let (one, other) = (self.condition(one), self.condition(other));
                let may_fail = one.may_be(false) && other.may_be(false);
                Type::boolean(one.may_be(true) || other.may_be(true), may_fail)
            }
            (op::CONDITIONAL, &[test, then, otherwise]) => {
                let test = self.condition(test);
                let branches = [(true, self.infer(then)), (false, self.infer(otherwise))];
                let taken = branches.into_iter().filter(|(value, _)| test.may_be(*value));
                operators::bounded(Type::union(taken.map(|(_, branch)| branch)))
            }
            (op::EQUALS | op::NOT_EQUALS, &[one, other]) => {
                let known = [one, other].map(|operand| self.infer(operand));
                let equal = self.compare(at, (one, &known[0]), (other, &known[1]));
                if name == op::EQUALS { equal } else { not(&equal) }
            }
            (op::IN, &[item, container]) => self.membership(at, item, container),
            (op::INDEX, &[of, key]) if let Some(name) = literal_text(key) => {
                self.field(at, of, name)
            }
            ("orValue", &[IdedExpr { expr: Expr::Call(inner), .. }, default])
                if let (op::OPT_SELECT, [of, key]) = (&*inner.func_name, &inner.args[..])
                    && let Some(name) = literal_text(key) =>
            {
                let field = self.field(at, of, name);
                field.or(self.infer(default))
            }
            _ => {
                let known = Vec::from_iter(operands.iter().map(|operand| self.infer(operand)));
                let of = Vec::from_iter(operands.iter().copied().zip(&known));
                if !operators::has_form(name, call.target.is_some(), operands.len()) {
                    self.findings.note(at, Demand::Form(name), false, &[]);
                    return Type::default();
                }
                let result = operators::apply(name, &known, self.patterns);
                self.findings.note(at, Demand::Operands(name), result.is_some(), &of);
                result.unwrap_or_default()
            }
        }
    }

    fn condition(&mut self, at: &'a IdedExpr) -> Type {
        let known = self.infer(at);
        let is_met = known.kinds().contains(&Kind::Bool);
        self.findings.note(at, Demand::Condition, is_met, &[(at, &known)]);
        known
    }

    fn conjunction(&mut self, one: &'a IdedExpr, other: &'a IdedExpr) -> Type {
        let first = self.condition(one);
        let outer = self.facts.as_ref().map_or(0, Vec::len);
        let has_facts = self.facts.as_mut().is_some_and(|facts| {
            assume(one, facts);
            facts.len() > outer
        });
        let second = self.condition(other);
        self.facts.iter_mut().for_each(|facts| facts.truncate(outer));
        // If the left side fails, the right one can still be false, with no fact to bind it.
        let may_fail = has_facts || first.may_be(false) || second.may_be(false);
        Type::boolean(first.may_be(true) && second.may_be(true), may_fail)
    }

    /// A test for null is let through: it is often written as a precaution, beside `has`.
    fn compare(
        &mut self,
        at: &'a IdedExpr,
        one: (&'a IdedExpr, &Type),
        other: (&'a IdedExpr, &Type),
    ) -> Type {
        let (equal, kinds) = (equals(one.1, other.1), [one.1.kinds(), other.1.kinds()]);
        let is_wrong = kinds[0].is_disjoint(&kinds[1]) || one.1.is_choices || other.1.is_choices;
        let is_met = equal.may_be(true) || !is_wrong || kinds.contains(&[Kind::Null].into());
        self.findings.note(at, Demand::Comparable, is_met, &[one, other]);
        equal
    }

    fn membership(
        &mut self,
        at: &'a IdedExpr,
        item: &'a IdedExpr,
        container: &'a IdedExpr,
    ) -> Type {
        let known = self.infer(item);
        if let Expr::List(list) = &container.expr
            && list.optional_indices.is_empty()
        {
            let each = Vec::from_iter(list.elements.iter().map(|element| {
                let listed = self.infer(element);
                self.compare(element, (item, &known), (element, &listed))
            }));
            let may_fail = each.iter().all(|equal| equal.may_be(false));
            return Type::boolean(each.iter().any(|equal| equal.may_be(true)), may_fail);
        }
        let (_, members) = self.members(container);
        Type::boolean(self.compare(at, (item, &known), (container, &members)).may_be(true), true)
    }

    /// The container's type, and that of its members.
    fn members(&mut self, at: &'a IdedExpr) -> (Type, Type) {
        let container = self.infer(at);
        let members = operators::members(&container);
        self.findings.note(at, Demand::Iterable, members.is_some(), &[(at, &container)]);
        (container, members.unwrap_or_default())
    }

    /// One step stands for all. That holds for the standard macros, which alone make loops: their
    /// accumulator is a boolean that one item settles, a count from zero, or a growing list.
    fn comprehension(&mut self, each: &'a ComprehensionExpr) -> Type {
        let (container, members) = self.members(&each.iter_range);
        let may_be_empty = container.variants.iter().any(|variant| match variant {
            Variant::List(length, _) => length.low == 0.0,
            other => other.kind() == Kind::Map,
        });
        let first = self.infer(&each.accu_init);
        // A loop's variable may hide the one that a fact is about.
        let (facts, outer) = (self.facts.as_mut().map(std::mem::take), self.variables.len());
        let has_step = !members.is_never();
        self.variables.extend([(&*each.iter_var, members), (&*each.accu_var, first.clone())]);
        let stepped = if has_step { self.infer(&each.loop_step) } else { Type::default() };
        let counted = stepped.variants.into_iter().map(|variant| match variant {
            Variant::Number(numeric, count) if count.high > 0.0 => {
                Variant::Number(numeric, Range::LENGTHS)
            }
            other => other,
        });
        let last = Type::from_iter(counted).or(if may_be_empty { first } else { Type::default() });
        self.variables.push((&each.accu_var, last));
        let result = self.infer(&each.result);
        self.variables.truncate(outer);
        self.facts = facts;
        result
    }
}
