//! How the configuration file names a secret that it does not hold.

/// Where a secret is, on the machine that has the file. A server never reads these itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    File(String),
    Variable(String),
}

impl Reference {
    pub(super) fn of(file: &Option<String>, variable: &Option<String>) -> Option<Self> {
        file.clone().map(Self::File).or(variable.clone().map(Self::Variable))
    }

    /// Returns the name under which a request's `secrets` holds this secret's value.
    pub fn name(&self) -> String {
        match self {
            Self::File(path) => format!("file:{path}"),
            Self::Variable(name) => format!("env:{name}"),
        }
    }
}
