//! Which data a record belongs to, and whether that has been deleted or has expired.

use std::fmt;

use hookmill_proto::{Delivery, Event, Millis, Outcome, Via};
use serde::{Deserialize, Serialize};

use crate::{AppId, Receipt, Source};

/// One channel of one app, between two deletions of its data. Every row but the catalog's belongs to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    app: AppId,
    channel: [u8; Self::MAX_CHANNEL_BYTES],
    generation: i64,
}

impl Scope {
    pub const MAX_CHANNEL_BYTES: usize = 16;

    /// `channel` is a valid channel name, or empty for the default one.
    pub fn new(app: AppId, channel: &str, generation: i64) -> Self {
        let channel = std::array::from_fn(|at| channel.as_bytes().get(at).copied().unwrap_or(0));
        Self { app, channel, generation }
    }

    pub fn app(&self) -> AppId {
        self.app
    }

    pub fn channel(&self) -> &str {
        str::from_utf8(&self.channel).unwrap_or_default().trim_end_matches('\0')
    }

    pub fn generation(&self) -> i64 {
        self.generation
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/{}", self.app, self.channel(), self.generation)
    }
}

/// How long after their receipt events are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// None keeps events for ever.
    pub limit: Option<Millis>,
    /// The cutoff that an earlier, shorter limit had reached, so that raising the limit revives no expired event.
    pub expired_before: Option<Millis>,
}

impl Retention {
    /// Returns the retention cutoff: whatever was received before it has expired by `now`.
    pub fn kept_since(self, now: Millis) -> Millis {
        self.limit.map(|limit| now.saturating_sub(limit)).max(self.expired_before).unwrap_or(Millis::MIN)
    }
}

/// The topics' end offsets, by partition, when a channel's data was deleted. Records before them count as deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    pub deliveries: Vec<i64>,
    pub events: Vec<i64>,
}

impl Cut {
    fn spares(&self, source: Source, offset: i64) -> bool {
        let end = match source {
            Source::Deliveries(partition) => self.deliveries.get(usize::from(partition)),
            Source::Events(partition) => self.events.get(usize::from(partition)),
        };
        end.is_none_or(|end| offset >= *end)
    }
}

/// A channel's history of deletions. A deleted channel stays in the catalog, since records may still name it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Channel {
    /// Rises with each deletion. Format 1 deleted by time, and made that time the generation.
    #[serde(alias = "cutoff")]
    pub generation: i64,
    pub deleted: bool,
    /// The catalog revision in which the channel was created again after being deleted.
    pub recreated_in: i64,
    pub cut: Option<Cut>,
    /// Set from when the channel's data is deleted until the topics' end offsets have been read into `cut`.
    pub awaits_cut: bool,
    /// When its data was last deleted. This time plays no part in deciding which records are deleted.
    pub emptied_at: Millis,
}

impl Channel {
    /// Returns the scope that a record belongs to, or None if the record's data has been deleted.
    pub fn scope_of(&self, arrival: Arrival<'_>) -> Option<Scope> {
        let is_kept = match arrival.generation {
            Some(generation) => generation == self.generation,
            None => {
                arrival.revision >= self.recreated_in
                    && self.cut.as_ref().is_none_or(|cut| cut.spares(arrival.source, arrival.offset))
                    && (arrival.revision > 0 || arrival.received_at > self.generation)
            }
        };
        (is_kept && !self.deleted).then(|| Scope::new(arrival.app, arrival.channel, self.generation))
    }
}

/// Where and when a record's data entered the topics.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    app: AppId,
    channel: &'a str,
    received_at: Millis,
    /// The revision of the catalog that accepted the record, or 0 in format 1.
    revision: i64,
    /// The generation of the dead letter that a replay or a discard is about. Their own offsets cannot tell that.
    generation: Option<i64>,
    source: Source,
    offset: i64,
}

impl<'a> Arrival<'a> {
    /// `partition` and `offset` are those of the deliveries topic.
    pub fn of_delivery(delivery: &'a Delivery, partition: u16, offset: i64) -> Self {
        let Delivery { app_id: app, ref channel, received_at, revision, generation, .. } = *delivery;
        Self { app, channel, received_at, revision, generation, source: Source::Deliveries(partition), offset }
    }

    pub fn of_outcome(outcome: &'a Outcome, receipt: Receipt, partition: u16) -> Self {
        let Outcome { ref channel, revision, generation, offset, .. } = *outcome;
        let (app, received_at) = (receipt.app(), receipt.received_at());
        Self { app, channel, received_at, revision, generation, source: Source::Deliveries(partition), offset }
    }

    /// `partition` and `offset` are those of the events topic. A webhook's event uses its delivery's position instead.
    pub fn of_event(event: &'a Event, partition: u16, offset: i64) -> Self {
        let Event { app_id: app, ref channel, received_at, revision, generation, .. } = *event;
        let (source, offset) = match event.via() {
            Via::Api | Via::Import => (Source::Events(partition), offset),
            Via::Webhook => match crate::event::receipt(event) {
                Some(receipt) => (Source::Deliveries(receipt.partition()), event.delivery_offset),
                // Format 1 did not name the delivery, and is older than any cut.
                None => (Source::Events(partition), -1),
            },
        };
        Self { app, channel, received_at, revision, generation, source, offset }
    }

    pub fn app(&self) -> AppId {
        self.app
    }

    pub fn channel(&self) -> &'a str {
        self.channel
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generation(channel: &Channel, delivery: &Delivery, offset: i64) -> Option<i64> {
        channel.scope_of(Arrival::of_delivery(delivery, 1, offset)).map(|scope| scope.generation())
    }

    #[test]
    fn a_cut_goes_by_offset_whatever_the_time_of_receipt() {
        let cut = Cut { deliveries: vec![0, 10], events: vec![99, 99] };
        let channel = Channel { generation: 1, cut: Some(cut), emptied_at: 5000, ..Channel::default() };
        for received_at in [1000, 9000] {
            let delivery = Delivery { revision: 3, received_at, ..Delivery::default() };
            assert_eq!([9, 10].map(|offset| generation(&channel, &delivery, offset)), [None, Some(1)]);
        }
        let replay_of = |generation| Delivery { generation: Some(generation), ..Delivery::default() };
        assert_eq!([0, 1].map(|of| generation(&channel, &replay_of(of), 50)), [None, Some(1)]);
    }

    #[test]
    fn what_was_accepted_for_a_deleted_channel_stays_out_of_its_successor() {
        let channel = Channel { generation: 1, recreated_in: 8, ..Channel::default() };
        let accepted_in = |revision| Delivery { revision, received_at: 1000, ..Delivery::default() };
        assert_eq!([7, 8].map(|revision| generation(&channel, &accepted_in(revision), 0)), [None, Some(1)]);
    }

    #[test]
    fn what_format_1_deleted_by_time_stays_deleted() {
        let channel: Channel = serde_json::from_str(r#"{"cutoff":5000,"deleted":false}"#).unwrap();
        let received = |received_at| Delivery { received_at, ..Delivery::default() };
        assert_eq!([5000, 5001].map(|time| generation(&channel, &received(time), 0)), [None, Some(5000)]);
    }
}
