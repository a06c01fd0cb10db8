//! Reading the journal, and the events that its entries point to.

use std::collections::BTreeMap;

use hookmill_model::{RowKey, Scope};

use super::{HEAD_PREFIX, JournalEntry, JournalRow, SPAN, WINDOW, span_key};
use crate::backend::{KeyRange, Limit, Row};
use crate::part::{Bucket, Part, Series, from_sortable, sortable};
use crate::table::Table;
use crate::{EventRow, Result, Store, decode};

const FIRST_ROWS: usize = 4;
/// A read asks for more rows until it has this many entries.
const ENOUGH_ENTRIES: usize = 64;

/// A page of one partition's journal.
#[derive(Debug, Default)]
pub struct Entries {
    pub entries: Vec<JournalEntry>,
    /// The offset to resume from. Every entry before it has been returned.
    pub next: i64,
    /// Whether the read stopped at a missing row that may yet be written.
    pub has_gap: bool,
}

/// What has become of an entry's write.
pub enum Journaled {
    Event(EventRow),
    Deletion,
    Superseded,
    /// The event's row has expired, or has not been written yet.
    Missing,
}

impl Entries {
    /// Merges `rows`, which must include every row of their windows. A gap before `synced` is skipped, since it will
    /// never be filled.
    fn of(mut rows: Vec<JournalRow>, from: i64, synced: i64) -> Self {
        rows.sort_by_key(|row| row.from);
        let (mut entries, mut next, mut has_gap) = (BTreeMap::new(), from, false);
        for row in rows {
            has_gap = row.from > next.max(synced);
            if has_gap {
                break;
            }
            for entry in row.entries.into_iter().filter(|entry| entry.offset >= from) {
                next = next.max(entry.offset + 1);
                entries.entry(entry.offset).or_insert(entry);
            }
        }
        Self { entries: entries.into_values().collect(), next, has_gap }
    }
}

impl Store {
    /// For each partition that has a journal, the offset after its last entry.
    pub async fn journal_ends(&self, scope: Scope) -> Result<Vec<(u16, i64)>> {
        let range = (Part::JournalIndex(scope).to_string(), KeyRange::starting_with(&[HEAD_PREFIX]));
        let rows = self.backend.scan(Table::Admin, vec![range], false, Limit::rows(u16::MAX.into())).await?;
        Ok(rows
            .into_iter()
            .flatten()
            .filter_map(|row| Some((u16::from_be_bytes(*row.key.last_chunk()?), row.stamp.0)))
            .collect())
    }

    /// Returns the first entries in `offsets`, which must end where the journal does. `synced` is the offset before
    /// which the sink will write nothing again.
    pub async fn journal(
        &self,
        scope: Scope,
        partition: u16,
        offsets: std::ops::Range<i64>,
        synced: i64,
    ) -> Result<Entries> {
        let (span, mut limit) = (offsets.start / SPAN, FIRST_ROWS);
        let part = Part::Journal(scope, partition, span);
        loop {
            let range = (part.to_string(), KeyRange::new(&sortable(offsets.start), &sortable(i64::MAX)));
            let mut rows = self
                .backend
                .scan(Table::Journal, vec![range], false, Limit::rows(limit))
                .await?
                .pop()
                .unwrap_or_default();
            let window = |row: &Row| from_sortable(&row.key) / WINDOW;
            let unfinished = rows.get(limit - 1).map(window);
            rows.retain(|row| Some(window(row)) != unfinished);
            let mut decoded = Vec::new();
            for row in rows {
                let written_at = row.stamp.time();
                let mut row: JournalRow = decode("a row of the journal", self.whole(Table::Journal, part, row).await?)?;
                row.entries.iter_mut().for_each(|entry| entry.written_at = written_at);
                decoded.push(row);
            }
            let found = Entries::of(decoded, offsets.start, synced);
            if unfinished.is_some() && !found.has_gap && found.entries.len() < ENOUGH_ENTRIES {
                limit *= 8;
            } else if found.entries.is_empty() && !found.has_gap {
                return self.next_span(scope, partition, offsets, synced).await;
            } else {
                return Ok(found);
            }
        }
    }

