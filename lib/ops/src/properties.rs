//! An entity's properties: its `$set`, `$unset` and `$delete` events folded as PredictionIO's `aggregateProperties`
//! does.

use std::collections::BTreeMap;

use hookmill_model::json::{Json, Object};
use hookmill_model::{AppId, EventTime, Millis};
use hookmill_proto::ConnectorError;
use hookmill_store::StoreError;
use indexmap::IndexMap;

use crate::{EventFilter, Found, Ops, Result};

pub struct EntityProperties {
    /// None before the first `$set`, and after a `$delete`.
    properties: Option<IndexMap<String, Json<'static>>>,
    first_updated: EventTime,
    last_updated: EventTime,
}

impl EntityProperties {
    pub fn to_json(&self, entity_id: &str) -> Vec<u8> {
        let properties: Object<'_> =
            self.properties.iter().flatten().map(|(name, value)| (name.into(), value.clone())).collect();
        let members = [
            ("entityId", Json::of(entity_id)),
            ("properties", Json::from(&properties)),
            ("firstUpdated", Json::of(&self.first_updated.to_string())),
            ("lastUpdated", Json::of(&self.last_updated.to_string())),
        ];
        Object::from_iter(members.map(|(name, value)| (name.into(), value))).to_bytes()
    }
}

fn fold(entities: &mut BTreeMap<String, EntityProperties>, json: &[u8]) -> std::result::Result<(), ConnectorError> {
    let event = Object::parse(str::from_utf8(json).unwrap_or_default())?;
    let time = event.required("eventTime")?.time("eventTime")?;
    let new = || EntityProperties { properties: None, first_updated: time, last_updated: time };
    let entity = entities.entry(event.required_text("entityId")?.into()).or_insert_with(new);
    entity.last_updated = time;
    let changes = event.object("properties")?.unwrap_or_default();
    match (&*event.required_text("event")?, &mut entity.properties) {
        ("$set", properties) => {
            properties
                .get_or_insert_default()
                .extend(changes.into_iter().map(|(name, value)| (name.into(), value.into_owned())));
        }
        ("$unset", Some(properties)) => changes.iter().for_each(|(name, _)| drop(properties.shift_remove(name))),
        (_, properties) => *properties = None,
    }
    Ok(())
}

fn creation_time(json: &[u8]) -> Option<Millis> {
    Some(Object::parse(str::from_utf8(json).ok()?).ok()?.time("creationTime").ok()??.millis())
}

impl Ops {
    /// Returns each entity's current properties by its id. Memory use grows with the entities, not with their events.
    pub async fn properties(
        &self,
        app: AppId,
        channel: &str,
        entity_type: String,
        filter: EventFilter,
    ) -> Result<BTreeMap<String, EntityProperties>> {
        let events = ["$set", "$unset", "$delete"].map(String::from).into();
        let filter = EventFilter { entity_type: Some(entity_type), events, reversed: false, ..filter };
        let mut stream = self.events(app, channel, filter, usize::MAX).await?;
        let (mut entities, mut tied) = (BTreeMap::new(), Vec::<Found>::new());
        // When an entity's changes have the same event time, the one created last wins.
        let mut fold_tied = |tied: &mut Vec<Found>| {
            tied.sort_by_cached_key(|event| (creation_time(&event.json), event.row.received_at().ok()));
            tied.drain(..)
                .try_for_each(|event| fold(&mut entities, &event.json))
                .map_err(|_| StoreError::Corrupt("an event"))
        };
        while let Some(chunk) = stream.next().await? {
            for event in chunk {
                if tied.last().is_some_and(|last| {
                    (last.row_key.time(), last.row_key.entity()) != (event.row_key.time(), event.row_key.entity())
                }) {
                    fold_tied(&mut tied)?;
                }
                tied.push(event);
            }
        }
        fold_tied(&mut tied)?;
        entities.retain(|_, entity| entity.properties.is_some());
        Ok(entities)
    }
}
