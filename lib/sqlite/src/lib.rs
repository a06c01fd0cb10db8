//! Opening and looking after a SQLite file that a server and any number of commands share.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, Result};

/// The interval between attempts to take a lock. SQLite's own busy handler backs off to 100 ms, which would delay
/// senders whenever a command writes, and would seldom let a command in between a busy server's writes.
const PAUSE: Duration = Duration::from_micros(200);
/// With `PAUSE`, this makes a lock timeout of about half a minute.
const MAX_PAUSES: i32 = 120_000;

fn pause(pauses_so_far: i32) -> bool {
    std::thread::sleep(PAUSE);
    pauses_so_far < MAX_PAUSES
}

/// A connection that waits for the other processes' locks.
pub fn connect(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_handler(Some(pause))?;
    // On every connection, since any write that moves a row, even VACUUM, would otherwise leave a copy of it behind.
    connection.pragma_update(None, "secure_delete", true)?;
    Ok(connection)
}

/// Switches to WAL mode, in which readers run alongside a writer. The setting persists in the file.
pub fn use_write_ahead_log(connection: &mut Connection) -> Result<()> {
    // The switch upgrades a read lock to a write lock, for which SQLite does not call the busy handler. So this loop
    // does all the waiting, with the handler off so that the two timeouts do not multiply.
    connection.busy_timeout(Duration::ZERO)?;
    let mut pauses = 0;
    while let Err(error) = connection.execute_batch("PRAGMA journal_mode = WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || !pause(pauses) {
            return Err(error);
        }
        pauses += 1;
    }
    connection.busy_handler(Some(pause))
}

/// Turns on incremental auto-vacuum in a new file, so that `release_free_pages` can shrink it in small steps.
pub fn prepare_for_shrinking(connection: &Connection) -> Result<()> {
    // Setting it takes the write lock, which a command should not wait for.
    let is_new = connection.pragma_query_value(None, "page_count", |row| row.get::<_, i64>(0))? == 0;
    if is_new { connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL") } else { Ok(()) }
}

/// Returns some unused pages to the file system, and tells whether none are left. The last step also empties the
/// write-ahead log, so that no deleted data remains in either file.
pub fn release_free_pages(connection: &Connection) -> Result<bool> {
    const INCREMENTAL: i64 = 2;
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    if pragma("auto_vacuum")? != INCREMENTAL {
        // A file of format 1 has no auto-vacuum, and turning that on takes one full rewrite.
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM;")?;
    }
    connection.pragma(None, "incremental_vacuum", 2048, |_| Ok(()))?;
    let is_done = pragma("freelist_count")? == 0;
    if is_done {
        empty_log(connection)?;
    }
    Ok(is_done)
}

/// Moves the write-ahead log into the main file, which then holds everything.
pub fn empty_log(connection: &Connection) -> Result<()> {
    connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", (), |_| Ok(()))
}

pub fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// The inodes of a database and its write-ahead log, to detect that one was removed or replaced. A connection would
/// keep writing to the unlinked file, and those writes would be lost.
#[derive(Clone)]
pub struct OpenFiles([(PathBuf, Option<u64>); 2]);

impl OpenFiles {
    /// To be called once the connection has read from its write-ahead log.
    pub fn of(path: &Path) -> Self {
        Self([path.to_owned(), path.with_extension("db-wal")].map(|path| (path.clone(), inode(&path))))
    }

    pub fn check(&self) -> std::result::Result<(), String> {
        match self.0.iter().find(|(path, opened)| opened.is_some() && inode(path) != *opened) {
            Some((path, _)) => Err(format!("{} was removed or replaced while it was in use", path.display())),
            None => Ok(()),
        }
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.ino())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_overwritten_leaves_no_copy_in_a_file_that_was_rewritten_before() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("old.db");
        let old = Connection::open(&path).unwrap();
        old.execute_batch("PRAGMA synchronous = OFF; CREATE TABLE records (content)").unwrap();
        for _ in 0..50 {
            old.execute("INSERT INTO records VALUES (?)", ["private".repeat(40)]).unwrap();
        }
        let connection = connect(&path).unwrap();
        assert!(release_free_pages(&connection).unwrap());
        connection.execute("UPDATE records SET content = ?", ["x".repeat(280)]).unwrap();
        assert!(release_free_pages(&connection).unwrap());
        assert!(!String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains("private"));
    }
}
