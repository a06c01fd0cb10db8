//! Updating the tallies, with a cache so that each is usually read only once.

use foldhash::{HashMap, HashSet};
use hookmill_model::{Counter, Source, Tally};

use crate::backend::{KeyRange, Limit};
use crate::changes::Changes;
use crate::part::Part;

use crate::table::Table;
use crate::tallies::{TallyKey, part_of, tally_in};
use crate::{Progress, Result, Store};

/// The cache is cleared once it has more tallies than this.
const MAX_TALLIES: usize = 250_000;
/// A partition with fewer rows is prefetched whole. From a larger one, further tallies are read when they change.
const ROWS_PER_LOOK: usize = 512;

#[derive(Default)]
pub struct KnownTallies {
    tallies: HashMap<(Part, TallyKey), Tally>,
    /// The partitions that were prefetched, and whether `tallies` has all of their rows.
    is_complete: HashMap<Part, bool>,
}

impl KnownTallies {
    pub async fn update(
        &mut self,
        store: &Store,
        counter: &mut Counter,
        progress: &HashMap<Source, Progress>,
        changes: &mut Changes,
    ) -> Result<()> {
        if self.tallies.len() > MAX_TALLIES {
            *self = Self::default();
        }
        let updates = counter.take_updates();
        let keys = updates.iter().map(|it| (part_of(it.scope, it.period), TallyKey::new(&it.subject, it.source)));
        let keys = Vec::from_iter(keys);
        self.load(store, &keys).await?;
        for (update, (part, key)) in updates.into_iter().zip(keys) {
            let (tally, stamp) = (self.tallies.entry((part, key)).or_default(), progress[&update.source].stamp());
            counter.apply(update, tally);
            changes.put_tally(part, key, tally, stamp);
        }
        Ok(())
    }

    async fn load(&mut self, store: &Store, keys: &[(Part, TallyKey)]) -> Result<()> {
        let unseen: HashSet<_> =
            keys.iter().map(|(part, _)| *part).filter(|part| !self.is_complete.contains_key(part)).collect();
        if !unseen.is_empty() {
            let ranges = unseen.iter().map(|part| (part.to_string(), KeyRange::all())).collect();
            for (part, rows) in
                unseen.iter().zip(store.backend.scan(Table::Tallies, ranges, false, Limit::rows(ROWS_PER_LOOK)).await?)
            {
                self.is_complete.insert(*part, rows.len() < ROWS_PER_LOOK);
                rows.into_iter().try_for_each(|row| self.remember(*part, row))?;
            }
        }
        let unknown =
            Vec::from_iter(keys.iter().filter(|key| !self.is_complete[&key.0] && !self.tallies.contains_key(key)));
        let rows = store.rows(Table::Tallies, unknown.iter().map(|(part, key)| (*part, &key.0[..]))).await?;
        let found = unknown.into_iter().zip(rows).filter_map(|((part, _), row)| Some((*part, row?)));
        found.into_iter().try_for_each(|(part, row)| self.remember(part, row))
    }

    fn remember(&mut self, part: Part, row: crate::backend::Row) -> Result<()> {
        let (key, tally) = tally_in(row)?;
        self.tallies.insert((part, key), tally);
        Ok(())
    }
}
