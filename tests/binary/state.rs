//! A state file that is lost, damaged or older.
