//! The receipts of some scopes in order of time, whether they lie in packs or in rows of their own.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use hookmill_model::{History, Millis, Receipt, Scope};

use crate::backend::KeyRange;
use crate::part::{Part, Series, from_sortable};
use crate::table::Table;
use crate::timeline::TimelineScan;
use crate::{Result, Store, StoreError, packs};

const FIRST_ROWS: usize = 16;
const READS_AT_ONCE: usize = 32;

/// A delivery, and all that has become of it.
pub type ScannedReceipt = (Scope, Receipt, History);

/// One input of the merge: either a scope's packs, or its receipts that have rows of their own.
struct Source {
    scope: Scope,
    holds_packs: bool,
    rows: TimelineScan,
    /// All that lies before this position has been read. A position is a time, or in a reversed scan its negative.
    reached: Millis,
}

pub struct ReceiptScan {
    store: Store,
    times: Range<Millis>,
    /// 1, or -1 for newest first.
    direction: Millis,
    sources: Vec<Source>,
    /// Receipts that have been read, but are held back because another source may still return some that sort first.
    waiting: BTreeMap<Receipt, (Scope, History)>,
}

impl Source {
    async fn read(&mut self, store: &Store, direction: Millis) -> Result<(bool, Vec<ScannedReceipt>)> {
        let Some(rows) = self.rows.round().await? else {
            self.reached = Millis::MAX;
            return Ok((self.holds_packs, Vec::new()));
        };
        let mut found = Vec::new();
        for row in rows {
            let part = Part::Bucket(packs::bucket_of_key(self.scope, &row.key, store.shards)?);
            if self.holds_packs {
                let start = from_sortable(&row.key[1..]);
                self.reached = (direction * start).min(direction * (start + packs::SLOT_MS - 1));
                let outcomes = packs::unpack(store.whole(Table::Receipts, part, row).await?)?;
                found.extend(
                    outcomes
                        .into_iter()
                        .map(|(receipt, outcome)| (self.scope, receipt, History { outcomes: vec![outcome] })),
                );
            } else {
                let receipt = Receipt::from_bytes(&row.key).ok_or(StoreError::Corrupt("a receipt's key"))?;
                self.reached = direction * receipt.received_at();
                found.push((self.scope, receipt, store.history_in(part, row).await?));
            }
        }
        Ok((self.holds_packs, found))
    }
}

impl ReceiptScan {
    fn reached(&self) -> Millis {
        self.sources.iter().map(|source| source.reached).min().unwrap_or(Millis::MAX)
    }

    /// Returns the next page of receipts, which may be empty, or None at the end.
    pub async fn round(&mut self) -> Result<Option<Vec<ScannedReceipt>>> {
        let (reached, store, direction) = (self.reached(), &self.store, self.direction);
        if reached == Millis::MAX {
            return Ok(None);
        }
        let reads = Vec::from_iter(
            self.sources
                .iter_mut()
                .filter(|source| source.reached == reached)
                .map(|source| source.read(store, direction)),
        );
        for (is_packed, found) in stream::iter(reads).buffer_unordered(READS_AT_ONCE).try_collect::<Vec<_>>().await? {
            for (scope, receipt, history) in
                found.into_iter().filter(|(_, receipt, _)| self.times.contains(&receipt.received_at()))
            {
                // A receipt's own row takes precedence, since it has the packed outcome too.
                if !(is_packed && self.waiting.contains_key(&receipt)) {
                    self.waiting.insert(receipt, (scope, history));
                }
            }
        }
        let (reached, mut page) = (self.reached(), Vec::new());
        while let Some(next) = (if direction > 0 { self.waiting.first_entry() } else { self.waiting.last_entry() })
            .filter(|next| direction * next.key().received_at() < reached)
        {
            let (receipt, (scope, history)) = next.remove_entry();
            page.push((scope, receipt, history));
        }
        Ok(Some(page))
    }
}

impl Store {
    pub fn scan_receipts(&self, scopes: &[Scope], times: Range<Millis>, reversed: bool) -> ReceiptScan {
        let mut own_rows =
            KeyRange::new(Receipt::first_at(times.start).as_bytes(), Receipt::first_at(times.end).as_bytes());
        own_rows.until = own_rows.until.min(packs::other_keys().until);
        let source = |scope: Scope, holds_packs| {
            let keys = if holds_packs { packs::keys_within(&times) } else { own_rows.clone() };
            let mut rows = TimelineScan::new(self, scope, Series::Receipts, times.clone(), keys, reversed, FIRST_ROWS);
            rows.keep_pages_short(holds_packs || scopes.len() > READS_AT_ONCE);
            Source { scope, holds_packs, rows, reached: Millis::MIN }
        };
        let sources = scopes.iter().flat_map(|scope| [source(*scope, true), source(*scope, false)]).collect();
        ReceiptScan {
            store: self.clone(),
            times,
            direction: if reversed { -1 } else { 1 },
            sources,
            waiting: BTreeMap::new(),
        }
    }
}
