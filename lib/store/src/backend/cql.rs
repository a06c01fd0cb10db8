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
use scylla::errors::RequestAttemptError::{BrokenConnectionError, DbError as Refused};
use scylla::errors::{ConnectionError, ConnectionPoolError, DbError, ExecutionError, MetadataError, NewSessionError};
use scylla::response::PagingState;
use scylla::routing::partitioner::{Murmur3Partitioner, Partitioner};
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::Statement;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use tokio::sync::{OnceCell, watch};

use super::cql_reads::{MIN_KEYS_FOR_RANGES, RangeReads};
use super::{
    Backend, Change, KeyRange, Limit, PartitionChanges, Row, cql_batches, cql_reads, cql_schema, cql_topology,
};
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Replication, Result, StoreError};

const REQUESTS_IN_FLIGHT: usize = 64;
/// Fewer, since each brings up to a page of rows that nobody asked for.
const RANGES_IN_FLIGHT: usize = 8;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A server makes one change of schema at a time, and flushes its tables for each.
const SCHEMA_TIMEOUT: Duration = Duration::from_secs(60);

/// Both servers sync every 10 s by default, and stop acknowledging when that falls well behind.
const SYNC_WINDOW: Duration = Duration::from_secs(20);
/// ScyllaDB refuses a stamp over three days ahead.
const MAX_STAMP_AHEAD_MS: i64 = 2 * 24 * 3_600_000;

/// Rows with their partitions, or the failure of a replica that was reached.
type Selected = Result<Vec<(String, Row)>>;

#[derive(Clone, Default)]
pub struct CqlSettings {
    pub nodes: Vec<String>,
    /// A valid, lower-case CQL identifier.
    pub keyspace: String,
    /// A user and a password.
    pub login: Option<(String, String)>,
    pub ca_file: Option<PathBuf>,
    pub datacenter: Option<String>,
    /// Only with a `datacenter`.
    pub rack: Option<String>,
}

#[derive(Clone, Copy)]
enum Query {
    Put,
    Remove,
    RemoveRange,
    RemoveAll,
    KeysOfPart,
    KeysOfParts,
    Forwards,
    Backwards,
}

const QUERIES: usize = Query::Backwards as usize + 1;

pub struct Cql {
    builder: SessionBuilder,
    session: OnceCell<Session>,
    keyspace: String,
    datacenter: Option<String>,
    /// Prepared on first use, so that a command pays only for what it runs.
    statements: [[OnceCell<PreparedStatement>; QUERIES]; Table::ALL.len()],
    disconnections: watch::Sender<()>,
}

fn unavailable(error: impl Display) -> StoreError {
    StoreError::Unavailable(error.to_string())
}

fn is_scylla(cluster: &ClusterState) -> bool {
    cluster.get_nodes_info().iter().any(|node| node.sharder().is_some())
}

fn is_login_refused(error: &NewSessionError) -> bool {
    use scylla::errors::ConnectionSetupRequestErrorKind::{DbError as Answered, MissingAuthentication};
    matches!(
        error,
        NewSessionError::MetadataError(MetadataError::ConnectionPoolError(ConnectionPoolError::Broken {
            last_connection_error: ConnectionError::ConnectionSetupRequestError(setup),
        })) if matches!(setup.get_error(), MissingAuthentication | Answered(DbError::AuthenticationError, _))
    )
}