    /// Finds the offset to resume from when the span of `offsets.start` has no more rows.
    async fn next_span(
        &self,
        scope: Scope,
        partition: u16,
        offsets: std::ops::Range<i64>,
        synced: i64,
    ) -> Result<Entries> {
        let later = KeyRange::new(&span_key(partition, offsets.start / SPAN + 1), &span_key(partition, i64::MAX));
        let listed = self
            .backend
            .scan(Table::Admin, vec![(Part::JournalIndex(scope).to_string(), later)], false, Limit::rows(1))
            .await?;
        let next = listed.into_iter().flatten().next().map_or(offsets.end, |row| from_sortable(&row.key[3..]) * SPAN);
        if next <= synced {
            return Ok(Entries { next, ..Entries::default() });
        }
        // The next span's first row tells whether anything came between.
        let range = (
            Part::Journal(scope, partition, next / SPAN).to_string(),
            KeyRange::new(&sortable(next), &sortable(i64::MAX)),
        );
        let first =
            self.backend.scan(Table::Journal, vec![range], false, Limit::rows(1)).await?.into_iter().flatten().next();
        let has_gap = first.is_none_or(|row| from_sortable(&row.key[8..]) > offsets.start.max(synced));
        Ok(Entries { entries: Vec::new(), next: if has_gap { offsets.start } else { next }, has_gap })
    }

    pub async fn journaled(&self, scope: Scope, entries: &[&JournalEntry]) -> Result<Vec<Journaled>> {
        let row_keys = Vec::from_iter(entries.iter().filter_map(|entry| RowKey::from_bytes(&entry.row_key)));
        let keys = row_keys.iter().map(|row_key| {
            (Part::Bucket(Bucket::of_row_key(scope, Series::Events, *row_key, self.shards)), &row_key.as_bytes()[..])
        });
        let mut rows = self.rows(Table::Events, keys).await?.into_iter();
        let resolve = |entry: &&JournalEntry| {
            if entry.row_key.is_empty() {
                return Ok(Journaled::Deletion);
            }
            let Some(row) = rows.next().flatten() else { return Ok(Journaled::Missing) };
            let stamp = row.stamp.0;
            Ok(match EventRow::new(scope, row) {
                Some(event) if stamp == entry.version || event.position()? == Some(entry.offset) => {
                    Journaled::Event(event)
                }
                _ if stamp >= entry.version => Journaled::Superseded,
                _ => Journaled::Missing,
            })
        };
        entries.iter().map(resolve).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(rows: &[(i64, &[i64])], from: i64, synced: i64) -> (Vec<i64>, bool) {
        let entry = |offset: &i64| JournalEntry { offset: *offset, ..JournalEntry::default() };
        let rows =
            rows.iter().map(|(from, offsets)| JournalRow { from: *from, entries: offsets.iter().map(entry).collect() });
        let found = Entries::of(rows.collect(), from, synced);
        (found.entries.iter().map(|entry| entry.offset).collect(), found.has_gap)
    }

    #[test]
    fn a_reader_stops_at_a_missing_row_until_it_cannot_come() {
        let rows: [(i64, &[i64]); 2] = [(0, &[1, 2]), (6, &[8])];
        assert_eq!([read(&rows, 0, 5), read(&rows, 0, 6)], [(vec![1, 2], true), (vec![1, 2, 8], false)]);
    }

    #[test]
    fn rows_that_overlap_give_each_entry_once() {
        assert_eq!(read(&[(4, &[4, 5]), (0, &[1, 2, 4, 5, 7]), (6, &[7, 9])], 2, 0), (vec![2, 4, 5, 7, 9], false));
    }
}
