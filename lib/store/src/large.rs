//! Values too large for one row. The row holds `#split HASH COUNT`, and the pieces are in `chunks`.
//!
//! No JSON text or protobuf message starts with `#`.

use bytes::{Bytes, BytesMut};

use crate::backend::{Change, KeyRange, Phase, Row};
use crate::changes::Changes;
use crate::part::Part;
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Result, Store, StoreError};

pub const CHUNK_BYTES: usize = 256 * 1024;
const CHUNKS_PER_READ: u32 = 16;
const POINTER: &str = "#split ";

/// The key prefix that the pieces of every version of a row's value share.
fn prefix(table: Table, key: &[u8]) -> Vec<u8> {
    [table.name().as_bytes(), b"/", key, b"/"].concat()
}

/// The key includes the value's hash, so that the pieces of two different values cannot mix.
fn chunk_key(table: Table, key: &[u8], hash: &str, number: u32) -> Bytes {
    [&prefix(table, key), hash.as_bytes(), &number.to_be_bytes()].concat().into()
}

impl KeyRange {
    /// The key range of the pieces of every row whose key starts with `start`.
    pub fn of_chunks(table: Table, start: &[u8]) -> Self {
        Self::starting_with(&[table.name().as_bytes(), b"/", start].concat())
    }
}

pub fn is_split(row: &Row) -> bool {
    row.value.starts_with(POINTER.as_bytes())
}

impl Changes {
    pub(crate) fn split_if_large(&mut self, table: Table, part: Part, row: Row) -> Row {
        if row.value.len() <= CHUNK_BYTES {
            return row;
        }
        let hash = &blake3::hash(&row.value).to_hex()[..16];
        let mut count = 0;
        for piece in row.value.chunks(CHUNK_BYTES) {
            let chunk = Row::new(&chunk_key(table, &row.key, hash, count), row.value.slice_ref(piece), row.stamp);
            self.push(Phase::Before, Table::Chunks, part, Change::Put(chunk));
            count += 1;
        }
        Row { value: format!("{POINTER}{hash} {count}").into(), ..row }
    }

    /// Removes the pieces of every version of a row up to `stamp`.
    pub(crate) fn remove_chunks(&mut self, table: Table, part: Part, key: &[u8], stamp: Stamp) {
        let keys = KeyRange::starting_with(&prefix(table, key));
        self.push(Phase::After, Table::Chunks, part, Change::RemoveRange(keys, stamp));
    }

    /// Removes a row that was read, unless it has been written again since.
    pub(crate) fn remove_row(&mut self, table: Table, part: Part, row: &Row) {
        self.remove(table, part, &row.key, row.stamp);
        if is_split(row) {
            self.remove_chunks(table, part, &row.key, row.stamp);
        }
    }
}

impl Store {
    /// A row's value, put together again if it was split.
    pub(crate) async fn whole(&self, table: Table, part: Part, row: Row) -> Result<Bytes> {
        let Some(pointer) = row.value.strip_prefix(POINTER.as_bytes()) else { return Ok(row.value) };
        let parsed = || {
            let (hash, count) = str::from_utf8(pointer).ok()?.split_once(' ')?;
            Some((hash, count.parse::<u32>().ok()?))
        };
        let (hash, count) = parsed().ok_or(StoreError::Corrupt("a pointer to a large value"))?;
        let mut value = BytesMut::with_capacity(count as usize * CHUNK_BYTES);
        for first in (0..count).step_by(CHUNKS_PER_READ as usize) {
            let numbers = first..count.min(first + CHUNKS_PER_READ);
            let keys = numbers.map(|number| (part.to_string(), chunk_key(table, &row.key, hash, number))).collect();
            for chunk in self.backend.get(Table::Chunks, keys).await? {
                let missing = || StoreError::Unavailable("a piece of a large value is missing".into());
                value.extend_from_slice(&chunk.ok_or_else(missing)?.value);
            }
        }
        Ok(value.freeze())
    }
}
