//! Byte-level scans of JSON text that serde_json does not offer for raw values.

use memchr::{memchr2, memchr2_iter};

/// The length of the string that `json` starts with, quotes included.
pub fn string_length(json: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = json.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        at += found;
        if json[at] == b'"' {
            return at + 1;
        }
        at += 2;
    }
    json.len()
}

pub fn nests_deeper_than(json: &[u8], limit: usize) -> bool {
    if memchr2_iter(b'[', b'{', json).nth(limit).is_none() {
        return false;
    }
    let (mut at, mut depth) = (0, 0_usize);
    while let Some(byte) = json.get(at) {
        match byte {
            b'"' => at += string_length(&json[at..]) - 1,
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    false
}

/// Appends valid JSON without line breaks. If it has any, all whitespace between its tokens is dropped.
pub fn write_on_one_line(json: &[u8], out: &mut Vec<u8>) {
    if memchr2(b'\n', b'\r', json).is_none() {
        return out.extend_from_slice(json);
    }
    let mut rest = json;
    while let Some(first) = rest.first() {
        let (token, after) = rest.split_at(if *first == b'"' { string_length(rest) } else { 1 });
        if !first.is_ascii_whitespace() {
            out.extend_from_slice(token);
        }
        rest = after;
    }
}

/// Valid JSON laid out for a person, with every value as it was written.
pub fn indented(json: &str) -> String {
    let (mut out, mut depth, mut rest) = (String::with_capacity(json.len() * 2), 0_usize, json.trim_start());
    let new_line = |out: &mut String, depth| out.extend(std::iter::once("\n").chain(std::iter::repeat_n("  ", depth)));
    while let Some(first) = rest.chars().next() {
        let (token, after) =
            rest.split_at(if first == '"' { string_length(rest.as_bytes()) } else { first.len_utf8() });
        rest = after.trim_start();
        if matches!(first, '}' | ']') && !out.ends_with(['{', '[']) {
            depth = depth.saturating_sub(1);
            new_line(&mut out, depth);
        }
        out.push_str(token);
        match first {
            '{' | '[' if !rest.starts_with(['}', ']']) => {
                depth += 1;
                new_line(&mut out, depth);
            }
            ',' => new_line(&mut out, depth),
            ':' => out.push(' '),
            _ => {}
        }
    }
    out
}

/// Turns each escape of an unpaired surrogate into U+FFFD. Strict parsers refuse a whole document that has one.
pub fn replace_half_surrogates(json: &mut [u8]) {
    let unit = |json: &[u8], at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        match unit(json, at) {
            Some(0xd800..0xdc00) if matches!(unit(json, at + 6), Some(0xdc00..0xe000)) => at += 6,
            Some(0xd800..0xe000) => json[at + 2..at + 6].copy_from_slice(b"fffd"),
            _ => {}
        }
        at += 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_halves_are_replaced() {
        let mut json = *br#"["\ud83d\uDE00","\ud83d","\uDE00\ud83d\ud83d\ude00","\\ud83d\u00e9"]"#;
        replace_half_surrogates(&mut json);
        assert_eq!(&json, br#"["\ud83d\uDE00","\ufffd","\ufffd\ufffd\ud83d\ude00","\\ud83d\u00e9"]"#);
    }
}
