//! One table as a sorted map, made of plain rows and compressed blocks.
//!
//! A key is in a block or in a plain row, never in both, so a row that is replaced or removed leaves no copy behind. Rows
//! stay plain until enough have gathered within one block's key range, or between two blocks.

use std::collections::BTreeMap;

use bytes::Bytes;
use rusqlite::{Connection, Result};

use super::blocks::{BLOCK_BYTES, Block, Blocks};
use super::plain_rows::PlainRows;
use crate::backend::{Change, KeyRange, Limit, Row};
use crate::stamp::Stamp;
use crate::table::Table;

/// Fewer would compress badly, or not be worth the rewriting of a block.
const MIN_ROWS_TO_COMPRESS: usize = 24;
/// Only format 1 leaves this many plain rows side by side. They stay plain, since they might not fit in memory.
const MAX_ROWS_TO_COMPRESS: usize = 4 * MIN_ROWS_TO_COMPRESS;

pub struct SortedMap<'a> {
    plain: PlainRows<'a>,
    /// None for a table that is not compressed.
    blocks: Option<Blocks<'a>>,
}

impl<'a> SortedMap<'a> {
    pub fn open(connection: &'a Connection, table: Table) -> Self {
        let blocks = table.is_written_in_key_order().then(|| Blocks::open(connection, table));
        Self { plain: PlainRows::open(connection, table), blocks }
    }

    pub fn get(&self, keys: &[(String, Bytes)]) -> Result<Vec<Option<Row>>> {
        let Some(blocks) = &self.blocks else {
            return keys.iter().map(|(part, key)| self.plain.get(part, key)).collect();
        };
        // In key order, each block is decompressed only once.
        let mut order = Vec::from_iter(0..keys.len());
        order.sort_unstable_by_key(|at| &keys[*at]);
        let (mut found, mut open_part, mut open_rows) = (vec![None; keys.len()], "", Vec::<Row>::new());
        for at in order {
            let (part, key) = &keys[at];
            let search = |rows: &[Row]| Some(rows[rows.binary_search_by(|row| row.key.cmp(key)).ok()?].copied());
            found[at] = (part == open_part).then(|| search(&open_rows)).flatten();
            if found[at].is_none() {
                found[at] = self.plain.get(part, key)?;
            }
            if found[at].is_none()
                && let Some(block) = blocks.at_or_after(part, key)?.filter(|block| block.may_hold(key))
            {
                (open_part, open_rows) = (part, blocks.rows(&block)?);
                found[at] = search(&open_rows);
            }
        }
        Ok(found)
    }

