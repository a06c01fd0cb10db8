//! The settings of Kafka's clients: Hookmill's own, and those that an operator may add.

use std::time::Duration;

use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::{Group, Partition, QueueError, Result, Topic};

/// Settings that the delivery guarantees depend on: name, accepted values, and the harm that another value would do. An
/// operator's file may repeat them but not change them.
const FIXED: [(&str, &[&str], &str); 9] = [
    ("enable.idempotence", &["true"], "a retry could double or reorder records"),
    ("acks", &["all", "-1"], "an acknowledged delivery could be lost with one broker"),
    // When librdkafka gives up on a record it bumps the producer epoch, and resends others that may already be stored.
    ("message.timeout.ms", &["0"], "a delivery could be counted twice"),
    ("message.send.max.retries", &["2147483647"], "a delivery could be counted twice"),
    ("allow.auto.create.topics", &["false"], "a missing topic would come back with the broker's defaults"),
    ("delivery.report.only.error", &["false"], "no publish would ever be acknowledged"),
    ("enable.auto.commit", &["false"], "a crash would lose records that were read but not handled"),
    ("enable.auto.offset.store", &["false"], "a crash would lose records that were read but not handled"),
    ("auto.offset.reset", &["earliest"], "waiting records could be skipped"),
];

/// Settings that an operator's file must not contain, each with the reason.
const RESERVED: [(&str, &str); 7] = [
    ("bootstrap.servers", "--kafka sets it"),
    ("group.id", "--namespace sets it"),
    ("group.instance.id", "all workers would share it and fence one another"),
    ("transactional.id", "Hookmill uses no transactions"),
    ("message.max.bytes", "--max-body sets it"),
    ("receive.message.max.bytes", "a large record could block its partition"),
    ("enable.partition.eof", "Hookmill sets it"),
];

const ALIASES: [(&str, &str); 5] = [
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("retries", "message.send.max.retries"),
    ("request.required.acks", "acks"),
    ("auto.commit.enable", "enable.auto.commit"),
    ("metadata.broker.list", "bootstrap.servers"),
];

/// Above any record that a broker takes by default, so that no client's own limit blocks one that was accepted.
const MAX_MESSAGE_BYTES: &str = "1000000000";
pub const MAX_FETCH_BYTES: usize = 384 * 1024;

/// Appended to a consumer's client id, which is the only way to tell a group member's release. Releases that write
/// record format 1 have no suffix.
pub const CONSUMER_SUFFIX: &str = ".format-2";

#[derive(Clone)]
pub struct KafkaSettings {
    brokers: String,
    namespace: String,
    properties: Vec<(String, String)>,
}

impl KafkaSettings {
    /// `properties` is the text of a file of `name=value` lines.
    pub fn new(brokers: &[String], namespace: &str, properties: &str) -> Result<Self> {
        let lines = properties.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let properties = lines
            .filter(|(line, _)| !line.is_empty() && !line.starts_with(['#', '!']))
            .map(|(line, number)| {
                property(line).map_err(|problem| QueueError::Misconfigured(format!("line {number}: {problem}")))
            })
            .collect::<Result<_>>()?;
        Ok(Self { brokers: brokers.join(","), namespace: namespace.to_owned(), properties })
    }

    pub(crate) fn topic_name(&self, topic: Topic) -> String {
        format!("{}.{}", self.namespace, topic.name())
    }

    pub(crate) fn partition_list(&self, partitions: impl IntoIterator<Item = Partition>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (topic, partition) in partitions {
            list.add_partition(&self.topic_name(topic), partition.into());
        }
        list
    }

