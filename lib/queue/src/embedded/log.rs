//! The queue's file. A row holds many records, length-prefixed and compressed, so a record costs SQLite almost nothing.

use std::path::Path;

use bytes::{Buf, Bytes};
use rusqlite::{Connection, OptionalExtension, params};

use crate::backend::is_full;
use crate::{Incoming, Position, QueueError, Result, Run, Topic};

const FORMAT: i64 = 1;
const ROW_BYTES: usize = 1 << 20;
const ROWS_PER_TRIM: i64 = 256;

pub fn connect(folder: &Path) -> rusqlite::Result<Connection> {
    hookmill_sqlite::connect(&folder.join(crate::FILE))
}

/// The connection that writes.
pub fn create(folder: &Path) -> Result<Connection> {
    let mut connection = connect(folder)?;
    connection.execute_batch("PRAGMA page_size = 16384; PRAGMA journal_size_limit = 67108864;")?;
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
            return Err(QueueError::Unfit(problem));
        }
    }
    Ok(connection)
}

fn select(connection: &Connection, query: &str, topic: Topic) -> rusqlite::Result<i64> {
    connection.prepare_cached(query)?.query_row([topic as u8], |row| row.get(0))
}

pub fn committed(connection: &Connection, topic: Topic) -> rusqlite::Result<i64> {
    select(connection, "SELECT committed FROM topics WHERE topic = ?", topic)
}

pub fn offset(connection: &Connection, topic: Topic, position: Position) -> rusqlite::Result<i64> {
    match position {
        Position::Start => select(connection, "SELECT start FROM topics WHERE topic = ?", topic),
        Position::End => select(connection, "SELECT end FROM topics WHERE topic = ?", topic),
        Position::Time(time) => {
            let end = offset(connection, topic, Position::End)?;
            let query = "SELECT first FROM records WHERE topic = ? AND time >= ? ORDER BY time, first LIMIT 1";
            Ok(connection
                .prepare_cached(query)?
                .query_row(params![topic as u8, time], |row| row.get(0))
                .optional()?
                .unwrap_or(end))
        }
    }
}

pub fn append<'a>(
    connection: &Connection,
    topic: Topic,
    payloads: impl Iterator<Item = &'a Bytes>,
) -> rusqlite::Result<()> {
    let mut payloads = payloads.peekable();
    let mut row = Vec::new();
    while payloads.peek().is_some() {
        let mut count = 0;
        row.clear();
        while let Some(payload) = payloads.next_if(|_| row.len() < ROW_BYTES) {
            row.extend_from_slice(&(payload.len() as u32).to_be_bytes());
            row.extend_from_slice(payload);
            count += 1;
        }
        // Times never go back, so that the order by time is the order by offset.
        connection
            .prepare_cached("UPDATE topics SET end = end + ?, time = max(time, ?) WHERE topic = ?")?
            .execute(params![count, hookmill_proto::now(), topic as u8])?;
        connection
            .prepare_cached("INSERT INTO records SELECT topic, end - ?, end, time, ? FROM topics WHERE topic = ?")?
            .execute(params![count, lz4_flex::block::compress_prepend_size(&row), topic as u8])?;
    }
    Ok(())
}

pub fn commit(connection: &Connection, topic: Topic, offset: i64) -> rusqlite::Result<()> {
    connection
        .prepare_cached("UPDATE topics SET committed = ? WHERE topic = ?")?
        .execute(params![offset, topic as u8])
        .map(drop)
}

/// Moves the start some way towards `before`.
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

/// Up to a batch of records from `next` on.
pub fn read(connection: &Connection, topic: Topic, next: i64) -> Result<Option<Run>> {
    let corrupt = || QueueError::Unfit(format!("the queue's {} are damaged after offset {next}", topic.name()));
    let mut select =
        connection.prepare_cached("SELECT first, payloads FROM records WHERE topic = ? AND end > ? ORDER BY end")?;
    let mut rows = select.query(params![topic as u8, next])?;
    let (mut records, mut bytes) = (Vec::new(), 0);
    while !is_full(records.len(), bytes)
        && let Some(row) = rows.next()?
    {
        let compressed = row.get_ref(1)?.as_blob().map_err(|_| corrupt())?;
        let mut payloads = Bytes::from(lz4_flex::block::decompress_size_prepended(compressed).map_err(|_| corrupt())?);
        bytes += payloads.len();
        let mut offset = row.get(0)?;
        while payloads.has_remaining() {
            let length =
                payloads.try_get_u32().ok().map(|length| length as usize).filter(|length| *length <= payloads.len());
            let payload = payloads.split_to(length.ok_or_else(corrupt)?);
            if offset >= next {
                records.push(Incoming { offset, payload });
            }
            offset += 1;
        }
    }
    Ok((!records.is_empty()).then_some(Run { topic, partition: 0, records }))
}
