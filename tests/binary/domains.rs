//! Which hosts a secret's domain covers.
