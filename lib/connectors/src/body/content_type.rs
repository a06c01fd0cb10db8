//! The `Content-Type` header as senders write it, which a strict parser would often refuse.

pub const FORM_TYPE: &str = "application/x-www-form-urlencoded";

#[derive(Clone, Copy, Default)]
pub struct ContentType<'a>(pub &'a str);

impl<'a> ContentType<'a> {
    /// Returns the type without its parameters. If a proxy has joined two headers, the first counts.
    pub fn media_type(self) -> &'a str {
        self.0.split([';', ',']).next().unwrap_or_default().trim()
    }

    pub fn contains(self, word: &str) -> bool {
        self.media_type().as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
    }

    pub fn parameter(self, name: &str) -> Option<&'a str> {
        let parameters = self.0.split(';').skip(1).filter_map(|parameter| parameter.split_once('='));
        let value = parameters.into_iter().find(|(found, _)| found.trim().eq_ignore_ascii_case(name))?.1.trim();
        match value.strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => value.split(',').next().map(str::trim),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_found_in_joined_and_unquoted_headers() {
        let joined = ContentType("application/json; charset=utf-8, application/json; charset=UTF-8");
        assert_eq!((joined.media_type(), joined.parameter("charset")), ("application/json", Some("utf-8")));
        assert_eq!(ContentType("multipart/form-data; Boundary=--=a=").parameter("boundary"), Some("--=a="));
        assert_eq!(ContentType(r#"multipart/mixed;boundary="a,b""#).parameter("boundary"), Some("a,b"));
    }
}
