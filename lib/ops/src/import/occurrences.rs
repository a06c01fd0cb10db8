//! How often each line has been seen, kept in a temporary file so that memory does not grow with the import.

use rusqlite::Connection;

use crate::{OpsError, Result};

pub struct Occurrences(Connection);

fn failed(error: rusqlite::Error) -> OpsError {
    OpsError::Failed(format!("could not use a temporary file (TMPDIR chooses its folder): {error}"))
}

impl Occurrences {
    pub fn new() -> Result<Self> {
        // With no name, SQLite makes a private file once its cache is full, and removes it at the end.
        let connection = Connection::open("").map_err(failed)?;
        let setup = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -8192;
                     CREATE TABLE seen (hash BLOB PRIMARY KEY, earlier INTEGER) WITHOUT ROWID; BEGIN;";
        connection.execute_batch(setup).map_err(failed)?;
        Ok(Self(connection))
    }

    /// Counts a line, and returns how often it came before.
    pub fn count(&mut self, line: &blake3::Hash) -> Result<i64> {
        let hash = &line.as_bytes()[..16];
        let count = || {
            if self.0.prepare_cached("INSERT OR IGNORE INTO seen VALUES (?, 0)")?.execute([hash])? == 1 {
                return Ok(0);
            }
            self.0
                .prepare_cached("UPDATE seen SET earlier = earlier + 1 WHERE hash = ? RETURNING earlier")?
                .query_row([hash], |row| row.get(0))
        };
        count().map_err(failed)
    }
}
