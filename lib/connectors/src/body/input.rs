//! Detecting a body's format and decoding it.
//!
//! The media type is often wrong or missing (curl calls everything a form), so the body's own first bytes count more.

use std::borrow::Cow;
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8};
use hookmill_model::json::{self, Json, Kind, Object};
use hookmill_proto::{ConnectorError, Delivery, Headers, Reason, quote};

use super::content_type::{ContentType, FORM_TYPE};
use super::{form, multipart, non_finite, xml};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What a connector reads.
#[derive(Clone, Copy, Default)]
pub struct Input<'a> {
    pub headers: Headers<'a>,
    pub query: &'a str,
    /// The delivery's sender, which keeps equal ids from unrelated senders apart.
    pub sender: &'a str,
    pub body: &'a [u8],
    content_type: ContentType<'a>,
    /// The body is a filter's output, which is JSON in UTF-8 whatever the headers say.
    pub repaired: bool,
    /// If this is one line of a JSON Lines body: its line number and its byte offset in that body.
    line: Option<(usize, usize)>,
}

impl<'a> Input<'a> {
    pub fn new(content_type: &'a str, body: &'a [u8]) -> Self {
        Self { body, content_type: ContentType(content_type), ..Self::default() }
    }

    /// The delivery must already have been decompressed by `inflated`.
    pub(crate) fn of(delivery: &'a Delivery) -> Result<Self, ConnectorError> {
        let headers = Headers(&delivery.headers);
        let mut content_type = None;
        for (name, value) in headers.iter() {
            match name {
                "content-type" => content_type = content_type.or(str::from_utf8(value).ok()),
                "content-encoding"
                    if delivery.inflated_bytes == 0
                        && !value.is_empty()
                        && !value.eq_ignore_ascii_case(b"identity") =>
                {
                    let coding = quote(&String::from_utf8_lossy(value));
                    return Err(bad_encoding(format!(
                        "the body has the content encoding {coding}, which was not undone"
                    )));
                }
                _ => {}
            }
        }
        Ok(Self {
            headers,
            query: &delivery.query,
            sender: &delivery.sender,
            ..Self::new(content_type.unwrap_or_default(), &delivery.body)
        })
    }

    /// The same delivery, with one output of a filter for its body.
    pub(crate) fn repaired_to(&self, output: &'a [u8]) -> Self {
        Self { body: output, repaired: true, ..*self }
    }

    /// The content type in lower case, without its parameters.
    pub fn media_type(&self) -> String {
        self.content_type.media_type().to_ascii_lowercase()
    }

