//! Looking for text in a body, in the spellings that senders give it.

use memchr::memmem::Finder;
use percent_encoding::percent_decode;

pub struct Needle {
    /// As it is, and as JSON writers escape it.
    spellings: Vec<Finder<'static>>,
}

impl Needle {
    pub fn new(text: &str) -> Self {
        let quoted = serde_json::Value::from(text).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        let in_ascii = |upper: bool| -> String {
            let spelled = |unit: u16| match u8::try_from(unit).ok().filter(u8::is_ascii) {
                Some(byte) => char::from(byte).to_string(),
                None if upper => format!("\\u{unit:04X}"),
                None => format!("\\u{unit:04x}"),
            };
            escaped.encode_utf16().map(spelled).collect()
        };
        let as_php = in_ascii(false).replace('/', "\\/");
        let as_go = escaped.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
        let mut spellings = vec![text.to_owned(), escaped.to_owned(), in_ascii(false), in_ascii(true), as_php, as_go];
        spellings.sort();
        spellings.dedup();
        Self { spellings: spellings.iter().map(|spelling| Finder::new(spelling).into_owned()).collect() }
    }

    pub fn is_in(&self, body: &[u8]) -> bool {
        let holds = |text: &[u8]| self.spellings.iter().any(|spelling| spelling.find(text).is_some());
        let is_form = || !matches!(body.trim_ascii_start().first(), Some(b'{' | b'['));
        holds(body)
            || is_form() && {
                let spaced: Vec<_> = body.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
                holds(&Vec::from_iter(percent_decode(&spaced)))
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_however_it_was_escaped() {
        let needle = Needle::new("zoë a/b");
        for body in [r#"{"a":"zoë a/b"}"#, r#"{"a":"zo\u00eb a\/b"}"#, r#"{"a":"zo\u00EB a/b"}"#, "a=zo%C3%AB+a%2Fb"] {
            assert!(needle.is_in(body.as_bytes()), "{body}");
        }
        assert!(!needle.is_in(br#"{"a":"zoe a/b"}"#));
    }
}
