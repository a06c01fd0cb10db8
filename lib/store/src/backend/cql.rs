//! The cluster back end. It uses only CQL that ScyllaDB and Cassandra 5 both accept: no counters, no lightweight
//! transactions, no secondary indexes.

use std::fmt::Display;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use openssl::ssl::{SslContextBuilder, SslMethod, SslVerifyMode};
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::cluster::ClusterState;
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::response::PagingState;
use scylla::routing::partitioner::{Murmur3Partitioner, Partitioner};
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use tokio::sync::{OnceCell, watch};

use super::{Backend, Change, KeyRange, PartitionChanges, Row, cql_batches};
use crate::table::Table;
use crate::{Result, Stamp, StoreError};

const REQUESTS_IN_FLIGHT: usize = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// ScyllaDB refuses more.
const MAX_IN_VALUES: usize = 100;
const MAX_REPLICATION: usize = 3;

#[derive(Clone, Default)]
pub struct CqlSettings {
    pub nodes: Vec<String>,
    /// A valid, lower-case CQL identifier.
    pub keyspace: String,
    /// A user and a password.
    pub login: Option<(String, String)>,
    pub ca_file: Option<PathBuf>,
    pub datacenter: Option<String>,
}

#[derive(Clone, Copy)]
enum Query {
    Put,
    Remove,
    RemoveRange,
    KeysOfPart,
    KeyOfParts,
    Forwards,
    Backwards,
}

const QUERIES: usize = Query::Backwards as usize + 1;

pub struct Cql {
    session: Session,
    keyspace: String,
    datacenter: Option<String>,
    /// Prepared on first use, so that a command pays only for what it runs.
    statements: [[OnceCell<PreparedStatement>; QUERIES]; Table::ALL.len()],
    setbacks: watch::Sender<()>,
}

fn unavailable(error: impl Display) -> StoreError {
    StoreError::Unavailable(error.to_string())
}

impl Cql {
    pub async fn connect(settings: CqlSettings) -> Result<Self> {
        let profile = ExecutionProfile::builder().request_timeout(Some(REQUEST_TIMEOUT)).build();
        let mut builder = SessionBuilder::new()
            .known_nodes(&settings.nodes)
            .keyspaces_to_fetch([&settings.keyspace])
            .fetch_full_schema_metadata(false)
            .default_execution_profile_handle(profile.into_handle());
        if let Some((user, password)) = settings.login {
            builder = builder.user(user, password);
        }
        if let Some(datacenter) = &settings.datacenter {
            builder = builder.prefer_datacenter(datacenter.clone());
        }
        if let Some(ca_file) = &settings.ca_file {
            let mut tls = SslContextBuilder::new(SslMethod::tls_client()).map_err(unavailable)?;
            tls.set_ca_file(ca_file).map_err(|error| unavailable(format!("{}: {error}", ca_file.display())))?;
            tls.set_verify(SslVerifyMode::PEER);
            builder = builder.tls_context(Some(tls.build()));
        }
        let session = builder.build().await.map_err(unavailable)?;
        Ok(Self {
            session,
            keyspace: settings.keyspace,
            datacenter: settings.datacenter,
            statements: Default::default(),
            setbacks: watch::Sender::new(()),
        })
    }

    /// A timeout is no setback: a slow server has lost nothing, and must not be given more to do.
    fn failed(&self, error: ExecutionError) -> StoreError {
        use RequestAttemptError::{BrokenConnectionError, DbError as Refused};
        if matches!(
            error,
            ExecutionError::EmptyPlan
                | ExecutionError::ConnectionPoolError(_)
                | ExecutionError::LastAttemptError(BrokenConnectionError(_) | Refused(DbError::Unavailable { .. }, _))
        ) {
            self.setbacks.send_replace(());
        }
        unavailable(error)
    }

