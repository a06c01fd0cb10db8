//! Shopify: the body is the bare resource, and the rest is in headers. Its newer Events product drops their `X-`.

use std::borrow::Cow;

use hookmill_model::Draft;
use hookmill_model::json::Object;
use hookmill_proto::ConnectorError;

use crate::body::Input;
use crate::connector::{Connector, find_header, find_object, find_text, missing_header, parse_time};
use crate::item::{FormerMapping, Item, SenderId, Sources};
use crate::items::Items;

pub struct Shopify;

const TOPIC: &str = "x-shopify-topic";
const DOMAIN: &str = "x-shopify-shop-domain";
const TRIGGERED_AT: &str = "x-shopify-triggered-at";

impl Connector for Shopify {
    fn convert(&self, input: &Input<'_>, items: &mut Items<'_>) -> Result<(), ConnectorError> {
        let header = |name| find_header(input.headers, name).or_else(|| find_header(input.headers, unprefixed(name)));
        let topic = header(TOPIC).ok_or_else(|| missing_header(TOPIC))?;
        let text = input.json()?;
        let resource = Object::parse(&text)?;
        let domain = header(DOMAIN);
        let kind = topic.split_once('/').map_or(topic, |(kind, _)| kind);
        let own_id = find_text(&resource, "id").or_else(|| header("x-shopify-resource-id").map(Into::into));
        let plain_entity = own_id.clone().map(|id| (kind, id)).or(domain.map(|domain| ("shop", domain.into())));
        let (entity_type, entity_id) = match own_id {
            // The body of this topic is the shop itself.
            Some(id) if topic == "app/uninstalled" => Some(("shop", id)),
            Some(id) => Some((kind, id)),
            None => inner_id(&resource, kind).map(|id| (kind, id)).or(plain_entity.clone()),
        }
        .ok_or_else(|| missing_header(DOMAIN))?;
        let time = header(TRIGGERED_AT).map(|time| parse_time(TRIGGERED_AT, time)).transpose()?;
        // Shopify's event id is not used, because all deliveries caused by one action share it.
        let id = || SenderId::stable(header("x-shopify-webhook-id"));
        let action = find_header(input.headers, "shopify-action");
        items.only(Item {
            former: plain_entity
                .filter(|plain| (plain.0, &plain.1) != (entity_type, &entity_id))
                .map(|(kind, entity_id)| FormerMapping { entity_type: kind.into(), entity_id, time, id: id() }),
            draft: Draft {
                event: action.map_or(topic.into(), |action| [topic, action].join("/").into()),
                entity_type: entity_type.into(),
                entity_id,
                target: domain.map(|domain| ("shop".into(), domain.into())),
                properties: resource,
                time,
                pr_id: None,
            },
            id: id(),
            sources: Sources { event: TOPIC, entity_type: TOPIC, entity_id: "id", target_id: DOMAIN },
            ..Item::default()
        })
    }
}

fn unprefixed(header: &str) -> &str {
    header.trim_start_matches("x-")
}

/// The id of a resource that has no `id` at the top of its body.
fn inner_id<'a>(body: &Object<'a>, kind: &str) -> Option<Cow<'a, str>> {
    let singular = kind.strip_suffix('s').unwrap_or(kind);
    let id_in = |object: &Object<'a>| {
        [&format!("{singular}_id"), "id", "admin_graphql_api_id"].into_iter().find_map(|name| find_text(object, name))
    };
    let sole_name = body.iter().next().filter(|_| body.iter().count() == 1).map(|(name, _)| name);
    let id = id_in(body).or_else(|| id_in(&find_object(body, sole_name.unwrap_or(singular))?))?;
    // `gid://shopify/Order/820` is the order that other topics call 820.
    Some(
        id.strip_prefix("gid://")
            .and_then(|path| path.splitn(3, '/').nth(2))
            .map_or(id.clone(), |id| id.to_owned().into()),
    )
}
