//! Problems that need an operator even when the stages keep up: too few replicas, lagging consumers and failed chores.
//! Chores are the sinks' housekeeping, such as trimming topics and removing expired rows.

use std::sync::Arc;

use hookmill_model::Millis;
use hookmill_proto::{Replication, quote};
use hookmill_store::{ChoreReport, Collection};

use crate::{Key, Ops, Result};

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// The replication of "topics" and of "keyspace". It is empty for the embedded back end.
    pub replication: Vec<(&'static str, Replication)>,
    pub chores: ChoreReport,
}

impl Ops {
    pub async fn health(&self) -> Result<Health> {
        let (topics, keyspace) = (self.queue.replication().await?, self.store.replication().await?);
        let replication =
            [("topics", topics), ("keyspace", keyspace)].into_iter().filter_map(|(name, it)| Some((name, it?)));
        Ok(Health { replication: replication.collect(), chores: self.chore_report().await? })
    }

    pub async fn chore_report(&self) -> Result<ChoreReport> {
        Ok(self.store.chore_report().await?)
    }

    /// A sentence for each chore that cannot be done.
    pub fn chore_problems(&self, chores: &ChoreReport) -> Vec<String> {
        let trim = chores
            .trim_failure
            .iter()
            .map(|error| format!("The topics cannot be trimmed, so their disks fill: {error}"));
        let removals = chores.removal_failures.iter().map(|(app, error)| {
            format!("The expired or deleted rows of the app {} cannot be removed: {error}", quote(&self.app_name(*app)))
        });
        let consumers = chores.consumers.iter().filter(|(.., is_waited_for)| !is_waited_for).map(|(group, ..)| {
            format!("The consumer group {} is further behind than --keep-unconsumed, and misses events.", quote(group))
        });
        trim.chain(removals).chain(consumers).collect()
    }

    /// Returns each key that has no expiry and has delivered, with the time of its last delivery, oldest first.
    pub async fn last_deliveries(&self) -> Result<Vec<(Arc<Key>, Millis)>> {
        let (times, snapshot) = (self.store.documents::<Millis>(Collection::KeyDeliveries).await?, self.snapshot());
        let keys = snapshot.keys().into_iter().filter(|key| key.expires_at.is_none());
        let mut keys = Vec::from_iter(keys.filter_map(|key| Some((key.clone(), *times.get(&key.id)?))));
        keys.sort_by_key(|(_, time)| *time);
        Ok(keys)
    }

    /// Returns the time to use for a change of retention: the last that a server noted in the store (0 if unreadable),
    /// capped at the local time. That keeps one fast clock from expiring data that has yet to arrive.
    pub async fn swept_at(&self) -> Millis {
        let noted = tokio::time::timeout(std::time::Duration::from_secs(1), self.queue_reached_at()).await;
        noted.ok().and_then(Result::ok).unwrap_or(0).min(self.clock.now())
    }

    /// Returns when a server last reached the queue. It advances every few seconds while any server does.
    pub async fn queue_reached_at(&self) -> Result<Millis> {
        Ok(self.store.queue_reached_at().await?)
    }
}

impl Health {
    /// Returns a warning for the topics or the keyspace if they have fewer replicas than `chosen`, which defaults to
    /// the number advised for the cluster's size.
    pub fn replication_problems(&self, chosen: Option<u16>) -> Vec<String> {
        let problem = |(name, replication): &(&str, Replication)| {
            let (Replication { replicas, members }, wanted) =
                (replication, chosen.map_or(replication.advised(), usize::from));
            let fix = match *name {
                "topics" => "add replicas with kafka-reassign-partitions.sh",
                _ => "raise it with ALTER KEYSPACE, and then repair",
            };
            (*replicas < wanted).then(|| format!("The replication of the {name} is {replicas}, on a cluster of {members} that should keep {wanted} copies: {fix}; or accept it with --replication {replicas}."))
        };
        self.replication.iter().filter_map(problem).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fewer_replicas_than_the_cluster_allows_are_a_problem_unless_they_were_chosen() {
        let problems = |replicas, members, chosen| {
            Health { replication: vec![("topics", Replication { replicas, members })], ..Health::default() }
                .replication_problems(chosen)
                .len()
        };
        assert_eq!([problems(1, 1, None), problems(3, 9, None), problems(2, 3, Some(2))], [0; 3]);
        assert_eq!([problems(1, 2, None), problems(2, 3, None), problems(3, 9, Some(5))], [1; 3]);
    }
}
