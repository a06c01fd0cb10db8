//! What some providers need on a key beside a secret.

use clap::Args;
use hookmill_catalog::{Rights, Secret, Snapshot};
use hookmill_connectors::Options;
use hookmill_model::AppId;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MAX_VALUE_BYTES: usize = 2048;

#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderExtras {
    /// What the provider needs beside a secret, as NAME=VALUE; may be repeated
    #[arg(long = "option", value_name = "NAME=VALUE")]
    pub options: Vec<String>,
    /// The token that the provider presents in its handshake
    #[arg(skip)]
    #[schemars(extend("format" = "password"))]
    pub verify_token: Option<String>,
}

impl ProviderExtras {
    /// Validates the options and the verify token. If the options are all that the provider's signature needs, it also
    /// changes `rights` to require that signature.
    pub(crate) fn checked(
        &self,
        snapshot: &Snapshot,
        app: AppId,
        rights: &mut Rights,
    ) -> Result<(Options, Option<Secret>)> {
        if self.options.is_empty() && self.verify_token.is_none() {
            return Ok(Default::default());
        }
        let field = if self.options.is_empty() { "verifyToken" } else { "options" };
        let Rights::Sender { connector, is_scheme_chosen, .. } = rights else {
            return Err(Error::in_field(field, "it belongs to a key for one connector"));
        };
        let provider = snapshot
            .provider(connector, Some(app))
            .ok_or_else(|| Error::in_field(field, "only a provider's file can use it"))?;
        let option = |text: &String| match text.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
            Some((name, value)) if (1..=MAX_VALUE_BYTES).contains(&value.len()) => Ok((name.into(), value.into())),
            _ => Err(format!("expected NAME=VALUE, with a value of 1 to {MAX_VALUE_BYTES} bytes")),
        };
        let options = self.options.iter().map(option).collect::<std::result::Result<Options, _>>();
        let options = options
            .and_then(|options| provider.check_options(&options).map(|()| options))
            .map_err(|problem| Error::in_field("options", problem))?;
        *is_scheme_chosen |= !options.is_empty() && !provider.options_for_signature().is_empty();
        match self.verify_token.as_deref().map(str::trim) {
            Some(_) if !provider.takes_verify_token() => {
                Err(Error::in_field("verifyToken", "this provider presents none"))
            }
            Some("") => Err(Error::in_field("verifyToken", "it is empty")),
            token => Ok((options, token.map(|token| Secret::new(token.into())))),
        }
    }
}
