//! Creating the topics, and checking that their settings uphold the promises in docs/architecture.md.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use hookmill_proto::Replication;
use rdkafka::TopicPartitionList;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigResource, ConfigSource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;

use super::{KafkaSettings, Logged, Observer};
use crate::{Group, QueueError, Result, Topic};

const TIMEOUT: Duration = Duration::from_secs(15);
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a broker in good health may take to learn of a new topic.
const NEW_TOPIC_DELAY: Duration = Duration::from_millis(300);
/// Record size limits just under those of hosted Kafka services, highest first. If the brokers refuse a new topic's
/// size limit, these are tried in turn.
const HOSTED_RECORD_LIMITS: [usize; 3] = [30_000_000, 20_000_000, 8_000_000];
/// The body limit is never lowered below this to fit a topic, since such a topic was hardly made for Hookmill.
const MIN_FITTED_BODY_BYTES: usize = 1 << 20;
/// A broker frees only whole segments, so these bound how long trimmed records stay on its disk.
const SEGMENT_LIMITS: [(&str, &str); 2] = [("segment.ms", "3600000"), ("segment.bytes", "134217728")];

/// How the topics should be set up, for creating them and for checking existing ones.
#[derive(Clone, Copy, Debug)]
pub struct TopicPlan {
    pub partitions: u16,
    /// The replication factor. If None, it is as high as the cluster allows, up to 3.
    pub replication: Option<u16>,
    pub max_body_bytes: usize,
    /// Whether `max_body_bytes` is only the default, and so may be lowered to what the brokers allow.
    pub may_lower_max_body: bool,
}

impl TopicPlan {
    fn least_body_bytes(self) -> usize {
        if self.may_lower_max_body { MIN_FITTED_BODY_BYTES.min(self.max_body_bytes) } else { self.max_body_bytes }
    }
}

/// A setting that a topic must have, and the harm that a wrong value would do.
struct Requirement {
    name: &'static str,
    value: String,
    /// Whether a larger number will do too.
    at_least: bool,
    harm: &'static str,
}

fn requirements(topic: Topic, max_body_bytes: usize, replication: usize) -> [Requirement; 6] {
    let exactly = |name, value: &str, harm| Requirement { name, value: value.to_owned(), at_least: false, harm };
    let at_least = |name, value: usize, harm| Requirement { name, value: value.to_string(), at_least: true, harm };
    let too_large =
        if topic == Topic::Catalog { "a large record would not fit" } else { "a body within --max-body would not fit" };
    [
        exactly("retention.ms", "-1", "records could expire before they are handled"),
        exactly("retention.bytes", "-1", "records could expire before they are handled"),
        exactly("cleanup.policy", "delete", "compaction would drop records before they are handled"),
        exactly("unclean.leader.election.enable", "false", "a replica that lacks acknowledged records could take over"),
        at_least("max.message.bytes", topic.max_record_bytes(max_body_bytes), too_large),
        at_least(
            "min.insync.replicas",
            replication.div_ceil(2),
            "one broker's failure could lose acknowledged records",
        ),
    ]
}

/// A topic's partition count and replication factor.
struct Shape {
    partitions: usize,
    replication: usize,
}

pub struct KafkaAdmin {
    settings: KafkaSettings,
    observer: Observer,
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

impl KafkaAdmin {
    pub fn new(settings: KafkaSettings) -> Self {
        Self { observer: Observer::new(&settings, Group::Converter), settings }
    }

    fn client(&self) -> Result<AdminClient<Logged>> {
        Ok(self.settings.client(&[]).create_with_context(Logged)?)
    }

    /// Counts the cluster's brokers. One that is down is not listed, but still appears among its partitions' replicas.
    async fn members(&self) -> Result<usize> {
        self.observer
            .ask(|client| {
                let metadata = client.fetch_metadata(None, DESCRIBE_TIMEOUT)?;
                let replicas =
                    metadata.topics().iter().flat_map(|topic| topic.partitions()).flat_map(|it| it.replicas()).copied();
                Ok(BTreeSet::from_iter(replicas.chain(metadata.brokers().iter().map(|broker| broker.id()))).len())
            })
            .await
    }

