//! JSON bodies.

use super::arguments::Arguments;
use super::{Escape, Wire};
use crate::manifest::Template;

/// An optional argument that was not given takes its key, or its place in a list, with it.
pub fn write_json<'a>(template: &'a Template, arguments: &Arguments, out: &mut Wire<'a>) {
    match template {
        Template::Fixed(value) => out.json(value),
        Template::Argument(index) => arguments.get(*index).iter().for_each(|value| out.json(value)),
        Template::Text(text) => {
            out.raw("\"");
            out.text(text, Escape::Json);
            out.raw("\"");
        }
        Template::List(items) => {
            out.raw("[");
            for (position, item) in items.iter().filter(|i| is_present(i, arguments)).enumerate() {
                out.raw(if position == 0 { "" } else { "," });
                write_json(item, arguments, out);
            }
            out.raw("]");
        }
        Template::Table(entries) => {
            out.raw("{");
            let present = entries.iter().filter(|(_, value)| is_present(value, arguments));
            for (position, (key, value)) in present.enumerate() {
                out.raw(if position == 0 { "" } else { "," });
                out.json(key);
                out.raw(":");
                write_json(value, arguments, out);
            }
            out.raw("}");
        }
    }
}

pub fn is_present(template: &Template, arguments: &Arguments) -> bool {
    !matches!(template, Template::Argument(index) if arguments.get(*index).is_none())
}
