//! The converter: it applies the registry to deliveries, and publishes events, dead letters and outcomes.
//!
//! Its output follows from the records alone, so any number of workers may handle the same ones.

mod outbox;

use std::time::Duration;

use hookmill_catalog::{Catalog, Snapshot};
use hookmill_connectors::{Conversion, Converter, builtin};
use hookmill_proto::{Delivery, Purpose, quote};
use hookmill_queue::{Group, Outage, Queue, Run, Stage, readable};

use crate::outbox::Outbox;

/// Bounds what is held of converted events before they are published.
const DELIVERIES_PER_STEP: usize = 256;

pub struct ConverterStage {
    queue: Queue,
    catalog: Catalog,
    converter: Converter,
    repeats: bool,
}

impl ConverterStage {
    pub fn new(queue: Queue, catalog: Catalog) -> Self {
        Self { queue, catalog, converter: Converter::default(), repeats: false }
    }

    /// For a rewind: what it publishes is marked as a repeat.
    pub fn repeating(self) -> Self {
        Self { repeats: true, ..self }
    }

    async fn convert(&mut self, deliveries: &[(i64, Delivery)]) -> Result<Vec<Conversion>, Outage> {
        let wanted = || {
            deliveries.iter().map(|(_, delivery)| delivery).filter(|delivery| delivery.purpose() != Purpose::Discard)
        };
        let mut snapshot = self.catalog.snapshot();
        if wanted().any(|delivery| job(&snapshot, delivery).is_err()) {
            snapshot = self.catalog.refresh().await?;
        }
        let jobs = wanted().map(|delivery| job(&snapshot, delivery)).collect::<Result<Vec<_>, _>>()?;
        Ok(self.converter.convert(&jobs)?)
    }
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
    const BUSY_INTERVAL: Duration = Duration::from_millis(100);

    async fn handle(&mut self, batch: &[Run]) -> Result<(), Outage> {
        let mut outbox = Outbox::new(self.queue.clone(), self.repeats);
        for run in batch {
            outbox.start_run(run);
            for records in run.records.chunks(DELIVERIES_PER_STEP) {
                let mut deliveries = Vec::with_capacity(records.len());
                for record in records {
                    deliveries.extend(readable::<Delivery>(run, record)?.map(|delivery| (record.offset, delivery)));
                }
                let mut conversions = self.convert(&deliveries).await?.into_iter();
                for (offset, delivery) in deliveries {
                    let conversion = if delivery.purpose() == Purpose::Discard { None } else { conversions.next() };
                    outbox.add(offset, delivery, conversion);
                    outbox.publish_if_full(offset).await?;
                }
            }
            outbox.end_run(run.last_offset()).await?;
        }
        Ok(outbox.finish().await?)
    }
}
