//! The store's rows, read and changed behind Hookmill's back.

use std::sync::LazyLock;

use futures::TryStreamExt;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;

use super::{App, Hookmill, PATIENCE, RUNTIME, cluster, is_cluster};

/// The tables that hold apps' data.
pub const DATA_TABLES: [&str; 11] = [
    "events", "entities", "claims", "receipts", "bodies", "letters", "tallies", "buckets", "chunks", "expiry",
    "journal",
];

pub struct Row {
    pub part: String,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl Row {
    pub fn holds(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.value).contains(text)
    }
}

pub fn session() -> &'static Session {
    static SESSION: LazyLock<Session> = LazyLock::new(|| {
        let patient = scylla::client::execution_profile::ExecutionProfile::builder().request_timeout(Some(PATIENCE));
        let builder = SessionBuilder::new().known_nodes(cluster().unwrap().scylla.split(','));
        let builder = builder.default_execution_profile_handle(patient.build().into_handle());
        RUNTIME.block_on(builder.fetch_schema_metadata(false).build()).unwrap()
    });
    &SESSION
}

impl Hookmill {
    pub fn sqlite(&self, file: &str) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(self.data_path(file)).unwrap();
        connection.busy_timeout(PATIENCE).unwrap();
        connection
    }

    pub fn table(&self, table: &str) -> Vec<Row> {
        if !is_cluster() {
            let store = self.sqlite("store.db");
            let mut select = store.prepare(&format!("SELECT part, key, value FROM {table}")).unwrap();
            let rows = select.query_map([], |row| Ok(Row { part: row.get(0)?, key: row.get(1)?, value: row.get(2)? }));
            // Each compressed block stands as one row, under its first key.
            let mut select_blocks = store.prepare("SELECT part, first, rows FROM blocks WHERE name = ?").unwrap();
            let blocks = select_blocks.query_map([table], |row| {
                let value = zstd::decode_all(row.get_ref(2)?.as_blob()?).unwrap();
                Ok(Row { part: row.get(0)?, key: row.get(1)?, value })
            });
            return rows.unwrap().chain(blocks.unwrap()).map(Result::unwrap).collect();
        }
        let value = if matches!(table, "events" | "catalog") { "textAsBlob(value)" } else { "value" };
        let mut select =
            scylla::statement::Statement::new(format!("SELECT part, key, {value} FROM {}.{table}", self.namespace));
        select.set_page_size(if table == "chunks" { 16 } else { 2000 });
        let session = session();
        RUNTIME.block_on(async {
            let rows =
                session.query_iter(select, ()).await.unwrap().rows_stream::<(String, Vec<u8>, Option<Vec<u8>>)>();
            let rows = rows.unwrap().map_ok(|(part, key, value)| Row { part, key, value: value.unwrap_or_default() });
            rows.try_collect().await.unwrap()
        })
    }

    /// Removes the rows for which `doomed` holds, of which there must be some, with a plain DELETE.
    #[track_caller]
    pub fn lose_rows(&self, table: &str, doomed: impl Fn(&Row) -> bool) {
        let rows = Vec::from_iter(self.table(table).into_iter().filter(doomed));
        assert!(!rows.is_empty(), "{table} has no such row");
        rows.iter().for_each(|row| self.change_row(&format!("DELETE FROM {}", self.qualified(table)), row));
    }

    /// Leaves no trace of the rows, as when writes were lost.
    pub fn empty_table(&self, table: &str) {
        self.execute(&format!("{} {}", if is_cluster() { "TRUNCATE" } else { "DELETE FROM" }, self.qualified(table)));
        if !is_cluster() {
            self.execute(&format!("DELETE FROM blocks WHERE name = '{table}'"));
        }
    }

    pub fn drop_table(&self, table: &str) {
        self.execute(&format!("DROP TABLE {}", self.qualified(table)));
    }

    fn execute(&self, statement: &str) {
        if is_cluster() {
            RUNTIME.block_on(session().query_unpaged(statement, ())).unwrap();
        } else {
            self.sqlite("store.db").execute(statement, ()).unwrap();
        }
    }

    /// Replaces text in the catalog's entry of that key.
    pub fn edit_catalog(&self, key: &str, from: &str, to: &str) {
        let row = self.table("catalog").into_iter().find(|row| row.key == key.as_bytes()).unwrap();
        let edited = str::from_utf8(&row.value).unwrap().replace(from, to);
        let literal = if is_cluster() { format!("'{edited}'") } else { format!("CAST('{edited}' AS BLOB)") };
        self.change_row(&format!("UPDATE {} SET value = {literal}", self.qualified("catalog")), &row);
    }

    fn qualified(&self, table: &str) -> String {
        if is_cluster() { format!("{}.{table}", self.namespace) } else { table.into() }
    }

    fn change_row(&self, change: &str, row: &Row) {
        let (statement, values) = (format!("{change} WHERE part = ? AND key = ?"), (&row.part, &row.key));
        if is_cluster() {
            RUNTIME.block_on(session().query_unpaged(statement, values)).unwrap();
        } else {
            self.sqlite("store.db").execute(&statement, values).unwrap();
        }
    }
}

impl App<'_> {
    /// This app's rows of a table, in all of its channels.
    pub fn rows(&self, table: &str) -> Vec<Row> {
        let prefix = format!("{}/", self.id);
        self.hookmill.table(table).into_iter().filter(|row| row.part.starts_with(&prefix)).collect()
    }

    /// Which of `tables` hold any row of this app.
    pub fn tables_in_use<'t>(&self, tables: &[&'t str]) -> Vec<&'t str> {
        tables.iter().copied().filter(|table| !self.rows(table).is_empty()).collect()
    }
}
