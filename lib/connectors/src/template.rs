//! Templates in a provider's file: text in which `{place}` stands for a value from the request.

use serde::Deserialize;

use crate::place::Place;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Place(Place),
    Timestamp,
    /// The hex HMAC-SHA256 of a place.
    Hmac(Place),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(pub Vec<Piece>);

impl Template {
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Place(place) | Piece::Hmac(place) => Some(place),
            Piece::Text(_) | Piece::Timestamp => None,
        })
    }

    pub fn has_hmac(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Hmac(_)))
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const ESCAPES: &str = "write {{ and }} for braces themselves";
        let (mut pieces, mut rest) = (Vec::new(), &*text);
        while !rest.is_empty() {
            let (piece, length) = match rest.find(['{', '}']).unwrap_or(rest.len()) {
                0 if rest.starts_with("{{") || rest.starts_with("}}") => (Piece::Text(rest[..1].into()), 2),
                0 => {
                    let (name, _) = rest
                        .strip_prefix('{')
                        .and_then(|open| open.split_once('}'))
                        .ok_or(format!("a brace stands alone: {ESCAPES}"))?;
                    let place = |name: &str| {
                        Place::try_from(name.to_owned()).map_err(|problem| format!("{problem}; {ESCAPES}"))
                    };
                    let piece = match name.strip_prefix("hmac:") {
                        Some(name) => Piece::Hmac(place(name)?),
                        None if name == "timestamp" => Piece::Timestamp,
                        None => Piece::Place(place(name)?),
                    };
                    (piece, name.len() + 2)
                }
                end => (Piece::Text(rest[..end].into()), end),
            };
            pieces.push(piece);
            rest = &rest[length..];
        }
        Ok(Self(pieces))
    }
}
