//! The queue's file. A row holds many records, length-prefixed and compressed, so a record costs SQLite almost nothing.

use std::path::Path;

use bytes::{Buf, Bytes};
use hookmill_proto::Millis;
use rusqlite::{Connection, OptionalExtension, params};

use crate::backend::is_full;
use crate::{Checkpoint, Incoming, Position, QueueError, Redaction, Result, Run, Topic};

const FORMAT: i64 = 1;
const ROW_BYTES: usize = 1 << 20;
const SELECT_ROWS: &str = "SELECT first, payloads FROM records WHERE topic = ? AND end > ? ORDER BY end";
const ROWS_PER_TRIM: i64 = 256;
/// A timestamp further ahead of the clock than this is not trusted: either it or the clock is wrong.
const MAX_AHEAD_MS: Millis = 60_000;

pub fn connect(folder: &Path) -> rusqlite::Result<Connection> {
    hookmill_sqlite::connect(&folder.join(crate::FILE))
}

/// Opens the connection used for writing, and creates the schema if the file is new.
pub fn create(folder: &Path) -> Result<Connection> {
    let mut connection = connect(folder)?;
    connection.execute_batch("PRAGMA page_size = 16384; PRAGMA journal_size_limit = 67108864;")?;
    hookmill_sqlite::prepare_for_shrinking(&connection)?;
    hookmill_sqlite::use_write_ahead_log(&mut connection)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        FORMAT => {}
        0 => connection.execute_batch(&format!(
            "BEGIN IMMEDIATE;
             CREATE TABLE IF NOT EXISTS topics (topic INTEGER PRIMARY KEY, start, end, committed, time);
             CREATE TABLE IF NOT EXISTS records (topic, first, end, time, payloads BLOB);
             CREATE INDEX IF NOT EXISTS by_offset ON records (topic, end);
             CREATE INDEX IF NOT EXISTS by_time ON records (topic, time, first);
             INSERT OR IGNORE INTO topics VALUES (0, 0, 0, 0, 0), (1, 0, 0, 0, 0), (2, 0, 0, 0, 0), (3, 0, 0, 0, 0);
             PRAGMA user_version = {FORMAT};
             COMMIT;"
        ))?,
        newer => {
            let problem = format!(
                "{} has queue format {newer}, and this release knows {FORMAT}: upgrade hookmill",
                folder.display()
            );
            return Err(QueueError::Misconfigured(problem));
        }
    }
    add_what_is_missing(&connection)?;
    Ok(connection)
}

/// Adds the `notes` table and the catalog topic, which a file of this format may lack. Releases that do not know them
/// can still use the file.
fn add_what_is_missing(connection: &Connection) -> rusqlite::Result<()> {
    // Checking first saves a command from waiting for a busy server's write lock.
    if connection.table_exists(None, "notes")? {
        return Ok(());
    }
    connection.execute_batch(&format!(
        "BEGIN IMMEDIATE;
         CREATE TABLE IF NOT EXISTS notes (topic INTEGER PRIMARY KEY, committed, metadata);
         INSERT OR IGNORE INTO topics VALUES ({}, 0, 0, 0, 0);
         COMMIT;",
        Topic::Catalog as u8
    ))
}

fn select(connection: &Connection, query: &str, topic: Topic) -> rusqlite::Result<i64> {
    connection.prepare_cached(query)?.query_row([topic as u8], |row| row.get(0))
}

pub fn start(connection: &Connection, topic: Topic) -> rusqlite::Result<i64> {
    select(connection, "SELECT start FROM topics WHERE topic = ?", topic)
}

pub fn end(connection: &Connection, topic: Topic) -> rusqlite::Result<i64> {
    select(connection, "SELECT end FROM topics WHERE topic = ?", topic)
}

