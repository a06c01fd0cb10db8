//! Looking for text in a body as a person would read it: in any case, whatever its charset and its escapes.

use std::borrow::Cow;

use encoding_rs::{UTF_8, WINDOWS_1252};

use hookmill_proto::Delivery;
use percent_encoding::percent_decode;

use crate::body::Input;
use crate::body::compression::inflated;

/// The text to search for, held in lower case.
pub struct Needle(String);

impl Needle {
    pub fn new(text: &str) -> Self {
        Self(text.to_lowercase())
    }

    /// Returns for each of `items` whether it contains the text. An item of None means the whole body.
    ///
    /// An item matches if the text is in its own element of the batch, or outside the batch. If no array in the body
    /// has `item_count` elements, the items cannot be located, and a match anywhere counts for all.
    pub fn is_in(&self, delivery: &Delivery, item_count: u32, items: &[Option<u32>]) -> Vec<bool> {
        let delivery = inflated(delivery);
        let input = Input::of(&delivery).ok();
        let text = decoded(input.as_ref(), &delivery.body);
        let is_in_form = || {
            let spaced = Vec::from_iter(delivery.body.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }));
            self.is_in_text(&decoded(input.as_ref(), &Cow::from(percent_decode(&spaced))))
        };
        let is_in_json = |input: Input<'_>| input.converted_to_json().is_some_and(|json| self.is_in_text(&json));
        let is_found = self.is_in_text(&text);
        let has_items = is_found && items.iter().any(Option::is_some);
        let Some(batch) = has_items.then(|| input.unwrap_or_default().batch_in(&text, item_count)).flatten() else {
            return vec![
                is_found
                    || input.is_some_and(is_in_json)
                    || input.as_ref().is_some_and(Input::is_form) && is_in_form();
                items.len()
            ];
        };

        let outside = batch.first().zip(batch.last()).map(|(first, last)| [&text[..first.start], &text[last.end..]]);
        let is_outside = outside.into_iter().flatten().any(|part| self.is_in_text(part));
        items
            .iter()
            .map(|item| {
                is_outside
                    || item
                        .and_then(|item| batch.get(item as usize))
                        .is_none_or(|element| self.is_in_text(&text[element.clone()]))
            })
            .collect()
    }

    /// Searches the text as written and after each of two rounds of unescaping, since a string may itself hold JSON.
    fn is_in_text(&self, text: &str) -> bool {
        let readings = std::iter::successors(Some(Cow::Borrowed(text)), |text| unescaped(text).map(Cow::Owned));
        readings.take(3).any(|text| text.to_lowercase().contains(&self.0))
    }
}

/// Decodes bytes in the declared charset. If that fails, it falls back to lossy UTF-8 if some of it is valid UTF-8
/// beyond ASCII, and otherwise to Windows-1252.
pub(crate) fn decoded<'a>(input: Option<&Input<'_>>, bytes: &'a [u8]) -> Cow<'a, str> {
    match input.and_then(|input| input.charset_of_json().ok()).unwrap_or(UTF_8).decode(bytes) {
        (text, _, false) => text,
        _ if bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii()) => String::from_utf8_lossy(bytes),
        _ => WINDOWS_1252.decode(bytes).0,
    }
}

/// Undoes JSON's escapes, also in text that is not valid JSON. None if it has none.
fn unescaped(text: &str) -> Option<String> {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some(at) = rest.find('\\') {
        plain.push_str(&rest[..at]);
        rest = &rest[at..];
        let read = |length| Some((serde_json::from_str::<char>(&format!("\"{}\"", rest.get(..length)?)).ok()?, length));
        // The lengths of `\n`, of `\u00e9`, and of a surrogate pair.
        let (character, length) = [2, 6, 12].into_iter().find_map(read).unwrap_or(('\\', 1));
        plain.push(character);
        rest = &rest[length..];
    }
    (rest.len() < text.len()).then(|| plain + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str, body: &[u8], items: &[Option<u32>]) -> Vec<bool> {
        Needle::new(text).is_in(&Delivery { body: body.to_vec().into(), ..Delivery::default() }, 2, items)
    }

    #[test]
    fn text_is_found_in_any_spelling() {
        for (text, body) in [
            ("ana+shop@x", &br#"{"to":"Ana\u002Bshop@X"}"#[..]),
            ("o'neil/é", br#"{"a":"O\u0027Neil\/\u00C9", cut"#),
            ("a😀", br#"["a\ud83d\uDE00"]"#),
            ("café", b"{\"a\":\"Caf\xe9\"}"),
            ("café au", b"a=Caf%E9+au"),
            ("o'müll", b"<a>o&apos;M&#252;ll</a>"),
            ("日本", b"charset=Shift_JIS&a=%93%FA%96%7B"),
            ("é", b"payload=%7B%22a%22%3A%22%5Cu00e9%22%7D"),
            ("é", br#"{"json":"{\"a\":\"\\u00e9\"}"}"#),
            (r#""user":\"#, br#"{"user":\"#),
        ] {
            assert_eq!([found(text, body, &[None]), found("other", body, &[None])], [[true], [false]], "{text}");
        }
    }

    #[test]
    fn a_match_in_one_item_selects_no_other() {
        let (body, items) =
            (br#"{"shop":"north","data":{"orders":[{"by":"an\u0061"},{"by":"bo"}]}}"#, [Some(0), Some(1)]);
        assert_eq!(
            ["ana", "bo", "north"].map(|text| found(text, body, &items)),
            [[true, false], [false, true], [true, true]]
        );
    }
}
