//! Planning the reads of many single rows.
//!
//! Cassandra takes about eight times as long for a row that is asked for by its key as for one in a range. So keys that lie
//! close together are read as ranges. The rest share requests, since a request costs more again.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{KeyRange, Row};

/// With fewer keys in a partition, a range that turns out to hold mostly other rows would cost too much.
pub const MIN_KEYS_FOR_RANGES: usize = 16;
/// Ranges are given up once they have brought this many rows for each one wanted.
const MAX_ROWS_PER_KEY: usize = 6;
const MIN_PAGE_ROWS: usize = 32;
const MAX_PAGE_BYTES: usize = 1 << 20;
/// ScyllaDB refuses a request for more combinations of partition and key.
const MAX_COMBINATIONS: usize = 100;

/// One request, for each of these keys in each of these partitions. It may bring rows that nobody asked for.
#[derive(Debug, Default)]
pub struct Read<'a> {
    pub parts: Vec<&'a str>,
    pub keys: Vec<&'a [u8]>,
}

/// Each partition's keys, in order.
pub type Wanted<'a> = BTreeMap<&'a str, Vec<&'a [u8]>>;

pub fn by_partition(rows: &[(String, Bytes)]) -> Wanted<'_> {
    let mut wanted = Wanted::new();
    for (part, key) in rows {
        wanted.entry(part).or_default().push(key);
    }
    for keys in wanted.values_mut() {
        keys.sort_unstable();
        keys.dedup();
    }
    wanted
}

/// Reads one partition a page at a time. Each page starts at the next key that is wanted, and so jumps the gaps.
pub struct RangeReads<'k, 'a> {
    unread: &'k mut Vec<&'a [u8]>,
    page_rows: usize,
    rows_read: usize,
    keys_read: usize,
}

impl<'k, 'a> RangeReads<'k, 'a> {
    pub fn new(unread: &'k mut Vec<&'a [u8]>) -> Self {
        Self { unread, page_rows: MIN_PAGE_ROWS, rows_read: 0, keys_read: 0 }
    }

    /// With the most rows to read of it. None once no key is left, or they lie too far apart.
    pub fn next_range(&self) -> Option<(KeyRange, usize)> {
        let (first, last) = (self.unread.first()?, self.unread.last()?);
        let is_worth_it = self.rows_read <= self.keys_read * MAX_ROWS_PER_KEY;
        is_worth_it.then(|| (KeyRange::between(first, last), self.page_rows))
    }

    /// Takes the answer to `next_range`, and returns those of its rows that are wanted.
    pub fn take_page<Part>(&mut self, mut page: Vec<(Part, Row)>) -> Vec<(Part, Row)> {
        let (rows, bytes) = (page.len(), page.iter().map(|(_, row)| row.value.len()).sum::<usize>());
        let last_of_full_page = page.last().filter(|_| rows >= self.page_rows).map(|(_, row)| &*row.key);
        let answered = self.unread.partition_point(|key| last_of_full_page.is_none_or(|last| *key <= last));
        page.retain(|(_, row)| self.unread[..answered].binary_search(&&*row.key).is_ok());
        self.unread.drain(..answered);
        (self.rows_read, self.keys_read) = (self.rows_read + rows, self.keys_read + answered);
        let fitting = (MAX_PAGE_BYTES * rows / bytes.max(1)).max(1);
        self.page_rows = (3 * answered).max(MIN_PAGE_ROWS).min(fitting);
        page
    }
}

/// The requests that read `wanted` by key.
pub fn plan(wanted: Wanted<'_>) -> Vec<Read<'_>> {
    let (mut reads, mut shared) = (Vec::new(), Read::default());
    for (part, keys) in wanted.into_iter().filter(|(_, keys)| !keys.is_empty()) {
        if keys.len().pow(2) > MAX_COMBINATIONS {
            reads.extend(keys.chunks(MAX_COMBINATIONS).map(|keys| Read { parts: vec![part], keys: keys.into() }));
            continue;
        }
        let new_keys = keys.iter().filter(|key| !shared.keys.contains(key)).count();
        if (shared.parts.len() + 1) * (shared.keys.len() + new_keys) > MAX_COMBINATIONS {
            reads.push(std::mem::take(&mut shared));
        }
        shared.parts.push(part);
        for key in keys {
            if !shared.keys.contains(&key) {
                shared.keys.push(key);
            }
        }
    }
    reads.extend((!shared.parts.is_empty()).then_some(shared));
    reads
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stamp::Stamp;

    fn sizes(rows: impl Iterator<Item = (u32, u32)>) -> Vec<(usize, usize)> {
        let wanted = Vec::from_iter(rows.map(|(part, key)| (part.to_string(), Bytes::from(key.to_string()))));
        let reads = plan(by_partition(&wanted));
        for (part, key) in &wanted {
            assert!(reads.iter().any(|read| read.parts.contains(&&**part) && read.keys.contains(&&**key)));
        }
        reads.iter().map(|read| (read.parts.len(), read.keys.len())).collect()
    }

    #[test]
    fn every_row_is_asked_for_in_few_requests_within_the_limit() {
        assert_eq!(sizes((0..150).map(|key| (0, key))), [(1, 100), (1, 50)]);
        assert_eq!(sizes((0..150).map(|part| (part, 0))), [(100, 1), (50, 1)]);
        assert_eq!(sizes((0..25).map(|row| (row, row))), [(10, 10), (10, 10), (5, 5)]);
    }

    /// Of a partition whose keys are the even numbers: the keys found, how many rows that took, and how many keys are left.
    fn by_ranges(wanted: impl Iterator<Item = u32>) -> (Vec<u32>, usize, usize) {
        let rows = Vec::from_iter((0..20_000_u32).map(|at| Row::new(&(2 * at).to_be_bytes(), "v".into(), Stamp(0))));
        let wanted = Vec::from_iter(wanted.map(u32::to_be_bytes));
        let mut unread = Vec::from_iter(wanted.iter().map(|key| &key[..]));
        let (mut reads, mut found) = (RangeReads::new(&mut unread), Vec::new());
        while let Some((range, limit)) = reads.next_range() {
            let page = rows.iter().filter(|row| range.from <= row.key && row.key < range.until).take(limit);
            let page = reads.take_page(page.map(|row| ((), row.clone())).collect());
            found.extend(page.iter().map(|(_, row)| u32::from_be_bytes((*row.key).try_into().unwrap())));
        }
        (found, reads.rows_read, unread.len())
    }

    #[test]
    fn neighbours_are_read_as_ranges_without_the_gaps_between_them() {
        let wanted = || (1001..1400).chain(30_000..30_301);
        let (found, rows_read, left) = by_ranges(wanted());
        assert_eq!((found, left), (wanted().filter(|key| key % 2 == 0).collect(), 0));
        assert!(rows_read < 1500, "{rows_read}");
    }

    #[test]
    fn keys_that_lie_far_apart_cost_one_short_range() {
        assert_eq!(by_ranges((0..100).map(|at| at * 200)), (vec![0], MIN_PAGE_ROWS, 99));
    }
}