/// Returns a topic's commit. Its metadata, in `notes`, counts only if it was written with the same offset, since an
/// older release updates the offset alone.
pub fn checkpoint(connection: &Connection, topic: Topic) -> rusqlite::Result<Checkpoint> {
    let query = "SELECT max(committed, start), coalesce(metadata, '')
                 FROM topics LEFT JOIN notes USING (topic, committed) WHERE topic = ?";
    connection.prepare_cached(query)?.query_row([topic as u8], |row| {
        Ok(Checkpoint { partition: (topic, 0), offset: row.get(0)?, metadata: row.get(1)? })
    })
}

pub fn offset(connection: &Connection, topic: Topic, position: Position, now: Millis) -> rusqlite::Result<i64> {
    match position {
        Position::Start => start(connection, topic),
        Position::End => end(connection, topic),
        Position::Time(time) => offset_at(connection, topic, time, now),
    }
}

/// Finds the offset for a time. A row dated in the future counts as being as old as the next row that is not.
fn offset_at(connection: &Connection, topic: Topic, time: Millis, now: Millis) -> rusqlite::Result<i64> {
    let latest = time.max(now + MAX_AHEAD_MS);
    let find = |query, bound: i64| -> rusqlite::Result<Option<i64>> {
        connection.prepare_cached(query)?.query_row(params![topic as u8, bound, latest], |row| row.get(0)).optional()
    };
    let end = end(connection, topic)?;
    let first_newer =
        find("SELECT first FROM records WHERE topic = ? AND time BETWEEN ? AND ? ORDER BY time, first LIMIT 1", time)?;
    let after_older = find(
        "SELECT end FROM records INDEXED BY by_offset WHERE topic = ? AND end <= ? AND time <= ? ORDER BY end DESC LIMIT 1",
        first_newer.unwrap_or(end),
    )?;
    Ok(after_older.unwrap_or(0).max(start(connection, topic)?))
}

pub fn append<'a>(
    connection: &Connection,
    topic: Topic,
    payloads: impl Iterator<Item = &'a Bytes>,
    now: Millis,
) -> rusqlite::Result<()> {
    let mut payloads = payloads.peekable();
    let mut row = Vec::new();
    while payloads.peek().is_some() {
        let mut count = 0;
        row.clear();
        while let Some(payload) = payloads.next_if(|_| row.len() < ROW_BYTES) {
            push_payload(&mut row, payload);
            count += 1;
        }
        // Timestamps must sort like offsets, so they decrease only if the previous one is far ahead of the clock.
        connection
            .prepare_cached(
                "UPDATE topics SET end = end + ?1, time = iif(time BETWEEN ?2 AND ?3, time, ?2) WHERE topic = ?4",
            )?
            .execute(params![count, now, now + MAX_AHEAD_MS, topic as u8])?;
        connection
            .prepare_cached("INSERT INTO records SELECT topic, end - ?, end, time, ? FROM topics WHERE topic = ?")?
            .execute(params![count, lz4_flex::block::compress_prepend_size(&row), topic as u8])?;
    }
    Ok(())
}

fn push_payload(row: &mut Vec<u8>, payload: &[u8]) {
    row.extend_from_slice(&(payload.len() as u32).to_be_bytes());
    row.extend_from_slice(payload);
}

/// Decodes the records in a row from `SELECT_ROWS`. Returns None if the row is damaged.
fn records_in(row: &rusqlite::Row<'_>) -> Option<Vec<Incoming>> {
    let mut payloads =
        Bytes::from(lz4_flex::block::decompress_size_prepended(row.get_ref(1).ok()?.as_blob().ok()?).ok()?);
    let (first, mut records): (i64, _) = (row.get(0).ok()?, Vec::new());
    while payloads.has_remaining() {
        let length =
            payloads.try_get_u32().ok().map(|length| length as usize).filter(|length| *length <= payloads.len())?;
        records.push(Incoming { offset: first + records.len() as i64, payload: payloads.split_to(length) });
    }
    Some(records)
}

/// The end offset that identifies a row, and the row's new content.
pub type Rewrite = (i64, Vec<u8>);

