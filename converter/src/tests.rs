//! Tests of the converter on the embedded queue. They call the stage directly, without the worker loop.

use hookmill_catalog::{Catalog, Keyring};
use hookmill_clock::Clock;
use hookmill_model::{EventId, IdKind, Receipt};
use hookmill_proto::{DeadLetter, Delivery, Event, FORMAT, Outcomes, Purpose, Record};
use hookmill_queue::{Incoming, Outage, Position, Queue, Run, Stage, Topic, Waiting};
use hookmill_store::Connection;
use prost::Message;
use tempfile::TempDir;

use crate::{ConverterStage, job};

const TRACK: &str =
    r#"{"type":"track","event":"Paid","userId":"ana","messageId":"m1","timestamp":"2024-03-01T10:00:00Z"}"#;

struct Rig {
    converter: ConverterStage,
    _folder: TempDir,
}

impl Rig {
    /// Makes a rig whose catalog has no log yet, as during an upgrade.
    async fn upgrading() -> Self {
        let folder = TempDir::new().unwrap();
        let connection = Connection::embedded(folder.path(), Clock::default()).unwrap();
        connection.create_tables(None).await.unwrap();
        let queue = Queue::embedded(folder.path(), Clock::default()).unwrap();
        let catalog = Catalog::open(queue.clone(), connection.store(1), Keyring::default(), Clock::default());
        Self { converter: ConverterStage::new(queue, catalog.await.unwrap()), _folder: folder }
    }

    async fn new() -> Self {
        let rig = Self::upgrading().await;
        rig.converter.catalog.create(1).await.unwrap();
        rig
    }

    /// Handles the deliveries as one batch, with offsets from 10 on.
    async fn convert(&mut self, deliveries: &[Delivery]) -> Result<(), Outage> {
        let record =
            |(offset, delivery): (i64, &Delivery)| Incoming { offset, payload: delivery.encode_to_vec().into() };
        let run = Run { topic: Topic::Deliveries, partition: 0, records: (10..).zip(deliveries).map(record).collect() };
        self.converter.handle(&[run]).await?;
        self.converter.await_writes().await
    }

    async fn published<R: Record>(&self, topic: Topic) -> Vec<R> {
        let queue = &self.converter.queue;
        let end = queue.offsets(&[topic], Position::End).await.unwrap();
        let runs = queue.read(topic, &[0], &end).await.unwrap().next_batch().await.unwrap().unwrap_or_default();
        runs.into_iter().flat_map(|run| run.records).map(|record| R::read(record.payload).unwrap()).collect()
    }
}

fn segment(body: &str) -> Delivery {
    let receipt = Receipt::new(1000, 7, 0).as_bytes().to_vec().into();
    Delivery {
        format: 1,
        receipt,
        connector: "segmentio".into(),
        key_id: "k1".into(),
        body: body.to_owned().into(),
        ..Delivery::default()
    }
}

#[tokio::test]
async fn each_delivery_gets_one_outcome_and_each_event_and_letter_names_its_delivery() {
    let mut rig = Rig::new().await;
    let partial = segment(&format!("[{TRACK},{{}}]"));
    let discard = Delivery { purpose: Purpose::Discard.into(), ..segment("") };
    rig.convert(&[discard, partial.clone(), segment("[]")]).await.unwrap();

    let outcomes = rig.published::<Outcomes>(Topic::Outcomes).await.remove(0);
    let summary =
        outcomes.outcomes.iter().map(|outcome| (outcome.offset, outcome.converted.len(), outcome.errors.len()));
    assert_eq!(Vec::from_iter(summary), [(10, 0, 0), (11, 1, 1), (12, 0, 0)]);
    assert_eq!((outcomes.first_offset, outcomes.last_offset), (10, 12));
    let [Event { delivery_offset, origin, .. }] = rig.published(Topic::Events).await.try_into().unwrap();
    assert_eq!(
        (delivery_offset, origin.map(|origin| (origin.receipt, origin.key_id))),
        (11, Some((partial.receipt.clone(), "k1".into())))
    );
    let [DeadLetter { offset, delivery, .. }] = rig.published(Topic::DeadLetters).await.try_into().unwrap();
    assert_eq!((offset, delivery), (Some(11), Some(partial)));
}

#[tokio::test]
async fn during_an_upgrade_it_writes_the_format_and_the_ids_that_older_workers_know() {
    for (mut rig, format) in [(Rig::upgrading().await, 1), (Rig::new().await, FORMAT)] {
        rig.convert(&[segment(TRACK)]).await.unwrap();
        let event = rig.published::<Event>(Topic::Events).await.remove(0);
        assert_eq!((event.format, rig.published::<Outcomes>(Topic::Outcomes).await[0].format), (format, format));
        assert_eq!(matches!(EventId::from(event.event_id).kind(), IdKind::Located(_)), format == 1);
    }
}

#[tokio::test]
async fn a_delivery_waits_for_the_very_source_that_it_named_whatever_has_its_number() {
    let (mut rig, elsewhere) = (Rig::new().await, Rig::new().await);
    let put = async |rig: &Rig, source: &str| {
        rig.converter.catalog.edit(|edit| edit.put_filter("orders", None, source)).await.unwrap()
    };
    let mut waiting = Delivery { connector: "orders".into(), ..segment("{}") };
    assert_eq!((put(&elsewhere, ".lost").await, put(&rig, ".other").await), (1, 1));
    elsewhere.converter.catalog.snapshot().name_filter(&mut waiting);

    let outage = rig.convert(&[segment(TRACK), waiting.clone()]).await.unwrap_err();
    assert_eq!(
        (outage.downcast::<Waiting>().unwrap().offset, rig.published::<Event>(Topic::Events).await),
        (11, vec![])
    );
    assert_eq!(put(&rig, ".lost").await, 2);
    assert_eq!(job(&rig.converter.catalog.snapshot(), &waiting).unwrap().1, Some(".lost"));
}
