//! A multipart body as JSON: its fields nest as a form's do, and a file is an object.

use std::convert::Infallible;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use futures::FutureExt;
use hookmill_proto::{ConnectorError, Reason};
use serde_json::{Value, json};

use super::form::Fields;

pub fn to_json(body: &[u8], boundary: &str) -> Result<String, ConnectorError> {
    let malformed = |error: multer::Error| {
        ConnectorError::new(Reason::MalformedForm, "", format!("the body is not valid multipart: {error}"))
    };
    let read = async {
        let chunks = futures::stream::iter([Ok::<_, Infallible>(Bytes::copy_from_slice(body))]);
        let (mut parts, mut fields) = (multer::Multipart::new(chunks, boundary), Fields::default());
        while let Some(part) = parts.next_field().await.map_err(malformed)? {
            let (name, file_name) = (part.name().unwrap_or_default().to_owned(), part.file_name().map(String::from));
            let content_type = part.content_type().cloned();
            let label = content_type.as_ref().and_then(|found| found.get_param("charset"));
            let charset = label.and_then(|label| Encoding::for_label(label.as_str().as_bytes())).unwrap_or(UTF_8);
            let bytes = part.bytes().await.map_err(malformed)?;
            let text = charset.decode_without_bom_handling_and_without_replacement(&bytes);
            let value = match (file_name, text) {
                (None, Some(text)) => Value::from(text),
                (file_name, text) => {
                    let (form, content) =
                        text.map_or_else(|| ("base64", BASE64_STANDARD.encode(&bytes)), |text| ("text", text.into()));
                    json!({ "filename": file_name, "contentType": content_type.map(|found| found.to_string()), form: content })
                }
            };
            fields.add(&name, value)?;
        }
        Ok(fields.into_json())
    };
    // The future is ready at once, because the parser awaits only input and already has the whole body.
    read.now_or_never().unwrap_or_else(|| Err(malformed(multer::Error::IncompleteStream)))
}
