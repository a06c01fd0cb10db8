//! Opening a SQLite file that a server and any number of commands share.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, Result};

/// SQLite's own handler backs off to 100 ms. Senders would feel that whenever a command writes, and a command would
/// seldom get in between a busy server's writes.
const PAUSE: Duration = Duration::from_micros(200);
/// About half a minute.
const MAX_PAUSES: i32 = 120_000;

fn pause(pauses_so_far: i32) -> bool {
    std::thread::sleep(PAUSE);
    pauses_so_far < MAX_PAUSES
}

/// A connection that waits for the other processes' locks.
pub fn connect(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_handler(Some(pause))?;
    Ok(connection)
}

/// Lets readers go on beside a writer. The file remembers it.
pub fn use_write_ahead_log(connection: &mut Connection) -> Result<()> {
    // The switch turns a read lock into a write lock, for which SQLite does not call the handler. It is called here
    // for every wait instead, so that the two do not multiply.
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