    pub fn scan(&self, part: &str, range: &KeyRange, reversed: bool, limit: Limit) -> Result<Vec<Row>> {
        let plain = self.plain.scan(part, range, reversed, limit)?;
        let Some(blocks) = &self.blocks else { return Ok(plain) };
        let rows_of = |block: Result<Block>| match block.and_then(|block| blocks.rows(&block)) {
            Ok(mut rows) => {
                rows.retain(|row| range.contains(&row.key));
                if reversed {
                    rows.reverse();
                }
                rows.into_iter().map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        };
        let mut rows = limit.take(blocks.within(part, range, reversed).flat_map(rows_of))?;
        rows.extend(plain);
        rows.sort_by(|a, b| if reversed { b.key.cmp(&a.key) } else { a.key.cmp(&b.key) });
        limit.take(rows.into_iter().map(Ok))
    }

    pub fn write(&self, part: &str, changes: &[Change]) -> Result<()> {
        self.put(part, &Vec::from_iter(changes.iter().filter_map(Change::put)))?;
        changes.iter().try_for_each(|change| match change {
            Change::Put(_) => Ok(()),
            Change::Remove(key, stamp) => self.remove(part, &KeyRange::between(key, key), *stamp),
            Change::RemoveRange(range, stamp) => self.remove(part, range, *stamp),
            Change::RemoveAll(stamp) => self.remove(part, &KeyRange::all(), *stamp),
        })
    }

    fn put(&self, part: &str, mut rows: &[&Row]) -> Result<()> {
        let Some(blocks) = &self.blocks else { return self.plain.put(part, rows) };
        while let Some(Row { key, .. }) = rows.first() {
            let (range, block) = match blocks.at_or_after(part, key)? {
                Some(block) if block.keys.contains(key) => (block.keys.clone(), Some(block)),
                next => {
                    let from = blocks.before(part, key)?.map_or_else(Bytes::new, |block| block.keys.until);
                    (KeyRange { from, until: next.map_or(KeyRange::all().until, |block| block.keys.from) }, None)
                }
            };
            let in_range;
            (in_range, rows) = rows.split_at(1 + rows[1..].iter().take_while(|row| range.contains(&row.key)).count());

            let plain_count = self.plain.count(part, &range, MAX_ROWS_TO_COMPRESS)?;
            let is_enough = plain_count + in_range.len() >= MIN_ROWS_TO_COMPRESS
                || in_range.iter().map(|row| row.bytes()).sum::<usize>() >= BLOCK_BYTES;
            let may_replace = block.as_ref().is_some_and(|block| in_range.iter().any(|row| block.may_hold(&row.key)));
            if may_replace || is_enough && plain_count < MAX_ROWS_TO_COMPRESS {
                self.compress(blocks, part, &range, block, in_range)?;
            } else {
                self.plain.put(part, in_range)?;
            }
        }
        Ok(())
    }

    /// Replaces all that `range` holds, `block` included, with blocks that also have the `new` rows.
    fn compress(
        &self,
        blocks: &Blocks<'_>,
        part: &str,
        range: &KeyRange,
        block: Option<Block>,
        new: &[&Row],
    ) -> Result<()> {
        let mut stored = self.plain.scan(part, range, false, Limit::rows(usize::MAX))?;
        self.plain.remove(part, range, Stamp::FINAL)?;
        if let Some(block) = block {
            stored.extend(blocks.rows(&block)?);
            blocks.remove(&block)?;
        }
        let mut winners = BTreeMap::new();
        for row in stored.iter().chain(new.iter().copied()) {
            let winner = winners.entry(&row.key).or_insert(row);
            if row.stamp >= winner.stamp {
                *winner = row;
            }
        }
        blocks.put(part, winners.into_values().cloned().collect())
    }

    fn remove(&self, part: &str, range: &KeyRange, stamp: Stamp) -> Result<()> {
        self.plain.remove(part, range, stamp)?;
        let Some(blocks) = &self.blocks else { return Ok(()) };
        for block in blocks.within(part, range, false) {
            let block = block?;
            if block.stamp <= stamp && range.from <= block.keys.from && block.keys.until <= range.until {
                blocks.remove(&block)?;
                continue;
            }
            let (removed, kept): (Vec<_>, Vec<_>) =
                blocks.rows(&block)?.into_iter().partition(|row| row.stamp <= stamp && range.contains(&row.key));
            if !removed.is_empty() {
                blocks.remove(&block)?;
                blocks.put(part, kept)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn key(number: u16) -> Bytes {
        number.to_be_bytes().to_vec().into()
    }

    fn content<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<(Bytes, Bytes, Stamp)> {
        rows.into_iter().map(|row| (row.key.clone(), row.value.clone(), row.stamp)).collect()
    }

    #[test]
    fn blocks_and_plain_rows_together_behave_as_one_map() {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(&super::super::missing_schema(&connection).unwrap().concat()).unwrap();
        let (map, mut random) = (SortedMap::open(&connection, Table::Events), Xoshiro256PlusPlus::seed_from_u64(1));
        let mut expected = BTreeMap::<Bytes, Row>::new();
        for step in 0..400 {
            let (start, width) = (random.random_range(0..2000), 1 << random.random_range(0..9));
            let mut new_row = || {
                let value = format!("{step:0width$}", width = random.random_range(0..1500));
                let key = key(start + random.random_range(0..width));
                Row::new(&key, value.into(), Stamp(random.random_range(0..20)))
            };
            let mut rows = Vec::from_iter((0..[1, 3, 20, 90][step % 4]).map(|_| new_row()));
            rows.sort_by(|a, b| a.key.cmp(&b.key));
            for row in &rows {
                if expected.get(&row.key).is_none_or(|old| old.stamp <= row.stamp) {
                    expected.insert(row.key.clone(), row.clone());
                }
            }
            let mut changes = Vec::from_iter(rows.into_iter().map(Change::Put));
            let (from, stamp) = (random.random_range(0..2000), Stamp(random.random_range(0..25)));
            let range = KeyRange::new(&key(from), &key(from + width));
            if step % 5 == 0 {
                expected.retain(|key, row| row.stamp > stamp || !range.contains(key));
                changes.push(Change::RemoveRange(range.clone(), stamp));
            }
            map.write("part", &changes).unwrap();

            let (most, in_range) =
                (random.random_range(1..80), || expected.values().filter(|row| range.contains(&row.key)));
            let scan = |reversed| content(&map.scan("part", &range, reversed, Limit::rows(most)).unwrap());
            assert_eq!(
                (scan(false), scan(true)),
                (content(in_range().take(most)), content(in_range().rev().take(most)))
            );
            let keys = Vec::from_iter((from..from + 20).rev().map(|number| ("part".to_owned(), key(number))));
            let found = map.get(&keys).unwrap();
            assert_eq!(content(found.iter().flatten()), content(keys.iter().filter_map(|(_, key)| expected.get(key))));
        }
        let all = || map.scan("part", &KeyRange::all(), false, Limit::rows(usize::MAX)).unwrap();
        assert_eq!(content(&all()), content(expected.values()));
        let plain = map.plain.count("part", &KeyRange::all(), 10_000).unwrap();
        assert!(0 < plain && plain < expected.len() / 2, "{plain} of {} rows are plain", expected.len());
        map.write("part", &[Change::RemoveAll(Stamp::FINAL)]).unwrap();
        assert!(all().is_empty());
    }
}
