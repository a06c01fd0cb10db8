//! The news lists the apps whose events changed recently. One poll of it serves all of a process's waiting readers.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;
use hookmill_model::{AppId, Millis};

use crate::backend::{KeyRange, Limit, Phase, Row};
use crate::changes::Changes;
use crate::part::Part;
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Result, Store};

const PART: Part = Part::Named("news");
const ENTRY_BYTES: usize = 12;

/// Writes a partition's news row: the apps that changed within `News::KEPT_MS`, each with its latest offset.
pub(super) fn announce(changes: &mut Changes, partition: u16, recent: &mut BTreeMap<AppId, (i64, Millis)>) {
    recent.retain(|_, (_, time)| (changes.now.time() - *time).abs() < News::KEPT_MS);
    let value = Vec::from_iter(
        recent.iter().flat_map(|(app, (offset, _))| app.to_be_bytes().into_iter().chain(offset.to_be_bytes())),
    );
    let latest = recent.values().map(|(offset, _)| *offset).max().unwrap_or(0);
    changes.put_row(
        Phase::Last,
        Table::Admin,
        PART,
        Row::new(&partition.to_be_bytes(), value.into(), Stamp(latest).next()),
    );
}

/// The news rows as this process last read them.
#[derive(Default)]
pub struct News(HashMap<Bytes, Bytes>);

impl News {
    /// How long an app stays in the news. A reader that polls less often may miss a change.
    pub const KEPT_MS: Millis = 1000;

    /// Returns the apps that have had changes since the last call.
    pub async fn look(&mut self, store: &Store) -> Result<Vec<AppId>> {
        let rows = store
            .backend
            .scan(Table::Admin, vec![(PART.to_string(), KeyRange::all())], false, Limit::rows(u16::MAX.into()))
            .await?;
        let mut apps = Vec::new();
        for Row { key, value, .. } in rows.into_iter().flatten() {
            let before = self.0.insert(key, value.clone()).unwrap_or_default();
            let known = before.as_chunks::<ENTRY_BYTES>().0;
            let new = value.as_chunks::<ENTRY_BYTES>().0.iter().filter(|entry| known.binary_search(entry).is_err());
            apps.extend(new.filter_map(|entry| entry.first_chunk().map(|app| AppId::from_be_bytes(*app))));
        }
        Ok(apps)
    }
}

impl Store {
    /// Waits until a sink in this process has stored a batch.
    pub async fn written(&self) {
        self.written.notified().await;
    }
}
