//! Reading many partitions as one sorted run of rows, a bounded page at a time.

use std::collections::VecDeque;

use crate::backend::{KeyRange, Limit, Row};
use crate::part::Part;
use crate::table::Table;
use crate::{Result, Store};

const MIN_ROWS_PER_REQUEST: usize = 4;
const FIRST_PAGE_ROWS: usize = 256;
const MAX_PAGE_ROWS: usize = 4096;
const PAGE_BYTES: usize = 2 << 20;
/// The most steps that are prefetched at once, when each has few rows.
const MAX_STEPS_AHEAD: usize = 256;

struct Source {
    part: Part,
    rows: VecDeque<Row>,
    /// The keys that have yet to be read, or None once the partition has been read to its end.
    rest: Option<KeyRange>,
}

/// A scan over a sequence of steps. A step is a set of partitions whose rows are merged by key, and the steps are
/// returned one after another.
pub struct Scan {
    store: Store,
    pub table: Table,
    range: KeyRange,
    reversed: bool,
    steps: VecDeque<Vec<Source>>,
    /// This and `steps_ahead` start small and grow, so that a short read costs little and a long one takes few
    /// requests.
    page_rows: usize,
    steps_ahead: usize,
    max_page_rows: usize,
}

impl Scan {
    /// `wanted` is how many rows the caller expects to need.
    pub fn new(store: &Store, table: Table, range: KeyRange, reversed: bool, wanted: usize) -> Self {
        let (page_rows, max_page_rows) = (wanted.clamp(1, FIRST_PAGE_ROWS), MAX_PAGE_ROWS);
        Self {
            store: store.clone(),
            table,
            range,
            reversed,
            steps: VecDeque::new(),
            page_rows,
            steps_ahead: 1,
            max_page_rows,
        }
    }

    /// Lowers the page size limit, for a caller that reads a long value for each row or holds many scans at once.
    pub fn keep_pages_short(&mut self, are_short: bool) {
        self.max_page_rows = if are_short { FIRST_PAGE_ROWS } else { MAX_PAGE_ROWS };
        self.page_rows = self.page_rows.min(self.max_page_rows);
    }

    pub fn push_step(&mut self, parts: impl IntoIterator<Item = Part>) {
        let source = |part| Source { part, rows: VecDeque::new(), rest: Some(self.range.clone()) };
        self.steps.push_back(parts.into_iter().map(source).collect());
    }

    /// Whether more steps could be read in the same round as those already pushed.
    pub fn wants_steps(&self) -> bool {
        self.steps.len() < self.steps_ahead
    }

    /// Does one round of reads and returns a page, which may be empty. Returns None once every pushed step is finished.
    pub async fn round(&mut self) -> Result<Option<Vec<Row>>> {
        if self.steps.is_empty() || self.range.from >= self.range.until {
            self.steps.clear();
            return Ok(None);
        }
        self.fill().await?;
        let (before, mut page) = (self.steps.len(), Vec::new());
        while self.steps.front_mut().is_some_and(|step| merge(step, self.reversed, &mut page)) {
            self.steps.pop_front();
        }
        let finished = before - self.steps.len();
        self.steps_ahead = (finished * 8).clamp(1, MAX_STEPS_AHEAD.min(self.page_rows));
        self.page_rows = (self.page_rows * 4).min(self.max_page_rows);
        self.size_pages_for(page.iter());
        Ok(Some(page))
    }

    /// Shrinks the next page to fit `PAGE_BYTES`, assuming that each of its rows costs as much as the average of
    /// `rows`.
    pub fn size_pages_for<'a>(&mut self, rows: impl Iterator<Item = &'a Row>) {
        let (count, bytes) = rows.fold((0, 0), |(count, bytes), row| (count + 1, bytes + row.value.len()));
        self.page_rows = self.page_rows.min(PAGE_BYTES / (bytes / usize::max(count, 1)).max(1)).max(1);
    }

    pub async fn all(mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        while let Some(page) = self.round().await? {
            rows.extend(page);
        }
        Ok(rows)
    }

    async fn fill(&mut self) -> Result<()> {
        let sources = self.steps.iter_mut().take(self.steps_ahead).flatten();
        let mut empty: Vec<_> = sources.filter(|source| source.rows.is_empty() && source.rest.is_some()).collect();
        let sources = empty.len().max(1);
        let limit =
            Limit { rows: (self.page_rows / sources).max(MIN_ROWS_PER_REQUEST), bytes: 2 * PAGE_BYTES / sources };
        let ranges = empty.iter().filter_map(|source| Some((source.part.to_string(), source.rest.clone()?))).collect();
        let found = self.store.backend.scan(self.table, ranges, self.reversed, limit).await?;
        for (source, rows) in empty.iter_mut().zip(found) {
            let last = rows.last().filter(|_| limit.is_reached_by(&rows));
            source.rest = last.map(|last| self.range.past(&last.key, self.reversed));
            source.rows = rows.into();
        }
        Ok(())
    }
}

/// Moves rows to `page` for as long as their order is certain, and tells whether the step is finished.
fn merge(step: &mut Vec<Source>, reversed: bool, page: &mut Vec<Row>) -> bool {
    loop {
        step.retain(|source| !source.rows.is_empty() || source.rest.is_some());
        if step.iter().any(|source| source.rows.is_empty()) {
            return false;
        }
        let by_key = |a: &&mut Source, b: &&mut Source| a.rows[0].key.cmp(&b.rows[0].key);
        let next = if reversed { step.iter_mut().max_by(by_key) } else { step.iter_mut().min_by(by_key) };
        match next {
            Some(source) => page.extend(source.rows.pop_front()),
            None => return true,
        }
    }
}

impl Store {
    pub(crate) fn scan_partition(&self, table: Table, part: Part, range: KeyRange) -> Scan {
        let mut scan = Scan::new(self, table, range, false, usize::MAX);
        scan.push_step([part]);
        scan
    }
}
