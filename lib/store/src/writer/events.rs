//! Storing insertions, replacements and deletions.

use foldhash::HashMap;
use hookmill_model::{
    Claim, Entry, EventId, FormerId, IdKind, Resolution, Retention, Scope, Source, Subject, Write, event, resolve,
};
use hookmill_proto::{Change, Event};

use super::{BatchWrite, EventChange, EventRun};
use crate::backend::{Phase, Row};
use crate::claims::{Address, Beside, Note, StoredClaim};
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Result, format_1};

/// A record of the events topic that has yet to be resolved against its id's claim.
struct Pending {
    partition: u16,
    offset: i64,
    scope: Scope,
    retention: Retention,
    id: EventId,
    write: Write,
    event: Event,
}

impl Pending {
    fn former_ids(&self) -> impl Iterator<Item = FormerId> {
        self.event.former_ids.iter().filter_map(|bytes| FormerId::from_bytes(bytes))
    }
}

/// The claims that a batch has read or written.
type Claims = HashMap<(Scope, EventId), StoredClaim>;

impl BatchWrite<'_> {
    pub async fn add_events(&mut self, runs: Vec<EventRun>) -> Result<()> {
        let mut pending = Vec::with_capacity(runs.iter().map(|run| run.changes.len()).sum());
        for EventRun { partition, offsets, changes } in runs {
            let source = Source::Events(partition);
            self.journal.start_run(partition, *offsets.start());
            for EventChange { scope, retention, offset, event } in changes {
                if event::is_counted_alone(&event) {
                    let subject = self.counter.subject(Subject::Events(event::kind(&event)));
                    self.counter.count(Entry { scope, source, offset, received_at: event.received_at }, subject, 1);
                }
                let id = EventId::from(event.event_id.clone());
                let write = event::write(&event, &id, offset);
                // Reading a record again must not bring back what retention has removed.
                if write.received_at >= retention.kept_since(self.changes.now.time()) {
                    pending.push(Pending { partition, offset, scope, retention, id, write, event });
                }
            }
            self.counter.mark_seen(source, offsets);
        }

        let mut claims = self.read_claims(&pending).await?;
        claims.reserve(pending.len());
        for change in pending {
            let key = (change.scope, change.id.clone());
            let stored = claims.remove(&key);
            let has_claim = |former: &FormerId| claims.contains_key(&(change.scope, EventId::from(*former)));
            let resolution = match stored.is_none().then(|| change.former_ids().find(has_claim)).flatten() {
                Some(former) => {
                    Resolution { claim: Claim::standing_for(former, change.write), wins: false, clear: None }
                }
                None => {
                    let current = stored.as_ref().map(|stored| format_1::recognising(stored.claim, change.write));
                    resolve(current, change.write, change.retention)
                }
            };
            claims.insert(key, self.store_resolution(change, stored, resolution));
        }
        Ok(())
    }

    async fn read_claims(&mut self, pending: &[Pending]) -> Result<Claims> {
        let is_live = self.least_stamp.is_none();
        let (mut likely_new, mut wanted) = (Vec::new(), Vec::new());
        let mut former_ids = Vec::new();
        for change in pending {
            let Pending { scope, ref id, write, ref event, .. } = *change;
            // A unique id needs no read. Its only other insertions are repeats of this one, whose rows lose to any
            // later write.
            if is_live && event.has_unique_id {
                continue;
            }
            let can_be_known =
                is_live && !self.is_upgrading && write.change == Change::Insert && id.kind() != IdKind::Opaque;
            if can_be_known { &mut likely_new } else { &mut wanted }.push((scope, id));
            former_ids.extend(change.former_ids().map(|former| (can_be_known, scope, EventId::from(former))));
        }
        for (can_be_known, scope, id) in &former_ids {
            if *can_be_known { &mut likely_new } else { &mut wanted }.push((*scope, id));
        }
        wanted.extend(self.ids.keep_possibly_stored(self.store, likely_new).await?);

        let found = wanted.iter().zip(self.store.stored_claims(&wanted).await?);
        Ok(found.filter_map(|((scope, id), stored)| Some(((*scope, (*id).clone()), stored?))).collect())
    }

    fn store_resolution(
        &mut self,
        change: Pending,
        stored: Option<StoredClaim>,
        resolution: Resolution,
    ) -> StoredClaim {
        let (Pending { partition, offset, scope, id, write, event, .. }, Resolution { claim, wins, clear }) =
            (change, resolution);
        let is_changed = stored.as_ref().is_none_or(|stored| stored.claim != claim);
        let stamp = match &stored {
            None => Stamp::at(write.received_at),
            Some(stored) if is_changed => Stamp::at(claim.winner.received_at).max(stored.stamp.next()),
            Some(stored) => stored.stamp,
        };
        let stamp = if wins || is_changed { stamp.max(self.least_stamp.unwrap_or(stamp)) } else { stamp };
        self.journal.add(
            (scope, partition),
            offset,
            &id,
            stored.as_ref().map(|stored| stored.claim),
            &resolution,
            stamp,
        );
        // A claim is the only record of an event's old row key, so it is replaced only after that row is cleared.
        let phase = if stored.is_some() { Phase::After } else { Phase::Main };

        let mut home_row = stored.as_ref().and_then(|stored| stored.home_row.clone());
        if let Some(row_key) = clear {
            self.changes.remove_event_parts(scope, row_key, stamp);
            if Some(row_key) != id.home() {
                self.changes.put_event_row(Phase::Main, scope, Row::blank(row_key, stamp));
            }
        }
        if let Some(row_key) = write.row_key.filter(|_| wins) {
            if stored.is_some_and(|stored| is_changed && stored.claim.winner.row_key == write.row_key) {
                self.changes.remove_event_chunks(scope, row_key, stamp.previous());
            }
            let row = Row::new(row_key.as_bytes(), event::to_json(&event).into(), stamp);
            let beside = Beside { row_key, origin: event.origin, checksum: Some(crc32fast::hash(&row.value)) };
            let row = Row { note: Note::encode(&claim, Some(beside)), ..row };
            if Some(row_key) == id.home() {
                home_row = Some(row);
            } else {
                self.changes.put_event_row(Phase::Main, scope, row);
            }
        } else if let Some(row) = home_row.as_mut().filter(|_| is_changed && claim.winner.row_key == id.home()) {
            // The event stays as it is, and only the claim in its note changes.
            let note = Note::of_event(row).ok().flatten().unwrap_or_default();
            (row.note, row.stamp) = (Note::encode(&claim, id.home().map(|home| note.into_beside(home))), stamp);
        }
        if let Some(home) = id.home().filter(|home| claim.winner.row_key != Some(*home)) {
            home_row = Some(Row { note: Note::encode(&claim, None), ..Row::blank(home, stamp) });
        }
        let stored = StoredClaim { claim, stamp, home_row };
        if wins || is_changed {
            self.put_claim(phase, scope, &id, &stored);
        }
        stored
    }

    fn put_claim(&mut self, phase: Phase, scope: Scope, id: &EventId, stored: &StoredClaim) {
        let StoredClaim { claim, stamp, home_row } = stored;
        let address = Address::of(scope, id, self.changes.shards);
        self.ids.add(&address);
        let mut put = |address: Address, value| {
            self.changes.put_row(phase, Table::Claims, address.part, Row::new(address.key(), value, *stamp));
        };
        let format_1_has_claim = id.kind() == IdKind::Opaque || claim.winner.change != Change::Insert;
        if self.is_upgrading && format_1_has_claim {
            put(Address::lone(scope, id), format_1::encode_lone_claim(claim));
        } else if home_row.is_none() {
            put(address, Note::encode(claim, None));
        }
        if let Some(row) = home_row {
            self.changes.put_event_row(phase, scope, row.clone());
        }
    }
}