/// Applies `redaction` to a few rows from the offset `next` on, and advances `next` past them. Returns the rows to
/// rewrite, or None at the end of the topic.
pub fn redactions(
    connection: &Connection,
    topic: Topic,
    next: &mut i64,
    redaction: &Redaction,
) -> Result<Option<Vec<Rewrite>>> {
    let mut select = connection.prepare_cached(SELECT_ROWS)?;
    let (mut rows, mut rewrites, mut bytes) = (select.query(params![topic as u8, *next])?, Vec::new(), 0);
    while bytes < 4 * ROW_BYTES
        && let Some(row) = rows.next()?
    {
        let (mut content, mut is_changed) = (Vec::new(), false);
        for Incoming { offset, payload } in records_in(row).ok_or_else(|| damaged(topic, *next))? {
            bytes += payload.len() + 1;
            let redacted = redaction((topic, 0), offset, payload.clone()).filter(|redacted| *redacted != payload);
            is_changed |= redacted.is_some();
            push_payload(&mut content, &redacted.unwrap_or(payload));
            *next = offset + 1;
        }
        rewrites.extend(is_changed.then(|| (*next, lz4_flex::block::compress_prepend_size(&content))));
    }
    Ok((bytes > 0).then_some(rewrites))
}

pub fn rewrite(connection: &Connection, topic: Topic, (end, content): &Rewrite) -> rusqlite::Result<()> {
    let mut update = connection.prepare_cached("UPDATE records SET payloads = ? WHERE topic = ? AND end = ?")?;
    update.execute(params![content, topic as u8, end]).map(drop)
}

fn damaged(topic: Topic, offset: i64) -> QueueError {
    QueueError::Misconfigured(format!(
        "the queue's {} are damaged after offset {offset}: {}",
        topic.name(),
        super::HOW_TO_RECOVER
    ))
}

pub fn commit(connection: &Connection, checkpoint: &Checkpoint) -> rusqlite::Result<()> {
    let Checkpoint { partition: (topic, _), offset, metadata } = checkpoint;
    connection
        .prepare_cached("UPDATE topics SET committed = ? WHERE topic = ?")?
        .execute(params![offset, *topic as u8])?;
    connection
        .prepare_cached("INSERT OR REPLACE INTO notes VALUES (?, ?, ?)")?
        .execute(params![*topic as u8, offset, metadata])
        .map(drop)
}

/// Moves the topic's start towards `before` by a bounded number of rows. The caller repeats it until it gets there.
pub fn trim(connection: &Connection, topic: Topic, before: i64) -> rusqlite::Result<()> {
    let step: Option<i64> = connection
        .query_row(
            "SELECT end FROM records WHERE topic = ? ORDER BY end LIMIT 1 OFFSET ?",
            params![topic as u8, ROWS_PER_TRIM],
            |row| row.get(0),
        )
        .optional()?;
    let start = step.map_or(before, |step| step.min(before));
    connection.execute("DELETE FROM records WHERE topic = ? AND end <= ?", params![topic as u8, start])?;
    connection.execute("UPDATE topics SET start = max(start, ?) WHERE topic = ?", params![start, topic as u8]).map(drop)
}

/// Reads up to one batch of records, starting at the offset `next`.
pub fn read(connection: &Connection, topic: Topic, next: i64) -> Result<Option<Run>> {
    // A trim may end in the middle of a row.
    let next = next.max(start(connection, topic)?);
    let mut select = connection.prepare_cached(SELECT_ROWS)?;
    let mut rows = select.query(params![topic as u8, next])?;
    let (mut records, mut bytes) = (Vec::new(), 0);
    while !is_full(records.len(), bytes)
        && let Some(row) = rows.next()?
    {
        let in_row = records_in(row).ok_or_else(|| damaged(topic, next))?;
        bytes += in_row.iter().map(|record| record.payload.len()).sum::<usize>();
        records.extend(in_row.into_iter().filter(|record| record.offset >= next));
    }
    Ok((!records.is_empty()).then_some(Run { topic, partition: 0, records }))
}
