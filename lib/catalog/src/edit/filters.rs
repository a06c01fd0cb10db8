//! Changes to filters.

use hookmill_connectors::{builtin, is_provider_file, parse_provider_file};
use hookmill_model::AppId;
use hookmill_proto::quote;

use super::Edit;
use crate::{Filter, FilterVersion, Key, Result, Rights, invalid};

impl Edit<'_> {
    /// Installs a filter, and returns the version now in use. A source that was installed before keeps its number.
    ///
    /// A jq filter with a built-in connector's name preprocesses that connector's input, unless the name already
    /// belongs to a custom connector.
    pub fn put_filter(&mut self, name: &str, app: Option<AppId>, source: &str) -> Result<u32> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
            return invalid(format!(
                "{} is not a connector's name: use 1 to 64 letters, digits, `-` and `_`",
                quote(name)
            ));
        }
        let is_file = is_provider_file(source);
        if !is_file && self.before.filter_in_use(name, app).is_some_and(|(_, version)| version.provider().is_some()) {
            return invalid(format!(
                "{name} is a provider's file, and a bare filter would drop its signature: change the file's `filter`, or remove it first"
            ));
        }
        if is_file && parse_provider_file(source).is_ok_and(|provider| !provider.has_signature()) {
            self.check_no_key_needs_a_signature(name, app)?;
        }
        let new = || Filter { name: name.to_owned(), app, ..Filter::default() };
        let mut filter = self.before.filter(name, app).map_or_else(new, Filter::clone);
        let at = filter.versions.iter().position(|version| *version.source == *source).unwrap_or_else(|| {
            filter.versions.push(FilterVersion::new(source, self.now));
            filter.versions.len() - 1
        });
        let number = at as u32 + 1;
        if filter.in_use() != Some(number) {
            filter.versions[at].is_connector =
                Some(is_file || builtin(name).is_none() || self.before.has_own_connector(name, app));
            filter.installed.push(number);
            self.save(filter.entry_name(), &filter);
        }
        Ok(number)
    }

    fn check_no_key_needs_a_signature(&self, name: &str, app: Option<AppId>) -> Result<()> {
        let gets_this_filter = |key: &Key| match app {
            Some(app) => key.app == app,
            None => self.before.filter(name, Some(key.app)).is_none_or(|own| own.in_use().is_none()),
        };
        let needs_it = |key: &Key| {
            matches!(&key.rights, Rights::Sender { connector, .. } if connector == name)
                && key.demanded_scheme() == Some("provider")
        };
        match self.before.keys().into_iter().find(|key| needs_it(key) && gets_this_filter(key)) {
            Some(key) => {
                invalid(format!("the file has no signature, so the key {} would refuse every delivery", key.id))
            }
            None => Ok(()),
        }
    }

    /// Undoes the latest install, and returns the version now in use, if one is left.
    pub fn roll_back_filter(&mut self, name: &str, app: Option<AppId>) -> Result<Option<u32>> {
        self.uninstall(name, app, 1)
    }

    pub fn remove_filter(&mut self, name: &str, app: Option<AppId>) -> Result<()> {
        self.uninstall(name, app, usize::MAX).map(drop)
    }

    /// Uninstalls an app's filters. Their versions are kept, since a delivery still on the topic may name one.
    pub(super) fn remove_filters_of(&mut self, app: AppId) {
        for filter in self.before().filters().filter(|filter| filter.app == Some(app)) {
            self.save(filter.entry_name(), &Filter { installed: Vec::new(), ..filter.clone() });
        }
    }

    fn uninstall(&mut self, name: &str, app: Option<AppId>, versions: usize) -> Result<Option<u32>> {
        let mut filter = self.before.installed_filter(name, app)?.clone();
        filter.installed.truncate(filter.installed.len().saturating_sub(versions));
        self.save(filter.entry_name(), &filter);
        Ok(filter.in_use())
    }
}
