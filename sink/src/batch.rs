//! Decodes records into a `Batch` for the store, leaving out those whose data has been deleted.

use hookmill_catalog::Snapshot;
use hookmill_model::{Arrival, Receipt, Source};
use hookmill_proto::{DeadLetter, Event, Outcome, Outcomes};
use hookmill_queue::{Outage, Run, Topic, readable};
use hookmill_store::{Batch, EventChange, EventRun, OutcomeRun, Progress};

use crate::recovery::Recovery;

pub fn read(runs: &[Run], snapshot: &Snapshot, recovery: &Recovery) -> Result<Batch, Outage> {
    let mut batch = Batch { is_upgrading: snapshot.is_upgrading(), ..Batch::default() };
    for run in runs {
        let progress =
            Progress { rewinds: recovery.rewinds(run.topic_partition()), next_offset: run.last_offset() + 1 };
        batch.positions.push((run.topic.partition_name(run.partition), progress));
        batch.rewound_at = batch.rewound_at.max(recovery.rewound_at(run.topic_partition()));
        match run.topic {
            Topic::Events => {
                batch.progress.insert(Source::Events(run.partition), progress);
                batch.events.push(events(run, snapshot)?);
            }
            Topic::Outcomes => {
                batch.progress.insert(Source::Deliveries(run.partition), progress);
                add_outcomes(run, snapshot, &mut batch)?;
            }
            Topic::DeadLetters => add_bodies(run, snapshot, &mut batch)?,
            Topic::Deliveries | Topic::Catalog => unreachable!("not a topic of the sink's"),
        }
    }
    Ok(batch)
}

fn events(run: &Run, snapshot: &Snapshot) -> Result<EventRun, Outage> {
    let mut changes = Vec::with_capacity(run.records.len());
    for record in &run.records {
        if let Some(event) = readable::<Event>(run, record)?
            && let Some(scope) = snapshot.scope_of(Arrival::of_event(&event, run.partition, record.offset))
        {
            changes.push(EventChange {
                scope,
                retention: snapshot.retention(scope.app()),
                offset: record.offset,
                event,
            });
        }
    }
    Ok(EventRun { partition: run.partition, offsets: run.first_offset()..=run.last_offset(), changes })
}

fn add_outcomes(run: &Run, snapshot: &Snapshot, batch: &mut Batch) -> Result<(), Outage> {
    let in_scope = |outcome: Outcome| {
        let receipt = Receipt::from_bytes(&outcome.receipt)?;
        Some((snapshot.scope_of(Arrival::of_outcome(&outcome, receipt, run.partition))?, receipt, outcome))
    };
    for record in &run.records {
        if let Some(Outcomes { first_offset, last_offset, kinds, outcomes, .. }) = readable(run, record)? {
            let outcomes = outcomes.into_iter().filter_map(in_scope).collect();
            batch.outcomes.push(OutcomeRun {
                partition: run.partition,
                offsets: first_offset..=last_offset,
                kinds,
                outcomes,
            });
        }
    }
    Ok(())
}

/// Only the body is taken from a dead letter. Whether it is open follows from the outcomes, which are in order.
fn add_bodies(run: &Run, snapshot: &Snapshot, batch: &mut Batch) -> Result<(), Outage> {
    for record in &run.records {
        // Format 1 gives no offset, and is older than any cut.
        if let Some(DeadLetter { delivery: Some(delivery), offset, .. }) = readable(run, record)?
            && let Some(receipt) = Receipt::from_bytes(&delivery.receipt)
            && let Some(scope) = snapshot.scope_of(Arrival::of_delivery(&delivery, run.partition, offset.unwrap_or(-1)))
        {
            batch.bodies.push((scope, receipt, delivery));
        }
    }
    Ok(())
}
