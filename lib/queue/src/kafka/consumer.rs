//! The Kafka `Subscription`: the side of a consumer that a worker or reader calls, while a thread does the polling.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::MutexGuard;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::assignment::State;
use super::poller::{Shared, poll_until_closed};
use super::{KafkaSettings, REQUEST_TIMEOUT, blocking, commits, list_offsets};
use crate::backend::{Assignment, Subscription};
use crate::{Checkpoint, Group, Partition, Result, Run, Topic};

const COMMIT_RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub struct KafkaSubscription {
    consumer: Arc<BaseConsumer<Shared>>,
    poller: Option<std::thread::JoinHandle<()>>,
}

pub fn join(settings: &KafkaSettings, group: Group) -> Result<KafkaSubscription> {
    let consumer: BaseConsumer<_> = settings.consumer(group).create_with_context(Shared::new(settings, true))?;
    let topics = Vec::from_iter(group.topics().iter().map(|topic| settings.topic_name(*topic)));
    consumer.subscribe(&Vec::from_iter(topics.iter().map(String::as_str)))?;
    Ok(KafkaSubscription::start(consumer))
}

pub fn read(settings: &KafkaSettings, topic: Topic, starts: &[Option<i64>]) -> Result<KafkaSubscription> {
    let shared = Shared::new(settings, false);
    let starts = Vec::from_iter((0..).zip(starts).filter_map(|(at, start)| Some(((topic, at), (*start)?.max(0)))));
    for &(partition, offset) in &starts {
        shared.state.lock().begin(Checkpoint { partition, offset, metadata: String::new() }, false);
    }
    let consumer: BaseConsumer<_> = settings.consumer(Group::Converter).create_with_context(shared)?;
    consumer.assign(&settings.offset_list(starts)?)?;
    Ok(KafkaSubscription::start(consumer))
}

impl KafkaSubscription {
    fn start(consumer: BaseConsumer<Shared>) -> Self {
        let consumer = Arc::new(consumer);
        let polled = consumer.clone();
        Self { consumer, poller: Some(std::thread::spawn(move || poll_until_closed(&polled))) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.consumer.context().state.lock()
    }

    fn take_batch(&self, state: &mut State) -> Vec<Run> {
        self.consumer.context().emptied.notify_one();
        state.take_batch()
    }

    async fn send_due_commits(&self) -> Result<()> {
        if self.state().due_commits().is_empty() {
            return Ok(());
        }
        let consumer = self.consumer.clone();
        let turn = consumer.context().committing.clone().lock_owned().await;
        // The lock guard moves into the blocking task, since the request keeps running if this call is cancelled.
        let sent = blocking(move || {
            let (_turn, shared) = (turn, consumer.context());
            let due = shared.state.lock().due_commits();
            if !due.is_empty() {
                commits::send(&consumer, &shared.settings, &due)?;
                shared.state.lock().commits_stored(&due);
            }
            Ok(())
        });
        sent.await.inspect_err(|error| tracing::debug!(%error, "a commit failed and will be tried again"))
    }
}

#[async_trait]
impl Subscription for KafkaSubscription {
    fn take_assignment(&mut self) -> Option<Assignment> {
        self.state().take_assignment()
    }

    async fn next_batch(&mut self) -> Result<Vec<Run>> {
        loop {
            {
                let mut state = self.state();
                let batch = state.failure.take().map_or_else(|| Ok(self.take_batch(&mut state)), Err)?;
                if !batch.is_empty() || state.has_new_assignment() {
                    return Ok(batch);
                }
            }
            let patience = if self.send_due_commits().await.is_ok() { Duration::MAX } else { COMMIT_RETRY_INTERVAL };
            let _ = tokio::time::timeout(patience, self.consumer.context().filled.notified()).await;
        }
    }

    fn full_batch(&mut self) -> Option<Vec<Run>> {
        let mut state = self.state();
        (state.is_full() && state.failure.is_none())
            .then(|| self.take_batch(&mut state))
            .filter(|batch| !batch.is_empty())
    }

    async fn until_full(&mut self, deadline: Instant) {
        self.state().batch_due = Some(deadline);
        while !self.state().is_full() {
            self.consumer.context().filled.notified().await;
        }
    }

    async fn seek(&mut self, checkpoints: &mut [Checkpoint]) -> Result<()> {
        let mut moves = Vec::from_iter(checkpoints.iter_mut().filter(|checkpoint| {
            self.state().position(checkpoint.partition).is_some_and(|position| position != checkpoint.offset)
        }));
        if moves.is_empty() {
            return Ok(());
        }
        let consumer = self.consumer.clone();
        let list = consumer.context().settings.partition_list(moves.iter().map(|checkpoint| checkpoint.partition));
        let starts = blocking(move || Ok(list_offsets(&consumer, &list, Offset::Beginning)?)).await?;
        for (checkpoint, start) in moves.iter_mut().zip(starts) {
            checkpoint.offset = checkpoint.offset.max(start);
            self.state().seek(checkpoint.partition, checkpoint.offset);
        }
        self.consumer.context().emptied.notify_one();
        Ok(())
    }

    fn hold(&mut self, partition: Partition, offset: i64, until: Instant) {
        self.state().hold(partition, offset, until);
        self.consumer.context().emptied.notify_one();
    }

    async fn commit(&mut self, checkpoints: Vec<Checkpoint>) {
        self.state().commit(checkpoints);
        let _ = self.send_due_commits().await;
    }

    async fn commit_sync(&mut self, checkpoints: Vec<Checkpoint>) -> Result<()> {
        self.state().commit(checkpoints);
        let started = Instant::now();
        loop {
            match self.send_due_commits().await {
                // The brokers refuse commits during part of a rebalance, which is no outage.
                Err(_) if started.elapsed() < REQUEST_TIMEOUT => tokio::time::sleep(COMMIT_RETRY_INTERVAL).await,
                sent => return sent,
            }
        }
    }

    async fn close(mut self: Box<Self>) {
        let poller = self.poller.take();
        drop(self);
        // The polling thread drops the consumer last. That leaves the group, which is slow if the brokers are down.
        let left = tokio::task::spawn_blocking(move || poller.map(std::thread::JoinHandle::join));
        let _ = tokio::time::timeout(REQUEST_TIMEOUT, left).await;
    }
}

impl Drop for KafkaSubscription {
    fn drop(&mut self) {
        self.state().closed = true;
        self.consumer.context().emptied.notify_one();
    }
}
