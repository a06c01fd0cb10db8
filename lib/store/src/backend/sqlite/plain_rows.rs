//! The rows of a table that are stored as they are, each as one SQLite row.

use rusqlite::{Connection, OptionalExtension, Result, params};

use crate::backend::{KeyRange, Limit, Row};
use crate::stamp::Stamp;
use crate::table::Table;

pub struct PlainRows<'a> {
    connection: &'a Connection,
    has_notes: bool,
    select: String,
    put: String,
    remove: String,
    count: String,
}

fn row(found: &rusqlite::Row<'_>) -> Result<Row> {
    Ok(Row {
        key: found.get::<_, Vec<u8>>(0)?.into(),
        value: found.get::<_, Vec<u8>>(1)?.into(),
        stamp: Stamp(found.get(2)?),
        note: found.get::<_, Vec<u8>>(3)?.into(),
    })
}

impl<'a> PlainRows<'a> {
    pub fn open(connection: &'a Connection, table: Table) -> Self {
        const IN_RANGE: &str = "WHERE part = ? AND key >= ? AND key < ?";
        let (name, has_notes) = (table.name(), table.has_notes());
        let (get_note, marker, set_note) =
            if has_notes { ("note", ", ?", ", note = excluded.note") } else { ("x''", "", "") };
        Self {
            connection,
            has_notes,
            select: format!("SELECT key, value, stamp, {get_note} FROM {name} {IN_RANGE} ORDER BY key"),
            put: format!(
                "INSERT INTO {name} VALUES (?, ?, ?, ?{marker}) ON CONFLICT DO UPDATE \
                 SET stamp = excluded.stamp, value = excluded.value{set_note} WHERE excluded.stamp >= stamp"
            ),
            remove: format!("DELETE FROM {name} {IN_RANGE} AND stamp <= ?"),
            count: format!("SELECT 1 FROM {name} {IN_RANGE}"),
        }
    }

    pub fn get(&self, part: &str, key: &[u8]) -> Result<Option<Row>> {
        let mut select = self.connection.prepare_cached(&self.select)?;
        select.query_row(params![part, key, [key, &[0]].concat()], row).optional()
    }

    pub fn scan(&self, part: &str, range: &KeyRange, reversed: bool, limit: Limit) -> Result<Vec<Row>> {
        let mut select =
            self.connection.prepare_cached(&[self.select.as_str(), if reversed { " DESC" } else { "" }].concat())?;
        limit.take(select.query_map(params![part, &*range.from, &*range.until], row)?)
    }

    /// Stops counting at `most`.
    pub fn count(&self, part: &str, range: &KeyRange, most: usize) -> Result<usize> {
        let mut count = self.connection.prepare_cached(&self.count)?;
        // Not with `LIMIT ?`, for which SQLite would prepare the statement anew each time.
        let rows = count.query_map(params![part, &*range.from, &*range.until], |_| Ok(()))?;
        rows.take(most).try_fold(0, |count, row| row.map(|()| count + 1))
    }

    pub fn put(&self, part: &str, rows: &[&Row]) -> Result<()> {
        let mut put = self.connection.prepare_cached(&self.put)?;
        for Row { key, value, note, stamp } in rows {
            match self.has_notes {
                true => put.execute(params![part, &**key, stamp.0, &**value, &**note]),
                false => put.execute(params![part, &**key, stamp.0, &**value]),
            }?;
        }
        Ok(())
    }

    /// Removes the rows whose write timestamp is at most `stamp`.
    pub fn remove(&self, part: &str, range: &KeyRange, stamp: Stamp) -> Result<()> {
        let mut remove = self.connection.prepare_cached(&self.remove)?;
        remove.execute(params![part, &*range.from, &*range.until, stamp.0]).map(drop)
    }
}
