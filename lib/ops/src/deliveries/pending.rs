//! The deliveries that have no outcome in the store yet, and so are known only to the topic.

use std::collections::BTreeMap;

use hookmill_model::{Arrival, Deferred, DeliveryState, DeliveryStatus, Receipt, Scope};
use hookmill_proto::{Delivery, Outcomes, Purpose, Record};
use hookmill_queue::{Group, Position, Topic};

use super::KnownDelivery;
use crate::{Ops, Result, Selection};

/// If more deliveries are pending, only the newest are listed.
const MAX_PENDING: usize = 100_000;

impl Ops {
    /// For each partition of the deliveries topic, an offset before which the store has every outcome.
    async fn first_unstored(&self) -> Result<Vec<i64>> {
        let checkpoints = self.queue.checkpoints(Group::Converter).await?;
        let mut first =
            Vec::from_iter(checkpoints.iter().map(|it| it.offset.min(Deferred::parse(&it.metadata).first_of(None))));
        let of_sink = self.queue.checkpoints(Group::Sink).await?;
        let next = Vec::from_iter(of_sink.iter().filter(|it| it.partition.0 == Topic::Outcomes).map(|it| it.offset));
        let ends = self.queue.offsets(&[Topic::Outcomes], Position::End).await?;
        let mut reader = self
            .queue
            .read(Topic::Outcomes, &next, &Vec::from_iter(next.iter().zip(ends).map(|(next, end)| end.min(next + 1))))
            .await?;
        while let Some(runs) = reader.next_batch().await? {
            for run in runs {
                let first = &mut first[usize::from(run.partition)];
                *first = Outcomes::read(run.records[0].payload.clone())
                    .map_or(*first, |record| record.first_offset.min(*first));
            }
        }
        let starts = self.queue.offsets(&[Topic::Deliveries], Position::Start).await?;
        Ok(first.into_iter().zip(starts).map(|(first, start)| first.max(start)).collect())
    }

    pub(super) async fn pending_deliveries(
        &self,
        scopes: &[Scope],
        selection: &Selection,
    ) -> Result<Vec<KnownDelivery>> {
        let (from, until) =
            (self.first_unstored().await?, self.queue.offsets(&[Topic::Deliveries], Position::End).await?);
        let (mut reader, mut pending, snapshot) =
            (self.queue.read(Topic::Deliveries, &from, &until).await?, BTreeMap::new(), self.snapshot());
        while let Some(runs) = reader.next_batch().await? {
            for (partition, record) in
                runs.into_iter().flat_map(|run| run.records.into_iter().map(move |record| (run.partition, record)))
            {
                if let Ok(delivery) = Delivery::read(record.payload)
                    && matches!(delivery.purpose(), Purpose::First | Purpose::Spooled)
                    && let Some(receipt) = Receipt::from_bytes(&delivery.receipt)
                        .filter(|receipt| selection.allows(*receipt, &delivery.connector))
                    && let Some(scope) = snapshot
                        .scope_of(Arrival::of_delivery(&delivery, partition, record.offset))
                        .filter(|scope| scopes.contains(scope))
                {
                    let mut delivery_status = DeliveryStatus::default();
                    (delivery_status.connector, delivery_status.filter_version) =
                        (delivery.connector, delivery.filter_version);
                    pending.entry(receipt).or_insert(KnownDelivery {
                        scope,
                        receipt,
                        delivery_status,
                        offset: record.offset,
                    });
                }
                if pending.len() > MAX_PENDING {
                    pending.pop_first();
                }
            }
        }
        let delivery_statuses = self
            .store
            .delivery_statuses(&Vec::from_iter(pending.values().map(|known| (known.scope, known.receipt))))
            .await?;
        Ok(pending
            .into_values()
            .zip(delivery_statuses)
            .filter(|(_, delivery_status)| delivery_status.state() == DeliveryState::Pending)
            .map(|(known, _)| known)
            .collect())
    }
}
