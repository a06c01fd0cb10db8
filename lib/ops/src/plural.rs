//! Counts in sentences.

/// `1 event`, `2 events`, `0 deliveries`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {}", noun_for(count, noun))
}

pub fn noun_for(count: u64, noun: &str) -> String {
    match noun.strip_suffix("ry") {
        _ if count == 1 => noun.to_owned(),
        Some(stem) => format!("{stem}ries"),
        None => format!("{noun}s"),
    }
}
