//! Which filter and which conversion a delivery goes through, given its connector's name and what is installed under
//! it.

use std::borrow::Cow;

use hookmill_model::Submission;
use hookmill_model::json::{self, Object};
use hookmill_proto::{ConnectorError, Reason, quote};

use crate::body::Input;
use crate::connector::Connector;
use crate::filter::check_filter;
use crate::ids::IdRules;
use crate::item::{Item, ReservedNames, SenderId};
use crate::items::Items;
use crate::provider::definition::Mapping;
use crate::provider::file::{check_provider_file, is_provider_file, parse};
use crate::provider::registry::Builtin;

/// Says where and why a provider's file or a jq filter cannot be installed.
pub fn check_connector(source: &str) -> Result<(), String> {
    if is_provider_file(source) { check_provider_file(source) } else { check_filter(source) }
}

/// The steps that turn a delivery into events: an optional jq filter, and then a connector.
pub struct Steps<'a> {
    pub filter: Option<Cow<'a, str>>,
    /// Converts the filter's outputs, or the body if there is no filter. None if the outputs are already events.
    converter: Option<&'static dyn Connector>,
    events: Events,
}

impl<'a> Steps<'a> {
    pub fn of(
        name: &str,
        builtin: Option<&'static Builtin>,
        installed: Option<&'a str>,
    ) -> Result<Self, ConnectorError> {
        match (installed, builtin) {
            (Some(file), _) if is_provider_file(file) => {
                let unreadable = |problem| {
                    ConnectorError::new(
                        Reason::FilterError,
                        "",
                        format!("the provider's file cannot be read: {problem}"),
                    )
                };
                Ok(Self::of_provider(&parse(file).map_err(unreadable)?.mapping, None))
            }
            (repair, Some(builtin)) => Ok(Self::of_provider(&builtin.provider().mapping, repair)),
            (Some(filter), None) => {
                let events = Events { ids: IdRules::default(), reserved_names: ReservedNames::EscapeInProperties };
                Ok(Self { filter: Some(filter.into()), converter: None, events })
            }
            (None, None) => {
                let message = format!("there is no built-in connector or filter named {}", quote(name));
                Err(ConnectorError::new(Reason::UnknownConnector, "", message))
            }
        }
    }

    fn of_provider(mapping: &Mapping, repair: Option<&'a str>) -> Self {
        let (filter, ids) = match mapping {
            Mapping::Converter(converter) => {
                return Self { filter: repair.map(Cow::from), converter: Some(*converter), events: Events::default() };
            }
            Mapping::Filter(filter, ids) => (filter, *ids),
        };
        // The line breaks keep a trailing jq comment from swallowing the closing parenthesis.
        let filter = repair.map_or_else(
            || filter.clone(),
            |repair| {
                format!("({}\n) | if . == null then null else ({filter}\n) end", repair.trim_start_matches('\u{feff}'))
            },
        );
        Self { filter: Some(filter.into()), converter: None, events: Events { ids, ..Events::default() } }
    }

    pub fn connector(&self) -> &dyn Connector {
        self.converter.unwrap_or(&self.events)
    }
}

/// Reads outputs that are each an Event, with an optional `senderId`.
#[derive(Default)]
struct Events {
    ids: IdRules,
    reserved_names: ReservedNames,
}

impl Connector for Events {
    fn convert(&self, input: &Input<'_>, items: &mut Items<'_>) -> Result<(), ConnectorError> {
        let mut output = Object::parse(json::text_of(input.body)?).map_err(|error| match error.reason() {
            Reason::WrongType if input.body.starts_with(b"[") => {
                let message =
                    "the filter's output is an array, expected one event at a time: end the filter with | .[]";
                ConnectorError::new(Reason::WrongType, "", message)
            }
            _ => ConnectorError { message: error.message.replacen("the payload", "the filter's output", 1), ..error },
        })?;
        if output.text("eventId")?.is_some_and(|id| id.is_empty()) {
            output.retain(|name| name != "eventId");
        }
        let Submission { draft, id } = Submission::read(&output).map_err(|mut error| {
            // The filter is part of a provider's file, so the reader of this error probably did not write it.
            if matches!(self.reserved_names, ReservedNames::Escape) {
                error.message +=
                    " (`hookmill connector show` says where in the body the provider's filter looks for it)";
            }
            error
        })?;
        let id = match id {
            Some(id) => SenderId::Kept(id),
            None => match output.text("senderId")?.filter(|id| !id.is_empty()) {
                None => SenderId::None,
                Some(id) if !self.ids.constant => {
                    SenderId::Unstable { id, is_senders_choice: !self.ids.unique, was_stable: false }
                }
                Some(id) if self.ids.unique => SenderId::Stable(id),
                Some(id) => SenderId::Stable([input.sender, &id].join("\n").into()),
            },
        };
        items.only(Item { draft, id, reserved_names: self.reserved_names, ..Item::default() })
    }
}