    async fn statement(&self, table: Table, query: Query) -> Result<&PreparedStatement> {
        let prepare = || async {
            let name = format!("\"{}\".{}", self.keyspace, table.name());
            let select = format!("SELECT part, key, value, WRITETIME(value) FROM {name} WHERE part");
            let text = match query {
                Query::Put => format!("UPDATE {name} USING TIMESTAMP ? SET value = ? WHERE part = ? AND key = ?"),
                Query::Remove => format!("DELETE FROM {name} USING TIMESTAMP ? WHERE part = ? AND key = ?"),
                Query::RemoveRange => {
                    format!("DELETE FROM {name} USING TIMESTAMP ? WHERE part = ? AND key >= ? AND key < ?")
                }
                Query::KeysOfPart => format!("{select} = ? AND key IN ?"),
                Query::KeyOfParts => format!("{select} IN ? AND key = ?"),
                Query::Forwards => format!("{select} = ? AND key >= ? AND key < ? LIMIT ?"),
                Query::Backwards => format!("{select} = ? AND key >= ? AND key < ? ORDER BY key DESC LIMIT ?"),
            };
            let mut statement = self.session.prepare(text).await.map_err(unavailable)?;
            statement.set_is_idempotent(true);
            Ok(statement)
        };
        self.statements[table as usize][query as usize].get_or_try_init(prepare).await
    }

    /// ScyllaDB may return short or empty pages, so only a missing paging state ends a result.
    async fn select(&self, table: Table, query: Query, values: impl SerializeRow) -> Result<Vec<(String, Row)>> {
        let statement = self.statement(table, query).await?;
        let (mut rows, mut paging) = (Vec::new(), PagingState::start());
        loop {
            let (page, next) = self
                .session
                .execute_single_page(statement, &values, paging)
                .await
                .map_err(|error| self.failed(error))?;
            let page = page.into_rows_result().map_err(unavailable)?;
            if table.holds_text() {
                for row in page.rows::<(String, Bytes, String, i64)>().map_err(unavailable)? {
                    let (part, key, value, stamp) = row.map_err(unavailable)?;
                    rows.push((part, Row { key, value: value.into(), stamp: Stamp(stamp) }));
                }
            } else {
                for row in page.rows::<(String, Bytes, Bytes, i64)>().map_err(unavailable)? {
                    let (part, key, value, stamp) = row.map_err(unavailable)?;
                    rows.push((part, Row { key, value, stamp: Stamp(stamp) }));
                }
            }
            match next.into_paging_control_flow() {
                ControlFlow::Continue(state) => paging = state,
                ControlFlow::Break(()) => return Ok(rows),
            }
        }
    }

    async fn send(&self, rows: cql_batches::Batch<'_>) -> Result<()> {
        let mut batch = Batch::new(BatchType::Unlogged);
        batch.set_is_idempotent(true);
        let mut values = Vec::with_capacity(rows.len());
        for (partition, change) in rows {
            let query = match change {
                Change::Put(_) => Query::Put,
                Change::Remove(..) => Query::Remove,
                Change::RemoveRange(..) => Query::RemoveRange,
            };
            batch.append_statement(self.statement(partition.table, query).await?.clone());
            values.push(Bound(&partition.part, change));
        }
        self.session.batch(&batch, values).await.map(drop).map_err(|error| self.failed(error))
    }

    /// The first replica of a partition, and its shard there.
    fn owner(&self, cluster: &ClusterState, table: Table, part: &str) -> Option<(u128, u32)> {
        let token = Murmur3Partitioner.hash_one(part.as_bytes());
        let (node, shard) = cluster.get_token_endpoints(&self.keyspace, table.name(), token).into_iter().next()?;
        Some((node.host_id.as_u128(), shard))
    }
}

/// The values of one change, in the order of its statement's markers.
struct Bound<'a>(&'a str, &'a Change);

impl SerializeRow for Bound<'_> {
    fn serialize(
        &self,
        _: &RowSerializationContext<'_>,
        writer: &mut RowWriter,
    ) -> std::result::Result<(), SerializationError> {
        let part = self.0.as_bytes();
        let (stamp, cells): (_, &[&[u8]]) = match self.1 {
            Change::Put(row) => (row.stamp, &[&row.value, part, &row.key]),
            Change::Remove(key, stamp) => (*stamp, &[part, key]),
            Change::RemoveRange(range, stamp) => (*stamp, &[part, &range.from, &range.until]),
        };
        for cell in [&stamp.0.to_be_bytes()[..]].iter().chain(cells) {
            writer.make_cell_writer().set_value(cell).map_err(SerializationError::new)?;
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        false
    }
}

