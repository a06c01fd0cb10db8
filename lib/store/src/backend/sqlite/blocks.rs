//! Blocks: neighbouring rows of one partition, compressed together. Events take a fifth of the room that way.
//!
//! The key ranges of a partition's blocks never overlap.

use bytes::Bytes;
use prost::Message;
use rusqlite::{Connection, OptionalExtension, Result, ffi, params};

use crate::backend::{EncodedRow, KeyRange, Row};
use crate::stamp::Stamp;
use crate::table::Table;

pub const SCHEMA: &str = "CREATE TABLE blocks (name TEXT NOT NULL, part TEXT NOT NULL, first BLOB NOT NULL, \
    last BLOB NOT NULL, stamp INTEGER NOT NULL, size INTEGER NOT NULL, fingerprints BLOB NOT NULL, rows BLOB NOT NULL, \
    PRIMARY KEY (name, part, last));";

/// Before compression. Larger blocks compress better, but reading one row means decompressing its whole block.
pub const BLOCK_BYTES: usize = 24 * 1024;
const ZSTD_LEVEL: i32 = 1;

#[derive(Message)]
struct Content {
    #[prost(message, repeated, tag = "1")]
    rows: Vec<EncodedRow>,
}

/// What is known of a block without decompressing it.
pub struct Block {
    rowid: i64,
    pub keys: KeyRange,
    /// The highest write timestamp among its rows.
    pub stamp: Stamp,
    fingerprints: Vec<u8>,
}

fn fingerprint(key: &[u8]) -> [u8; 2] {
    (crc32fast::hash(key) as u16).to_be_bytes()
}

impl Block {
    fn of(row: &rusqlite::Row<'_>) -> Result<Self> {
        let keys = KeyRange::between(row.get_ref(1)?.as_blob()?, row.get_ref(2)?.as_blob()?);
        Ok(Self { rowid: row.get(0)?, keys, stamp: Stamp(row.get(3)?), fingerprints: row.get(4)? })
    }

    /// False means that the key is certainly not in this block.
    pub fn may_hold(&self, key: &[u8]) -> bool {
        self.keys.contains(key) && self.fingerprints.as_chunks().0.contains(&fingerprint(key))
    }
}

fn damaged(problem: impl ToString) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(problem.to_string()))
}

/// The blocks of one table.
pub struct Blocks<'a> {
    connection: &'a Connection,
    name: &'static str,
}

impl<'a> Blocks<'a> {
    pub fn open(connection: &'a Connection, table: Table) -> Self {
        Self { connection, name: table.name() }
    }

    /// The block whose range has `key`, or else the first one after that key.
    pub fn at_or_after(&self, part: &str, key: &[u8]) -> Result<Option<Block>> {
        self.first("last >= ? ORDER BY last", part, key)
    }

    /// The last block that ends before `key`.
    pub fn before(&self, part: &str, key: &[u8]) -> Result<Option<Block>> {
        self.first("last < ? ORDER BY last DESC", part, key)
    }

    fn first(&self, condition: &str, part: &str, key: &[u8]) -> Result<Option<Block>> {
        const SELECT: &str =
            "SELECT rowid, first, last, stamp, fingerprints FROM blocks WHERE name = ? AND part = ? AND ";
        self.connection
            .prepare_cached(&[SELECT, condition].concat())?
            .query_row(params![self.name, part, key], Block::of)
            .optional()
    }

    /// The blocks that overlap `range`, in order. Each is looked up only when it is asked for.
    pub fn within(&self, part: &str, range: &KeyRange, reversed: bool) -> impl Iterator<Item = Result<Block>> {
        let mut rest = range.clone();
        let mut next = move || {
            let found = match reversed {
                _ if rest.from >= rest.until => None,
                false => self.at_or_after(part, &rest.from)?,
                true => match self.at_or_after(part, &rest.until)? {
                    Some(block) if block.keys.from < rest.until => Some(block),
                    _ => self.before(part, &rest.until)?,
                },
            };
            let found = found.filter(|block| block.keys.from < rest.until && rest.from < block.keys.until);
            match &found {
                Some(block) if reversed => rest.until = block.keys.from.clone(),
                Some(block) => rest.from = block.keys.until.clone(),
                None => {}
            }
            Ok(found)
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// A block's rows in key order. They are slices of one buffer.
    pub fn rows(&self, block: &Block) -> Result<Vec<Row>> {
        let mut select = self.connection.prepare_cached("SELECT rows, size FROM blocks WHERE rowid = ?")?;
        let content = select.query_row([block.rowid], |row| {
            zstd::bulk::decompress(row.get_ref(0)?.as_blob()?, row.get::<_, u32>(1)? as usize).map_err(damaged)
        })?;
        Ok(Content::decode(Bytes::from(content)).map_err(damaged)?.rows.into_iter().map(Row::from).collect())
    }

    pub fn remove(&self, block: &Block) -> Result<()> {
        self.connection.prepare_cached("DELETE FROM blocks WHERE rowid = ?")?.execute([block.rowid]).map(drop)
    }

    /// Stores `rows` in as many blocks as they need. They must be in key order, with no other block in their range.
    pub fn put(&self, part: &str, rows: Vec<Row>) -> Result<()> {
        let mut insert = self.connection.prepare_cached("INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
        let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL).map_err(damaged)?;
        // Blocks of about equal size, so that a block which has grown a little is not split into a full and a tiny one.
        let total: usize = rows.iter().map(Row::bytes).sum();
        let (bytes_each, mut rows) = (total.div_ceil((total / BLOCK_BYTES).max(1)), rows.into_iter().peekable());
        while rows.peek().is_some() {
            let (mut content, mut bytes) = (Content::default(), 0);
            while let Some(row) = rows.next_if(|_| bytes < bytes_each) {
                bytes += row.bytes();
                content.rows.push(row.into());
            }
            let (first, last) = (&content.rows[0].key, &content.rows[content.rows.len() - 1].key);
            let stamp = content.rows.iter().map(|row| row.stamp).max();
            let fingerprints = Vec::from_iter(content.rows.iter().flat_map(|row| fingerprint(&row.key)));
            let encoded = content.encode_to_vec();
            let (size, compressed) = (encoded.len() as i64, compressor.compress(&encoded).map_err(damaged)?);
            insert.execute(params![self.name, part, &**first, &**last, stamp, size, fingerprints, compressed])?;
        }
        Ok(())
    }
}
