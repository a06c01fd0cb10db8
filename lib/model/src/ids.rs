//! Receipts and event ids. Their bytes are part of the stored format.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use data_encoding::Encoding;

use crate::{EventTime, Millis};

/// Lower-case base32hex, which sorts as its bytes do.
const BASE32: Encoding = data_encoding_macro::new_encoding! { symbols: "0123456789abcdefghijklmnopqrstuv", };

pub type AppId = u32;

/// The id of a delivery: time of receipt (6 bytes), app (4), partition of the deliveries topic (2), random (8).
///
/// It includes the partition so that every later record about the delivery can follow the first one, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Receipt([u8; 20]);

impl Receipt {
    pub fn new(received_at: Millis, app: AppId, partition: u16) -> Self {
        let mut bytes = [0; 20];
        bytes[..6].copy_from_slice(&received_at.to_be_bytes()[2..]);
        bytes[6..10].copy_from_slice(&app.to_be_bytes());
        bytes[10..12].copy_from_slice(&partition.to_be_bytes());
        bytes[12..].copy_from_slice(&rand::random::<[u8; 8]>());
        Self(bytes)
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub fn as_bytes(&self) -> &[u8; 20] {
        &self.0
    }

    pub fn received_at(&self) -> Millis {
        big_endian(&self.0[..6]) as Millis
    }

    pub fn app(&self) -> AppId {
        big_endian(&self.0[6..10]) as AppId
    }

    pub fn partition(&self) -> u16 {
        big_endian(&self.0[10..12]) as u16
    }

    /// The partition for later records about this delivery. After a restore, the topics may have fewer partitions.
    pub fn partition_among(&self, partitions: u16) -> u16 {
        self.partition() % partitions
    }

    /// A lower bound for scans: it sorts at or before every receipt of that time, and after all earlier ones.
    pub fn first_at(time: Millis) -> Self {
        let mut bytes = [0; 20];
        bytes[..6].copy_from_slice(&time.clamp(0, (1 << 48) - 1).to_be_bytes()[2..]);
        Self(bytes)
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(BASE32.encode_mut_str(&self.0, &mut [0; 32]))
    }
}

impl FromStr for Receipt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        decode(text).map(Self).ok_or("a receipt is 32 characters of 0-9 and a-v")
    }
}

/// A hash that names an entity's partition in the entity index. Hashes can collide, so readers check each event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntityHash(pub [u8; 6]);

impl EntityHash {
    pub fn of(entity_type: &str, entity_id: &str) -> Self {
        Self(digest(&[entity_type.as_bytes(), entity_id.as_bytes()]))
    }
}

/// The part of a row key that tells apart events with the same time and entity. Duplicates have the same identity. The
/// top bit is set if it is a hash of an id's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity(pub [u8; 12]);

impl Identity {
    const FROM_TEXT: u8 = 0x80;
    const SLOT_BYTES: Range<usize> = 10..12;

    fn of_text(id: &str) -> Self {
        let mut bytes: [u8; 12] = digest(&[id.as_bytes()]);
        bytes[0] |= Self::FROM_TEXT;
        Self(bytes)
    }

    /// Picks one of `count` partitions or shards, evenly.
    pub fn slot(&self, count: u16) -> u16 {
        (big_endian(&self.0[Self::SLOT_BYTES]) % u64::from(count)) as u16
    }
}

/// The key of an event's row: time (7 bytes), entity (6), identity (12). Row keys sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RowKey([u8; 25]);

impl RowKey {
    /// Added to a time, so that those before 1970 sort first.
    const BIAS: Millis = 1 << 48;

    fn new(time: Millis, entity: EntityHash, identity: Identity) -> Self {
        let mut row_key = Self::first_at(time);
        row_key.0[7..13].copy_from_slice(&entity.0);
        row_key.0[13..].copy_from_slice(&identity.0);
        row_key
    }

    /// The row key that all duplicates with this time, entity and `identity` share. A row key that is encoded in an
    /// event id is called that id's home.
    pub fn home(time: Millis, entity: EntityHash, identity: &[&[u8]]) -> Self {
        Self::with_own_identity(time, entity, digest(identity))
    }

    fn with_own_identity(time: Millis, entity: EntityHash, mut identity: [u8; 12]) -> Self {
        identity[0] &= !Identity::FROM_TEXT;
        Self::new(time, entity, Identity(identity))
    }

