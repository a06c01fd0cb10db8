//! Packing rows into few CQL requests. A row in a batch costs the server a third of one sent alone.

use std::hash::Hash;

use foldhash::HashMap;

use super::{Change, PartitionChanges};

/// This is far below the largest write that ScyllaDB or Cassandra accepts.
const MAX_BATCH_BYTES: usize = 512 * 1024;
const MAX_BATCH_ROWS: usize = 500;

/// Cassandra logs every batch over several partitions that has more than 5 KiB.
const MAX_MIXED_BYTES: usize = 4600;

/// What a server counts for a row beside its key and value.
const ROW_OVERHEAD_BYTES: usize = 48;

pub type Batch<'a> = Vec<(&'a PartitionChanges, &'a Change)>;

/// Batches to send one after another, since concurrent writes to one partition make Cassandra retry its merges.
pub type Lane<'a> = Vec<Batch<'a>>;

fn size(change: &Change) -> usize {
    ROW_OVERHEAD_BYTES
        + match change {
            Change::Put(row) => row.bytes(),
            Change::Remove(key, _) => key.len(),
            Change::RemoveRange(range, _) => range.from.len() + range.until.len(),
            Change::RemoveAll(_) => 0,
        }
}

/// Groups changes into lanes. A partition with much to write gets its own. The others share a batch with partitions of
/// the same `owner`, so that a request still goes straight to the server that holds all of its rows.
pub fn pack<'a, Owner: Hash + Eq>(
    partitions: &'a [PartitionChanges],
    mut owner: impl FnMut(&PartitionChanges) -> Owner,
) -> Vec<Lane<'a>> {
    let mut lanes = Vec::new();
    let mut mixed: HashMap<Owner, (Batch<'a>, usize)> = HashMap::default();
    for partition in partitions {
        let rows = partition.changes.iter().map(|change| (partition, change));
        let bytes: usize = partition.changes.iter().map(size).sum();
        if bytes > MAX_MIXED_BYTES / 2 {
            let (mut lane, mut batch, mut batch_bytes) = (Vec::new(), Vec::new(), 0);
            for row in rows {
                if !batch.is_empty() && (batch_bytes + size(row.1) > MAX_BATCH_BYTES || batch.len() == MAX_BATCH_ROWS) {
                    lane.push(std::mem::take(&mut batch));
                    batch_bytes = 0;
                }
                batch_bytes += size(row.1);
                batch.push(row);
            }
            lane.push(batch);
            lanes.push(lane);
        } else {
            let (batch, batch_bytes) = mixed.entry(owner(partition)).or_default();
            if *batch_bytes + bytes > MAX_MIXED_BYTES {
                lanes.push(vec![std::mem::take(batch)]);
                *batch_bytes = 0;
            }
            batch.extend(rows);
            *batch_bytes += bytes;
        }
    }
    lanes.extend(mixed.into_values().map(|(batch, _)| vec![batch]));
    lanes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{Phase, Row};
    use crate::stamp::Stamp;
    use crate::table::Table;

    fn partition(name: usize, rows: usize, value_bytes: usize) -> PartitionChanges {
        let row = Row::new(b"k", vec![0; value_bytes].into(), Stamp(1));
        PartitionChanges {
            phase: Phase::Main,
            table: Table::Events,
            part: name.to_string(),
            changes: vec![Change::Put(row); rows],
        }
    }

    #[test]
    fn every_row_is_sent_once_within_the_servers_limits() {
        let partitions: Vec<_> = (0..300).map(|name| partition(name, 1 + name % 7 * name, name % 5 * 700)).collect();
        let batches = pack(&partitions, |partition| partition.part.len()).concat();
        assert_eq!(batches.concat().len(), partitions.iter().map(|partition| partition.changes.len()).sum::<usize>());
        for batch in batches {
            let bytes: usize = batch.iter().map(|(_, change)| size(change)).sum();
            let parts = batch.chunk_by(|a, b| a.0.part == b.0.part).count();
            assert!(bytes <= if parts == 1 { MAX_BATCH_BYTES } else { MAX_MIXED_BYTES });
            assert!(batch.iter().all(|(partition, _)| partition.part.len() == batch[0].0.part.len()));
        }
    }
}