    pub(super) async fn replication(&self) -> Result<Replication> {
        let shapes = futures::future::try_join_all(Topic::ALL.map(|topic| self.describe(topic))).await?;
        Ok(Replication {
            replicas: shapes.into_iter().flatten().map(|shape| shape.replication).min().unwrap_or(0),
            members: self.members().await?,
        })
    }

    /// Returns the topic's partition and replica counts, or None if it does not exist.
    async fn describe(&self, topic: Topic) -> Result<Option<Shape>> {
        let name = self.settings.topic_name(topic);
        self.observer
            .ask(move |client| {
                let metadata = client.fetch_metadata(Some(&name), DESCRIBE_TIMEOUT)?;
                let shape = match metadata.topics().first().map(|topic| (topic.error(), topic.partitions())) {
                    Some((None, partitions @ [first, ..])) => {
                        Some(Shape { partitions: partitions.len(), replication: first.replicas().len() })
                    }
                    Some((Some(error), _)) if error != RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => {
                        return Err(rdkafka::error::KafkaError::MetadataFetch(error.into()));
                    }
                    _ => None,
                };
                Ok(shape)
            })
            .await
    }

    /// Retries `describe` while the topic is missing, since brokers learn of a new topic shortly after the controller.
    async fn shape_within(&self, topic: Topic, patience: Duration) -> Result<Option<Shape>> {
        let mut shape = self.describe(topic).await?;
        let started = Instant::now();
        while shape.is_none() && started.elapsed() < patience {
            tokio::time::sleep(Duration::from_millis(25)).await;
            shape = self.describe(topic).await?;
        }
        Ok(shape)
    }

    pub(super) async fn has_topic(&self, topic: Topic) -> Result<bool> {
        Ok(self.shape_within(topic, NEW_TOPIC_DELAY).await?.is_some())
    }

    /// Returns the partition count of the deliveries topic, or None if it does not exist.
    pub async fn partitions(&self) -> Result<Option<u16>> {
        Ok(self.describe(Topic::Deliveries).await?.and_then(|shape| shape.partitions.try_into().ok()))
    }

    async fn planned_replicas(&self, plan: TopicPlan) -> Result<usize> {
        Ok(plan.replication.map_or(Replication::advised_for(self.members().await?), usize::from))
    }

    /// Returns the shell commands that create the topics, for an operator who has the rights to run them.
    pub async fn commands(&self, plan: TopicPlan) -> Result<Vec<String>> {
        let replication = self.planned_replicas(plan).await?;
        let command = |topic| {
            let configs = requirements(topic, plan.max_body_bytes, replication)
                .map(|need| format!(" --config {}={}", need.name, need.value));
            format!(
                "kafka-topics.sh --bootstrap-server \"$BROKERS\" --create --topic {} --partitions {} --replication-factor {replication}{}",
                self.settings.topic_name(topic),
                topic.partitions(plan.partitions),
                configs.concat() + &SEGMENT_LIMITS.map(|(name, value)| format!(" --config {name}={value}")).concat()
            )
        };
        Ok(Topic::ALL.map(command).into())
    }

