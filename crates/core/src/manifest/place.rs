//! The parts of a request that a value can go into.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Url,
    Header,
    Body,
}
