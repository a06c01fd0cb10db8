//! Any sender that follows Standard Webhooks, or that sends through Svix.

use hookmill_model::Draft;
use hookmill_model::json::{Json, Object};
use hookmill_proto::{ConnectorError, Reason};

use crate::body::Input;
use crate::connector::{Connector, find_header, find_text, missing_header};
use crate::item::{Item, SenderId, Sources};
use crate::items::Items;

pub struct StandardWebhooks;

const ID_HEADER: &str = "webhook-id";

impl Connector for StandardWebhooks {
    fn convert(&self, input: &Input<'_>, items: &mut Items<'_>) -> Result<(), ConnectorError> {
        // The id to trust is the one that the signature covers.
        let signed_by_svix =
            input.headers.get("svix-signature").is_some() && input.headers.get("webhook-signature").is_none();
        let id_headers = if signed_by_svix { ["svix-id", ID_HEADER] } else { [ID_HEADER, "svix-id"] };
        let id = id_headers.into_iter().find_map(|name| find_header(input.headers, name));
        let id = id.ok_or_else(|| missing_header(ID_HEADER))?;
        let text = if input.is_form() { input.json_or_form()? } else { input.as_json()? };
        let payload = match Object::parse(&text) {
            Err(error) if error.reason() == Reason::WrongType => {
                Object::from_iter([("data".into(), Json::parse(&text)?)])
            }
            parsed => parsed?,
        };
        let named = ["type", "event_type"].into_iter().find_map(|field| Some((field, find_text(&payload, field)?)));
        let (event_field, event) = named.unwrap_or(("type", "message".into()));
        items.only(Item {
            draft: Draft {
                event,
                entity_type: "message".into(),
                entity_id: id.into(),
                // The sender defines the body, so a `timestamp` that is not a time is ignored.
                time: payload.time("timestamp").ok().flatten(),
                properties: payload,
                ..Draft::default()
            },
            id: SenderId::Unstable { id: id.into(), is_senders_choice: true, was_stable: true },
            sources: Sources { event: event_field, entity_id: ID_HEADER, ..Sources::EVENT },
            ..Item::default()
        })
    }
}