impl Cql {
    pub fn new(settings: CqlSettings) -> Result<Self> {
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
            builder = match settings.rack {
                Some(rack) => builder.prefer_datacenter_and_rack(datacenter.clone(), rack),
                None => builder.prefer_datacenter(datacenter.clone()),
            };
        }
        if let Some(ca_file) = &settings.ca_file {
            let mut tls = SslContextBuilder::new(SslMethod::tls_client()).map_err(unavailable)?;
            tls.set_ca_file(ca_file)
                .map_err(|error| StoreError::Misconfigured(format!("{}: {error}", ca_file.display())))?;
            tls.set_verify(SslVerifyMode::PEER);
            builder = builder.tls_context(Some(tls.build()));
        }
        Ok(Self {
            builder,
            session: OnceCell::new(),
            keyspace: settings.keyspace,
            datacenter: settings.datacenter,
            statements: Default::default(),
            disconnections: watch::Sender::new(()),
        })
    }

    async fn session(&self) -> Result<&Session> {
        let refused = |error: NewSessionError| match is_login_refused(&error) {
            true => StoreError::Misconfigured(error.to_string()),
            false => unavailable(error),
        };
        let connect = async || {
            let session = Box::pin(self.builder.build()).await.map_err(refused)?;
            self.local_nodes(&session.get_cluster_state()).map(|_| session)
        };
        self.session.get_or_try_init(connect).await
    }

    /// The local datacenter, and how many nodes it has, whether or not they are up.
    fn local_nodes(&self, cluster: &ClusterState) -> Result<(String, usize)> {
        let datacenters = cluster.get_nodes_info().iter().filter_map(|node| node.datacenter.as_deref());
        cql_topology::local_datacenter(datacenters, self.datacenter.as_deref()).map_err(StoreError::Misconfigured)
    }

    /// ScyllaDB tells a driver where a tablet is only in answer to a single statement, never to a batch.
    async fn learn_tablets(&self, cluster: &ClusterState, partitions: &[PartitionChanges]) {
        let probes = cql_topology::tablet_probes(partitions, |it| self.owner(cluster, it.table, &it.part).is_some());
        let probe =
            |it: &PartitionChanges| self.select(it.table, Query::KeysOfPart, (it.part.clone(), vec![vec![0_u8]]));
        // A failure only leaves the batches to be forwarded.
        futures::future::join_all(probes.into_iter().map(probe)).await;
    }

    /// A timeout is no disconnection: a slow server has lost nothing, and must not be given more to do.
    fn failed(&self, error: ExecutionError) -> StoreError {
        if matches!(
            error,
            ExecutionError::EmptyPlan
                | ExecutionError::ConnectionPoolError(_)
                | ExecutionError::LastAttemptError(BrokenConnectionError(_) | Refused(DbError::Unavailable { .. }, _))
        ) {
            self.disconnections.send_replace(());
        }
        unavailable(error)
    }

    async fn statement(&self, table: Table, query: Query) -> Result<&PreparedStatement> {
        let prepare = || async {
            let name = format!("\"{}\".{}", self.keyspace, table.name());
            let (get_note, set_note) =
                if table.has_notes() { (", note, WRITETIME(note)", " note = ?,") } else { ("", "") };
            let select = format!("SELECT part, key, value, WRITETIME(value){get_note} FROM {name} WHERE part");
            let text = match query {
                Query::Put => {
                    format!("UPDATE {name} USING TIMESTAMP ? SET{set_note} value = ? WHERE part = ? AND key = ?")
                }
                Query::Remove => format!("DELETE FROM {name} USING TIMESTAMP ? WHERE part = ? AND key = ?"),
                Query::RemoveRange => {
                    format!("DELETE FROM {name} USING TIMESTAMP ? WHERE part = ? AND key >= ? AND key < ?")
                }
                Query::RemoveAll => format!("DELETE FROM {name} USING TIMESTAMP ? WHERE part = ?"),
                Query::KeysOfPart => format!("{select} = ? AND key IN ?"),
                Query::KeysOfParts => format!("{select} IN ? AND key IN ?"),
                Query::Forwards => format!("{select} = ? AND key >= ? AND key < ? LIMIT ?"),
                Query::Backwards => format!("{select} = ? AND key >= ? AND key < ? ORDER BY key DESC LIMIT ?"),
            };
            let mut statement = self.session().await?.prepare(text).await.map_err(unavailable)?;
            statement.set_is_idempotent(true);
            Ok(statement)
        };
        self.statements[table as usize][query as usize].get_or_try_init(prepare).await
    }

    /// ScyllaDB may return short or empty pages, so only a missing paging state ends a result.
    async fn select(&self, table: Table, query: Query, values: impl SerializeRow) -> Result<Selected> {
        let statement = self.statement(table, query).await?;
        let (mut rows, mut paging) = (Vec::new(), PagingState::start());
        loop {
            let (page, next) = match self.session().await?.execute_single_page(statement, &values, paging).await {
                Ok(answer) => answer,
                Err(error @ ExecutionError::LastAttemptError(Refused(DbError::ReadFailure { .. }, _))) => {
                    return Ok(Err(unavailable(error)));
                }
                Err(error) => return Err(self.failed(error)),
            };
            let page = page.into_rows_result().map_err(unavailable)?;
            let row = |key, value, stamp| Row { key, value, note: Bytes::new(), stamp: Stamp(stamp) };
            if table.has_notes() {
                for found in
                    page.rows::<(String, Bytes, String, i64, Option<Bytes>, Option<i64>)>().map_err(unavailable)?
                {
                    let (part, key, value, stamp, note, noted) = found.map_err(unavailable)?;
                    // A worker of format 1 replaces the value and leaves the note.
                    let note = note.filter(|_| noted == Some(stamp)).unwrap_or_default();
                    rows.push((part, Row { note, ..row(key, value.into(), stamp) }));
                }
            } else if table.holds_text() {
                for found in page.rows::<(String, Bytes, String, i64)>().map_err(unavailable)? {
                    let (part, key, value, stamp) = found.map_err(unavailable)?;
                    rows.push((part, row(key, value.into(), stamp)));
                }
            } else {
                for found in page.rows::<(String, Bytes, Bytes, i64)>().map_err(unavailable)? {
                    let (part, key, value, stamp) = found.map_err(unavailable)?;
                    rows.push((part, row(key, value, stamp)));
                }
            }
            match next.into_paging_control_flow() {
                ControlFlow::Continue(state) => paging = state,
                ControlFlow::Break(()) => return Ok(Ok(rows)),
            }
        }
    }

    /// Cassandra fails a read that meets too many tombstones in a row, so such a range is read in halves.
    async fn scan_range(
        &self,
        table: Table,
        part: String,
        range: KeyRange,
        reversed: bool,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let query = if reversed { Query::Backwards } else { Query::Forwards };
        let (mut rows, mut unread) = (Vec::new(), vec![range]);
        while let Some(range) = unread.pop_if(|_| rows.len() < limit) {
            match self.select(table, query, (&part, &range.from, &range.until, (limit - rows.len()) as i32)).await? {
                Ok(found) => rows.extend(found.into_iter().map(|(_, row)| row)),
                Err(failure) => {
                    let [lower, upper] = range.halves().ok_or(failure)?;
                    unread.extend(if reversed { [lower, upper] } else { [upper, lower] });
                }
            }
        }
        Ok(rows)
    }

    /// Reads for as long as `keys` lie close together, and leaves in it those that are still to be read.
    async fn get_by_ranges(&self, table: Table, part: &str, keys: &mut Vec<&[u8]>) -> Selected {
        let (mut reads, mut found) = (RangeReads::new(keys), Vec::new());
        while let Some((range, limit)) = reads.next_range() {
            // Tombstones between the keys may fail the range, and do no harm to a read by key.
            let Ok(page) = self.select(table, Query::Forwards, (part, range.from, range.until, limit as i32)).await?
            else {
                break;
            };
            found.extend(reads.take_page(page));
        }
        Ok(found)
    }

    /// Each table of the keyspace with each of its columns.
    async fn columns(&self) -> Result<Vec<(String, String)>> {
        let query = "SELECT table_name, column_name FROM system_schema.columns WHERE keyspace_name = ?";
        let found = self.session().await?.query_unpaged(query, (&self.keyspace,)).await.map_err(unavailable)?;
        let found = found.into_rows_result().map_err(unavailable)?;
        found.rows().map_err(unavailable)?.map(|row| row.map_err(unavailable)).collect()
    }

    async fn send(&self, rows: cql_batches::Batch<'_>) -> Result<()> {
        let mut batch = Batch::new(BatchType::Unlogged);
        batch.set_is_idempotent(true);
        let max_stamp = Stamp::at(hookmill_clock::now() + MAX_STAMP_AHEAD_MS);
        let mut values = Vec::with_capacity(rows.len());
        for (partition, change) in rows {
            let query = match change {
                Change::Put(_) => Query::Put,
                Change::Remove(..) => Query::Remove,
                Change::RemoveRange(..) => Query::RemoveRange,
                Change::RemoveAll(_) => Query::RemoveAll,
            };
            batch.append_statement(self.statement(partition.table, query).await?.clone());
            values.push(Bound { partition, change, max_stamp });
        }
        self.session().await?.batch(&batch, values).await.map(drop).map_err(|error| self.failed(error))
    }

    /// The first replica of a partition, and its shard there.
    fn owner(&self, cluster: &ClusterState, table: Table, part: &str) -> Option<(u128, u32)> {
        let token = Murmur3Partitioner.hash_one(part.as_bytes());
        let (node, shard) = cluster.get_token_endpoints(&self.keyspace, table.name(), token).into_iter().next()?;
        Some((node.host_id.as_u128(), shard))
    }
}