    /// Creates the missing topics. If none is missing, it needs no admin rights.
    pub async fn create_topics(&self, plan: TopicPlan) -> Result<()> {
        let client = self.client()?;
        for topic in Topic::ALL {
            if self.describe(topic).await?.is_some() {
                continue;
            }
            let (name, replication) = (self.settings.topic_name(topic), self.planned_replicas(plan).await?);
            let lowered = HOSTED_RECORD_LIMITS.map(|bytes| topic.max_body_bytes(bytes).min(plan.max_body_bytes));
            let sizes =
                [plan.max_body_bytes].into_iter().chain(lowered.into_iter().filter(|_| plan.may_lower_max_body));
            let mut attempts = sizes.flat_map(|size| [(size, &SEGMENT_LIMITS[..]), (size, &[])]).peekable();
            while let Some((max_body_bytes, segment_limits)) = attempts.next() {
                let needs = requirements(topic, max_body_bytes, replication);
                let new = NewTopic::new(
                    &name,
                    topic.partitions(plan.partitions).into(),
                    TopicReplication::Fixed(replication as i32),
                );
                let settings = needs.iter().map(|need| (need.name, &*need.value)).chain(segment_limits.iter().copied());
                let new = settings.fold(new, |new, (name, value)| new.set(name, value));
                match client.create_topics([&new], &options()).await?.remove(0) {
                    Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => break,
                    Err((_, RDKafkaErrorCode::PolicyViolation | RDKafkaErrorCode::InvalidConfig))
                        if attempts.peek().is_some() => {}
                    Err((_, error)) => {
                        return Err(QueueError::Misconfigured(format!(
                            "could not create {name}: {error}; see `hookmill migrate --print`"
                        )));
                    }
                }
            }
            // Wait until the topic is visible, so that the caller's next request does not find it missing.
            self.shape_within(topic, DESCRIBE_TIMEOUT).await?;
        }
        Ok(())
    }

    /// Fetches the settings of a topic or broker. Returns None if this client may not read them.
    async fn config(client: &AdminClient<Logged>, of: ResourceSpecifier<'_>) -> Result<Option<ConfigResource>> {
        Ok(client.describe_configs([&of], &options()).await?.remove(0).ok().filter(|config| !config.entries.is_empty()))
    }

    /// Sets `SEGMENT_LIMITS` on topics that use the brokers' defaults. For topics that it may not alter, it returns the
    /// commands for an operator to run.
    pub async fn limit_segments(&self) -> Result<Vec<String>> {
        let (client, mut commands) = (self.client()?, Vec::new());
        for name in Topic::PIPELINE.map(|topic| self.settings.topic_name(topic)) {
            let Some(config) = Self::config(&client, ResourceSpecifier::Topic(&name)).await? else { continue };
            let own = config.entries.iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
            let own = Vec::from_iter(own.filter_map(|entry| Some((&*entry.name, entry.value.as_deref()?))));
            let lacking =
                Vec::from_iter(SEGMENT_LIMITS.into_iter().filter(|(name, _)| own.iter().all(|(own, _)| own != name)));
            // AlterConfigs replaces all of a topic's overrides, so the existing ones are sent again.
            let change = own
                .iter()
                .chain(&lacking)
                .fold(AlterConfig::new(ResourceSpecifier::Topic(&name)), |change, (name, value)| {
                    change.set(name, value)
                });
            if !lacking.is_empty() && client.alter_configs([&change], &options()).await?.remove(0).is_err() {
                commands.extend(lacking.iter().map(|(setting, value)| alter_command(&name, setting, value)));
            }
        }
        Ok(commands)
    }

    /// Returns the largest body that fits the brokers' request size limit, or `usize::MAX` if that cannot be read.
    async fn max_body_of_a_request(&self, client: &AdminClient<Logged>) -> Result<usize> {
        let broker = self.observer.ask({
            let name = self.settings.topic_name(Topic::Catalog);
            move |client| Ok(client.fetch_metadata(Some(&name), DESCRIBE_TIMEOUT)?.orig_broker_id())
        });
        let config = Self::config(client, ResourceSpecifier::Broker(broker.await?)).await.ok().flatten();
        Ok(config
            .and_then(|config| number_in(&config, "socket.request.max.bytes"))
            .map_or(usize::MAX, |bytes| Topic::Events.max_body_bytes(bytes)))
    }

