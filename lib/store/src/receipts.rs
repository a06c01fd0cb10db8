//! What became of each delivery, and the bodies of those that died.

use std::ops::Range;

use bytes::Bytes;
use hookmill_model::{DeliveryStatus, EventTime, History, Millis, Receipt, Scope};
use hookmill_proto::Delivery;
use prost::Message;

use crate::backend::{KeyRange, Row};
use crate::changes::Changes;
use crate::part::{Bucket, Part, Series};
use crate::stamp::Stamp;
use crate::table::Table;
use crate::timeline::TimelineScan;
use crate::{Result, Store, StoreError, decode};

/// The tag before the checksum that ends a body's row. It is protobuf field 536,870,911, which decoders of a `Delivery`
/// skip as unknown.
const BODY_CHECKSUM_TAG: [u8; 5] = [0xfd, 0xff, 0xff, 0xff, 0x0f];

impl Changes {
    pub fn put_history(&mut self, scope: Scope, receipt: Receipt, history: &History, stamp: Stamp) {
        self.put_by_receipt(Table::Receipts, scope, receipt, history.encode_to_vec().into(), stamp);
    }

    /// Overwrites a body with an empty row, whose write timestamp beats the body's if its record is read again.
    pub fn blank_body(&mut self, scope: Scope, receipt: Receipt) {
        let stamp = self.now.max(Stamp::at(receipt.received_at())).next();
        let part = Part::Bucket(Bucket::of_receipt(scope, Series::Receipts, receipt, self.shards));
        self.put_by_receipt(Table::Bodies, scope, receipt, Bytes::new(), stamp);
        self.remove_chunks(Table::Bodies, part, receipt.as_bytes(), stamp);
    }

    pub fn put_by_receipt(&mut self, table: Table, scope: Scope, receipt: Receipt, value: Bytes, stamp: Stamp) {
        let bucket = Bucket::of_receipt(scope, Series::Receipts, receipt, self.shards);
        self.put(table, Part::Bucket(bucket), receipt.as_bytes(), value, stamp);
        self.list(bucket, receipt.received_at(), self.now);
    }
}

/// A dead delivery's row. `Store::body` gives its content, which may need more reads.
#[derive(Clone, Debug)]
pub struct BodyRow(pub(crate) Part, pub(crate) Row);

pub struct BodyScan {
    rows: TimelineScan,
    scope: Scope,
    series: Series,
    shards: u16,
}

impl BodyScan {
    pub(crate) fn new(store: &Store, scope: Scope, series: Series, times: Range<Millis>, keys: KeyRange) -> Self {
        let rows = TimelineScan::new(store, scope, series, times, keys, true, 16).in_table(Table::Bodies);
        Self { rows, scope, series, shards: store.shards }
    }

    /// Returns the next page of rows, newest first, which may be empty, or None at the end.
    pub async fn round(&mut self) -> Result<Option<Vec<(Receipt, BodyRow)>>> {
        let rows = self.rows.round().await?;
        let body = |row: Row| {
            let receipt = Receipt::from_bytes(&row.key).filter(|_| !row.value.is_empty())?;
            Some((
                receipt,
                BodyRow(Part::Bucket(Bucket::of_receipt(self.scope, self.series, receipt, self.shards)), row),
            ))
        };
        Ok(rows.map(|rows| rows.into_iter().filter_map(body).collect()))
    }
}

impl Store {
    /// Stores the bodies of dead letters. A body with a later `replayed_at` replaces the stored one, as after an
    /// erasure. `least_stamp` is the lowest write timestamp to use during a rewind.
    pub(crate) async fn put_bodies(
        &self,
        changes: &mut Changes,
        mut bodies: Vec<(Scope, Receipt, Delivery)>,
        least_stamp: Option<Stamp>,
    ) -> Result<()> {
        bodies.sort_by_key(|(_, receipt, delivery)| (*receipt, -delivery.replayed_at));
        bodies.dedup_by_key(|(_, receipt, _)| *receipt);
        // These cases read the stored row first, since write timestamps alone would let a discarded body's chunks back
        // in, or the whole body once a rewind has raised its timestamp.
        let needs_look = |delivery: &Delivery| {
            least_stamp.is_some() || delivery.replayed_at > 0 || delivery.body.len() > crate::large::CHUNK_BYTES / 2
        };
        let looked_at =
            bodies.iter().filter(|(.., delivery)| needs_look(delivery)).map(|(scope, receipt, _)| (*scope, *receipt));
        let mut looks = self.by_receipt(Table::Bodies, &Vec::from_iter(looked_at)).await?.into_iter();
        for (scope, receipt, delivery) in bodies {
            let own_stamp = Stamp::at(receipt.received_at().max(delivery.replayed_at));
            let mut stamp = own_stamp.max(least_stamp.unwrap_or_default());
            if let Some((part, row)) = needs_look(&delivery).then(|| looks.next()).flatten().flatten() {
                let is_superseded = row.stamp > own_stamp
                    && (row.value.is_empty()
                        || self
                            .body(BodyRow(part, row.clone()))
                            .await
                            .is_ok_and(|stored| stored.replayed_at > delivery.replayed_at));
                if is_superseded {
                    continue;
                } else if delivery.replayed_at > 0 {
                    stamp = stamp.max(row.stamp.next());
                    changes.remove_chunks(Table::Bodies, part, receipt.as_bytes(), stamp.previous());
                }
            }
            let mut value = delivery.encode_to_vec();
            value.extend([&BODY_CHECKSUM_TAG[..], &crc32fast::hash(&value).to_le_bytes()].concat());
            let is_erased = delivery.is_erasure && delivery.body.is_empty();
            changes.put_by_receipt(
                Table::Bodies,
                scope,
                receipt,
                if is_erased { Bytes::new() } else { value.into() },
                stamp,
            );
        }
        Ok(())
    }

