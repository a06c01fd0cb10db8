//! CloudEvents 1.0 over HTTP, in its structured, batch and binary modes. All three give the same event.

mod binary;

use hookmill_model::Draft;
use hookmill_model::json::{Json, Kind, Object};
use hookmill_proto::ConnectorError;

use crate::body::Input;
use crate::connector::Connector;
use crate::item::{Item, SenderId, Sources};
use crate::items::Items;

pub struct CloudEvents;

impl Connector for CloudEvents {
    fn convert(&self, input: &Input<'_>, items: &mut Items<'_>) -> Result<(), ConnectorError> {
        // With no attribute in the headers it cannot be binary, whatever the media type says.
        let has_attributes = input.headers.iter().any(|(name, _)| name.starts_with("ce-"));
        if has_attributes && !input.media_type().starts_with("application/cloudevents") {
            items.only(convert_event(binary::to_structured(input)?)?)
        } else {
            items.one_or_many(&input.json()?, convert_event)
        }
    }
}

fn convert_event(event: Object<'_>) -> Result<Item<'_>, ConnectorError> {
    event.required_text("specversion")?;
    let (id, source) = (event.required_text("id")?, event.required_text("source")?);
    if event.get("data").is_some() && event.get("data_base64").is_some() {
        return Err(ConnectorError::invalid("data_base64", "cannot be given together with `data`"));
    }
    // A null attribute is unset, but null data is data.
    let mut event: Object<'_> =
        event.into_iter().filter(|(name, value)| value.kind() != Kind::Null || name == "data").collect();
    // The structured mode implies this content type. Adding it makes the event equal to the binary mode's.
    if event.get("data").is_some() && event.get("datacontenttype").is_none() {
        event.push("datacontenttype", Json::of("application/json"));
    }
    Ok(Item {
        // An id is unique only within its source.
        id: SenderId::Unstable {
            id: format!("{}:{source}{id}", source.len()).into(),
            is_senders_choice: false,
            was_stable: true,
        },
        draft: Draft {
            event: event.required_text("type")?,
            entity_type: "source".into(),
            entity_id: source,
            target: event.text("subject")?.filter(|id| !id.is_empty()).map(|id| ("subject".into(), id)),
            time: event.time("time")?,
            properties: event,
            pr_id: None,
        },
        sources: Sources { event: "type", entity_id: "source", target_id: "subject", ..Sources::EVENT },
        ..Item::default()
    })
}