    /// Fails, listing each fault and its fix, if the topics are misconfigured. Returns the largest body to accept.
    pub async fn check_topics(&self, plan: TopicPlan) -> Result<usize> {
        let client = self.client()?;
        let checks = futures::future::try_join_all(Topic::ALL.map(|topic| self.faults(&client, topic, plan)));
        let (checked, of_a_request) = tokio::try_join!(checks, self.max_body_of_a_request(&client))?;
        let max_body_bytes = checked.iter().map(|(_, bytes)| *bytes).fold(of_a_request, usize::min);
        let mut faults = Vec::from_iter(checked.into_iter().flat_map(|(faults, _)| faults));
        if of_a_request < plan.least_body_bytes() {
            faults.push(format!("the brokers' socket.request.max.bytes allows bodies of only {of_a_request} bytes: raise it, or lower --max-body"));
        }
        if faults.is_empty() {
            Ok(max_body_bytes.min(plan.max_body_bytes))
        } else {
            Err(QueueError::Misconfigured(faults.join("\n")))
        }
    }

    /// Returns what is wrong with one topic, and the largest body that the topic can carry.
    async fn faults(
        &self,
        client: &AdminClient<Logged>,
        topic: Topic,
        plan: TopicPlan,
    ) -> Result<(Vec<String>, usize)> {
        let name = self.settings.topic_name(topic);
        let Some(shape) = self.shape_within(topic, DESCRIBE_TIMEOUT).await? else {
            return Ok((vec![format!("the topic {name} does not exist: run `hookmill migrate`")], 0));
        };
        let mut faults = Vec::new();
        if topic == Topic::Catalog {
            if shape.partitions != 1 {
                faults.push(format!(
                    "{name} has {} partitions, and its records need one order: make the topic again with 1",
                    shape.partitions
                ));
            }
        } else if shape.partitions != usize::from(plan.partitions) {
            faults.push(format!(
                "{name} has {} partitions, and the store was made for {}: ids choose their partition by that number, so \
                 make the topic again with it, or start a new --namespace",
                shape.partitions, plan.partitions
            ));
        }
        let config = Self::config(client, ResourceSpecifier::Topic(&name)).await?;
        match &config {
            Some(config) => faults.extend(config_faults(&name, topic, config, &shape, plan)),
            None => tracing::warn!(
                topic = name,
                "may not read the topic's settings, so they are unchecked: allow DescribeConfigs"
            ),
        }
        let max_record_bytes = config.and_then(|config| number_in(&config, "max.message.bytes"));
        Ok((faults, max_record_bytes.map_or(usize::MAX, |bytes| topic.max_body_bytes(bytes))))
    }

    pub(super) async fn delete_records(&self, before: TopicPartitionList) -> Result<()> {
        let client = self.client()?;
        let deleted = client.delete_records(&before, &options());
        Ok(deleted.await?.elements().iter().try_for_each(|partition| partition.error())?)
    }
}

fn number_in(config: &ConfigResource, setting: &str) -> Option<usize> {
    config.get(setting)?.value.as_deref()?.parse().ok()
}

fn alter_command(topic: &str, setting: &str, value: &str) -> String {
    format!("kafka-configs.sh --alter --entity-type topics --entity-name {topic} --add-config {setting}={value}")
}

fn config_faults(name: &str, topic: Topic, config: &ConfigResource, shape: &Shape, plan: TopicPlan) -> Vec<String> {
    let value_of = |setting| config.get(setting).and_then(|entry| entry.value.as_deref());
    let fault = |setting: &str, found: &str, wanted: &str, harm: &str| {
        format!("{name} has {setting}={found}, so {harm}: run {}", alter_command(name, setting, wanted))
    };
    let mut faults = Vec::new();
    let [needed, wanted] =
        [plan.least_body_bytes(), plan.max_body_bytes].map(|bytes| requirements(topic, bytes, shape.replication));
    for (need, wanted) in needed.into_iter().zip(wanted) {
        let Some(found) = value_of(need.name) else { continue };
        if found != need.value && !(need.at_least && found.parse::<u64>().ok() >= need.value.parse().ok()) {
            faults.push(fault(need.name, found, &wanted.value, need.harm));
        }
    }
    if let Some(found) = value_of("min.insync.replicas")
        .filter(|found| found.parse().is_ok_and(|count: usize| count > shape.replication))
    {
        faults.push(fault(
            "min.insync.replicas",
            found,
            &shape.replication.to_string(),
            "it has too few replicas to take a write",
        ));
    }
    faults
}
