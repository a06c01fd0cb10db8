//! Where a request may come from.

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::{HeaderMap, HeaderName};

const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// Whether an action comes from the console's own pages, or from a program that is no browser.
pub fn is_same_origin(headers: &HeaderMap) -> bool {
    match headers.get(FETCH_SITE) {
        // The browser sets `Sec-Fetch-Site` itself, so it is reliable even behind a proxy that rewrites `Host`.
        Some(site) => site == "same-origin",
        None => names_no_other_origin(headers),
    }
}

fn names_no_other_origin(headers: &HeaderMap) -> bool {
    headers.get(ORIGIN).is_none_or(|origin| {
        let origin = origin.as_bytes();
        let authority = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
        authority.zip(headers.get(HOST)).is_some_and(|(ours, host)| ours.eq_ignore_ascii_case(host.as_bytes()))
    })
}

/// `target` if a browser would read it as a path on this site, and otherwise the overview.
pub fn own_path(target: &str) -> &str {
    let is_plain = target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && target.starts_with('/') && !target.starts_with("//") { target } else { "/" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn an_origin_must_be_the_host_with_its_port() {
        for (origin, is_ours) in
            [("http://localhost:1", true), ("http://localhost:2", false), ("null", false), ("http://a.example", false)]
        {
            let pairs = [("host", "localhost:1"), ("origin", origin)];

            assert_eq!(is_same_origin(&headers(&pairs)), is_ours, "{origin}");
        }
    }

    #[test]
    fn a_browser_says_whose_page_sent_an_action() {
        for (site, is_ours) in [("same-origin", true), ("same-site", false), ("cross-site", false), ("none", false)] {
            assert_eq!(is_same_origin(&headers(&[("sec-fetch-site", site)])), is_ours, "{site}");
        }
    }

    #[test]
    fn signing_in_leads_only_to_this_site() {
        assert_eq!(own_path("/letters?app=a%20b"), "/letters?app=a%20b");
        for target in ["", "https://a.example", "//a.example", "/\\a.example", "/\t/a.example"] {
            assert_eq!(own_path(target), "/");
        }
    }
}
