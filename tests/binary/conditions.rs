//! Conditions that are checked against the schemas.
