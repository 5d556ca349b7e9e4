//! With ENIGMAGENT_TEST_POSTGRES, which `tests/on-postgres` sets, each installation is a cluster.

use std::env;
use std::process::Command;

/// It is dropped with this.
pub struct Database {
    server: String,
    name: String,
}

impl Database {
    pub fn if_wanted() -> Option<Self> {
        let server = env::var("ENIGMAGENT_TEST_POSTGRES").ok()?;
        let database = Self { server, name: format!("test{}", fastrand::u64(..)) };
        assert!(database.run(&format!("CREATE DATABASE {}", database.name)));
        Some(database)
    }

    pub fn url(&self) -> String {
        format!("{}{}", self.server, self.name)
    }

    /// With bytes that are text shown as text.
    pub fn dump(&self) -> Vec<u8> {
        let sql = "SET bytea_output = escape; TABLE enigmagent.rows";
        let dump = Command::new("psql").args(["-qAXc", sql, &self.url()]).output().unwrap();
        assert!(dump.status.success());
        dump.stdout
    }

    fn run(&self, sql: &str) -> bool {
        let mut psql = Command::new("psql");
        psql.args(["-qXc", sql, &format!("{}postgres", self.server)]).status().unwrap().success()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.run(&format!("DROP DATABASE {} (FORCE)", self.name));
    }
}
