//! Some providers put credentials in their bodies. They are blanked before the body is kept anywhere, even a broken
//! body.

use hookmill_model::json::string_length;

use crate::body::form::{raw_fields, unescape};

/// Whether `path` matches `names`, the member names from the body's root to a value. `path` is dotted, and may start
/// with `**.` for any depth.
fn leads_to(path: &str, names: &[&[u8]]) -> bool {
    let mut names = names.iter().rev();
    path.rsplit('.').all(|step| step == "**" || names.next().is_some_and(|name| *name == step.as_bytes()))
        && (path.starts_with("**.") || names.next().is_none())
}

/// Empties the strings at `paths` and changes nothing else. It scans tokens without parsing, so that it also works on
/// truncated JSON.
pub fn in_json(json: &[u8], paths: &[String]) -> Vec<u8> {
    let mut out = Vec::with_capacity(json.len());
    // `names` holds the current member's name for each open object.
    let (mut rest, mut names) = (json, Vec::<&[u8]>::new());
    while let Some(start) = memchr::memchr(b'"', rest) {
        let (between, from_quote) = rest.split_at(start);
        let (string, after) = from_quote.split_at(string_length(from_quote));
        for byte in between {
            match byte {
                b'{' => names.push(b""),
                b'}' => names.truncate(names.len().saturating_sub(1)),
                _ => {}
            }
        }
        let is_credential = between.trim_ascii() == b":" && paths.iter().any(|path| leads_to(path, &names));
        if let Some(name) = names.last_mut().filter(|_| after.trim_ascii_start().starts_with(b":")) {
            *name = string.get(1..string.len() - 1).unwrap_or_default();
        }
        out.extend_from_slice(between);
        out.extend_from_slice(if is_credential { br#""""# } else { string });
        rest = after;
    }
    out.extend_from_slice(rest);
    out
}

/// Empties the form fields at `paths`. A field called `payload` is treated as JSON and blanked in the same way.
pub fn in_form(form: &[u8], paths: &[String]) -> Vec<u8> {
    let mut out = Vec::with_capacity(form.len());
    for (raw_name, value) in raw_fields(form) {
        out.extend((!out.is_empty()).then_some(b'&'));
        out.extend_from_slice(raw_name);
        out.push(b'=');
        let name = unescape(raw_name);
        let names = Vec::from_iter(name.split(|byte| b"[]".contains(byte)).filter(|name| !name.is_empty()));
        match &*name {
            _ if paths.iter().any(|path| leads_to(path, &names)) => {}
            b"payload" => {
                out.extend(form_urlencoded::byte_serialize(&in_json(&unescape(value), paths)).flat_map(str::bytes))
            }
            _ => out.extend_from_slice(value),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths() -> [String; 3] {
        ["token", "**.bot_access_token", "value.state"].map(String::from)
    }

    #[test]
    fn only_credentials_go() {
        for (sent, kept) in [
            (r#"{"a":{"token":"mine"}, "token" : "s\"1"}"#, r#"{"a":{"token":"mine"}, "token" : ""}"#),
            (r#"{"text":"token","b":"\"token\":\"x\""}"#, r#"{"text":"token","b":"\"token\":\"x\""}"#),
            (r#"{"event":{"bot_access_token":"xwfp-1"}}"#, r#"{"event":{"bot_access_token":""}}"#),
            (
                r#"{"value":[{"state":"a"},{"n":{"state":"b"},"state":"c"}]}"#,
                r#"{"value":[{"state":""},{"n":{"state":"b"},"state":""}]}"#,
            ),
            (r#"{"token":"s1","cut"#, r#"{"token":"","cut"#),
            (r#"{"token":"s1"#, r#"{"token":"""#),
        ] {
            assert_eq!(String::from_utf8(in_json(sent.as_bytes(), &paths())).unwrap(), kept);
        }
    }

    #[test]
    fn a_form_loses_them_in_both_places() {
        assert_eq!(in_form(b"token=s1&text=a+token%3D1", &paths()), b"token=&text=a+token%3D1");
        assert_eq!(in_form(b"payload=%7B%22token%22%3A%22s1%22%7D", &paths()), b"payload=%7B%22token%22%3A%22%22%7D");
    }
}
