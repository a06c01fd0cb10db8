//! Making a backup while the pipeline runs.

use std::io::Write;

use bytes::Bytes;
use hookmill_catalog::Snapshot;
use hookmill_model::{Arrival, EventTime, Receipt, event};
use hookmill_proto::{DeadLetter, Event, Outcome, Outcomes, Record, Via};
use hookmill_queue::{Group, Incoming, Position, Run, Topic};
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use prost::Message;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::{Content, End, Entry, FORMAT, Header, History, NAME, Rows, Tail};
use crate::{Ops, OpsError, Result, blocking};

fn broken_off<T>(_: T) -> OpsError {
    OpsError::Failed("the backup was broken off".into())
}

impl Ops {
    /// Streams a backup to `file`. The backup holds everything that was acknowledged before this call.
    pub async fn back_up(&self, secrets_keys: String, file: Sender<Result<Bytes>>) -> Result<()> {
        let (entries, receiver) = mpsc::channel(1);
        let (saved, compressed) =
            tokio::join!(self.save(secrets_keys, entries), blocking(move || compress(receiver, &file)));
        saved.and(compressed)
    }

    async fn save(&self, secrets_keys: String, entries: Sender<Content>) -> Result<()> {
        if self.needs_upgrade().await? {
            return Err(OpsError::Invalid("an upgrade is under way: run `hookmill migrate --finish` first".into()));
        }
        let send = |content| async { entries.send(content).await.map_err(broken_off) };
        send(Content::Header(Header { name: NAME.into(), format: FORMAT, id: rand::random() })).await?;
        self.await_stored(Vec::from_iter(self.snapshot().apps().map(|app| app.id))).await?;
        let (disconnections, started) = (self.store.disconnections(), self.queue.committed(Group::Sink).await?);
        self.save_rows(&entries).await?;

        // After the drain, every delivery before `deliveries` has all of its results before `ends`.
        let deliveries = self.queue.offsets(&[Topic::Deliveries], Position::End).await?;
        self.drain(Group::Converter).await?;
        let ends = self.queue.offsets(Group::Sink.topics(), Position::End).await?;
        let snapshot = self.catalog.refresh_with_cuts(&self.queue).await?;
        let partitions = usize::from(self.queue.partitions());
        for ((topic, from), until) in
            Group::Sink.topics().iter().zip(started.chunks(partitions)).zip(ends.chunks(partitions))
        {
            let mut reader = self.queue.read(*topic, from, until).await?;
            while let Some(runs) = reader.next_batch().await? {
                for run in runs {
                    send(Content::Tail(tail_of(run, &snapshot, &deliveries))).await?;
                }
            }
        }
        let starts = self.queue.offsets(Group::Sink.topics(), Position::Start).await?;
        if starts.iter().zip(&started).any(|(start, needed)| start > needed) {
            return Err(OpsError::Failed("the topics were trimmed during the backup: raise --keep-processed".into()));
        }
        if disconnections.has_changed().unwrap_or(false) {
            return Err(OpsError::Failed(
                "the store was away during the backup, and may have lost writes: try again".into(),
            ));
        }

        self.catalog.reconcile().await?;
        let mut history = self.store.scan_history(0..*EventTime::RANGE.end());
        while let Some(entries) = history.round().await? {
            send(Content::History(History { entries })).await?;
        }
        let end_offset = deliveries.into_iter().chain(ends).max().unwrap_or(0) + 1;
        send(Content::End(End { catalog: snapshot.as_one_edit(), end_offset, secrets_keys })).await
    }

    async fn save_rows(&self, entries: &Sender<Content>) -> Result<()> {
        let (sender, mut receiver) = mpsc::channel(1);
        let scopes = Vec::from_iter(self.catalog.refresh().await?.apps().flat_map(|app| app.scopes()));
        let read = async move {
            for scope in scopes {
                self.store.save(scope, &sender).await?;
            }
            Ok(())
        };
        let hand_on = async move {
            while let Some((scope, rows)) = receiver.recv().await {
                let rows =
                    Rows { app: scope.app(), channel: scope.channel().into(), generation: scope.generation(), rows };
                entries.send(Content::Rows(rows)).await.map_err(broken_off)?;
            }
            Ok(())
        };
        tokio::try_join!(read, hand_on).map(|_| ())
    }
}

/// Builds a tail from a run. It omits deleted data, and the possibly incomplete results of deliveries from `ends` on.
fn tail_of(Run { topic, partition, records }: Run, snapshot: &Snapshot, ends: &[i64]) -> Tail {
    let is_early = |partition: u16, offset| offset < ends[usize::from(partition) % ends.len()];
    let is_kept = |arrival: Arrival<'_>| snapshot.scope_of(arrival).is_some();
    let kept = |Incoming { offset, payload }| {
        let payload = match topic {
            Topic::Events => {
                let event = Event::read(payload.clone()).ok()?;
                let receipt = event::receipt(&event).filter(|_| event.via() == Via::Webhook);
                let is_early = receipt.is_none_or(|receipt| is_early(receipt.partition(), event.delivery_offset));
                (is_early && is_kept(Arrival::of_event(&event, partition, offset))).then_some(payload)
            }
            Topic::Outcomes => {
                let mut record = Outcomes::read(payload).ok()?;
                record.outcomes.retain(|outcome: &Outcome| {
                    is_early(partition, outcome.offset)
                        && Receipt::from_bytes(&outcome.receipt)
                            .is_some_and(|receipt| is_kept(Arrival::of_outcome(outcome, receipt, partition)))
                });
                record.last_offset = record.last_offset.min(ends[usize::from(partition)] - 1);
                (!record.outcomes.is_empty()).then(|| record.encode_to_vec().into())
            }
            Topic::DeadLetters => {
                let letter = DeadLetter::read(payload.clone()).ok()?;
                let at = letter.offset.unwrap_or(-1);
                (is_early(partition, at) && is_kept(Arrival::of_delivery(&letter.delivery?, partition, at)))
                    .then_some(payload)
            }
            Topic::Deliveries | Topic::Catalog => None,
        };
        Some((offset, payload?))
    };
    let (offsets, records) = records.into_iter().filter_map(kept).unzip();
    Tail { topic: topic.name().into(), partition: partition.into(), offsets, records }
}

fn compress(mut entries: Receiver<Content>, file: &Sender<Result<Bytes>>) -> Result<()> {
    let frame = FrameInfo::new().block_size(BlockSize::Max1MB).block_checksums(true).content_checksum(true);
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    let send = |bytes: Vec<u8>| file.blocking_send(Ok(bytes.into())).map_err(broken_off);
    while let Some(content) = entries.blocking_recv() {
        let entry = Entry { content: Some(content) }.encode_to_vec();
        encoder
            .write_all(&(entry.len() as u32).to_le_bytes())
            .and_then(|()| encoder.write_all(&entry))
            .map_err(broken_off)?;
        send(std::mem::take(encoder.get_mut()))?;
    }
    send(encoder.finish().map_err(broken_off)?)
}
