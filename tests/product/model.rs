//! Random writes, replacements, retries, deletions and queries, against a plain list.

use std::collections::{BTreeMap, HashSet};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

/// Few values, so that they collide: in one second, at a minute's edge, and years apart.
const SECONDS: [i64; 8] = [-2_000_000_000, -1, 0, 1, 59, 60, 86_400, 100_000_000];
const USERS: [&str; 3] = ["ana", "bo", "cy"];

struct Model<'a> {
    app: App<'a>,
    random: Xoshiro256PlusPlus,
    live: BTreeMap<String, Value>,
    /// Every id so far, whether its event lives or not.
    ids: Vec<String>,
    delivered: HashSet<String>,
    writes: u64,
}

fn comparable(mut event: Value) -> Value {
    event.as_object_mut().unwrap().remove("creationTime");
    event
}

impl Model<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())].clone()
    }

    fn known_id(&mut self) -> String {
        self.pick(&self.ids.clone())
    }

    fn draft(&mut self) -> Value {
        self.writes += 1;
        let mut event = json!({
            "event": self.pick(&["view", "buy"]), "entityType": self.pick(&["user", "user", "shop"]),
            "entityId": self.pick(&USERS), "eventTime": time(self.pick(&SECONDS)), "properties": {"write": self.writes},
        });
        if self.random.random_bool(0.4) {
            event = with(event, json!({"targetEntityType": "item", "targetEntityId": self.pick(&["i1", "i2"])}));
        }
        if self.random.random_bool(0.6) { with(event, json!({"eventId": self.known_id()})) } else { event }
    }

    fn note(&mut self, id: &str, event: Value) {
        self.ids.push(id.into());
        self.live.insert(id.into(), with(event, json!({"eventId": id})));
    }

    fn write(&mut self) {
        let event = self.draft();
        self.note(&self.app.write(&event), event);
    }

    fn write_batch(&mut self) {
        let events = Vec::from_iter((0..5).map(|_| self.draft()));
        let results = self.app.post("/batch/events.json").json(&events.clone().into()).expect(200).events();
        results.iter().zip(events).for_each(|(result, event)| self.note(text(&result["eventId"]), event));
    }

    /// The first delivery with a sender's id makes an event, and no later one changes anything.
    fn deliver(&mut self) {
        let (number, is_located) = (self.random.random_range(0..6), self.random.random_bool(0.5));
        let sender_id = format!("{is_located}-{number}");
        let receipt = match is_located {
            true => self.app.segment(&track_with_id(&sender_id, USERS[number % 3])),
            false => self.app.github(&sender_id, USERS[number % 3]).accepted(),
        };
        self.writes += 1;
        if self.delivered.insert(sender_id) {
            let event = comparable(self.app.event(&receipt).unwrap());
            self.note(text(&event["eventId"]), event.clone());
        }
    }

    fn delete(&mut self) {
        let id = self.known_id();
        assert_eq!(self.app.delete(&id), self.live.remove(&id).is_some(), "deleting {id}");
    }

    fn get(&mut self) {
        let id = self.known_id();
        assert_eq!(self.app.event(&id).map(comparable).as_ref(), self.live.get(&id), "reading {id}");
    }

    fn query(&mut self) {
        let mut filters = vec![
            ("entityType", self.pick(&["user", "shop"]).to_owned()),
            ("entityId", self.pick(&USERS).into()),
            ("event", self.pick(&["view", "buy", "track"]).into()),
            ("targetEntityType", "item".into()),
            ("targetEntityId", "i1".into()),
            ("startTime", time(self.pick(&SECONDS))),
            ("untilTime", time(self.pick(&SECONDS))),
        ];
        filters.retain(|(name, _)| self.random.random_bool(if name.starts_with("entity") { 0.6 } else { 0.15 }));
        let matches = |event: &&Value| {
            filters.iter().all(|(name, value)| match *name {
                "startTime" => text(&event["eventTime"]) >= &**value,
                "untilTime" => text(&event["eventTime"]) < &**value,
                _ => event[name] == *value,
            })
        };
        let expected = Vec::from_iter(self.live.values().filter(matches).cloned());
        let (limit, reversed) = (self.pick(&[-1, 3, 10]), self.random.random_bool(0.5));
        let query = String::from_iter(filters.iter().map(|(name, value)| format!("{name}={value}&")));
        let query = format!("{query}limit={limit}&reversed={reversed}");
        let mut found = Vec::from_iter(self.app.pages(&query).concat().into_iter().map(comparable));
        if reversed {
            found.reverse();
        }
        assert!(column(&found, "eventTime").is_sorted(), "{query}");
        found.sort_by_key(|event| text(&event["eventId"]).to_owned());
        assert_eq!(found, expected, "{query}");
    }
}

fn agrees_with_a_list(seed: u64) {
    let (random, ids) = (Xoshiro256PlusPlus::seed_from_u64(seed), ["own-1", "own-2", "own-3"].map(String::from).into());
    let mut model =
        Model { app: shared().app(), random, live: BTreeMap::new(), ids, delivered: HashSet::new(), writes: 0 };
    let steps =
        [Model::write, Model::write, Model::write_batch, Model::deliver, Model::delete, Model::get, Model::query];
    for _ in 0..200 {
        model.pick(&steps)(&mut model);
    }
    let stored = model.app.export("").into_iter().map(|event| (text(&event["eventId"]).into(), comparable(event)));
    assert_eq!(BTreeMap::from_iter(stored), model.live);
    assert_eq!(model.app.stats().created, model.writes);
}

#[test]
fn the_store_agrees_with_a_plain_list() {
    at_once(2, |seed| agrees_with_a_list(seed as u64));
}
