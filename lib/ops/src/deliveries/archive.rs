//! Reading bodies from the deliveries topic. What was discarded or erased is hidden here, since a topic cannot drop it.

use std::collections::{BTreeMap, BTreeSet};

use hookmill_catalog::{Erasure, Snapshot};
use hookmill_connectors::{Needle, Redacted, redact};
use hookmill_model::Millis;
use hookmill_proto::{Delivery, Record};
use hookmill_queue::{Position, Reader, Topic};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::KnownDelivery;
use crate::{Ops, Result};

/// Skipping up to this many unwanted records is cheaper than opening a new reader after them.
const MAX_GAP: i64 = 2000;
const STEP_BYTES: usize = 4 << 20;
const SAMPLED_RECORDS: i64 = 200;

/// The result of looking up a delivery's body. `Withheld` means that it was discarded or erased.
pub enum Body {
    /// The delivery, and the sorted positions of the items that were redacted from it.
    Kept(Box<Delivery>, Vec<u32>),
    Withheld,
    OlderThanArchive,
}

impl Body {
    pub fn holds(&self, needle: &Needle) -> bool {
        matches!(self, Self::Kept(delivery, _) if needle.is_in(delivery, 0, &[None])[0])
    }

    fn of(delivery: Delivery, known: &KnownDelivery, snapshot: &Snapshot) -> Self {
        let (delivery_status, app) = (&known.delivery_status, known.receipt.app());
        let erasures = Vec::from_iter(
            snapshot
                .erasures
                .values()
                .filter(|erasure| erasure.app == app && erasure.came_after(known.receipt, known.offset)),
        );
        if erasures.is_empty() && delivery_status.discarded.is_empty() && delivery_status.erased.is_empty() {
            return Self::Kept(delivery.into(), Vec::new());
        }
        let is_erased = |text: &str| {
            let hash = Erasure::hash(app, text);
            erasures.iter().any(|erasure| erasure.has_hash(hash))
        };
        let unwanted =
            BTreeSet::from_iter(delivery_status.discarded.keys().flatten().chain(&delivery_status.erased).copied());
        match redact(&delivery, delivery_status.item_count, &Vec::from_iter(unwanted), &is_erased) {
            _ if delivery_status.discarded.contains_key(&None) => Self::Withheld,
            Redacted::Nothing => Self::Kept(delivery.into(), Vec::new()),
            Redacted::Items(rest, items) => Self::Kept(rest, items),
            Redacted::Everything => Self::Withheld,
        }
    }
}

/// Reads the bodies of some deliveries, a few at a time and in no particular order.
pub struct Bodies {
    ops: Ops,
    /// The deliveries still to read, by partition and then by offset.
    wanted: Vec<BTreeMap<i64, KnownDelivery>>,
    /// The deliveries that the topic no longer holds. Those with dead letters still have a body in the store.
    older: Vec<KnownDelivery>,
    /// The current reader, and the offset at which it stops in each partition.
    reader: Option<(Reader, Vec<i64>)>,
}

