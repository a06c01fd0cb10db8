//! Reading all of a scope for a backup.

use bytes::Bytes;
use foldhash::HashSet;
use futures::future::BoxFuture;
use hookmill_model::{EventId, EventTime, RowKey, Scope};
use tokio::sync::mpsc::Sender;

use super::{Kind, SavedRows};
use crate::backend::{KeyRange, Limit, Row};
use crate::claims::{Beside, LONE_KEY, Note};
use crate::expiry::indexed_partitions;
use crate::part::{Bucket, Part, Series, sortable};
use crate::scan::Scan;
use crate::table::Table;
use crate::timeline::{TimelineScan, listed_bucket};
use crate::{Result, Store, StoreError, format_1};

const MESSAGE_BYTES: usize = 2 << 20;
const CLAIMS_PER_READ: usize = 2048;
/// Bounds the set of claim partitions already saved. Forgetting one only means that it may be saved twice.
const MAX_REMEMBERED_PARTITIONS: usize = 500_000;

/// Gathers rows of one kind into messages of bounded size.
struct Output<'a> {
    sender: &'a Sender<(Scope, SavedRows)>,
    scope: Scope,
    kind: Kind,
    rows: Vec<Row>,
    bytes: usize,
}

impl Output<'_> {
    async fn push(&mut self, row: Row) -> Result<()> {
        self.bytes += row.bytes() + size_of::<Row>();
        self.rows.push(row);
        if self.bytes < MESSAGE_BYTES { Ok(()) } else { self.flush().await }
    }

    async fn flush(&mut self) -> Result<()> {
        let rows = SavedRows { kind: self.kind.into(), rows: self.rows.drain(..).map(Into::into).collect() };
        if std::mem::take(&mut self.bytes) > 0 {
            self.sender
                .send((self.scope, rows))
                .await
                .map_err(|_| StoreError::Unavailable("the backup was broken off".into()))?;
        }
        Ok(())
    }

    async fn switch_to(&mut self, kind: Kind) -> Result<()> {
        self.flush().await.map(|()| self.kind = kind)
    }
}

