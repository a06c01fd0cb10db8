//! Replay protection for PayPal, which signs only a CRC-32 of the body. Another body with the same CRC is easy to
//! forge, so a transmission id is accepted only with the body that it first came with.

use std::sync::LazyLock;

use foldhash::HashMap;
use parking_lot::Mutex;

const GENERATION_SIZE: usize = 50_000;

/// Maps a transmission id's hash to its body's hash. There are two generations, recent and older, to bound memory.
static SEEN: LazyLock<Mutex<[HashMap<blake3::Hash, blake3::Hash>; 2]>> = LazyLock::new(Mutex::default);

pub fn is_first_or_same(id: &str, body: &[u8]) -> bool {
    let (id, body, [recent, older]) = (blake3::hash(id.as_bytes()), blake3::hash(body), &mut *SEEN.lock());
    if recent.len() == GENERATION_SIZE {
        *older = std::mem::take(recent);
    }
    *recent.entry(id).or_insert(older.get(&id).copied().unwrap_or(body)) == body
}
