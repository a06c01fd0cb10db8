//! Writing again, in a rewind, rows that someone deleted by hand.
//!
//! Such a deletion leaves a tombstone at the present time, which outranks the stamp that the row was given.

use foldhash::HashMap;
use hookmill_proto::Place;

use crate::backend::{Change, Row};
use crate::part::Part;
use crate::table::Table;
use crate::{Changes, Result, Stamp, Store};

impl Changes {
    /// The rows that would win among those put into a table.
    fn winners(&self, table: Table) -> Vec<(Part, Row)> {
        let mut winners: HashMap<_, &Row> = HashMap::default();
        for ((_, part), changes) in self.partitions.iter().filter(|((of, _), _)| *of == table) {
            for change in changes {
                if let Change::Put(row) = change {
                    let winner = winners.entry((*part, &row.key)).or_insert(row);
                    *winner = if row.stamp > winner.stamp { row } else { winner };
                }
            }
        }
        winners.into_iter().map(|((part, _), row)| (part, row.clone())).collect()
    }
}

impl Store {
    /// Like `apply`, but what is still missing afterwards is written once more, at the present time.
    pub async fn restore(&self, mut changes: Changes) -> Result<()> {
        changes.close_packs();
        let [events, receipts, index] =
            [Table::Events, Table::Receipts, Table::Entities].map(|table| changes.winners(table));
        self.listed.forget();
        self.apply(changes).await?;
        self.insist(Table::Events, self.missing(Table::Events, events).await?).await?;
        self.insist(Table::Receipts, self.missing(Table::Receipts, receipts).await?).await?;

        // A deleted event's index row is rightly missing.
        let place = |(part, row): (Part, Row)| match part {
            Part::Entity(scope, ..) => Some(((scope, Place::from_bytes(&row.key)?), (part, row))),
            _ => None,
        };
        let (places, index): (Vec<_>, Vec<_>) =
            self.missing(Table::Entities, index).await?.into_iter().filter_map(place).unzip();
        let of_live_events = index
            .into_iter()
            .zip(self.events_at(&places).await?)
            .filter(|(_, event)| event.as_ref().is_some_and(|event| !event.is_blank()));
        self.insist(Table::Entities, of_live_events.map(|(row, _)| row).collect()).await
    }

    async fn missing(&self, table: Table, rows: Vec<(Part, Row)>) -> Result<Vec<(Part, Row)>> {
        let found = self.rows(table, rows.iter().map(|(part, row)| (*part, &*row.key))).await?;
        Ok(rows.into_iter().zip(found).filter(|(_, found)| found.is_none()).map(|(row, _)| row).collect())
    }

    async fn insist(&self, table: Table, rows: Vec<(Part, Row)>) -> Result<()> {
        let mut changes = self.changes();
        for (part, row) in rows {
            changes.push(table, part, Change::Put(Row { stamp: Stamp::now(), ..row }));
        }
        self.apply(changes).await
    }
}