    /// Scans the stored bodies of the deliveries that have had a dead letter, newest first.
    pub fn scan_bodies(&self, scope: Scope) -> BodyScan {
        BodyScan::new(self, scope, Series::Receipts, 0..*EventTime::RANGE.end(), KeyRange::all())
    }

    async fn by_receipt(&self, table: Table, receipts: &[(Scope, Receipt)]) -> Result<Vec<Option<(Part, Row)>>> {
        let part = |(scope, receipt): &(Scope, Receipt)| {
            Part::Bucket(Bucket::of_receipt(*scope, Series::Receipts, *receipt, self.shards))
        };
        let rows = self.rows(table, receipts.iter().map(|key| (part(key), &key.1.as_bytes()[..]))).await?;
        Ok(rows.into_iter().zip(receipts).map(|(row, key)| Some((part(key), row?))).collect())
    }

    pub(crate) async fn history_in(&self, part: Part, row: Row) -> Result<History> {
        decode("a receipt", self.whole(Table::Receipts, part, row).await?)
    }

    /// Returns each delivery's history, which is empty if the delivery has no outcome yet.
    pub async fn histories(&self, receipts: &[(Scope, Receipt)]) -> Result<Vec<History>> {
        Ok(self.stamped_histories(receipts).await?.into_iter().map(|(history, _)| history).collect())
    }

    pub async fn delivery_statuses(&self, receipts: &[(Scope, Receipt)]) -> Result<Vec<DeliveryStatus>> {
        Ok(self.histories(receipts).await?.iter().map(History::delivery_status).collect())
    }

    /// Returns each history with its write timestamp, which rises with each outcome.
    pub(crate) async fn stamped_histories(&self, receipts: &[(Scope, Receipt)]) -> Result<Vec<(History, Stamp)>> {
        let rows = self.by_receipt(Table::Receipts, receipts).await?;
        // A receipt's own row takes precedence over a pack: it has the packed outcome too, or one that opened letters.
        let rowless = receipts.iter().zip(&rows).filter(|(_, row)| row.is_none()).map(|(key, _)| *key);
        let packed = self.packed_outcomes(rowless.collect()).await?;
        let mut histories = Vec::with_capacity(receipts.len());
        for (key, found) in receipts.iter().zip(rows) {
            histories.push(match found {
                Some((part, row)) => {
                    let stamp = row.stamp;
                    (self.history_in(part, row).await?, stamp)
                }
                None => {
                    let outcomes = Vec::from_iter(packed.get(key).cloned());
                    let stamp = Stamp(outcomes.len() as i64);
                    (History { outcomes }, stamp)
                }
            });
        }
        Ok(histories)
    }

    pub async fn body_rows(&self, receipts: &[(Scope, Receipt)]) -> Result<Vec<Option<BodyRow>>> {
        let rows = self.by_receipt(Table::Bodies, receipts).await?;
        Ok(rows
            .into_iter()
            .map(|found| found.filter(|(_, row)| !row.value.is_empty()).map(|(part, row)| BodyRow(part, row)))
            .collect())
    }

    pub async fn body(&self, BodyRow(part, row): BodyRow) -> Result<Delivery> {
        const WHAT: &str = "a dead letter's body";
        let value = self.whole(Table::Bodies, part, row).await?;
        if let Some((before, checksum)) = value.split_last_chunk()
            && let Some(delivery) = before.strip_suffix(&BODY_CHECKSUM_TAG)
            && crc32fast::hash(delivery).to_le_bytes() != *checksum
        {
            return Err(StoreError::Corrupt(WHAT));
        }
        decode(WHAT, value)
    }
}
