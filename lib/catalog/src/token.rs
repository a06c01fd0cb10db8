//! Operators' tokens and sessions, which are stored only as hashes.

use hookmill_model::{AppId, Millis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each may do all that those before it may.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", parse_err_ty = String, parse_err_fn = unknown_role)]
#[schemars(inline)]
pub enum Role {
    Viewer,
    Operator,
    Admin,
}

fn unknown_role(_: &str) -> String {
    "a role is viewer, operator or admin".into()
}

/// Who someone is, and what they may do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    pub name: String,
    pub role: Role,
    /// The one app that they are bound to, or None if they may see all apps.
    pub app: Option<AppId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub principal: Principal,
    pub hash: String,
    pub created_at: Millis,
    pub expires_at: Option<Millis>,
}

/// A browser that has signed in.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub principal: Principal,
    /// The hash of the session's cookie.
    pub hash: String,
    /// The hash of the token that opened the session, if any. The session ends when that token does.
    pub token_hash: Option<String>,
    pub expires_at: Millis,
}

pub fn hash_credential(credential: &str) -> String {
    crate::key::hash(credential).to_string()
}
