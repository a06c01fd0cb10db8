//! XML as JSON. An element with only text is a string. Any other is an object, with `@name` for an attribute, `#text`
//! for its text, and an array where a child's name repeats.

use std::error::Error;

use hookmill_model::json::{Json, MAX_DEPTH, Object};
use hookmill_proto::{ConnectorError, Reason, quote};
use indexmap::IndexMap;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::form::MAX_PARTS;

/// An element can become two levels of JSON, and an event adds a few.
const MAX_ELEMENT_DEPTH: usize = MAX_DEPTH / 2 - 2;

#[derive(Default)]
struct Element {
    name: String,
    members: IndexMap<String, Vec<Json<'static>>>,
    text: String,
}

impl Element {
    fn open(start: &BytesStart<'_>) -> Result<Self, quick_xml::Error> {
        let mut members = IndexMap::new();
        // The parser's check for duplicate attributes is off because it takes quadratic time.
        for attribute in start.attributes().with_checks(false) {
            let attribute = attribute?;
            members.insert(
                format!("@{}", attribute.key.0),
                vec![Json::of(&attribute.normalized_value(XmlVersion::default())?)],
            );
        }
        Ok(Self { name: start.name().0.into(), members, text: String::new() })
    }

    fn into_json(self) -> Json<'static> {
        if self.members.is_empty() {
            return Json::of(&self.text);
        }
        let one_or_many = |mut values: Vec<_>| if values.len() == 1 { values.remove(0) } else { Json::array(values) };
        let mut object =
            Object::from_iter(self.members.into_iter().map(|(name, values)| (name.into(), one_or_many(values))));
        if !self.text.trim().is_empty() {
            object.push("#text", Json::of(self.text.trim()));
        }
        (&object).into()
    }
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The charset that the document's own declaration names.
pub fn declared_charset(body: &[u8]) -> Option<&str> {
    let declaration = &body.strip_prefix(b"<?xml")?[..memchr::memchr(b'>', body)? - "<?xml".len()];
    str::from_utf8(declaration).ok()?.split_once("encoding")?.1.split(['"', '\'']).nth(1)
}

/// No entity is expanded but XML's own five, and nothing that a document type names is read.
pub fn to_json(xml: &str) -> Result<String, ConnectorError> {
    let (mut reader, mut parents, mut element, mut parts) = (Reader::from_str(xml), Vec::new(), Element::default(), 0);
    reader.config_mut().expand_empty_elements = true;
    loop {
        let at = reader.buffer_position() as usize;
        let malformed = |cause: &dyn std::fmt::Display| {
            let line = xml.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1;
            ConnectorError::new(Reason::MalformedXml, "", format!("the body is not valid XML at line {line}: {cause}"))
                .at_byte(at)
        };
        match reader.read_event().map_err(|error| malformed(&root_cause(&error)))? {
            Event::Start(start) => {
                parts += 1 + start.attributes_raw().matches('=').count();
                if parents.len() == MAX_ELEMENT_DEPTH {
                    let message = format!("the XML nests deeper than {MAX_ELEMENT_DEPTH} elements");
                    return Err(ConnectorError::new(Reason::TooDeep, "", message));
                } else if parts > MAX_PARTS {
                    let message = format!("the XML has more than {MAX_PARTS} elements and attributes");
                    return Err(ConnectorError::new(Reason::TooLarge, "", message));
                }
                parents
                    .push(std::mem::replace(&mut element, Element::open(&start).map_err(|error| malformed(&error))?));
            }
            Event::End(_) => {
                let mut child = std::mem::replace(&mut element, parents.pop().unwrap_or_default());
                element.members.entry(std::mem::take(&mut child.name)).or_default().push(child.into_json());
            }
            Event::Text(text) => element.text += &text.xml10_content(),
            Event::CData(text) => element.text += &text.xml10_content(),
            Event::GeneralRef(name) => match name.resolve_char_ref().map_err(|error| malformed(&error))? {
                Some(character) => element.text.push(character),
                None => {
                    let unknown = || malformed(&format!("the entity {} is not one of XML's own", quote(&name)));
                    element.text += resolve_xml_entity(&name).ok_or_else(unknown)?;
                }
            },
            Event::Eof if !parents.is_empty() => {
                return Err(malformed(&format!("{} is not closed", quote(&element.name))));
            }
            Event::Eof if element.members.is_empty() => return Err(malformed(&"it has no element")),
            Event::Eof => return Ok(element.into_json().as_str().to_owned()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_text_and_repeated_children_are_kept() {
        let xml =
            r#"<?xml version="1.0"?><o id="1&amp;"> <l>a&lt;&#233;</l><!-- c --><l k="v"><![CDATA[<b>]]></l><n/></o>"#;
        assert_eq!(to_json(xml).unwrap(), r##"{"o":{"@id":"1&","l":["a<é",{"@k":"v","#text":"<b>"}],"n":""}}"##);
    }

    #[test]
    fn what_is_cut_short_too_deep_or_full_of_entities_is_refused() {
        let reasons = ["<a><b></b>", "<a></b>", r#"<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>"#, &"<a>".repeat(10_000)]
            .map(|xml| to_json(xml).unwrap_err().reason());
        assert_eq!(reasons, [Reason::MalformedXml, Reason::MalformedXml, Reason::MalformedXml, Reason::TooDeep]);
    }

    #[test]
    fn an_error_names_its_line_and_its_cause() {
        let message = to_json("<o>\n<a>x</b></o>").unwrap_err().message;
        assert!(message.contains("line 2") && message.contains("</b>"), "{message}");
    }
}
