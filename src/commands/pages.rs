//! Printing a list that comes a page at a time.

use std::fmt::Display;

use serde::Serialize;

use crate::output::{Output, note};

const TABLE_ROWS: usize = 50;

pub struct Listing {
    pub columns: &'static [&'static str],
    pub if_empty: &'static str,
    /// The command-line flag that takes the cursor.
    pub flag: &'static str,
}

/// `page` gets how many rows are wanted and where to start, and gives rows and where to go on.
pub async fn list<Row: Serialize, Cursor: Copy + Display>(
    out: Output,
    listing: Listing,
    limit: Option<usize>,
    mut cursor: Option<Cursor>,
    page: impl AsyncFn(Option<usize>, Option<Cursor>) -> anyhow::Result<(Vec<Row>, Option<Cursor>)>,
) -> anyhow::Result<()> {
    let (mut left, mut table) = (limit.unwrap_or(if out.json { usize::MAX } else { TABLE_ROWS }), Vec::new());
    while left > 0 {
        let (rows, next) = page(Some(left), cursor).await?;
        (left, cursor) = (if next.is_some() { left.saturating_sub(rows.len()) } else { 0 }, next);
        if out.json { out.lines(rows)? } else { table.extend(rows) }
    }
    out.table(&table, listing.columns, listing.if_empty)?;
    if let Some(next) = cursor.filter(|_| !out.json) {
        note(format_args!("For the next page, add {} {next}", listing.flag));
    }
    Ok(())
}
