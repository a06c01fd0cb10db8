//! The offsets up to which the store has been filled. They reveal a store that is older than the sinks' commits.

use foldhash::HashMap;

use crate::backend::KeyRange;
use crate::changes::Changes;
use crate::part::Part;
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Result, Store, StoreError};

const PART: Part = Part::Named("progress");

/// The sink's position in a partition. It includes the number of rewinds, so that its write timestamp keeps rising.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub rewinds: u32,
    pub next_offset: i64,
}

impl Progress {
    /// What each rewind adds to the write timestamp. It is more offsets than any rewind goes back.
    const OFFSETS_PER_REWIND: i64 = 1 << 36;

    /// A write timestamp that rises with progress, so that a frozen worker cannot overwrite its successor's rows.
    pub(crate) fn stamp(self) -> Stamp {
        Stamp(i64::from(self.rewinds) * Self::OFFSETS_PER_REWIND + self.next_offset).next()
    }
}

impl Changes {
    pub fn put_progress(&mut self, partition: &str, progress: Progress) {
        self.put(Table::Catalog, PART, partition.as_bytes(), progress.next_offset.to_string().into(), progress.stamp());
    }
}

impl Store {
    /// The next offset of each partition, by its name.
    pub async fn progress(&self) -> Result<HashMap<String, i64>> {
        let rows = self.scan_partition(Table::Catalog, PART, KeyRange::all()).all().await?;
        let entries = rows.iter().map(|row| {
            Some((str::from_utf8(&row.key).ok()?.to_owned(), str::from_utf8(&row.value).ok()?.parse().ok()?))
        });
        entries.collect::<Option<_>>().ok_or(StoreError::Corrupt("a row about its progress"))
    }

    /// Records a partition's progress directly, so that the pipeline can resume after a loss of data was accepted.
    pub async fn set_progress(&self, partition: &str, progress: Progress) -> Result<()> {
        let mut changes = self.changes();
        changes.put_progress(partition, progress);
        self.apply(changes).await
    }
}
