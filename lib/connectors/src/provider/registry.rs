//! The built-in providers. Each file is read when it is first needed.

use std::sync::{LazyLock, OnceLock};

use hookmill_proto::Delivery;

use super::definition::Provider;
use super::file::{BUILT_IN_FILES, parse};

static REGISTRY: LazyLock<Vec<Builtin>> = LazyLock::new(|| {
    BUILT_IN_FILES.iter().map(|(name, source)| Builtin { name, source, provider: OnceLock::new() }).collect()
});

pub struct Builtin {
    /// The name in `/webhooks/NAME`. It goes into event ids, so it must never change.
    pub name: &'static str,
    pub source: &'static str,
    provider: OnceLock<Provider>,
}

impl Builtin {
    pub fn provider(&self) -> &Provider {
        self.provider
            .get_or_init(|| parse(self.source).unwrap_or_else(|problem| panic!("providers/{}: {problem}", self.name)))
    }
}

/// Returns the built-in providers, sorted by name.
pub fn builtins() -> &'static [Builtin] {
    &REGISTRY
}

pub fn builtin(name: &str) -> Option<&'static Builtin> {
    REGISTRY.binary_search_by_key(&name, |builtin| builtin.name).ok().map(|at| &REGISTRY[at])
}

/// The built-in provider that reads a delivery, after its filter if it has one.
pub fn builtin_of(delivery: &Delivery) -> Option<&'static Builtin> {
    builtin(&delivery.connector).filter(|_| !delivery.filter_is_connector)
}
