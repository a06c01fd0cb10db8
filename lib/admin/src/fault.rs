//! Where in a request a dead letter's fault lies.

use hookmill_proto::{ConnectorError, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Location {
    /// The item of the body, if it is a batch.
    pub item: Option<u32>,
    /// A dotted path within the item; empty for none.
    pub path: String,
    /// Whether a path that leads nowhere is itself the fault.
    pub is_required: bool,
    pub header: Option<String>,
    /// In a body that cannot be read.
    pub byte: Option<u32>,
    /// The error's field is one of a filter's output.
    pub is_in_output: bool,
}

impl Location {
    /// Locates an error of a built-in connector, whose errors name the body's own fields.
    pub fn of(error: &ConnectorError) -> Self {
        let header = error.is_in_header.then(|| error.field.clone());
        let path = if error.is_in_header { String::new() } else { error.field.clone() };
        Self {
            item: error.item,
            path,
            is_required: error.reason() == Reason::MissingField,
            header,
            byte: error.byte,
            is_in_output: false,
        }
    }

    /// Locates an error of a filter, whose errors name fields of its output. If the filter simply copies that field
    /// from the body, as in `entityId: .user.id`, the path is that of the copied field.
    pub fn through_filter(error: &ConnectorError, source: &str) -> Self {
        let is_in_output = !error.field.is_empty() && error.reason() != Reason::FilterError;
        Self {
            item: None,
            path: copied_path(&error.field, source).unwrap_or_default(),
            is_in_output,
            ..Self::of(error)
        }
    }
}

fn copied_path(field: &str, source: &str) -> Option<String> {
    let code = String::from_iter(source.lines().flat_map(|line| [line.split('#').next().unwrap_or(line), "\n"]));
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let key = format!("{field}:");
    let mut uses = code.match_indices(&key).filter(|(at, _)| !code[..*at].ends_with(is_word));
    let (at, _) = uses.next().filter(|_| !field.is_empty())?;
    let value = code[at + key.len()..].split([',', '}']).next()?.trim().strip_prefix('.')?;
    // After a pipe or inside a call, `.` may be something other than the body.
    let is_plain = !code[..at].contains(['|', '(']) && value.chars().all(|c| is_word(c) || c == '.');
    (is_plain && uses.next().is_none()).then(|| value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filters_field_is_traced_to_the_body_only_where_that_is_certain() {
        let traced = |source| copied_path("entityId", source);
        assert_eq!(traced("# entityId: .old\n{event: .type, entityId: .user.id}").as_deref(), Some("user.id"));
        for unsure in [
            "{entityId: (.a // .b)}",
            ".orders[] | {entityId: .buyer}",
            "{entityId: .a}, {entityId: .b}",
            "{targetentityId: .a}",
        ] {
            assert_eq!(traced(unsure), None, "{unsure}");
        }
    }
}
