//! Taking a person, or some items, out of a delivery, so that the rest of a batch can still be used.

use hookmill_model::json::string_length;
use hookmill_proto::{Delivery, Headers};

use crate::body::Input;
use crate::body::compression::inflated;
use crate::search::decoded;

#[derive(Debug)]
pub enum Redacted {
    Nothing,
    /// The delivery with the listed elements of its batch replaced by `{}`, which breaks fewer filters than `null`
    /// would.
    Items(Box<Delivery>, Vec<u32>),
    /// The data to remove cannot be separated from the rest, so the whole delivery must go.
    Everything,
}

/// Tells whether a text is an id that is being erased.
pub type IsErased<'a> = &'a dyn Fn(&str) -> bool;

/// Whether the text contains an erased id as a whole string, number or word. The text need not be valid JSON, and a
/// string may hold more JSON.
fn holds(text: &str, is_erased: IsErased<'_>) -> bool {
    let mut rest = text;
    while !rest.is_empty() {
        let (plain, quoted) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        let (string, after) = quoted.split_at(string_length(quoted.as_bytes()));
        let mut words = plain.split(|c: char| c.is_whitespace() || "{}[],:;=&<>'".contains(c));
        let is_in_string = match string.contains('\\').then(|| serde_json::from_str::<String>(string)) {
            Some(Ok(unescaped)) => is_erased(&unescaped) || unescaped.contains('"') && holds(&unescaped, is_erased),
            _ => is_erased(string.trim_matches('"')),
        };
        if is_in_string || words.any(|word| !word.is_empty() && is_erased(word)) {
            return true;
        }
        rest = after;
    }
    false
}

/// Removes the items that contain an erased id, and those in `unwanted`, which must be sorted. `item_count` is how many
/// items the body gave, or 0 if that is not known.
pub fn redact(delivery: &Delivery, item_count: u32, unwanted: &[u32], is_erased: IsErased<'_>) -> Redacted {
    let delivery = inflated(delivery);
    let input = Input::of(&delivery).ok();
    let is_form = input.as_ref().is_some_and(Input::is_form);
    let fields = input.as_ref().filter(|_| is_form).and_then(|input| input.json_or_form().ok());
    let has_fields = fields.is_some();
    let text = fields.unwrap_or_else(|| decoded(input.as_ref(), &delivery.body));
    let is_in_query = form_urlencoded::parse(delivery.query.as_bytes()).any(|(_, value)| is_erased(&value));
    if is_in_query || Headers(&delivery.headers).iter().any(|(_, value)| str::from_utf8(value).is_ok_and(is_erased)) {
        return Redacted::Everything;
    }
    // For a form, `text` is that JSON already.
    if input
        .filter(|_| !has_fields)
        .and_then(|input| input.converted_to_json())
        .is_some_and(|json| holds(&json, is_erased))
    {
        return Redacted::Everything;
    }
    if unwanted.is_empty() && !holds(&text, is_erased) {
        return Redacted::Nothing;
    }
    let batch = input.unwrap_or_default().batch_in(&text, item_count);
    let (mut body, mut copied, mut items) = (String::new(), 0, Vec::new());
    for (item, element) in (0..).zip(batch.iter().flatten()) {
        if unwanted.binary_search(&item).is_ok() || holds(&text[element.clone()], is_erased) {
            body.extend([&text[copied..element.start], "{}"]);
            copied = element.end;
            items.push(item);
        }
    }
    body.push_str(&text[copied..]);
    if batch.is_none_or(|batch| batch.len() == items.len()) || holds(&body, is_erased) {
        return Redacted::Everything;
    }
    let mut headers = Vec::new();
    for (name, value) in Headers(&delivery.headers).iter().filter(|(name, _)| *name != "content-encoding") {
        // The body is now in UTF-8, whatever charset it came in.
        let end = value.iter().position(|byte| name == "content-type" && *byte == b';');
        Headers::append(&mut headers, name, &value[..end.unwrap_or(value.len())]);
    }
    Redacted::Items(
        Delivery { headers: headers.into(), body: body.into(), inflated_bytes: 0, ..Delivery::clone(&delivery) }.into(),
        items,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without_ana(body: &str, item_count: u32) -> Option<String> {
        let delivery = Delivery { body: body.to_owned().into(), ..Delivery::default() };
        match redact(&delivery, item_count, &[], &|text| ["ana@x.org", "4711"].contains(&text)) {
            Redacted::Nothing => Some(body.into()),
            Redacted::Items(rest, _) => Some(String::from_utf8(rest.body.into()).unwrap()),
            Redacted::Everything => None,
        }
    }

    #[test]
    fn an_id_is_found_however_it_is_written_but_only_as_a_whole_value() {
        for body in [
            r#"{"u":"ana\u0040x.org"}"#,
            r#"{"u":4711}"#,
            r#"{"p":"{\"u\":\"4711\"}"}"#,
            "u=ana%40x.org&v=1",
            r#"{"u":"ana@x.org","#,
            "<u>4711</u>",
            "<u>ana&#64;x.org</u>",
        ] {
            assert_eq!(without_ana(body, 1), None, "{body}");
        }
        let others = r#"{"u":"diana@x.org","n":47110,"é":"4711 é"}"#;
        assert_eq!(without_ana(others, 1).unwrap(), others);
    }

    #[test]
    fn the_others_of_a_batch_stay() {
        for item_count in [0, 2] {
            assert_eq!(
                without_ana(r#"{"batch":[{"u":4711}, {"u":1}]}"#, item_count).unwrap(),
                r#"{"batch":[{}, {"u":1}]}"#
            );
        }
        assert_eq!(without_ana("{\"u\":1}\r\n\n{\"u\":4711}\n", 2).unwrap(), "{\"u\":1}\r\n\n{}\n");
        assert_eq!(without_ana(r#"{"for":4711,"batch":[{"u":2},{"u":1}]}"#, 2), None);
    }
}