#[async_trait]
impl Backend for Cql {
    async fn schema(&self, replication: Option<u16>) -> Result<Vec<String>> {
        let cluster = self.session.get_cluster_state();
        let datacenter = self.datacenter.as_ref().or(cluster.get_nodes_info()[0].datacenter.as_ref());
        let nodes = cluster.get_nodes_info().iter().filter(|node| node.datacenter.as_ref() == datacenter).count();
        let replication = replication.map_or(nodes.clamp(1, MAX_REPLICATION), usize::from);
        let keyspace = format!(
            "CREATE KEYSPACE IF NOT EXISTS \"{}\" WITH replication = \
             {{'class': 'NetworkTopologyStrategy', 'replication_factor': {replication}}};",
            self.keyspace
        );
        let create = |table: Table| {
            let value = if table.holds_text() { "text" } else { "blob" };
            format!(
                "CREATE TABLE IF NOT EXISTS \"{}\".{} (part text, key blob, value {value}, PRIMARY KEY (part, key));",
                self.keyspace,
                table.name()
            )
        };
        Ok(std::iter::once(keyspace).chain(Table::ALL.map(create)).collect())
    }

    async fn create_tables(&self, replication: Option<u16>) -> Result<()> {
        for statement in self.schema(replication).await? {
            self.session.query_unpaged(statement, ()).await.map_err(unavailable)?;
        }
        Ok(())
    }

    async fn has_tables(&self) -> Result<bool> {
        let query = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ?";
        let found = self.session.query_unpaged(query, (&self.keyspace,)).await.map_err(unavailable)?;
        Ok(found.into_rows_result().map_err(unavailable)?.rows_num() >= Table::ALL.len())
    }

    fn setbacks(&self) -> watch::Receiver<()> {
        self.setbacks.subscribe()
    }

    async fn write(&self, mut partitions: Vec<PartitionChanges>) -> Result<()> {
        let cluster = self.session.get_cluster_state();
        partitions.sort_unstable_by_key(|partition| partition.table);
        for phase in partitions.chunk_by(|a, b| a.table.phase() == b.table.phase()) {
            let lanes = cql_batches::pack(phase, |partition| self.owner(&cluster, partition.table, &partition.part));
            let send = |lane| stream::iter(lane).map(Ok).try_for_each(|batch| self.send(batch));
            stream::iter(lanes).map(Ok).try_for_each_concurrent(REQUESTS_IN_FLIGHT, send).await?;
        }
        Ok(())
    }

    async fn get(&self, table: Table, keys: Vec<(String, Bytes)>) -> Result<Vec<Option<Row>>> {
        let mut keys_of_part: HashMap<&str, Vec<&[u8]>> = HashMap::default();
        for (part, key) in &keys {
            keys_of_part.entry(part).or_default().push(key);
        }
        // Claims share one key across many partitions; other tables have many keys in few.
        let mut parts_of_key: HashMap<&[u8], Vec<&str>> = HashMap::default();
        let mut requests = Vec::new();
        for (part, keys) in &keys_of_part {
            match keys[..] {
                [key] => parts_of_key.entry(key).or_default().push(part),
                _ => requests.extend(keys.chunks(MAX_IN_VALUES).map(|keys| (std::slice::from_ref(part), keys))),
            }
        }
        for (key, parts) in &parts_of_key {
            requests.extend(parts.chunks(MAX_IN_VALUES).map(|parts| (parts, std::slice::from_ref(key))));
        }
        let selects = requests.into_iter().map(|(parts, keys)| async move {
            match parts {
                [part] => self.select(table, Query::KeysOfPart, (part, keys)).await,
                _ => self.select(table, Query::KeyOfParts, (parts, keys[0])).await,
            }
        });
        let rows = stream::iter(Vec::from_iter(selects)).buffer_unordered(REQUESTS_IN_FLIGHT).try_concat().await?;
        let found: HashMap<_, _> = rows.iter().map(|(part, row)| ((part, &row.key), row)).collect();
        Ok(keys.iter().map(|(part, key)| found.get(&(part, key)).copied().cloned()).collect())
    }

    async fn scan(
        &self,
        table: Table,
        ranges: Vec<(String, KeyRange)>,
        reversed: bool,
        limit: usize,
    ) -> Result<Vec<Vec<Row>>> {
        let query = if reversed { Query::Backwards } else { Query::Forwards };
        let scans = ranges.into_iter().map(|(part, range)| async move {
            let rows = self.select(table, query, (part, range.from, range.until, limit as i32)).await?;
            Ok(rows.into_iter().map(|(_, row)| row).collect())
        });
        stream::iter(scans).buffered(REQUESTS_IN_FLIGHT).try_collect().await
    }
}