    /// A lower bound for scans: it sorts at or before every row key of that time, and after all earlier ones.
    pub fn first_at(time: Millis) -> Self {
        let mut bytes = [0; 25];
        bytes[..7].copy_from_slice(&(time.clamp(-Self::BIAS, Self::BIAS) + Self::BIAS).to_be_bytes()[1..]);
        Self(bytes)
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub fn as_bytes(&self) -> &[u8; 25] {
        &self.0
    }

    pub fn time(&self) -> Millis {
        big_endian(&self.0[..7]) as Millis - Self::BIAS
    }

    pub fn entity(&self) -> EntityHash {
        EntityHash(std::array::from_fn(|at| self.0[7 + at]))
    }

    pub fn identity(&self) -> Identity {
        Identity(std::array::from_fn(|at| self.0[13 + at]))
    }

    /// Whether this row key is a home, meaning that the event's id encodes it.
    pub fn is_home(&self) -> bool {
        self.0[13] & Identity::FROM_TEXT == 0 && EventTime::RANGE.contains(&self.time())
    }

    /// The `EventId::claim_key` of the id whose event can be stored at this row key.
    pub fn claim_key(&self) -> Identity {
        if self.is_home() { Identity::of_text(&self.to_string()) } else { self.identity() }
    }
}

impl fmt::Display for RowKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(BASE32.encode_mut_str(&self.0, &mut [0; 40]))
    }
}

impl FromStr for RowKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        decode(text).map(Self).ok_or("is not a cursor from a Link header")
    }
}

/// What an id encodes about its event, which decides how much it costs to detect a duplicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IdKind {
    /// The id encodes the row key at which its event is first stored.
    Located(RowKey),
    /// The id encodes a time that all duplicates share, which need not be the event's time. Ids with nearby times can
    /// be looked up together.
    Timed(RowKey),
    /// The id encodes nothing, so each one needs a lookup of its own.
    Opaque,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EventId {
    text: String,
    kind: IdKind,
}

impl EventId {
    /// The first character of a timed id. It is not a base32hex digit, so a located id never starts with it.
    const TIMED_PREFIX: char = 'w';

    /// Copies with the same time, entity and `identity` get the same id, and so land on the same rows.
    pub fn located(time: Millis, entity: EntityHash, identity: &[&[u8]]) -> Self {
        Self::of_home(RowKey::home(time, entity, identity))
    }

    /// The located id that encodes `home`.
    fn of_home(home: RowKey) -> Self {
        Self { text: BASE32.encode(&home.0), kind: IdKind::Located(home) }
    }

    /// Copies with the same `home` get the same id, whatever their event's time.
    pub fn timed(home: RowKey) -> Self {
        let mut text = String::with_capacity(41);
        text.push(Self::TIMED_PREFIX);
        BASE32.encode_append(&home.0, &mut text);
        Self { text, kind: IdKind::Timed(home) }
    }

    /// A located id that no other event has.
    pub fn random(time: Millis, entity: EntityHash, partition: u16) -> Self {
        /// Sorts events with the same entity and time in their order of arrival.
        static SERIAL: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(rand::random()));
        let mut identity: [u8; 12] = rand::random();
        identity[..4].copy_from_slice(&SERIAL.fetch_add(1, Ordering::Relaxed).to_be_bytes());
        Self::on_partition(time, entity, identity, partition)
    }

    /// The located id of an item that has no id from its sender. It stays on its delivery's partition.
    pub fn of_item(time: Millis, entity: EntityHash, receipt: Receipt, item: u32) -> Self {
        let identity = digest(&[b"receipt", receipt.as_bytes(), &item.to_be_bytes()]);
        Self::on_partition(time, entity, identity, receipt.partition())
    }

    /// The id of an item with no sender's id when it is converted again. It is opaque, since two versions of a filter
    /// could give the item different times or entities.
    pub fn of_replayed_item(receipt: &[u8], item: u32) -> Self {
        Self::opaque(&[b"receipt", receipt, &item.to_be_bytes()])
    }

    /// Makes a located id that maps to `partition`, so that events which arrive together can be batched together.
    fn on_partition(time: Millis, entity: EntityHash, mut identity: [u8; 12], partition: u16) -> Self {
        identity[Identity::SLOT_BYTES].copy_from_slice(&partition.to_be_bytes());
        Self::of_home(RowKey::with_own_identity(time, entity, identity))
    }

    /// Copies with the same `identity` get the same id, whatever their time and entity.
    pub fn opaque(identity: &[&[u8]]) -> Self {
        FormerId::opaque(identity).into()
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn kind(&self) -> IdKind {
        self.kind
    }

    /// The row key that a located id encodes, or None for other kinds of id.
    pub fn home(&self) -> Option<RowKey> {
        if let IdKind::Located(home) = self.kind { Some(home) } else { None }
    }

    /// A hash of the id's text.
    pub fn claim_key(&self) -> Identity {
        Identity::of_text(&self.text)
    }

    /// Where an event with this id, time and entity is kept.
    pub fn row_key(&self, time: Millis, entity: EntityHash) -> RowKey {
        let at_home = self.home().filter(|home| home.time() == time && home.entity() == entity);
        at_home.unwrap_or_else(|| RowKey::new(time, entity, self.claim_key()))
    }

    /// The partition of the events topic, so that one sink sees every change of this id in order.
    pub fn partition(&self, partitions: u16) -> u16 {
        match self.kind {
            IdKind::Located(home) | IdKind::Timed(home) => home.identity().slot(partitions),
            IdKind::Opaque => self.claim_key().slot(partitions),
        }
    }
}

