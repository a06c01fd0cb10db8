//! Kafka and the CQL server, as an observer sees them: namespaces that remove themselves, offsets and rows.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::TryStreamExt;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::Statement;
use tokio::runtime::Runtime;

use crate::ledger::Found;
use crate::process::{Server, check_all_running};
use crate::wait::{self, PATIENCE};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Hookmill's default, where the cluster is large enough.
const MOST_REPLICAS: usize = 3;

#[derive(clap::Args, Clone)]
#[group(id = "cluster")]
#[command(next_help_heading = "Cluster (plain text, no passwords)")]
pub struct Options {
    /// Kafka's brokers. Without them, only the embedded back end is timed
    #[arg(long, env = "HOOKMILL_KAFKA", value_name = "HOST:PORT,...", requires = "scylla")]
    kafka: Option<String>,
    /// The CQL servers
    #[arg(long, env = "HOOKMILL_SCYLLA", value_name = "HOST:PORT,...", requires = "kafka")]
    scylla: Option<String>,
    /// The brokers' process ids, to count their CPU too
    #[arg(long, env = "KAFKA_PIDS", value_name = "'PID ...'", value_delimiter = ' ')]
    pub kafka_pids: Vec<u32>,
    /// The CQL servers' process ids
    #[arg(long, env = "CASSANDRA_PID", value_name = "'PID ...'", value_delimiter = ' ')]
    pub cql_pids: Vec<u32>,
    /// A folder that holds the servers' data, to measure bytes on disk
    #[arg(long, env = "CLUSTER_DIR", value_name = "DIR")]
    pub cluster_dir: Option<PathBuf>,
}

pub struct Cluster {
    pub kafka: String,
    pub scylla: String,
    pub options: Options,
    admin: AdminClient<DefaultClientContext>,
    session: Session,
    runtime: Runtime,
}

fn client_config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    config
}

impl Cluster {
    pub fn connect(options: &Options) -> Result<Option<Self>> {
        let (Some(kafka), Some(scylla)) = (options.kafka.clone(), options.scylla.clone()) else { return Ok(None) };
        // The driver's keep-alives need a thread that runs between our calls.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let session = runtime
            .block_on(SessionBuilder::new().known_nodes(scylla.split(',')).fetch_schema_metadata(false).build())
            .with_context(|| format!("cannot reach the CQL server at {scylla}"))?;
        let admin = client_config(&kafka).create()?;
        let cluster = Self { kafka, scylla, options: options.clone(), admin, session, runtime };
        cluster.broker_count().with_context(|| format!("cannot reach Kafka at {}", cluster.kafka))?;
        Ok(Some(cluster))
    }

    pub fn namespace(&self) -> Namespace<'_> {
        Namespace { cluster: self, name: format!("bench_{:08x}", rand::random::<u32>()) }
    }

    fn broker_count(&self) -> Result<usize> {
        Ok(self.admin.inner().fetch_metadata(None, REQUEST_TIMEOUT)?.brokers().len())
    }

    fn execute(&self, cql: String) -> Result<()> {
        self.runtime.block_on(self.session.query_unpaged(cql.as_str(), ())).context(cql)?;
        Ok(())
    }
}

/// A keyspace and a prefix for topics and groups. Dropping it removes the keyspace and the topics.
pub struct Namespace<'a> {
    pub cluster: &'a Cluster,
    pub name: String,
}

