//! Erasing people's events and dead letters. Targets have no index, so it scans, and takes many ids in one run.

use std::borrow::Cow;

use foldhash::HashSet;
use hookmill_catalog::Erasure;
use hookmill_connectors::{Redacted, redact};
use hookmill_model::{DeliveryStatus, Envelope, EventId, Millis, Receipt, Scope};
use hookmill_proto::{DeadLetter, Delivery, Purpose};
use hookmill_queue::{Outgoing, PublishMode, Topic};
use hookmill_store::StoreError;
use serde::Deserialize;

use crate::letters::bodiless;
use crate::{Accepted, EventFilter, Ops, Result};

const DELETIONS_PER_PUBLISH: usize = 4096;
const HOUR_MS: Millis = 3_600_000;

/// The members of a stored event that come before its properties.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head<'a> {
    #[serde(borrow)]
    event_id: Cow<'a, str>,
    #[serde(borrow)]
    entity_type: Cow<'a, str>,
    #[serde(borrow)]
    entity_id: Cow<'a, str>,
    target_entity_type: Option<String>,
    target_entity_id: Option<String>,
}

/// Returns the event's id if its entity or target is being erased. The outer None means that the JSON is unreadable.
fn erased_id(json: &[u8], erasure: &Erasure) -> Option<Option<EventId>> {
    // Quotes inside strings are escaped, so the first match is the `properties` member itself.
    let head = [&json[..memchr::memmem::find(json, b",\"properties\":")?], b"}"].concat();
    let head: Head<'_> = serde_json::from_slice(&head).ok()?;
    let is_erased = |kind: &str, id: &str| erasure.has_entity(kind, id);
    let is_target = head.target_entity_type.zip(head.target_entity_id).is_some_and(|(kind, id)| is_erased(&kind, &id));
    Some((is_target || is_erased(&head.entity_type, &head.entity_id)).then(|| head.event_id.into_owned().into()))
}

/// Whether a change from the feed has an erased entity or target.
pub(crate) fn is_about_erased(change: &[u8], erasure: &Erasure) -> bool {
    const MEMBER: &[u8] = b",\"event\":";
    memchr::memmem::find(change, MEMBER).and_then(|at| erased_id(&change[at + MEMBER.len()..], erasure)?).is_some()
}

impl Ops {
    /// Erases the matching events and open letters, and returns how many of each it found. If `writes` is false, it
    /// only counts.
    pub async fn erase(&self, erasure: &Erasure, writes: bool) -> Result<(u64, u64)> {
        let (scopes, mut events, mut letters) =
            (Vec::from_iter(self.snapshot().app_by_id(erasure.app)?.scopes()), 0, 0);
        for destination in self.snapshot().destinations.values().filter(|it| writes && it.app == erasure.app) {
            let (scope, _) = self.live_scope(destination.app, &destination.channel);
            for retry in self
                .store
                .retries(scope, destination.id, |retry| is_about_erased(&retry.change, erasure).then_some(retry))
                .await?
            {
                self.store.remove_retry(scope, destination.id, &retry).await?;
            }
        }
        // Letters go first, so that a replay under way has stored its events before the scan.
        self.await_stored([erasure.app]).await?;
        for scope in &scopes {
            letters += self.erase_letters(*scope, erasure, writes).await?;
        }
        self.await_stored([erasure.app]).await?;
        for scope in &scopes {
            events += self.erase_events(*scope, erasure, writes).await?;
        }
        self.await_stored([erasure.app]).await?;
        Ok((events, letters))
    }

    /// Estimates when the topics will have dropped all that they hold now. It adds slack because Kafka removes whole
    /// segments, each of up to an hour.
    pub async fn trimmed_by(&self) -> Result<Millis> {
        let kept = self.chore_report().await?.longest_retention_ms.unwrap_or(7 * 24 * HOUR_MS);
        Ok(self.clock.now().saturating_add(kept).saturating_add(2 * HOUR_MS))
    }

    async fn erase_events(&self, scope: Scope, erasure: &Erasure, writes: bool) -> Result<u64> {
        let mut stream = self.events(scope.app(), scope.channel(), EventFilter::default(), usize::MAX).await?;

        let (mut count, mut deletions) = (0, Vec::new());
        while let Some(chunk) = stream.next().await? {
            for event in chunk {
                if let Some(id) = erased_id(&event.json, erasure).ok_or(StoreError::Corrupt("an event"))? {
                    count += 1;
                    let receipt = Receipt::from_bytes(&event.row.origin()?.receipt);
                    deletions.extend(writes.then_some((id, receipt)));
                }
            }
            if deletions.len() >= DELETIONS_PER_PUBLISH {
                self.delete_with_sources(scope, std::mem::take(&mut deletions)).await?;
            }
        }
        self.delete_with_sources(scope, deletions).await.map(|()| count)
    }

