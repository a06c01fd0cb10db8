//! A provider's file once it has been checked.

use std::collections::BTreeSet;

use hookmill_proto::quote;
use http::HeaderName;
use serde::Deserialize;

use super::handshake::{Guard, Handshake};
use crate::connector::Connector;
use crate::ids::IdRules;
use crate::place::Place;
use crate::request::{Options, Reply};
use crate::signature::verifier::{MODE, Verifier};

pub struct Provider {
    pub description: String,
    /// `json` or `form`: the suffix of its route.
    pub format: &'static str,
    pub about: About,
    pub refusal: Option<Reply>,
    /// The headers that are not kept.
    pub blank_headers: Vec<HeaderName>,
    pub(crate) blank_paths: Vec<String>,
    pub(crate) verifier: Verifier,
    pub(crate) handshakes: Vec<Handshake>,
    pub(crate) get: Get,
    pub(crate) reply: Reply,
    pub(crate) receipt: ReceiptInReply,
    pub(crate) mapping: Mapping,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct About {
    pub secret: String,
    pub checked_against: String,
    pub unconfirmed: String,
}

/// How to treat a GET that carries data: refuse it, accept its query as a delivery, or answer 200 and keep nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Get {
    #[default]
    Refuse,
    Deliver,
    Probe,
}

/// When to answer with Hookmill's own 201 and receipt instead of the provider's `reply`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReceiptInReply {
    #[default]
    Never,
    UnlessForm,
    Always,
}

pub enum Mapping {
    Filter(String, IdRules),
    Converter(&'static dyn Connector),
}

impl std::fmt::Debug for Provider {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.description)
    }
}

impl Provider {
    /// Whether its conversion is a jq filter, and not code.
    pub fn has_filter(&self) -> bool {
        matches!(self.mapping, Mapping::Filter(..))
    }

    pub fn has_signature(&self) -> bool {
        !self.verifier.methods.is_empty()
    }

    pub fn takes_verify_token(&self) -> bool {
        self.handshakes.iter().any(|handshake| matches!(handshake.guard, Guard::VerifyToken(_)))
    }

    /// Returns the key options that the provider's signature needs in place of a secret.
    pub fn options_for_signature(&self) -> &'static [&'static str] {
        self.verifier.algorithm().map_or(&[], |algorithm| algorithm.options())
    }

    pub fn check_options(&self, options: &Options) -> Result<(), String> {
        let methods = &self.verifier.methods;
        let signed = methods.iter().flat_map(|method| method.signed.places());
        let in_handshakes = self.handshakes.iter().flat_map(|handshake| handshake.body.places());
        let named = signed.chain(in_handshakes).filter_map(|place| match place {
            Place::KeyOption(name) => Some(&**name),
            _ => None,
        });
        let modes = Vec::from_iter(methods.iter().filter_map(|method| method.mode.as_deref()));
        let required = self.options_for_signature();
        let known = Vec::from_iter(BTreeSet::from_iter(
            named.chain(required.iter().copied()).chain(modes.first().map(|_| MODE)),
        ));
        if let Some(unknown) = options.keys().find(|name| !known.contains(&name.as_str())) {
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            Err(format!("this provider has no option {}: it takes {known}", quote(unknown)))
        } else if options.get(MODE).is_some_and(|mode| !modes.contains(&mode.as_str())) {
            Err(format!("the mode can be {}, or be left out", modes.join(" or ")))
        } else if !options.is_empty() && !required.iter().all(|name| options.contains_key(*name)) {
            Err(format!("this provider needs all of {}", required.join(", ")))
        } else {
            Ok(())
        }
    }
}