impl Bodies {
    pub async fn next(&mut self) -> Result<Option<Vec<(KnownDelivery, Body)>>> {
        let (mut found, mut bytes, snapshot) = (Vec::new(), 0, self.ops.snapshot());
        while bytes < STEP_BYTES && self.wanted.iter().any(|wanted| !wanted.is_empty()) {
            let (mut reader, until) = match self.reader.take() {
                Some(reader) => reader,
                None => self.read_next_spans().await?,
            };
            let Some(runs) = reader.next_batch().await? else {
                for (wanted, until) in self.wanted.iter_mut().zip(until) {
                    self.older.extend(wanted.extract_if(..until, |_, _| true).map(|(_, known)| known));
                }
                continue;
            };
            for run in runs {
                for record in run.records {
                    let Some(known) = self.wanted[usize::from(run.partition)].remove(&record.offset) else { continue };
                    bytes += record.payload.len();
                    // The payload is copied, since a slice would keep its whole batch in memory.
                    match Delivery::read(record.payload.to_vec().into())
                        .ok()
                        .filter(|delivery| delivery.receipt == known.receipt.as_bytes()[..])
                    {
                        Some(delivery) => found.push((Body::of(delivery, &known, &snapshot), known)),
                        None => self.older.push(known),
                    }
                }
            }
            self.reader = Some((reader, until));
        }
        while bytes < STEP_BYTES
            && let Some(known) = self.older.pop()
        {
            let rows = if known.delivery_status.dead.is_empty() {
                Vec::new()
            } else {
                self.ops.store.body_rows(&[(known.scope, known.receipt)]).await?
            };
            let body = match rows.into_iter().flatten().next() {
                Some(row) => {
                    let delivery = self.ops.store.body(row).await?;
                    bytes += delivery.body.len();
                    Body::of(delivery, &known, &snapshot)
                }
                None => Body::OlderThanArchive,
            };
            found.push((body, known));
        }
        found.sort_by_key(|(_, known)| known.receipt);
        Ok((!found.is_empty()).then(|| found.into_iter().map(|(body, known)| (known, body)).collect()))
    }

    async fn read_next_spans(&mut self) -> Result<(Reader, Vec<i64>)> {
        let span = |wanted: &BTreeMap<i64, _>| {
            let first = wanted.keys().next().copied().unwrap_or(0);
            let ends = wanted
                .keys()
                .scan(first, |end, offset| (offset - std::mem::replace(end, *offset) <= MAX_GAP).then_some(offset + 1));
            (first, ends.last().unwrap_or(0))
        };
        let (from, until): (Vec<_>, Vec<_>) = self.wanted.iter().map(span).unzip();
        Ok((self.ops.queue.read(Topic::Deliveries, &from, &until).await?, until))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ArchiveSize {
    /// Deliveries, and the replays and discards among them.
    pub records: u64,
    /// Before compression and replication, reckoned from the latest records.
    pub bytes: u64,
}

impl Ops {
    pub async fn bodies(&self, deliveries: Vec<KnownDelivery>) -> Result<Bodies> {
        let offsets = |position| self.queue.offsets(&[Topic::Deliveries], position);
        let (starts, ends) = tokio::try_join!(offsets(Position::Start), offsets(Position::End))?;
        let mut bodies =
            Bodies { ops: self.clone(), wanted: vec![BTreeMap::new(); starts.len()], older: Vec::new(), reader: None };
        for known in deliveries {
            match usize::from(known.receipt.partition()) {
                at if at < starts.len() && (starts[at]..ends[at]).contains(&known.offset) => {
                    bodies.wanted[at].extend([(known.offset, known)])
                }
                _ => bodies.older.push(known),
            }
        }
        Ok(bodies)
    }

    /// Returns the time from which the archive is complete, or None if nothing has been trimmed from it.
    pub async fn archive_since(&self) -> Result<Option<Millis>> {
        Ok(self.chore_report().await?.archive_since)
    }

    pub async fn archive_size(&self) -> Result<ArchiveSize> {
        let offsets = |position| self.queue.offsets(&[Topic::Deliveries], position);
        let (starts, ends) = tokio::try_join!(offsets(Position::Start), offsets(Position::End))?;
        let records = crate::fresh::backlog(&ends, &starts);
        let fullest = (0..ends.len()).max_by_key(|at| ends[*at] - starts[*at]).unwrap_or(0);
        let mut latest = self
            .queue
            .read_partition(Topic::Deliveries, fullest as u16, ends[fullest] - SAMPLED_RECORDS..ends[fullest])
            .await?;
        let sample = Vec::from_iter(
            latest
                .next_batch()
                .await?
                .into_iter()
                .flatten()
                .flat_map(|run| run.records)
                .map(|record| record.payload.len() as u64),
        );
        Ok(ArchiveSize { records, bytes: records * sample.iter().sum::<u64>() / sample.len().max(1) as u64 })
    }
}