    pub(crate) fn offset_list(
        &self,
        offsets: impl IntoIterator<Item = (Partition, i64)>,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), offset) in offsets {
            list.add_partition_offset(&self.topic_name(topic), partition.into(), Offset::Offset(offset))?;
        }
        Ok(list)
    }

    pub(crate) fn group_name(&self, group: Group) -> String {
        format!("{}.{}", self.namespace, group.name())
    }

    pub(crate) fn client(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "hookmill");
        // librdkafka's default backoff of up to 10 s would delay recovery from an outage.
        config.set("reconnect.backoff.max.ms", "1000").set("socket.keepalive.enable", "true");
        // A new client waits half of this before its second connection, which would slow every short-lived command.
        config.set("reconnect.backoff.ms", "20");
        // OpenSSL is linked statically, so it does not know where this system keeps its CA certificates.
        let has = |wanted: &str| self.properties.iter().any(|(name, _)| name == wanted);
        if !has("ssl.ca.pem") {
            config.set("ssl.ca.location", "probe");
        }
        if has("sasl.oauthbearer.token.endpoint.url") && !has("https.ca.pem") {
            config.set("https.ca.location", "probe");
        }
        for (name, value) in defaults {
            config.set(*name, *value);
        }
        for (name, values, _) in FIXED {
            config.set(name, values[0]);
        }
        config.extend(self.properties.iter().cloned());
        config
    }

    pub(crate) fn producer(&self, linger: Duration) -> ClientConfig {
        self.client(&[
            ("linger.ms", &linger.as_millis().to_string()),
            ("message.max.bytes", MAX_MESSAGE_BYTES),
            ("queue.buffering.max.kbytes", "262144"),
            ("compression.type", "lz4"),
            ("batch.size", "500000"),
        ])
    }

    /// Turns idempotence off. A duplicate catalog record is harmless, and waiting for a producer id would cost each
    /// command half a second.
    pub(crate) fn catalog_producer(&self) -> ClientConfig {
        let mut config = self.producer(Duration::ZERO);
        config.set("enable.idempotence", "false");
        // An operator's file may set these two under either name.
        config.remove("queue.buffering.max.ms").set("linger.ms", "0");
        // With more in flight, a retry could reorder records.
        config.remove("max.in.flight").set("max.in.flight.requests.per.connection", "1");
        config
    }

    pub(crate) fn consumer(&self, group: Group) -> ClientConfig {
        // Converters keep their partitions while others join. The sink's three topics differ in load, and only round
        // robin spreads each of them evenly.
        let strategy = if group == Group::Converter { "cooperative-sticky" } else { "roundrobin" };
        let mut config = self.client(&[
            ("group.id", &self.group_name(group)),
            ("receive.message.max.bytes", MAX_MESSAGE_BYTES),
            ("check.crcs", "true"),
            ("isolation.level", "read_uncommitted"),
            // This bounds a worker's memory. It counts compressed bytes, which can inflate 250 times. A larger record
            // is fetched all the same.
            ("fetch.max.bytes", &MAX_FETCH_BYTES.to_string()),
            // A consumer does not use this, but the library refuses a smaller fetch.
            ("message.max.bytes", &MAX_FETCH_BYTES.to_string()),
            // A small prefetch queue makes librdkafka back off after any fetch of more than a few records. Otherwise
            // each small publish would cost the broker a fetch of every partition.
            ("queued.min.messages", "16"),
            ("queued.max.messages.kbytes", "1024"),
            ("fetch.queue.backoff.ms", "3"),
            ("fetch.wait.max.ms", "100"),
            ("fetch.error.backoff.ms", "100"),
        ]);
        let client_id = format!("{}{CONSUMER_SUFFIX}", config.get("client.id").unwrap_or_default());
        config.set("client.id", client_id);
        // With `group.protocol=consumer`, the brokers decide these settings.
        if config.get("group.protocol") != Some("consumer") {
            let classic = [
                ("group.protocol", "classic"),
                ("partition.assignment.strategy", strategy),
                // A killed worker's partitions go unread for this long before a rebalance.
                ("session.timeout.ms", "7000"),
                ("heartbeat.interval.ms", "500"),
            ];
            for (name, value) in classic {
                if config.get(name).is_none() {
                    config.set(name, value);
                }
            }
        }
        config
    }
}

/// Parses and checks one `name=value` line. Its errors must not quote the value, which may be a password.
fn property(line: &str) -> std::result::Result<(String, String), String> {
    let (name, value) =
        line.split_once('=').map(|(name, value)| (name.trim(), value.trim())).ok_or("expected name=value")?;
    let plain = name.strip_prefix("topic.").filter(|plain| !plain.starts_with("metadata.")).unwrap_or(name);
    let plain = ALIASES.iter().find(|(alias, _)| *alias == plain).map_or(plain, |(_, plain)| plain);
    if let Some((_, why)) = RESERVED.iter().find(|(reserved, _)| *reserved == plain) {
        return Err(format!("remove {name}: {why}"));
    }
    if let Some((_, values, harm)) =
        FIXED.iter().find(|(fixed, values, _)| *fixed == plain && !values.contains(&&*value.to_lowercase()))
    {
        return Err(format!("{name} must stay {}, or {harm}", values[0]));
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Err(KafkaError::ClientConfig(_, description, ..)) => Err(description),
        _ => Ok((name.to_owned(), value.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(properties: &str) -> Result<KafkaSettings> {
        KafkaSettings::new(&["127.0.0.1:1".into()], "test", properties)
    }

    #[test]
    fn a_file_from_windows_reads_like_a_clean_one() {
        let read = settings("\u{feff}# login\r\nsasl.password = a=b\r\n\r\nacks=ALL\r\n").unwrap();
        assert_eq!(read.client(&[]).get("sasl.password"), Some("a=b"));
    }

    #[test]
    fn what_weakens_a_promise_is_refused_under_any_of_its_names() {
        for line in [
            "acks=1",
            "request.required.acks=0",
            "topic.acks=1",
            "enable.auto.commit=true",
            "group.id=x",
            "delivery.timeout.ms=9000",
            "retries=3",
            "no.such=1",
        ] {
            let refusal = settings(&format!("\n{line}")).err().unwrap().to_string();
            assert!(refusal.starts_with("line 2: ") && refusal.contains(line.split('=').next().unwrap()), "{refusal}");
        }
    }
}
