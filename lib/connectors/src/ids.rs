//! Giving an item its event id, which decides what counts as a copy of it.
//!
//! What goes into an id is part of the stored format: changing it would store every late retry again.

use hookmill_model::{EntityHash, Envelope, EventId, FormerId, Millis, Receipt, RowKey, ValidEvent};
use hookmill_proto::{Delivery, Purpose};
use serde::Deserialize;

use crate::item::{FormerMapping, SenderId};

/// An event from before an upgrade may be dated this far after it.
const MAX_POSTDATING_MS: Millis = 30 * 24 * 3_600_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IdFormat {
    /// Gives format 1's ids during an upgrade, so that old and new converters give a retry the same id.
    Format1,
    /// Gives format 2's ids, plus those under which format 1 may have stored a copy before the upgrade at this time.
    UpgradedAt(Millis),
    #[default]
    Format2,
}

/// What a provider's file promises about the `senderId` that its filter gives.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IdRules {
    /// Whether the id is unique across all of the provider's accounts.
    pub unique: bool,
    /// A retry has the same time and entity.
    pub constant: bool,
}

pub struct Identified {
    pub id: EventId,
    pub former_ids: Vec<FormerId>,
    /// No other delivery gives this id.
    pub is_unique: bool,
}

impl From<EventId> for Identified {
    fn from(id: EventId) -> Self {
        Self { id, former_ids: Vec::new(), is_unique: false }
    }
}

impl IdFormat {
    pub fn of(is_upgrading: bool, upgraded_at: Option<Millis>) -> Self {
        if is_upgrading { Self::Format1 } else { upgraded_at.map_or(Self::Format2, Self::UpgradedAt) }
    }

    pub(crate) fn identify(
        self,
        delivery: &Delivery,
        item: u32,
        event: &ValidEvent<'_>,
        envelope: Envelope<'_>,
        sender_id: SenderId<'_>,
    ) -> Identified {
        let text = match &sender_id {
            SenderId::Kept(id) => return id.clone().into(),
            SenderId::Stable(id) | SenderId::Timed(id, _) | SenderId::Unstable { id, .. } if !id.is_empty() => id,
            _ => return of_item(delivery, item, event, envelope),
        };
        let identity: &[&[u8]] = &sender_identity(delivery, text);
        let (time, entity) = event.time_and_entity(envelope);
        let home_at = |time| RowKey::home(time, entity, identity);
        let stable =
            || if event.has_own_time() { FormerId::Located(home_at(time)) } else { FormerId::opaque(identity) };

        match sender_id {
            SenderId::Unstable { is_senders_choice: true, .. } if !delivery.sender.is_empty() => {
                EventId::opaque(&[identity, &[delivery.sender.as_bytes()]].concat()).into()
            }
            SenderId::Unstable { was_stable: true, .. } if event.has_own_time() => {
                self.changed_to(EventId::opaque(identity), time, || vec![stable()])
            }
            SenderId::Unstable { .. } => EventId::opaque(identity).into(),
            SenderId::Timed(_, original) => {
                let home = home_at(original.millis());
                // Format 1 may have stored the first copy under this copy's event time, or under the uncorrected
                // original time.
                self.changed_to(EventId::timed(home), original.millis().min(time), || {
                    vec![stable(), FormerId::Located(home)]
                })
            }
            _ => EventId::from(stable()).into(),
        }
    }

    /// The id under which format 1 may have stored an item that is now mapped otherwise.
    pub(crate) fn former_id(self, delivery: &Delivery, former: &FormerMapping<'_>) -> Option<FormerId> {
        let (Self::UpgradedAt(upgrade), SenderId::Stable(id) | SenderId::Unstable { id, .. }) = (self, &former.id)
        else {
            return None;
        };
        let identity = sender_identity(delivery, id);
        let time = former.time.filter(|_| matches!(former.id, SenderId::Stable(_))).map(|time| time.millis());
        (time.unwrap_or(delivery.received_at) < upgrade + MAX_POSTDATING_MS && !id.is_empty()).then(|| match time {
            Some(time) => {
                FormerId::Located(RowKey::home(time, EntityHash::of(&former.entity_type, &former.entity_id), &identity))
            }
            None => FormerId::opaque(&identity),
        })
    }

    /// Chooses the id of an event at `time` whose id differs between formats: `id` in format 2, and the first of
    /// `former_ids` in format 1.
    fn changed_to(self, id: EventId, time: Millis, former_ids: impl FnOnce() -> Vec<FormerId>) -> Identified {
        match self {
            Self::Format1 => EventId::from(former_ids()[0]).into(),
            Self::UpgradedAt(upgrade) if time < upgrade + MAX_POSTDATING_MS => {
                Identified { former_ids: former_ids(), ..id.into() }
            }
            Self::UpgradedAt(_) | Self::Format2 => id.into(),
        }
    }
}

fn sender_identity<'a>(delivery: &'a Delivery, id: &'a str) -> [&'a [u8]; 3] {
    [b"sender", delivery.connector.as_bytes(), id.as_bytes()]
}

fn of_item(delivery: &Delivery, item: u32, event: &ValidEvent<'_>, envelope: Envelope<'_>) -> Identified {
    match Receipt::from_bytes(&delivery.receipt).filter(|_| delivery.purpose() != Purpose::Replay) {
        Some(receipt) => {
            let (time, entity) = event.time_and_entity(envelope);
            Identified { is_unique: true, ..EventId::of_item(time, entity, receipt, item).into() }
        }
        None => EventId::of_replayed_item(&delivery.receipt, item).into(),
    }
}
