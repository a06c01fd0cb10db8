//! The CQL that makes a keyspace, or adds to one what a later release needs.

use crate::table::Table;

/// The `gc_grace_seconds` of the tables in which retention makes millions of tombstones. It equals the servers' hint
/// window.
const SHORT_GRACE_SECONDS: u32 = 3 * 3600;

/// The table name and column name of every column that exists.
type Columns = [(String, String)];

fn has(columns: &Columns, table: Table, column: &str) -> bool {
    columns.iter().any(|found| (&*found.0, &*found.1) == (table.name(), column))
}

pub fn is_complete(columns: &Columns) -> bool {
    Table::ALL.into_iter().all(|table| has(columns, table, if table.has_notes() { "note" } else { "value" }))
}

pub fn statements(keyspace: &str, replication: usize, is_scylla: bool, columns: &Columns) -> Vec<String> {
    // Unless it is told otherwise, ScyllaDB keeps tombstones until a repair.
    let mode = if is_scylla { " AND tombstone_gc = {'mode': 'timeout'}" } else { "" };
    let options = |table: Table| match table.loses_whole_partitions() {
        true => format!(" WITH gc_grace_seconds = {SHORT_GRACE_SECONDS}{mode}"),
        false => String::new(),
    };
    let mut statements = vec![format!(
        "CREATE KEYSPACE IF NOT EXISTS \"{keyspace}\" WITH replication = \
         {{'class': 'NetworkTopologyStrategy', 'replication_factor': {replication}}};"
    )];
    for table in Table::ALL {
        let name = format!("\"{keyspace}\".{}", table.name());
        let value = if table.holds_text() { "text" } else { "blob" };
        let note = if table.has_notes() { " note blob," } else { "" };
        statements.push(format!(
            "CREATE TABLE IF NOT EXISTS {name} (part text, key blob, value {value},{note} PRIMARY KEY (part, key)){};",
            options(table)
        ));
    }
    // Upgrade the tables of format 1. The `note` column comes last, since it marks the schema as complete.
    if has(columns, Table::Events, "value") && !has(columns, Table::Events, "note") {
        let expiring = Table::ALL.into_iter().filter(|table| table.loses_whole_partitions());
        statements
            .extend(expiring.map(|table| format!("ALTER TABLE \"{keyspace}\".{}{};", table.name(), options(table))));
        statements.push(format!("ALTER TABLE \"{keyspace}\".{} ADD note blob;", Table::Events.name()));
    }
    statements
}