    /// The body in its declared charset, less a byte order mark.
    pub fn text(&self) -> Result<Cow<'a, str>, ConnectorError> {
        self.text_in(self.charset()?)
    }

    fn text_in(&self, charset: &'static Encoding) -> Result<Cow<'a, str>, ConnectorError> {
        match charset.decode(self.body) {
            (text, _, false) => Ok(text),
            _ if self.body.starts_with(GZIP_MAGIC) => {
                Err(bad_encoding("the body is gzip, but has no Content-Encoding that says so".into()))
            }
            (_, charset, true) => {
                let error = bad_encoding(format!(
                    "the body is not valid {}: declare its charset in Content-Type",
                    charset.name()
                ));
                Err(if charset == UTF_8 { error.at_byte(Encoding::utf8_valid_up_to(self.body)) } else { error })
            }
        }
    }

    /// The body as text that is safe to parse as JSON. Its syntax is not yet checked.
    pub fn json(&self) -> Result<Cow<'a, str>, ConnectorError> {
        if self.body.trim_ascii().is_empty() {
            return Err(ConnectorError::new(Reason::MalformedJson, "", "the body is empty, expected JSON"));
        }
        let text = self.text_in(self.charset_of_json()?)?;
        json::check_depth(&text)?;
        Ok(if self.repaired { text } else { non_finite::as_null(text) })
    }

    /// JSON is meant to be UTF-8, and some clients label all that they send as Latin-1.
    pub(crate) fn charset_of_json(&self) -> Result<&'static Encoding, ConnectorError> {
        match self.charset() {
            Ok(charset) if charset == UTF_8 || !charset.is_ascii_compatible() => Ok(charset),
            _ if str::from_utf8(self.body).is_ok() => Ok(UTF_8),
            declared => declared,
        }
    }

    /// Returns a form's fields as nested JSON. A JSON body is accepted too.
    pub fn form(&self) -> Result<Cow<'a, str>, ConnectorError> {
        if self.repaired
            || self.is_form()
            || self.boundary().is_some()
            || matches!(self.first_byte(), Some(b'{' | b'['))
        {
            return self.json_or_form();
        }
        let message = format!("the body is not a form: expected name=value pairs, as in {FORM_TYPE}");
        Err(ConnectorError::new(Reason::MalformedForm, "", message))
    }

    /// Returns the body as JSON text, whether it is JSON or a form.
    pub fn json_or_form(&self) -> Result<Cow<'a, str>, ConnectorError> {
        match self.boundary() {
            Some(boundary) => multipart::to_json(self.body, boundary).map(Cow::Owned),
            None if self.is_form() => form::to_json(content(self.body), self.charset()?).map(Cow::Owned),
            None => self.json(),
        }
    }

    /// Like `json_or_form`, but unwraps JSON that was sent as a form's only field, `payload`.
    pub fn unwrapped_payload(&self) -> Result<Cow<'a, str>, ConnectorError> {
        let text = self.json_or_form()?;
        if !self.repaired && !self.is_form() {
            return Ok(text);
        }
        let fields = Object::parse(&text)?;
        match fields.get("payload") {
            Some(payload) if payload.kind() == Kind::String && fields.iter().count() == 1 => {
                let payload = payload.text("payload")?.into_owned();
                json::check_depth(&payload)?;
                Ok(payload.into())
            }
            _ => Ok(text),
        }
    }

    /// The lines that are not blank, if the body is JSON Lines and has several.
    pub(crate) fn lines(&self) -> Option<impl Iterator<Item = Self> + use<'a>> {
        let (whole, body) = (*self, content(self.body));
        let line = move |body| Self { body, ..whole };
        let is_json = |input: Self| input.checked_json().is_ok();
        let (first, rest) = body.split_at(memchr::memchr(b'\n', body).filter(|_| !self.repaired)?);
        let starts_a_document = |text: &[u8]| matches!(text.trim_ascii_start().first(), Some(b'{' | b'['));
        let is_declared = ["ndjson", "jsonl", "json-l"].iter().any(|name| self.content_type.contains(name));
        let has_lines = match is_declared {
            true => !is_json(whole),
            false => starts_a_document(first) && starts_a_document(rest) && is_json(line(first)),
        };
        let lines = whole.body.split(|byte| *byte == b'\n').map(content).zip(1..).filter(|(text, _)| !text.is_empty());
        let numbered = move |(text, number): (&'a [u8], usize)| Self {
            line: Some((number, text.as_ptr().addr() - whole.body.as_ptr().addr())),
            ..line(text)
        };

        has_lines.then(|| lines.map(numbered))
    }

    /// If this is one line of a JSON Lines body, makes the error's position relative to the whole body.
    pub(crate) fn locate(&self, error: ConnectorError) -> ConnectorError {
        let Some((number, start)) = self.line else { return error };
        let message = error.message.replacen("at line 1 column", &format!("at line {number} column"), 1);
        ConnectorError { message, byte: error.byte.map(|byte| byte + start as u32), ..error }
    }

    /// Returns a form, XML or multipart body as the JSON that a filter would see, with escapes and charsets decoded.
    /// Returns None for any other body.
    pub(crate) fn converted_to_json(&self) -> Option<Cow<'a, str>> {
        (self.is_form() || self.is_xml() || self.boundary().is_some()).then(|| self.as_json().ok())?
    }

    /// Returns the byte range of each item of a batch in `text`, the decoded body. `item_count` is 0 if it is not
    /// known.
    pub(crate) fn batch_in(&self, text: &str, item_count: u32) -> Option<Vec<Range<usize>>> {
        let range = |part: &str| {
            let start = part.as_ptr().addr() - text.as_ptr().addr();
            start..start + part.len()
        };
        if self.lines().is_some() {
            let lines = Vec::from_iter(text.lines().map(str::trim_ascii).filter(|line| !line.is_empty()).map(range));
            return (item_count == 0 || lines.len() == item_count as usize).then_some(lines);
        }
        let json = Json::parse(text).ok().filter(|_| !self.is_form())?;
        let batch = match item_count {
            0 => json.arrays().find(|array| array.len() > 1 && array.iter().all(|it| it.kind() == Kind::Object)),
            count => json.sole_array_of(count as usize),
        };
        Some(batch?.iter().map(|element| range(element.as_str())).collect())
    }

    /// The body as JSON whose syntax has been checked.
    pub(crate) fn checked_json(&self) -> Result<Cow<'a, str>, ConnectorError> {
        let text = self.json()?;
        Json::parse(&text).map_err(|error| self.locate(error))?;
        Ok(text)
    }

    /// A body of any kind as valid JSON, which is how a filter sees it. JSON Lines give an array.
    pub(crate) fn as_json(&self) -> Result<Cow<'a, str>, ConnectorError> {
        let (body, is_text) =
            (content(self.body), self.content_type.contains("text/") && !self.content_type.contains("json"));
        if body.is_empty() {
            return Ok("null".into());
        } else if self.boundary().is_some() || self.is_form() && (self.is_labelled_a_form() || is_plainly_a_form(body))
        {
            return self.json_or_form();
        } else if self.is_xml() {
            let label = self.content_type.parameter("charset").or(xml::declared_charset(body));
            return xml::to_json(&self.text_in(label.map_or(Ok(UTF_8), charset_named)?)?).map(Cow::Owned);
        } else if let Some(lines) = self.lines() {
            let lines = lines.map(|line| line.checked_json()).collect::<Result<Vec<_>, _>>()?;
            return Ok(format!("[{}]", lines.join(",")).into());
        }
        let mut start = body.iter().filter(|byte| !byte.is_ascii_whitespace());
        let start = (start.next(), start.next());
        match self.checked_json() {
            Ok(json) if !is_text || json.trim_start().starts_with(['{', '[', '"']) => Ok(json),
            // JSON that is broken must not pass for text.
            Err(error)
                if self.content_type.contains("json")
                    || matches!(start, (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{'))) =>
            {
                Err(error)
            }
            Err(error) if !is_text && matches!(start.0, Some(b'{' | b'[' | b'"')) => Err(error),
            _ => Ok(Json::of(&self.text()?).as_str().to_owned().into()),
        }
    }

    pub(crate) fn is_form(&self) -> bool {
        let body = content(self.body);
        if self.repaired || matches!(body.first(), Some(b'{' | b'[' | b'"' | b'<')) {
            return false;
        }
        let is_labelled = self.is_labelled_a_form();
        match memchr::memchr(b'=', body) {
            Some(end) => body[..end].iter().all(|byte| !byte.is_ascii_control() && (is_labelled || *byte != b' ')),
            None => is_labelled && body.is_empty(),
        }
    }

    fn is_labelled_a_form(&self) -> bool {
        self.content_type.contains(FORM_TYPE)
    }

    fn is_xml(&self) -> bool {
        let body = content(self.body);
        let has_wide_characters = Encoding::for_bom(self.body).is_some_and(|(charset, _)| charset != UTF_8);
        match self.content_type.contains("xml") {
            true => body.starts_with(b"<") || has_wide_characters,
            false => {
                body.starts_with(b"<?xml")
                    || body.starts_with(b"<")
                        && !self.content_type.contains("text/")
                        && !self.content_type.contains("json")
            }
        }
    }

    fn boundary(&self) -> Option<&'a str> {
        let is_multipart = !self.repaired
            && self.content_type.contains("multipart/")
            && !matches!(self.first_byte(), Some(b'{' | b'['));
        is_multipart.then(|| self.content_type.parameter("boundary"))?
    }

    fn first_byte(&self) -> Option<u8> {
        content(self.body).first().copied()
    }

    pub(crate) fn charset(&self) -> Result<&'static Encoding, ConnectorError> {
        self.content_type.parameter("charset").filter(|_| !self.repaired).map_or(Ok(UTF_8), charset_named)
    }
}

fn charset_named(label: &str) -> Result<&'static Encoding, ConnectorError> {
    Encoding::for_label_no_replacement(label.trim_matches('\'').as_bytes())
        .ok_or_else(|| bad_encoding(format!("the body's declared charset {} is unknown", quote(label))))
}

/// A body less a byte order mark and the space around it.
pub fn content(body: &[u8]) -> &[u8] {
    body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body).trim_ascii()
}

/// Whether an unlabelled body that contains `=` is a form. It rules out prose (spaces), a URL (`?`) and base64 (`=`
/// only at the end).
fn is_plainly_a_form(body: &[u8]) -> bool {
    let (name, rest) = body.split_at(memchr::memchr(b'=', body).unwrap_or(0));
    !name.contains(&b'?') && rest.iter().any(|byte| *byte != b'=') && !body.iter().any(u8::is_ascii_whitespace)
}

fn bad_encoding(message: String) -> ConnectorError {
    ConnectorError::new(Reason::BadEncoding, "", message)
}