    /// Deletes the events, and marks the items that produced them as erased. Searching the bodies would miss an item
    /// that holds the id in another form.
    async fn delete_with_sources(&self, scope: Scope, events: Vec<(EventId, Option<Receipt>)>) -> Result<()> {
        let ids = HashSet::from_iter(events.iter().map(|(id, _)| id.as_str()));
        let sources =
            Vec::from_iter(HashSet::from_iter(events.iter().filter_map(|(_, receipt)| Some((scope, (*receipt)?)))));
        let marks = sources.iter().zip(self.store.delivery_statuses(&sources).await?).filter_map(
            |((_, receipt), delivery_status)| {
                let items = Vec::from_iter(
                    delivery_status.stored.iter().filter(|(_, id)| ids.contains(id.as_str())).map(|(item, _)| *item),
                );
                (!items.is_empty()).then(|| {
                    self.erasing_records(scope, *receipt, &delivery_status, Delivery::default(), Some(items)).0
                })
            },
        );
        self.queue.publish(marks.collect(), PublishMode::Bulk).await?;
        let envelope = Envelope {
            app: scope.app(),
            channel: scope.channel(),
            received_at: self.clock.now(),
            revision: self.snapshot().revision,
        };
        self.submit(events.into_iter().map(|(id, _)| Accepted { event: envelope.deletion(&id), id }).collect()).await
    }

    /// The bodies of closed letters are searched too.
    async fn erase_letters(&self, scope: Scope, erasure: &Erasure, writes: bool) -> Result<u64> {
        let (mut scan, mut count) = (self.store.scan_bodies(scope), 0);
        while let Some(rows) = scan.round().await? {
            let delivery_statuses = self
                .store
                .delivery_statuses(&Vec::from_iter(rows.iter().map(|(receipt, _)| (scope, *receipt))))
                .await?;
            let (mut discards, mut bodies) = (Vec::new(), Vec::new());
            for ((receipt, row), delivery_status) in rows.into_iter().zip(delivery_statuses) {
                let (rest, items) =
                    match redact(&self.store.body(row).await?, delivery_status.item_count, &[], &|text| {
                        erasure.has(text)
                    }) {
                        Redacted::Nothing => continue,
                        Redacted::Items(rest, items) => (*rest, Some(items)),
                        Redacted::Everything => (bodiless(scope, receipt, &delivery_status.connector), None),
                    };
                let is_erased = |letter: &&Option<u32>| {
                    items.as_ref().is_none_or(|items| letter.is_some_and(|item| items.contains(&item)))
                };
                count += delivery_status.dead.keys().filter(is_erased).count() as u64;
                let (discard, body) = self.erasing_records(scope, receipt, &delivery_status, rest, items);
                discards.push(discard);
                bodies.push(body);
            }
            if writes {
                // Discards go first: if this is interrupted, a second run finds a letter only while its body is
                // unredacted.
                self.queue.publish(discards, PublishMode::Bulk).await?;
                self.queue.publish(bodies, PublishMode::Bulk).await?;
            }
        }
        Ok(count)
    }

    /// Builds two records: one discards `items` (all letters if None), and one replaces the stored body with `rest`.
    fn erasing_records(
        &self,
        scope: Scope,
        receipt: Receipt,
        delivery_status: &DeliveryStatus,
        rest: Delivery,
        items: Option<Vec<u32>>,
    ) -> (Outgoing, Outgoing) {
        let (format, partition) = (self.snapshot().record_format(), receipt.partition_among(self.queue.partitions()));
        let marked = |delivery| Delivery { format, generation: Some(scope.generation()), is_erasure: true, ..delivery };
        let items = items.unwrap_or_else(|| delivery_status.dead.keys().flatten().copied().collect());
        let discard = marked(Delivery {
            purpose: Purpose::Discard.into(),
            items,
            ..bodiless(scope, receipt, &delivery_status.connector)
        });
        let replayed_at = self.clock.now().max(rest.replayed_at + 1);
        let body =
            DeadLetter { format, delivery: Some(marked(Delivery { replayed_at, ..rest })), ..DeadLetter::default() };
        (Outgoing::new(Topic::Deliveries, partition, &discard), Outgoing::new(Topic::DeadLetters, partition, &body))
    }
}
