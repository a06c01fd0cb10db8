//! Open dead letters, by group and time.

use std::ops::Range;

use bytes::Bytes;
use hookmill_model::{GroupId, Letter, LetterId, Millis, Receipt, Scope};
use prost::Message;

use crate::backend::KeyRange;
use crate::changes::Changes;
use crate::part::{Bucket, Part, Series};
use crate::stamp::Stamp;
use crate::table::Table;
use crate::timeline::TimelineScan;
use crate::{Result, Store, StoreError, decode};

impl Changes {
    /// Writes a letter, or closes it if `letter` is None. Closing leaves an empty row, which a late duplicate of an
    /// earlier outcome cannot overwrite.
    pub fn set_letter(&mut self, scope: Scope, group: GroupId, id: LetterId, letter: Option<&Letter>, stamp: Stamp) {
        let bucket = Bucket::of_receipt(scope, Series::Letters(group), id.receipt, self.shards);
        let value = letter.map_or_else(Bytes::new, |letter| letter.encode_to_vec().into());
        self.put(Table::Letters, Part::Bucket(bucket), &id.to_bytes(), value, stamp);
        self.list(bucket, id.receipt.received_at(), self.now);
    }
}

pub struct LetterScan(TimelineScan);

impl LetterScan {
    /// Returns the next page of open letters, newest first, which may be empty, or None at the end.
    pub async fn round(&mut self) -> Result<Option<Vec<(LetterId, Letter)>>> {
        let Some(rows) = self.0.round().await? else { return Ok(None) };
        // Closed letters are skipped cheaply, so pages may grow while they hold nothing else.
        self.0.keep_pages_short(rows.iter().any(|row| !row.value.is_empty()));
        let open = rows.into_iter().filter(|row| !row.value.is_empty()).map(|row| {
            let id = LetterId::from_bytes(&row.key).ok_or(StoreError::Corrupt("a dead letter's key"))?;
            Ok((id, decode("a dead letter", row.value)?))
        });
        open.collect::<Result<_>>().map(Some)
    }
}

impl Store {
    /// Whether each letter has its row in its group.
    pub async fn are_listed(&self, letters: &[(Scope, GroupId, LetterId)]) -> Result<Vec<bool>> {
        let part = |scope, group, id: LetterId| {
            Part::Bucket(Bucket::of_receipt(scope, Series::Letters(group), id.receipt, self.shards))
        };
        let keys: Vec<_> =
            letters.iter().map(|(scope, group, id)| (part(*scope, *group, *id), id.to_bytes())).collect();
        Ok(self
            .rows(Table::Letters, keys.iter().map(|(part, key)| (*part, &key[..])))
            .await?
            .iter()
            .map(Option::is_some)
            .collect())
    }

    /// A group's letters that were received within `times`, and that sort before `before`.
    pub fn scan_letters(
        &self,
        scope: Scope,
        group: GroupId,
        mut times: Range<Millis>,
        before: Option<LetterId>,
        wanted: usize,
    ) -> LetterScan {
        let mut keys =
            KeyRange::new(Receipt::first_at(times.start).as_bytes(), Receipt::first_at(times.end).as_bytes());
        if let Some(before) = before {
            keys = keys.past(&before.to_bytes(), true);
            times.end = times.end.min(before.receipt.received_at());
        }
        LetterScan(TimelineScan::new(self, scope, Series::Letters(group), times, keys, true, wanted))
    }
}
