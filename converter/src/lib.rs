//! The converter: it runs each delivery through its connector, and publishes events, dead letters and outcomes.
//!
//! Its output follows from the records alone, so any number of workers may handle the same ones.

mod discards;
mod outbox;
mod slow_filters;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use hookmill_catalog::{Catalog, Snapshot};
use hookmill_connectors::{Conversion, Converter, CpuBudget, IdFormat, builtin};
use hookmill_proto::{Delivery, Purpose, quote};
use hookmill_queue::{Checkpoint, Group, Membership, Outage, Partition, Queue, Run, Stage, Waiting, readable};
use tokio_util::sync::CancellationToken;

use crate::discards::Discards;
use crate::outbox::{Outbox, Publishing};
use crate::slow_filters::SlowFilters;

/// How many deliveries are converted at a time, which bounds the memory held by unpublished events.
const DELIVERIES_PER_STEP: usize = 256;

/// Runs a converter on the calling thread until `shutdown`.
pub fn run(
    queue: &Queue,
    catalog: Catalog,
    membership: Arc<Membership>,
    shutdown: CancellationToken,
) -> hookmill_queue::Result<()> {
    queue.run_blocking(ConverterStage::new(queue.clone(), catalog), membership, shutdown)
}

pub struct ConverterStage {
    queue: Queue,
    catalog: Catalog,
    converter: Converter,
    publishing: Publishing,
    budget: CpuBudget,
    slow_filters: SlowFilters,
    discards: Discards,
}

impl ConverterStage {
    pub fn new(queue: Queue, catalog: Catalog) -> Self {
        let slow_filters = SlowFilters::new(queue.clone(), catalog.clone());
        let (converter, publishing, budget, discards) = Default::default();
        Self { queue, catalog, converter, publishing, budget, slow_filters, discards }
    }

    /// Converts a non-empty prefix of `deliveries`, the first of which must need conversion. Returns one entry for each
    /// delivery in the prefix: None if it is deferred.
    fn convert_some(
        &mut self,
        snapshot: &Snapshot,
        deliveries: &[(i64, Delivery)],
    ) -> Result<Vec<Option<Conversion>>, Outage> {
        let first = &deliveries[0].1;
        if let Some(conversion) = first.was_deferred.then(|| self.slow_filters.take_conversion(first)).flatten() {
            return Ok(vec![Some(conversion)]);
        }
        // Nothing is deferred during an upgrade, since older converters would not understand a deferral.
        let may_wait = |delivery: &Delivery| {
            !snapshot.is_upgrading() && (delivery.filter_version == 0 || can_be_deferred(delivery))
        };
        let is_alike = |delivery: &&Delivery| {
            is_converted(delivery) && !delivery.was_deferred && may_wait(delivery) == may_wait(first)
        };
        let rest = deliveries[1..].iter().map(|(_, delivery)| delivery).take_while(is_alike);
        let jobs = [first].into_iter().chain(rest).take(DELIVERIES_PER_STEP).map(|delivery| job(snapshot, delivery));
        self.budget.repay(Instant::now());
        Ok(self
            .converter
            .convert_within(&jobs.collect::<Result<Vec<_>, _>>()?, may_wait(first).then_some(&mut self.budget))?)
    }

    /// Returns a catalog snapshot with every filter that the deliveries need. Checking up front keeps a batch from
    /// failing halfway and publishing its first half again on every retry.
    async fn snapshot_for(&self, batch: &[Run], runs: &[Vec<(i64, Delivery)>]) -> Result<Arc<Snapshot>, Outage> {
        let check = |snapshot: Arc<Snapshot>| {
            for (run, deliveries) in batch.iter().zip(runs) {
                for (offset, delivery) in deliveries.iter().filter(|(_, delivery)| is_converted(delivery)) {
                    let waiting = |reason| Waiting { partition: run.topic_partition(), offset: *offset, reason };
                    job(&snapshot, delivery).map_err(waiting)?;
                }
            }
            Ok(snapshot)
        };
        match check(self.catalog.snapshot()) {
            // Finishing an upgrade changes how event ids are made, so every converter should see it promptly.
            Ok(snapshot) if snapshot.is_upgrading() => check(self.catalog.refresh().await.unwrap_or(snapshot)),
            Err(_) => check(self.catalog.refresh().await?),
            checked => checked,
        }
    }
}

fn deliveries_of(run: &Run) -> Result<Vec<(i64, Delivery)>, Outage> {
    let mut deliveries = Vec::with_capacity(run.records.len());
    for record in &run.records {
        deliveries.extend(readable::<Delivery>(run, record)?.map(|delivery| (record.offset, delivery)));
    }
    Ok(deliveries)
}

