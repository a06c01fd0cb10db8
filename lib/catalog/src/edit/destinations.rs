//! Changes to destinations.

use hookmill_proto::quote;

use super::Edit;
use crate::{Destination, Result, invalid};

impl Edit<'_> {
    /// Creates a destination, or replaces the one with the same app and name.
    pub fn put_destination(&mut self, mut destination: Destination) -> Result<()> {
        let name = &destination.name;
        if !(1..=64).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
        {
            return invalid(format!(
                "{} is not a destination's name: use 1 to 64 letters, digits, `-` and `_`",
                quote(name)
            ));
        }
        destination.all_secrets().try_for_each(|secret| secret.encrypt(self.keyring)).or_else(invalid)?;
        self.save(format!("destination/{}/{}", destination.app, destination.name), &destination);
        Ok(())
    }

    pub fn delete_destinations(&mut self, doomed: impl Fn(&Destination) -> bool) {
        for (id, _) in self.before().destinations.iter().filter(|(_, destination)| doomed(destination)) {
            self.remove(format!("destination/{id}"));
        }
    }
}
