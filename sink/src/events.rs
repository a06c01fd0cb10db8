//! Storing events, replacements and deletions.

use foldhash::HashMap;
use hookmill_catalog::App;
use hookmill_proto::{Change, Event, EventId, Identity, Millis, Place, Via};
use hookmill_queue::{Outage, Run, readable};
use hookmill_store::{Changes, Claim, Scope, Source, Stamp, Subject};

use crate::Flush;
use crate::books::Entry;

/// A change whose effect depends on its id's claim.
struct Claiming {
    scope: Scope,
    key: Identity,
    home: Option<Place>,
    /// None for a deletion.
    place: Option<Place>,
    /// Where it first stood on the topic.
    offset: i64,
    event: Event,
}

impl Flush<'_> {
    pub async fn add_events<'a>(&mut self, runs: impl Iterator<Item = &'a Run>) -> Result<(), Outage> {
        let mut claiming = Vec::new();
        for run in runs {
            let source = Source::Events(run.partition);
            for record in &run.records {
                let Some(event) = readable::<Event>(run, record)? else { continue };
                self.restores |= event.repeat.is_some();
                let repeat = event.repeat.filter(|_| event.via() != Via::Webhook);
                let offset = repeat.map_or(record.offset, |repeat| repeat.offset);
                if let Some(scope) = self.snapshot.scope_at(event.app_id, &event.channel, event.received_at) {
                    if event.via() == Via::Api && event.change() != Change::Delete {
                        let subject = self.books.subject(Subject::Events(event.kind()));
                        // The run is marked as seen only at its end, and a repeat may follow its original within it.
                        if repeat.is_some() {
                            self.books.mark_seen(source, run.first_offset(), record.offset);
                        }
                        self.books.post(Entry { scope, source, offset, received_at: event.received_at }, subject, 1);
                    }
                    let app = self.snapshot.app(event.app_id);
                    let has_expired = || app.is_some_and(|app| event.received_at < app.kept_since());
                    self.restores |= app.is_some_and(|app| may_follow_expired_copy(&event, app)) && !has_expired();
                    // A rewind must not bring back what retention has removed.
                    if !(event.repeat.is_some() && has_expired()) {
                        claiming.extend(self.store_if_located(scope, offset, event));
                    }
                }
                if let Some(repeat) = repeat {
                    self.books.mark_seen(source, repeat.clear_from, repeat.offset);
                }
            }
            self.books.mark_seen(source, run.first_offset(), run.last_offset());
        }

        let keys: Vec<_> = claiming.iter().map(|change| (change.scope, change.key)).collect();
        let mut claims: HashMap<_, _> = keys.iter().copied().zip(self.store.claims(&keys).await?).collect();
        for change in claiming {
            let claim = claims.entry((change.scope, change.key)).or_default();
            if let Some(new) = change.apply(*claim, &mut self.changes) {
                self.changes.put_claim(change.scope, change.key, new);
                *claim = Some(new);
            }
        }
        Ok(())
    }

    /// Every copy of a located event lands on the same rows, so it needs no read. Any other change is handed back.
    fn store_if_located(&mut self, scope: Scope, offset: i64, event: Event) -> Option<Claiming> {
        let id = EventId::from(event.event_id.clone());
        let place = (event.change() != Change::Delete).then(|| id.place(event.event_time, event.entity()));
        if let Some(home) = id.home().filter(|home| place == Some(*home) && event.change() == Change::Insert) {
            self.changes.put_event(scope, home, event.to_json().into(), Stamp::first_copy(event.received_at));
            return None;
        }
        Some(Claiming { scope, key: id.claim_key(), home: id.home(), place, offset, event })
    }
}

/// The removal of an earlier copy would hide this one, whose stamp is lower.
fn may_follow_expired_copy(event: &Event, app: &App) -> bool {
    let is_old = |retention: Millis| event.event_time.saturating_add(retention) < event.received_at;
    event.change() == Change::Insert
        && app.shortest_retention_ms.is_some_and(|retention| match event.via() {
            Via::Webhook => is_old(retention),
            Via::Import => true,
            Via::Api => false,
        })
}

impl Claiming {
    /// Returns the new claim, if there is one.
    fn apply(&self, claim: Option<Claim>, changes: &mut Changes) -> Option<Claim> {
        let received = Stamp::latest(self.event.received_at);
        if self.event.change() == Change::Insert {
            let own =
                Claim { place: self.place, order: Claim::order_of_insertion(self.event.received_at), stamp: received };
            return self.insert(own, claim, changes);
        }
        let stamp = match claim {
            Some(claim) if claim.order > self.offset => return None,
            Some(claim) if claim.order == self.offset => claim.stamp,
            // The order on the topic decides, whatever the gateways' clocks say.
            Some(claim) => received.after(claim.stamp),
            None => received,
        };
        self.replace(&[claim.and_then(|claim| claim.place), self.home], stamp, changes);
        Some(Claim { place: self.place, order: self.offset, stamp })
    }

    fn insert(&self, own: Claim, claim: Option<Claim>, changes: &mut Changes) -> Option<Claim> {
        match claim {
            // A retry overtook this copy, on another partition of the deliveries.
            Some(retry) if retry.is_insertion() && retry.order > own.order => {
                let stamp = own.stamp.after(retry.stamp);
                self.replace(&[retry.place], stamp, changes);
                Some(Claim { stamp, ..own })
            }
            Some(other) if (other.order, other.place) != (own.order, own.place) => None,
            // There is none, or it is this copy's own, from an earlier reading.
            _ => {
                let stamp = Stamp::first_copy(self.event.received_at);
                changes.put_event(self.scope, self.place?, self.event.to_json().into(), stamp);
                claim.is_none().then_some(own)
            }
        }
    }

    fn replace(&self, earlier: &[Option<Place>], stamp: Stamp, changes: &mut Changes) {
        let Self { scope, place, ref event, .. } = *self;
        for left in earlier.iter().flatten().filter(|left| Some(**left) != place) {
            changes.blank_event(scope, *left, stamp);
        }
        match place {
            Some(place) if earlier.contains(&Some(place)) => {
                changes.overwrite_event(scope, place, event.to_json().into(), stamp)
            }
            Some(place) => changes.put_event(scope, place, event.to_json().into(), stamp),
            None => {}
        }
    }
}
