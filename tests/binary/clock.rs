//! A wall clock that is wrong.