/// The id that format 1 derived for a sender's event, in the cases where format 2 derives a different one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormerId {
    Located(RowKey),
    Opaque([u8; 20]),
}

impl FormerId {
    pub fn opaque(identity: &[&[u8]]) -> Self {
        Self::Opaque(digest(identity))
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        RowKey::from_bytes(bytes).map(Self::Located).or_else(|| bytes.try_into().ok().map(Self::Opaque))
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Located(home) => home.as_bytes(),
            Self::Opaque(hash) => hash,
        }
    }
}

impl From<FormerId> for EventId {
    fn from(id: FormerId) -> Self {
        match id {
            FormerId::Located(home) => Self::of_home(home),
            FormerId::Opaque(hash) => Self { text: BASE32.encode(&hash), kind: IdKind::Opaque },
        }
    }
}

impl From<String> for EventId {
    fn from(text: String) -> Self {
        let home = |text: &str| text.parse().ok().filter(RowKey::is_home);
        let kind = match text.strip_prefix(Self::TIMED_PREFIX) {
            Some(rest) => home(rest).map(IdKind::Timed),
            None => home(&text).map(IdKind::Located),
        };
        Self { text, kind: kind.unwrap_or(IdKind::Opaque) }
    }
}

impl From<EventId> for String {
    fn from(id: EventId) -> Self {
        id.text
    }
}

/// Hashes each part with its length, so that different lists of parts never give the same input.
fn digest<const BYTES: usize>(parts: &[&[u8]]) -> [u8; BYTES] {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u32).to_le_bytes()).update(part);
    }
    let hash = hasher.finalize();
    std::array::from_fn(|at| hash.as_bytes()[at])
}

fn decode<const BYTES: usize>(text: &str) -> Option<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    (text.len() == BYTES / 5 * 8 && BASE32.decode_mut(text.as_bytes(), &mut bytes).is_ok()).then_some(bytes)
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn ids_never_change_between_releases() {
        let id = EventId::located(1_709_287_200_000, EntityHash::of("user", "u1"), &[b"segmentio", b"m1"]);
        assert_eq!(id.as_str(), "040orubkqk06t41neoioqlk72ro0ff8bb08ujgl7");
        assert_eq!(EventId::opaque(&[b"github", b"d1"]).as_str(), "oti6s41ljdv892qobcin2gfhse83qme7");
        let item = EventId::of_item(0, EntityHash::of("user", "u1"), Receipt([1; 20]), 2);
        assert_eq!((item.as_str(), item.partition(1000)), ("040000000006t41neoioq1eamte4kd8st01d8081", 257));
    }

    #[test]
    fn a_receipt_tells_its_time_app_and_partition() {
        let receipt: Receipt = Receipt::new(1_709_287_200_123, 7, 31).to_string().parse().unwrap();
        assert_eq!((receipt.received_at(), receipt.app(), receipt.partition()), (1_709_287_200_123, 7, 31));
    }

    #[test]
    fn a_random_id_leads_to_its_partition_also_when_read_back() {
        let [first, second] = [(); 2].map(|()| EventId::random(0, EntityHash::of("user", "u1"), 19));
        assert_ne!(first, second);
        assert_eq!(EventId::from(String::from(first)).partition(32), 19);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn places_sort_by_time_and_lead_back_to_their_claim(a in EventTime::RANGE, b in EventTime::RANGE, text in ".+") {
            let entity = EntityHash::of("user", &text);
            let located = EventId::located(a, entity, &[text.as_bytes()]);
            prop_assert_eq!(&EventId::from(located.as_str().to_owned()), &located);
            let timed = EventId::timed(located.home().unwrap());
            prop_assert_eq!(&EventId::from(timed.as_str().to_owned()), &timed);
            for id in [located, timed, EventId::from(text)] {
                let (here, there) = (id.row_key(a, entity), id.row_key(b, entity));
                prop_assert_eq!(here.cmp(&there), a.cmp(&b));
                prop_assert_eq!((here.claim_key(), there.claim_key()), (id.claim_key(), id.claim_key()));
            }
        }
    }
}
