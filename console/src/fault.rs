//! Finding the place in a body that an error speaks of.

use std::ops::Range;

use hookmill_admin::fault::Location;
use hookmill_model::json::{Json, Kind};

/// The parts of a body to highlight, as byte ranges in the text that was searched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub item: Option<Range<usize>>,
    /// The range at fault. It is an empty range if the fault is that something is missing.
    pub fault: Option<Range<usize>>,
    /// The rest of the path, which should have stood at `fault`.
    pub missing: Option<String>,
}

pub fn in_json(text: &str, target: &Location) -> Marks {
    let Ok(root) = Json::parse(text) else { return Marks::default() };
    let Some(start) = target.item.map_or(Some(root.clone()), |item| item_of(&root, item)) else {
        return Marks::default();
    };
    let item = target.item.map(|_| range_in(text, &start));
    match follow(text, start, &target.path) {
        _ if target.path.is_empty() => Marks { item, ..Marks::default() },
        (found, None) => Marks { item, fault: Some(found), missing: None },
        (place, missing) if target.is_required => Marks { item, fault: Some(place), missing },
        _ => Marks { item, ..Marks::default() },
    }
}

/// A batch is an array, or has one under `batch`.
fn item_of<'a>(root: &Json<'a>, item: u32) -> Option<Json<'a>> {
    let batch = if root.kind() == Kind::Array { root.clone() } else { root.object("").ok()?.get("batch")?.clone() };
    batch.elements("").ok()?.into_iter().nth(item as usize)
}

/// Returns the range of the member at `path`. If that is missing, it returns where it belongs and the rest of the path.
fn follow<'a>(text: &'a str, mut value: Json<'a>, mut path: &str) -> (Range<usize>, Option<String>) {
    let mut member = range_in(text, &value);
    while !path.is_empty()
        && let Ok(object) = value.object("")
    {
        let inside = range_in(text, &value).start + 1;
        let (mut after_last, mut found) = (inside, None);
        for (name, inner) in object.iter() {
            let end = range_in(text, inner).end;
            // A name may hold dots, and where one repeats the last counts.
            let rest =
                path.strip_prefix(name).and_then(|rest| rest.strip_prefix('.').or(rest.is_empty().then_some("")));
            if let Some(rest) = rest {
                found = Some((after_last + text[after_last..].find('"').unwrap_or(0)..end, inner.clone(), rest));
            }
            after_last = end;
        }
        let Some(found) = found else { return (inside..inside, Some(path.to_owned())) };
        (member, value, path) = found;
    }
    (member, None)
}

/// `value` borrows from `text`.
fn range_in(text: &str, value: &Json<'_>) -> Range<usize> {
    let start = value.as_str().as_ptr().addr() - text.as_ptr().addr();
    start..start + value.as_str().len()
}

/// Marks the fault in a body that does not parse. `text` is the body, with U+FFFD for invalid UTF-8.
pub fn in_broken(text: &str, location: &Location) -> Marks {
    // JSON is read without its byte order mark.
    let start = if text.starts_with('\u{feff}') && !text.contains('\u{fffd}') { '\u{feff}'.len_utf8() } else { 0 };
    let at = location.byte.map(|byte| start + byte as usize);
    let fault = at.map(|at| text.floor_char_boundary(at)..text.ceil_char_boundary(at + 1));
    let missing = fault.as_ref().filter(|fault| fault.is_empty()).map(|_| "the rest".to_owned());
    Marks { item: None, fault, missing }
}

#[cfg(test)]
mod tests {
    use hookmill_proto::{ConnectorError, Reason};

    use super::*;

    /// The text with its item in ‹› and its fault in «».
    fn drawn(text: &str, marks: Marks) -> String {
        let mut signs = Vec::new();
        signs
            .extend(marks.item.into_iter().flat_map(|item| [(item.start, "‹".to_owned()), (item.end, "›".to_owned())]));
        let opening = format!("«{}", marks.missing.unwrap_or_default());
        signs.extend(
            marks.fault.into_iter().flat_map(|fault| [(fault.start, opening.clone()), (fault.end, "»".into())]),
        );
        signs.sort_by_key(|(at, _)| *at);
        let mut text = text.to_owned();
        signs.iter().rev().for_each(|(at, sign)| text.insert_str(*at, sign));
        text
    }

    fn check(expected: &str, item: Option<u32>, error: ConnectorError, missing: &str) {
        let text = expected.replace(&format!("«{missing}"), "").replace(['‹', '›', '»'], "");
        assert_eq!(drawn(&text, in_json(&text, &Location::of(&ConnectorError { item, ..error }))), expected);
    }

    fn invalid(field: &str) -> ConnectorError {
        ConnectorError::invalid(field, "is odd")
    }

    #[test]
    fn the_member_that_the_connector_read_is_marked() {
        check(r#"{"ip": 1, "é": "\"ip\"", "context": {"a": [], «"ip": 2»}}"#, None, invalid("context.ip"), "");
        check(r#"{"a": 1, «"\u0061": 2», "ab": 3}"#, None, invalid("a"), "");
        check(r#"{«"a.b": 1»}"#, None, invalid("a.b"), "");
        check(r#"{"other": 1}"#, None, invalid("a"), "");
    }

    #[test]
    fn a_missing_field_gets_a_place() {
        check(r#"{"data": {«list.id»"a": 1}}"#, None, ConnectorError::missing("data.list.id"), "list.id");
        check(r#"{«"data": null»}"#, None, ConnectorError::missing("data.id"), "");
        check(
            "{}",
            None,
            ConnectorError::new(Reason::MissingField, "x-id", "the header `x-id` is required").in_header(),
            "",
        );
    }

    #[test]
    fn a_field_is_looked_for_in_its_item() {
        check(r#"[{"a": 1}, ‹{«"a": 2»}›]"#, Some(1), invalid("a"), "");
        check(r#"{"a": 0, "batch": [‹{«a»}›, {"a": 2}]}"#, Some(0), ConnectorError::missing("a"), "a");
        check("[1, ‹null›]", Some(1), invalid(""), "");
        check(r#"[{"a": 1}]"#, Some(7), invalid("a"), "");
    }

    #[test]
    fn a_syntax_error_is_marked_where_the_parser_stopped() {
        let drawn = |text: &str| {
            let error = Json::parse(text.trim_start_matches('\u{feff}')).unwrap_err();
            drawn(text, in_broken(text, &Location::of(&error)))
        };
        assert_eq!(drawn("{\n \"é\": ü}"), "{\n \"é\": «ü»}");
        assert_eq!(drawn("\u{feff}[1 2]"), "\u{feff}[1 «2»]");
        assert_eq!(drawn("{\"a\": [1"), "{\"a\": [1«the rest»");
    }
}
