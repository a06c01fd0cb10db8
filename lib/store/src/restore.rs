//! Writing again rows that retention removed, or that someone deleted by hand.
//!
//! Such a removal leaves a tombstone, which outranks the stamp that the row is given.

use foldhash::{HashMap, HashSet};
use hookmill_proto::Place;

use crate::backend::{Change, Row};
use crate::part::Part;
use crate::table::Table;
use crate::{Changes, LetterId, Result, Stamp, Store};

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
        let [events, receipts, index, letters, claims] =
            [Table::Events, Table::Receipts, Table::Entities, Table::Letters, Table::Claims]
                .map(|table| changes.winners(table));
        self.listed.forget();
        self.apply(changes).await?;
        let now = Stamp::now();
        for (table, rows) in [(Table::Events, events), (Table::Receipts, receipts), (Table::Claims, claims)] {
            self.insist(table, self.missing(table, rows).await?, now).await?;
        }
        let letters = self.missing(Table::Letters, letters).await?;
        self.lift_histories(&letters, now).await?;
        self.insist(Table::Letters, letters, now).await?;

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
        self.insist(Table::Entities, of_live_events.map(|(row, _)| row).collect(), now).await
    }

    /// A letter's next stamp follows from its history's, and has to beat the one that it is restored with.
    async fn lift_histories(&self, letters: &[(Part, Row)], restored_at: Stamp) -> Result<()> {
        let receipt = |(part, row): &(Part, Row)| match part {
            Part::Bucket(bucket) => Some((bucket.scope, LetterId::from_key(&row.key)?.receipt)),
            _ => None,
        };
        let receipts = Vec::from_iter(letters.iter().filter_map(receipt).collect::<HashSet<_>>());
        let mut changes = self.changes();
        for ((scope, receipt), (history, stamp)) in receipts.iter().zip(self.histories(&receipts).await?) {
            let lifted = Stamp(restored_at.0 + history.outcomes.len() as i64).after(stamp);
            changes.put_history(*scope, *receipt, &history, lifted);
        }
        self.apply(changes).await
    }

    async fn missing(&self, table: Table, rows: Vec<(Part, Row)>) -> Result<Vec<(Part, Row)>> {
        let found = self.rows(table, rows.iter().map(|(part, row)| (*part, &*row.key))).await?;
        Ok(rows.into_iter().zip(found).filter(|(_, found)| found.is_none()).map(|(row, _)| row).collect())
    }

    async fn insist(&self, table: Table, rows: Vec<(Part, Row)>, stamp: Stamp) -> Result<()> {
        let mut changes = self.changes();
        for (part, row) in rows {
            changes.push(table, part, Change::Put(Row { stamp, ..row }));
        }
        self.apply(changes).await
    }
}