impl Store {
    /// Sends a scope's rows to `sender`. They are not a consistent snapshot until the records that were handled
    /// meanwhile are applied on top.
    pub fn save<'a>(&'a self, scope: Scope, sender: &'a Sender<(Scope, SavedRows)>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let output = &mut Output { sender, scope, kind: Kind::Events, rows: Vec::new(), bytes: 0 };
            self.save_events(scope, output).await?;
            output.switch_to(Kind::Claims).await?;
            self.save_claims(scope, output).await?;
            for (kind, table) in [(Kind::Receipts, Table::Receipts), (Kind::Bodies, Table::Bodies)] {
                output.switch_to(kind).await?;
                self.save_by_receipt(scope, table, output).await?;
            }
            output.switch_to(Kind::Tallies).await?;
            self.save_tallies(scope, output).await?;
            output.flush().await
        })
    }

    async fn save_events(&self, scope: Scope, output: &mut Output<'_>) -> Result<()> {
        let times = *EventTime::RANGE.start()..*EventTime::RANGE.end();
        let mut scan = TimelineScan::new(self, scope, Series::Events, times, KeyRange::all(), false, 32);
        while let Some(mut rows) = scan.round().await? {
            self.note_format_1_claims(scope, &mut rows).await?;
            for row in rows {
                let row_key = RowKey::from_bytes(&row.key).ok_or(StoreError::Corrupt("an event's key"))?;
                let part = Part::Bucket(Bucket::of_row_key(scope, Series::Events, row_key, self.shards));
                let value = self.whole(Table::Events, part, row.clone()).await?;
                crate::events::check_event(row_key, &row, &value)?;
                output.push(Row { value, ..row }).await?;
            }
        }
        Ok(())
    }

    /// Gives the rows of format 1's located ids a note with their claim. Format 1 kept those claims separately, in a
    /// form that cannot hold a restore's negative offsets.
    async fn note_format_1_claims(&self, scope: Scope, rows: &mut [Row]) -> Result<()> {
        let noteless = rows.iter_mut().filter(|row| row.note.is_empty());
        let at_home = Vec::from_iter(
            noteless.filter_map(|row| Some((RowKey::from_bytes(&row.key).filter(RowKey::is_home)?, row))),
        );
        let ids = Vec::from_iter(at_home.iter().map(|(home, _)| EventId::from(home.to_string())));
        let claims = self.stored_claims(&Vec::from_iter(ids.iter().map(|id| (scope, id)))).await?;
        for ((row_key, row), stored) in at_home.into_iter().zip(claims) {
            // A row that was replaced since it was read will be written again.
            if let Some(stored) = stored {
                let beside = (!row.value.is_empty()).then_some(Beside { row_key, origin: None, checksum: None });
                (row.note, row.stamp) = (Note::encode(&stored.claim, beside), stored.stamp);
            }
        }
        Ok(())
    }

    /// Saves the rows of `claims`, found through the expiry index, since nothing else lists all their partitions.
    async fn save_claims(&self, scope: Scope, output: &mut Output<'_>) -> Result<()> {
        let mut index =
            TimelineScan::new(self, scope, Series::Expiry, 0..*EventTime::RANGE.end(), KeyRange::all(), false, 4);
        let mut saved = HashSet::default();
        while let Some(rows) = index.round().await? {
            let (mut lone, mut shared) = (Vec::new(), Vec::new());
            for row in rows {
                for (_, part) in
                    indexed_partitions(scope, &row)?.into_iter().filter(|(table, _)| *table == Table::Claims)
                {
                    match crate::part::lone_claim_key(&part) {
                        Some(identity) => lone.push((part, identity)),
                        None if saved.insert(part.clone()) => shared.push(part),
                        None => {}
                    }
                }
            }
            for lone in lone.chunks(CLAIMS_PER_READ) {
                let keys = lone.iter().map(|(part, _)| (part.clone(), Bytes::from_static(LONE_KEY))).collect();
                for ((_, identity), row) in lone.iter().zip(self.backend.get(Table::Claims, keys).await?) {
                    let Some(row) = row else { continue };
                    let value = format_1::lone_claim(&row).map_or(row.value, |claim| Note::encode(&claim, None));
                    output.push(Row::new(&identity.0, value, row.stamp)).await?;
                }
            }
            self.save_shared_claims(shared, output).await?;
            if saved.len() > MAX_REMEMBERED_PARTITIONS {
                saved.clear();
            }
        }
        Ok(())
    }

    async fn save_shared_claims(&self, parts: Vec<String>, output: &mut Output<'_>) -> Result<()> {
        const PARTITIONS_PER_READ: usize = 32;
        let limit = Limit::rows(2048);
        let mut unread = Vec::from_iter(parts.into_iter().map(|part| (part, KeyRange::all())));
        while !unread.is_empty() {
            let ranges = unread.split_off(unread.len().saturating_sub(PARTITIONS_PER_READ));
            for (rows, (part, range)) in
                self.backend.scan(Table::Claims, ranges.clone(), false, limit).await?.into_iter().zip(ranges)
            {
                unread.extend(
                    rows.last().filter(|_| limit.is_reached_by(&rows)).map(|last| (part, range.past(&last.key, false))),
                );
                for row in rows {
                    output.push(row).await?;
                }
            }
        }
        Ok(())
    }

    async fn save_by_receipt(&self, scope: Scope, table: Table, output: &mut Output<'_>) -> Result<()> {
        for (bucket_group, _) in self.bucket_groups(scope, Series::Receipts).await? {
            let mut scan = Scan::new(self, table, KeyRange::all(), false, 32);
            self.buckets_of(scope, Series::Receipts, bucket_group)
                .await?
                .into_iter()
                .for_each(|bucket| scan.push_step([Part::Bucket(bucket)]));
            while let Some(rows) = scan.round().await? {
                for row in rows {
                    let part = Part::Bucket(crate::packs::bucket_of_key(scope, &row.key, self.shards)?);
                    output.push(Row { value: self.whole(table, part, row.clone()).await?, ..row }).await?;
                }
            }
        }
        Ok(())
    }

    async fn save_tallies(&self, scope: Scope, output: &mut Output<'_>) -> Result<()> {
        let mut parts = vec![(Part::Totals(scope), Vec::new())];
        for (bucket_group, _) in self.bucket_groups(scope, Series::Hours).await? {
            let hours = self.buckets_of(scope, Series::Hours, bucket_group).await?;
            parts.extend(hours.into_iter().map(|hour| (Part::Bucket(hour), sortable(hour.number).to_vec())));
        }
        for (part, prefix) in parts {
            let mut scan = self.scan_partition(Table::Tallies, part, KeyRange::all());
            while let Some(rows) = scan.round().await? {
                for row in rows {
                    output.push(Row { key: [&prefix[..], &row.key].concat().into(), ..row }).await?;
                }
            }
        }
        Ok(())
    }

    async fn buckets_of(&self, scope: Scope, series: Series, bucket_group: Part) -> Result<Vec<Bucket>> {
        let listings = self.scan_partition(Table::Buckets, bucket_group, KeyRange::all()).all().await?;
        let mut buckets = Vec::from_iter(listings.iter().map(|listing| listed_bucket(scope, series, listing)));
        buckets.dedup();
        Ok(buckets)
    }
}
