//! The converter: it applies the registry to deliveries, and publishes events, dead letters and outcomes.
//!
//! Its output follows from the records alone, so any number of workers may handle the same ones.

mod outbox;

use std::sync::Arc;
use std::time::Duration;

use hookmill_catalog::{Catalog, Snapshot};
use hookmill_connectors::{Converter, builtin};
use hookmill_proto::{Delivery, Purpose, quote};
use hookmill_queue::{Group, Outage, Queue, Run, Stage, readable};

use crate::outbox::{Outbox, Publishing};

/// Bounds what is held of converted events before they are published.
const DELIVERIES_PER_STEP: usize = 256;

pub struct ConverterStage {
    queue: Queue,
    catalog: Catalog,
    converter: Converter,
    repeats: bool,
    publishing: Publishing,
}

impl ConverterStage {
    pub fn new(queue: Queue, catalog: Catalog) -> Self {
        Self { queue, catalog, converter: Converter::default(), repeats: false, publishing: Publishing::default() }
    }

    /// For a rewind: what it publishes is marked as a repeat.
    pub fn repeating(self) -> Self {
        Self { repeats: true, ..self }
    }

    /// A catalog with all that the deliveries need. Waiting for it halfway would publish the first half at every retry.
    async fn snapshot_for(&self, runs: &[Vec<(i64, Delivery)>]) -> Result<Arc<Snapshot>, Outage> {
        let check = |snapshot: Arc<Snapshot>| {
            runs.iter().flat_map(|run| to_convert(run)).try_for_each(|delivery| job(&snapshot, delivery).map(drop))?;
            Ok(snapshot)
        };
        match check(self.catalog.snapshot()) {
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

fn to_convert(deliveries: &[(i64, Delivery)]) -> impl Iterator<Item = &Delivery> {
    deliveries.iter().map(|(_, delivery)| delivery).filter(|delivery| delivery.purpose() != Purpose::Discard)
}

/// A worker that lacks what the gateway had waits. A dead letter would depend on which worker got the delivery.
fn job<'a>(snapshot: &'a Snapshot, delivery: &'a Delivery) -> Result<(&'a Delivery, Option<&'a str>), String> {
    let name = &delivery.connector;
    match delivery.filter_version {
        0 if builtin(name).is_some() => Ok((delivery, None)),
        0 => Err(format!("this release has no connector {}: upgrade this worker", quote(name))),
        version => match snapshot.filter_source(name, version) {
            Some(source) => Ok((delivery, Some(source))),
            None => {
                Err(format!("the catalog has no version {version} of the filter {}: install it again", quote(name)))
            }
        },
    }
}

impl Stage for ConverterStage {
    const GROUP: Group = Group::Converter;
    const BUSY_INTERVAL: Duration = Duration::from_millis(250);
    const OVERLAPS: bool = true;

    async fn handle(&mut self, batch: &[Run]) -> Result<(), Outage> {
        let runs = batch.iter().map(deliveries_of).collect::<Result<Vec<_>, _>>()?;
        let snapshot = self.snapshot_for(&runs).await?;
        let mut outbox = Outbox::new(self.queue.clone(), self.repeats, std::mem::take(&mut self.publishing));
        for (run, deliveries) in batch.iter().zip(runs) {
            outbox.start_run(run);
            let mut deliveries = deliveries.into_iter();
            while deliveries.len() > 0 {
                let step = &deliveries.as_slice()[..DELIVERIES_PER_STEP.min(deliveries.len())];
                let jobs = to_convert(step).map(|delivery| job(&snapshot, delivery)).collect::<Result<Vec<_>, _>>()?;
                let mut conversions = self.converter.convert(&jobs)?.into_iter();
                for (offset, delivery) in deliveries.by_ref().take(DELIVERIES_PER_STEP) {
                    let conversion = if delivery.purpose() == Purpose::Discard { None } else { conversions.next() };
                    outbox.add(offset, delivery, conversion);
                    outbox.publish_if_full(offset).await?;
                }
            }
            outbox.end_run(run.last_offset()).await?;
        }
        self.publishing = outbox.finish().await?;
        Ok(())
    }

    async fn settle(&mut self) -> Result<(), Outage> {
        Ok(self.publishing.acknowledged().await?)
    }
}