impl Namespace<'_> {
    pub fn qualify(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }

    pub fn create_topics(&self, topics: &[&str], partitions: i32) -> Result<()> {
        let Cluster { admin, runtime, .. } = self.cluster;
        let replicas = self.cluster.broker_count()?.min(MOST_REPLICAS) as i32;
        for topic in topics {
            let name = self.qualify(topic);
            let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(replicas));
            let options = AdminOptions::new().operation_timeout(Some(REQUEST_TIMEOUT));
            for created in runtime.block_on(admin.create_topics([&topic], &options))? {
                created.map_err(|(name, error)| anyhow!("cannot create {name}: {error}"))?;
            }
        }
        Ok(())
    }

    /// Creates the keyspace, with tables of the shape that Hookmill uses.
    pub fn create_tables(&self, tables: &[&str]) -> Result<()> {
        let replicas = self.cluster.session.get_cluster_state().get_nodes_info().len().min(MOST_REPLICAS);
        let replication = format!("{{'class': 'NetworkTopologyStrategy', 'replication_factor': {replicas}}}");
        self.cluster.execute(format!("CREATE KEYSPACE {} WITH replication = {replication}", self.name))?;
        tables.iter().try_for_each(|table| {
            let columns = "part text, key blob, value blob, PRIMARY KEY (part, key)";
            self.cluster.execute(format!("CREATE TABLE {} ({columns})", self.qualify(table)))
        })
    }

    /// Searches every value in a table, and returns the number of rows.
    pub fn search_table(&self, table: &str, found: &mut Found) -> Result<usize> {
        let select = Statement::new(format!("SELECT value FROM {}", self.qualify(table))).with_page_size(1000);
        self.cluster.runtime.block_on(async {
            let mut rows = self.cluster.session.query_iter(select, ()).await?.rows_stream::<(Vec<u8>,)>()?;
            let mut count = 0;
            while let Some((value,)) = rows.try_next().await? {
                found.search(value.as_slice())?;
                count += 1;
            }
            Ok(count)
        })
    }

    /// Has the servers write the tables from memory to files within a second. CQL has no statement that does so at once.
    pub fn flush_tables(&self) -> Result<()> {
        let query = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ?";
        let tables = self.cluster.runtime.block_on(self.cluster.session.query_unpaged(query, (&self.name,)))?;
        for table in tables.into_rows_result()?.rows::<(&str,)>()? {
            self.cluster
                .execute(format!("ALTER TABLE {} WITH memtable_flush_period_in_ms = 1000", self.qualify(table?.0)))?;
        }
        Ok(())
    }

    pub fn search_topic(&self, topic: &str) -> Result<Found> {
        let reader = self.watch("reader", &[topic])?;
        let mut unread: i64 = reader.ends()?.iter().sum();
        reader.consumer.assign(&reader.partitions_at(Offset::Beginning)?)?;
        let mut found = Found::default();
        while unread > 0 {
            let record =
                reader.consumer.poll(PATIENCE).with_context(|| format!("{topic} lacks {unread} records"))??;
            found.search(record.payload().unwrap_or_default())?;
            unread -= 1;
        }
        Ok(found)
    }

    /// Follows a consumer group's progress through `topics`, without joining it.
    pub fn watch(&self, group: &str, topics: &[&str]) -> Result<Group> {
        let name = self.qualify(group);
        let consumer: BaseConsumer = client_config(&self.cluster.kafka)
            .set("group.id", &name)
            .set("enable.auto.commit", "false")
            .set("fetch.queue.backoff.ms", "10")
            .create()?;
        let mut partitions = TopicPartitionList::new();
        for topic in topics.iter().map(|topic| self.qualify(topic)) {
            wait::until(&format!("the topic {topic}"), PATIENCE, || {
                let metadata = consumer.fetch_metadata(Some(&topic), REQUEST_TIMEOUT)?;
                let count = metadata.topics().iter().flat_map(|topic| topic.partitions()).count() as i32;
                if count > 0 {
                    partitions.add_partition_range(&topic, 0, count - 1);
                }
                Ok(count > 0)
            })?;
        }
        let group = Group { name, consumer, partitions };
        // A new topic has no leader at first, and a new cluster no coordinator. That wait is not to be measured.
        let answers = || Ok(group.committed().is_ok() && group.ends().is_ok());
        wait::until(&format!("the offsets of {}", group.name), PATIENCE, answers)?;
        Ok(group)
    }

    fn remove(&self) -> Result<()> {
        let Cluster { admin, runtime, .. } = self.cluster;
        let metadata = admin.inner().fetch_metadata(None, REQUEST_TIMEOUT)?;
        let prefix = self.qualify("");
        let topics: Vec<_> =
            metadata.topics().iter().map(|it| it.name()).filter(|it| it.starts_with(&prefix)).collect();
        if !topics.is_empty() {
            let options = AdminOptions::new().operation_timeout(Some(REQUEST_TIMEOUT));
            for deleted in runtime.block_on(admin.delete_topics(&topics, &options))? {
                deleted.map_err(|(name, error)| anyhow!("cannot delete {name}: {error}"))?;
            }
        }
        self.cluster.execute(format!("DROP KEYSPACE IF EXISTS {}", self.name))
    }
}

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            eprintln!("the namespace {} is left behind: {error:#}", self.name);
        }
    }
}

pub struct Group {
    name: String,
    consumer: BaseConsumer,
    partitions: TopicPartitionList,
}

impl Group {
    /// Waits until each of `members` has its partitions.
    pub fn await_members(&self, members: &[Server]) -> Result<()> {
        wait::until(&format!("{} to have {} members", self.name, members.len()), PATIENCE, || {
            check_all_running(members)?;
            let list = self.consumer.fetch_group_list(Some(&self.name), REQUEST_TIMEOUT)?;
            Ok(list.groups().iter().any(|group| group.state() == "Stable" && group.members().len() == members.len()))
        })
    }

    /// Waits until the group has committed all that its topics hold now.
    pub fn drain(&self, servers: &[Server]) -> Result<()> {
        let ends = self.ends()?;
        wait::until_none_left(&self.name, || {
            check_all_running(servers)?;
            Ok(ends.iter().zip(self.committed()?).map(|(end, committed)| (end - committed).max(0)).sum())
        })
    }

    fn partitions_at(&self, offset: Offset) -> Result<TopicPartitionList> {
        let mut partitions = self.partitions.clone();
        partitions.set_all_offsets(offset)?;
        Ok(partitions)
    }

    fn ends(&self) -> Result<Vec<i64>> {
        offsets(&self.consumer.offsets_for_times(self.partitions_at(Offset::End)?, REQUEST_TIMEOUT)?)
    }

    fn committed(&self) -> Result<Vec<i64>> {
        offsets(&self.consumer.committed_offsets(self.partitions.clone(), REQUEST_TIMEOUT)?)
    }
}

fn offsets(list: &TopicPartitionList) -> Result<Vec<i64>> {
    let elements = list.elements();
    let offsets = elements.iter().map(|partition| {
        partition.error().with_context(|| format!("no offset for {}", partition.topic()))?;
        Ok(if let Offset::Offset(offset) = partition.offset() { offset } else { 0 })
    });
    offsets.collect()
}
