//! Why a signature was refused. These go into logs and replies, so they hold nothing that a sender chose.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    #[error("the key demands a signature, but has no secret yet: `hookmill key set-secret` gives it one")]
    NoSecret,
    #[error("the key lacks {0}: `hookmill key set` gives it that")]
    NoOption(String),
    #[error("the key demands a signature, but the request has no {place}")]
    Missing { place: String },
    #[error("the {place} is malformed: expected {expected}")]
    Malformed { place: String, expected: String },
    /// The signature matched, but its timestamp is outside the allowed window.
    #[error("the signed timestamp is more than {window_seconds} s from this server's clock")]
    Stale { window_seconds: u64 },
    /// `hint` is empty, or ends the sentence with a cause that is particular to the provider.
    #[error("the signature does not match: the secret is wrong, or the body changed on its way{hint}")]
    Mismatch { hint: &'static str },
    /// What the signature is meant for, or where its certificate is, cannot be trusted.
    #[error("{0}")]
    Untrusted(&'static str),
}

impl SignatureError {
    /// A metric label.
    pub fn name(&self) -> &'static str {
        match self {
            Self::NoSecret | Self::NoOption(_) => "signature_no_secret",
            Self::Missing { .. } => "signature_missing",
            Self::Malformed { .. } => "signature_malformed",
            Self::Stale { .. } => "signature_stale",
            Self::Mismatch { .. } | Self::Untrusted(_) => "signature_mismatch",
        }
    }

    pub(crate) fn missing(place: impl ToString) -> Self {
        Self::Missing { place: place.to_string() }
    }

    pub(crate) fn malformed(place: impl ToString, expected: impl ToString) -> Self {
        Self::Malformed { place: place.to_string(), expected: expected.to_string() }
    }

    /// Succeeds if any of `verdicts` does. Otherwise it returns the error of the check that got furthest.
    pub(crate) fn best_of(verdicts: impl Iterator<Item = Result<(), Self>>) -> Result<(), Self> {
        let nearness = |error: &Self| match error {
            Self::NoSecret => 0,
            Self::NoOption(_) | Self::Missing { .. } => 1,
            Self::Malformed { .. } => 2,
            Self::Mismatch { .. } | Self::Untrusted(_) => 3,
            Self::Stale { .. } => 4,
        };
        let mut best = Self::NoSecret;
        for verdict in verdicts {
            match verdict {
                Ok(()) => return Ok(()),
                Err(error) if nearness(&error) > nearness(&best) => best = error,
                Err(_) => {}
            }
        }
        Err(best)
    }

    pub(crate) fn unless(matched: bool) -> Result<(), Self> {
        if matched { Ok(()) } else { Err(Self::Mismatch { hint: "" }) }
    }
}
