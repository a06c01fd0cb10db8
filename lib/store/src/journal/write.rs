//! Adding a batch's changes to the journal.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;
use hookmill_model::{AppId, Claim, EventId, Millis, Resolution, Scope};
use prost::Message;

use super::{JournalEntry, JournalRow, SPAN, WINDOW, head_key, news, span_key};
use crate::backend::{Phase, Row};
use crate::changes::Changes;
use crate::part::{Part, sortable};
use crate::stamp::Stamp;
use crate::table::Table;

#[derive(Default)]
pub struct JournalWriter {
    /// The first offset that this writer met in each partition.
    starts: HashMap<u16, i64>,
    /// The last offset that this writer has journaled, for each scope and partition.
    ends: HashMap<(Scope, u16), i64>,
    entries: HashMap<(Scope, u16), Vec<JournalEntry>>,
    /// By partition: each app's latest offset, and when that was written.
    recent: HashMap<u16, BTreeMap<AppId, (i64, Millis)>>,
}

impl JournalWriter {
    pub fn start_run(&mut self, partition: u16, first_offset: i64) {
        self.starts.entry(partition).or_insert(first_offset);
    }

    /// Adds an entry if the write changed an event. Duplicates and deletions of absent events get none, and nor do
    /// restored records, whose offsets are negative.
    pub fn add(
        &mut self,
        (scope, partition): (Scope, u16),
        offset: i64,
        id: &EventId,
        before: Option<Claim>,
        resolution: &Resolution,
        stamp: Stamp,
    ) {
        let write = resolution.claim.winner;
        // A write that is read again is already the winner, so only the claim's `first` tells whether one preceded it.
        let earlier = before.map(|before| if before.winner == write { before.first } else { before.winner });
        if resolution.wins && offset >= 0 && write.row_key.or(resolution.clear).is_some() {
            self.entries.entry((scope, partition)).or_default().push(JournalEntry {
                offset,
                row_key: write.row_key.map_or_else(Bytes::new, |row_key| Bytes::copy_from_slice(row_key.as_bytes())),
                version: stamp.0,
                deleted_id: if write.row_key.is_some() { String::new() } else { id.as_str().into() },
                is_replacement: earlier
                    .is_some_and(|earlier| earlier.position != write.position && earlier.row_key.is_some()),
                written_at: 0,
            });
        }
    }

    pub fn flush(&mut self, changes: &mut Changes) {
        let (now, mut changed) = (changes.now, foldhash::HashSet::default());
        for ((scope, partition), entries) in self.entries.drain() {
            let mut end = self.ends.get(&(scope, partition)).copied();
            let mut entries = entries.into_iter().peekable();
            while let Some(window) = entries.peek().map(|entry| entry.offset / WINDOW) {
                let from = end.map_or(self.starts[&partition], |end| end + 1);
                let row = JournalRow {
                    from,
                    entries: std::iter::from_fn(|| entries.next_if(|entry| entry.offset / WINDOW == window)).collect(),
                };
                let last = row.entries[row.entries.len() - 1].offset;
                if end.replace(last).is_none_or(|end| end / SPAN != last / SPAN) {
                    changes.put_row(
                        Phase::Before,
                        Table::Admin,
                        Part::JournalIndex(scope),
                        Row::new(&span_key(partition, last / SPAN), Bytes::new(), now),
                    );
                }
                let key = [sortable(last), sortable(from)].concat();
                changes.put(
                    Table::Journal,
                    Part::Journal(scope, partition, last / SPAN),
                    &key,
                    row.encode_to_vec().into(),
                    now,
                );
            }
            let Some(end) = end else { continue };
            changes.put_row(
                Phase::After,
                Table::Admin,
                Part::JournalIndex(scope),
                Row::new(&head_key(partition), Bytes::new(), Stamp(end).next()),
            );
            self.ends.insert((scope, partition), end);
            let latest = self.recent.entry(partition).or_default().entry(scope.app()).or_default();
            *latest = (end.max(latest.0), now.time());
            changed.insert(partition);
        }
        for partition in changed {
            news::announce(changes, partition, self.recent.entry(partition).or_default());
        }
    }
}