/// The values of one change, in the order of its statement's markers.
struct Bound<'a> {
    partition: &'a PartitionChanges,
    change: &'a Change,
    max_stamp: Stamp,
}

impl SerializeRow for Bound<'_> {
    fn serialize(
        &self,
        _: &RowSerializationContext<'_>,
        writer: &mut RowWriter,
    ) -> std::result::Result<(), SerializationError> {
        let part = self.partition.part.as_bytes();
        let (stamp, cells): (_, &[&[u8]]) = match self.change {
            Change::Put(row) if self.partition.table.has_notes() => {
                (row.stamp, &[&row.note, &row.value, part, &row.key])
            }
            Change::Put(row) => (row.stamp, &[&row.value, part, &row.key]),
            Change::Remove(key, stamp) => (*stamp, &[part, key]),
            Change::RemoveRange(range, stamp) => (*stamp, &[part, &range.from, &range.until]),
            Change::RemoveAll(stamp) => (*stamp, &[part]),
        };
        for cell in [&stamp.min(self.max_stamp).0.to_be_bytes()[..]].iter().chain(cells) {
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
        let cluster = self.session().await?.get_cluster_state();
        let replication = replication.map_or(Replication::advised_for(self.local_nodes(&cluster)?.1), usize::from);
        Ok(cql_schema::statements(&self.keyspace, replication, is_scylla(&cluster), &self.columns().await?))
    }

    async fn create_tables(&self, replication: Option<u16>) -> Result<()> {
        for text in self.schema(replication).await? {
            let mut statement = Statement::new(text);
            statement.set_request_timeout(Some(SCHEMA_TIMEOUT));
            self.session().await?.query_unpaged(statement, ()).await.map_err(unavailable)?;
        }
        Ok(())
    }

    async fn has_tables(&self) -> Result<bool> {
        Ok(cql_schema::is_complete(&self.columns().await?))
    }

    async fn replication(&self) -> Result<Option<Replication>> {
        let session = self.session().await?;
        let (datacenter, members) = self.local_nodes(&session.get_cluster_state())?;
        let query = "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = ?";
        let found = session.query_unpaged(query, (&self.keyspace,)).await.map_err(unavailable)?;
        let (options,): (std::collections::HashMap<String, String>,) =
            found.into_rows_result().map_err(unavailable)?.first_row().map_err(unavailable)?;
        Ok(Some(Replication { replicas: cql_topology::replicas(&options, &datacenter), members }))
    }

    fn disconnections(&self) -> watch::Receiver<()> {
        self.disconnections.subscribe()
    }

    fn sync_window(&self) -> Duration {
        SYNC_WINDOW
    }

    async fn write(&self, mut partitions: Vec<PartitionChanges>) -> Result<()> {
        let cluster = self.session().await?.get_cluster_state();
        partitions.sort_unstable_by_key(|partition| (partition.phase, partition.table));
        if is_scylla(&cluster) {
            self.learn_tablets(&cluster, &partitions).await;
        }
        for phase in partitions.chunk_by(|a, b| a.phase == b.phase) {
            let lanes = cql_batches::pack(phase, |partition| self.owner(&cluster, partition.table, &partition.part));
            let send = |lane| stream::iter(lane).map(Ok).try_for_each(|batch| self.send(batch));
            stream::iter(lanes).map(Ok).try_for_each_concurrent(REQUESTS_IN_FLIGHT, send).await?;
        }
        Ok(())
    }

    async fn get(&self, table: Table, keys: Vec<(String, Bytes)>) -> Result<Vec<Option<Row>>> {
        let mut wanted = cql_reads::by_partition(&keys);
        let crowded = wanted.iter_mut().filter(|(_, keys)| keys.len() >= MIN_KEYS_FOR_RANGES);
        let ranges = Vec::from_iter(crowded.map(|(part, keys)| self.get_by_ranges(table, part, keys)));
        let mut rows = stream::iter(ranges).buffer_unordered(RANGES_IN_FLIGHT).try_concat().await?;

        let select = |cql_reads::Read { parts, keys }| async move {
            match parts[..] {
                [part] => self.select(table, Query::KeysOfPart, (part, keys)).await?,
                _ => self.select(table, Query::KeysOfParts, (parts, keys)).await?,
            }
        };
        let selects = Vec::from_iter(cql_reads::plan(wanted).into_iter().map(select));
        rows.extend(stream::iter(selects).buffer_unordered(REQUESTS_IN_FLIGHT).try_concat().await?);
        let found: HashMap<_, _> = rows.iter().map(|(part, row)| ((part, &row.key), row)).collect();
        Ok(keys.iter().map(|(part, key)| found.get(&(part, key)).copied().cloned()).collect())
    }

    async fn scan(
        &self,
        table: Table,
        ranges: Vec<(String, KeyRange)>,
        reversed: bool,
        limit: Limit,
    ) -> Result<Vec<Vec<Row>>> {
        let scans = ranges.into_iter().map(|(part, range)| self.scan_range(table, part, range, reversed, limit.rows));
        stream::iter(scans).buffered(REQUESTS_IN_FLIGHT).try_collect().await
    }
}