fn is_converted(delivery: &Delivery) -> bool {
    !matches!(
        delivery.purpose(),
        Purpose::Discard | Purpose::Reconvert | Purpose::GivenUp | Purpose::Deferred | Purpose::CaughtUp
    )
}

/// A delivery in format 1 cannot be deferred, since it does not name its filter by hash.
fn can_be_deferred(delivery: &Delivery) -> bool {
    is_converted(delivery) && !delivery.was_deferred && !delivery.filter_hash.is_empty()
}

/// Pairs a delivery with its filter's source, if any. If this worker lacks the connector or filter, the error makes the
/// delivery wait, since a dead letter would depend on which worker got it.
fn job<'a>(snapshot: &'a Snapshot, delivery: &'a Delivery) -> Result<(&'a Delivery, Option<&'a str>), String> {
    let name = &delivery.connector;
    match (delivery.filter_version, snapshot.filter_of(delivery)) {
        (_, Some((_, version))) => Ok((delivery, Some(&version.source))),
        (0, None) if builtin(name).is_some() => Ok((delivery, None)),
        (0, None) => Err(format!("this release has no connector {}: upgrade this worker", quote(name))),
        (number, None) => Err(format!(
            "the catalog lacks the source that was version {number} of the filter {}: install that very source again",
            quote(name)
        )),
    }
}

fn id_format(snapshot: &Snapshot) -> IdFormat {
    IdFormat::of(snapshot.is_upgrading(), snapshot.namespace.upgraded_at)
}

impl Stage for ConverterStage {
    const GROUP: Group = Group::Converter;
    const BUSY_INTERVAL: Duration = Duration::from_millis(250);
    const OVERLAPS: bool = true;

    async fn handle(&mut self, batch: &[Run]) -> Result<(), Outage> {
        let runs = batch.iter().map(deliveries_of).collect::<Result<Vec<_>, _>>()?;
        let snapshot = self.snapshot_for(batch, &runs).await?;
        self.converter.ids = id_format(&snapshot);
        let mut outbox =
            Outbox::new(self.queue.clone(), snapshot.record_format(), std::mem::take(&mut self.publishing));
        self.discards.forget_the_oldest();
        for (run, mut deliveries) in batch.iter().zip(runs) {
            self.discards
                .learn(&self.queue, run.partition, run.first_offset()..run.last_offset() + 1, &deliveries)
                .await?;
            // Deliveries in format 1 lack `filter_is_connector`, so it comes from the catalog.
            for (_, delivery) in
                deliveries.iter_mut().filter(|(_, it)| it.filter_version > 0 && it.filter_hash.is_empty())
            {
                delivery.filter_is_connector =
                    snapshot.filter_of(delivery).is_some_and(|(_, version)| version.is_connector());
            }
            outbox.start_run(run);
            let mut deliveries = deliveries.into_iter();
            while let Some((_, first)) = deliveries.as_slice().first() {
                let conversions = match is_converted(first) {
                    true => self.convert_some(&snapshot, deliveries.as_slice())?,
                    false => vec![Some(Conversion::default())],
                };
                let deferred =
                    conversions.iter().zip(deliveries.as_slice()).filter(|(conversion, _)| conversion.is_none());
                self.slow_filters.defer(run.partition, deferred.map(|(_, delivery)| delivery)).await?;
                for (mut conversion, (offset, delivery)) in conversions.into_iter().zip(deliveries.by_ref()) {
                    if matches!(delivery.purpose(), Purpose::Deferred | Purpose::CaughtUp) {
                        self.slow_filters.read_note(run.partition, offset, &delivery);
                    } else {
                        conversion.iter_mut().for_each(|conversion| self.discards.apply(offset, &delivery, conversion));
                        outbox.add(offset, delivery, conversion).await?;
                    }
                }
            }
            outbox.end_run(run.last_offset()).await?;
        }
        self.publishing = outbox.finish().await?;
        Ok(())
    }

    async fn await_writes(&mut self) -> Result<(), Outage> {
        Ok(self.publishing.acknowledged().await?)
    }

    fn assigned(&mut self, checkpoints: Vec<Checkpoint>) {
        self.slow_filters.assigned(&checkpoints);
    }

    fn commit_metadata(&mut self, (_, partition): Partition, next: i64) -> String {
        self.slow_filters.commit_metadata(partition, next)
    }
}
