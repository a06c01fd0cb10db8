//! Loading a backup's rows into a store, which may have another number of partitions.
//!
//! Every offset is shifted below 0, so that all restored data comes before every record on the new topics.

use foldhash::{HashMap, HashSet};
use hookmill_model::{History, Identity, LetterId, Period, Receipt, RowKey, Scope, Source, Subject, Tally};
use prost::Message;

use super::{Kind, SavedRows};
use crate::backend::{Phase, Row};
use crate::changes::Changes;
use crate::claims::{LONE_KEY, Note};
use crate::part::{Bucket, Part, Series, from_sortable};
use crate::stamp::Stamp;
use crate::table::Table;
use crate::tallies::{TallyKey, part_of, tally_in};
use crate::{Result, Store, StoreError, decode, packs};

const BAD_KEY: StoreError = StoreError::Corrupt("a key from the backup");
const RESTORING_KEY: &str = "restoring";
/// The write timestamp of restored tallies. It is below that of any batch, which is derived from the batch's offset.
const SAVED_TALLY_STAMP: Stamp = Stamp(i64::MIN / 2);

pub struct Restorer {
    pub store: Store,
    /// The amount that is subtracted from every offset.
    pub shift: i64,
    /// The ids that were replaced or deleted while the backup was made. Their saved events are skipped unless they are
    /// at their home: the last write is applied again, but it clears only the row key that it vacated, not earlier
    /// ones.
    pub rewritten: HashSet<(Scope, Identity)>,
}

impl Restorer {
    /// Writes saved rows to the store. It is safe to repeat.
    pub async fn load(&self, scope: Scope, saved: SavedRows) -> Result<()> {
        let (kind, mut changes) = (saved.kind(), self.store.changes());
        if matches!(kind, Kind::Events | Kind::Claims) {
            // With `now` at 0, each row expires by its own time of receipt, however long ago that was.
            changes.now = Stamp::default();
        }
        for row in saved.rows.into_iter().map(Row::from) {
            match kind {
                Kind::Events => self.add_event(&mut changes, scope, row),
                Kind::Claims => self.add_claim(&mut changes, scope, row),
                Kind::Receipts => self.add_receipt(&mut changes, scope, row),
                Kind::Bodies => {
                    changes.put_by_receipt(
                        Table::Bodies,
                        scope,
                        Receipt::from_bytes(&row.key).ok_or(BAD_KEY)?,
                        row.value,
                        row.stamp,
                    );
                    Ok(())
                }
                Kind::Tallies => self.add_tally(&mut changes, scope, row),
            }?;
        }
        self.store.apply(changes).await
    }

    fn shifted_note(&self, note: bytes::Bytes) -> Result<bytes::Bytes> {
        if note.is_empty() {
            Ok(note)
        } else {
            Ok(decode::<Note>("a claim", note)?.shifted(self.shift).encode_to_vec().into())
        }
    }

    fn add_event(&self, changes: &mut Changes, scope: Scope, row: Row) -> Result<()> {
        let row_key = RowKey::from_bytes(&row.key).ok_or(BAD_KEY)?;
        if row_key.is_home() || !self.rewritten.contains(&(scope, row_key.identity())) {
            changes.put_event_row(Phase::Main, scope, Row { note: self.shifted_note(row.note)?, ..row });
        }
        Ok(())
    }

    fn add_claim(&self, changes: &mut Changes, scope: Scope, row: Row) -> Result<()> {
        let (part, key) = match RowKey::from_bytes(&row.key) {
            Some(home) => (Part::Bucket(Bucket::of_row_key(scope, Series::Claims, home, changes.shards)), &*row.key),
            None => (Part::Claim(scope, Identity((*row.key).try_into().map_err(|_| BAD_KEY)?)), LONE_KEY),
        };
        changes.put(Table::Claims, part, key, self.shifted_note(row.value.clone())?, row.stamp);
        Ok(())
    }

    fn add_receipt(&self, changes: &mut Changes, scope: Scope, row: Row) -> Result<()> {
        if row.key.first() == Some(&packs::PREFIX) {
            for (receipt, mut outcome) in packs::unpack(row.value)? {
                outcome.offset -= self.shift;
                changes.pack_outcome(scope, receipt, &outcome);
            }
            return Ok(());
        }
        let receipt = Receipt::from_bytes(&row.key).ok_or(BAD_KEY)?;
        let mut history: History = decode("a receipt", row.value)?;
        history.outcomes.iter_mut().for_each(|outcome| outcome.offset -= self.shift);
        changes.put_history(scope, receipt, &history, row.stamp);
        let delivery_status = history.delivery_status();
        for (item, (group, letter)) in
            delivery_status.dead.keys().filter_map(|item| Some((*item, delivery_status.letter(*item)?)))
        {
            changes.set_letter(scope, group.id(scope.app()), LetterId { receipt, item }, Some(&letter), row.stamp);
        }
        Ok(())
    }

    fn add_tally(&self, changes: &mut Changes, scope: Scope, mut row: Row) -> Result<()> {
        let hour = row.key.split_to(row.key.len().saturating_sub(size_of::<TallyKey>()));
        let period = if hour.is_empty() { Period::AllTime } else { Period::Hour(from_sortable(&hour)) };
        let (key, tally) = tally_in(row)?;
        changes.put_tally(part_of(scope, period), key, &tally.shifted(self.shift), SAVED_TALLY_STAMP);
        Ok(())
    }

    /// Moves each count of open letters to the partition in which those letters will now be closed.
    pub async fn finish(&self, scope: Scope, partitions: u16) -> Result<()> {
        let mut tallies: HashMap<TallyKey, Tally> = HashMap::default();
        for (group, source, tally) in self.store.letter_tallies(scope).await? {
            let (subject, Source::Deliveries(partition)) = (Subject::Letters(group), source) else { continue };
            let empty = || Tally::before_offset_0(subject.clone());
            tallies.entry(TallyKey::new(&subject, source)).or_insert_with(empty);
            tallies
                .entry(TallyKey::new(&subject, Source::Deliveries(partition % partitions)))
                .or_insert_with(empty)
                .add(&tally);
        }
        let mut changes = self.store.changes();
        tallies.iter().for_each(|(key, tally)| changes.put_tally(Part::Totals(scope), *key, tally, Stamp::default()));
        self.store.apply(changes).await
    }
}

impl Store {
    /// The id of the backup whose restore was begun here, if any was.
    pub async fn restored_backup(&self) -> Result<Option<u64>> {
        self.meta(RESTORING_KEY).await
    }

    pub async fn set_restored_backup(&self, id: u64) -> Result<()> {
        self.replace_meta(RESTORING_KEY, &id).await
    }
}
