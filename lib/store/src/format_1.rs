//! Reading and upgrading what format 1 stored.
//!
//! Its tables and keys are those of format 2, but its events have no note and are not in the expiry index. An insertion
//! had the write timestamp `10^15 − time of receipt`, so that the earliest won. Every other write had its time of
//! receipt.

use bytes::Bytes;
use foldhash::HashSet;
use hookmill_model::{Claim, EventTime, Millis, RowKey, Scope, Write};
use hookmill_proto::Change;

use crate::backend::{KeyRange, Row};

use crate::part::{Bucket, Part, Series, index_of};
use crate::stamp::Stamp;
use crate::table::Table;
use crate::timeline::TimelineScan;
use crate::{Result, Store};

const FIRST_COPY_BASE: i64 = 1_000_000_000_000_000;
/// Format 1 did not record where on the topic an insertion stood.
const UNKNOWN_POSITION: i64 = i64::MIN;
const UPGRADE_STEP_BYTES: usize = 8 << 20;

/// Converts the write timestamp of a row in the events table to the one that format 2 would give it.
pub fn upgraded_stamp(stamp: Stamp) -> Stamp {
    if stamp.0 <= FIRST_COPY_BASE { Stamp::at(FIRST_COPY_BASE - stamp.0) } else { stamp }
}

fn claim(change: Change, position: i64, row_key: Option<RowKey>, received_at: Millis) -> Claim {
    Claim::new(Write { change, is_amendment: false, position, row_key, receipt: None, received_at })
}

/// Decodes a format 1 row of `claims`, or returns None for one of format 2, which never starts with the same byte.
///
/// The value is an 8-byte order, then the row key if there is one. The order is the offset of a replacement or
/// deletion, and negative for an insertion.
pub fn lone_claim(row: &Row) -> Option<Claim> {
    let (order, row_key) = row.value.split_first_chunk().filter(|(order, _)| matches!(order[0], 0 | 0x80))?;
    let (order, row_key) = (i64::from_be_bytes(*order), RowKey::from_bytes(row_key));
    Some(match row_key {
        _ if order < 0 => claim(Change::Insert, UNKNOWN_POSITION, row_key, order - i64::MIN),
        Some(_) => claim(Change::Replace, order, row_key, row.stamp.time()),
        None => claim(Change::Delete, order, None, row.stamp.time()),
    })
}

/// Encodes a claim as `lone_claim` reads it, for use while workers of format 1 may be running.
pub fn encode_lone_claim(Claim { winner, .. }: &Claim) -> Bytes {
    let order = if winner.change == Change::Insert { i64::MIN + winner.received_at.max(0) } else { winner.position };
    [&order.to_be_bytes()[..], winner.row_key.as_ref().map_or(&[][..], |row_key| row_key.as_bytes())].concat().into()
}

/// Derives a located id's claim from the events row at its home and from `apart`, its row in `claims` if it has one.
pub fn home_claim(home: RowKey, row: &Row, apart: Option<&Row>) -> (Claim, Stamp) {
    let stamp = upgraded_stamp(row.stamp);
    match apart.and_then(|apart| Some((lone_claim(apart)?, apart.stamp))) {
        Some((claim, claimed)) => (claim, claimed.max(stamp)),
        None if row.value.is_empty() => (claim(Change::Delete, UNKNOWN_POSITION, None, stamp.time()), stamp),
        None => (claim(Change::Insert, UNKNOWN_POSITION, Some(home), stamp.time()), stamp),
    }
}

/// Fills in a format 1 claim's unknown offset if `write` is the insertion that made the claim, so that reading that
/// record again is not mistaken for a sender's retry.
pub fn recognising(claim: Claim, write: Write) -> Claim {
    let is_same = claim.winner == Write { position: UNKNOWN_POSITION, receipt: None, ..write };
    if is_same { Claim::new(write) } else { claim }
}

impl Store {
    /// Gives a scope's events the write timestamps of format 2, and enters them in the expiry index. `report` is called
    /// with the number of rows in each finished page. It is safe to interrupt, to repeat, and to run alongside the
    /// sinks, whose writes have higher timestamps.
    pub async fn upgrade_events(&self, scope: Scope, mut report: impl FnMut(u64)) -> Result<()> {
        let times = *EventTime::RANGE.start()..*EventTime::RANGE.end();
        let mut rows = TimelineScan::new(self, scope, Series::Events, times, KeyRange::all(), false, usize::MAX);
        // With `now` at 0, each row expires by its own time of receipt, however long ago that was.
        let undated = || crate::changes::Changes { now: Stamp::default(), ..self.changes() };
        while let Some(page) = rows.round().await? {
            let (mut changes, mut bytes, count) = (undated(), 0, page.len());
            let mut expiring = HashSet::default();
            for row in page.into_iter().filter(|row| row.note.is_empty()) {
                let Some(row_key) = RowKey::from_bytes(&row.key) else { continue };
                let bucket = Part::Bucket(Bucket::of_row_key(scope, Series::Events, row_key, self.shards));
                let stamp = upgraded_stamp(row.stamp);
                let period = changes.expiry_of(stamp);
                expiring.extend([(Table::Chunks, bucket, period), (Table::Entities, index_of(scope, row_key), period)]);
                // Only an insertion that is stored at its home is certain to have no row in `claims`.
                if !row_key.is_home() || stamp == row.stamp {
                    expiring.insert((Table::Claims, Part::Claim(scope, row_key.claim_key()), period));
                }
                let value = self.whole(Table::Events, bucket, row).await?;
                bytes += value.len();
                changes.put_event_row(crate::backend::Phase::After, scope, Row::new(row_key.as_bytes(), value, stamp));
                if bytes > UPGRADE_STEP_BYTES {
                    changes.also_expiring.extend(expiring.drain());
                    self.apply(std::mem::replace(&mut changes, undated())).await?;
                    bytes = 0;
                }
            }
            changes.also_expiring.extend(expiring);
            self.apply(changes).await?;
            report(count as u64);
        }
        Ok(())
    }
}
