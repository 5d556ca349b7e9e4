//! The texts here were written for these tests. The measured rates come from public data.

mod injection;
mod personal;
mod properties;
mod runs;
mod syntax;

use super::{Checks, Sign};

fn redacted(text: &str) -> String {
    Checks::ALL.text(text).text().into_owned()
}

fn signs(text: &str) -> Vec<Sign> {
    Checks::ALL.text(text).signs()
}

/// Reports every case that fails, and not only the first.
#[track_caller]
fn assert_all<T: std::fmt::Debug>(cases: impl IntoIterator<Item = T>, holds: impl Fn(&T) -> bool) {
    let failed: Vec<T> = cases.into_iter().filter(|case| !holds(case)).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

fn tagged(text: &str) -> String {
    text.chars().map(|c| char::from_u32(0xe0000 + u32::from(c)).unwrap()).collect()
}
