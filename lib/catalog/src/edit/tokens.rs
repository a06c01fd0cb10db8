//! Changes to operators' tokens and sessions.

use hookmill_proto::quote;

use super::Edit;
use crate::{Result, Session, Token, invalid, not_found};

impl Edit<'_> {
    pub fn create_token(&mut self, token: &Token) -> Result<()> {
        let name = &token.principal.name;
        if !(1..=64).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte))
            || name.starts_with('.')
        {
            return invalid(format!("{} is not a token's name: use 1 to 64 letters, digits and `-_.@`", quote(name)));
        }
        if self.before.tokens.contains_key(name) {
            return invalid(format!("the token {name} already exists"));
        }
        self.save(format!("token/{name}"), token);
        Ok(())
    }

    pub fn delete_token(&mut self, name: &str) -> Result<()> {
        // The error does not quote the name, since people paste the token itself here.
        if !self.before.tokens.contains_key(name) {
            return not_found("there is no token of that name");
        }
        self.remove(format!("token/{name}"));
        Ok(())
    }

    pub fn open_session(&mut self, session: &Session) {
        let (before, now) = (self.before(), self.now);
        before.sessions.values().filter(|old| old.expires_at < now).for_each(|old| self.close_session(&old.hash));
        self.save(format!("session/{}", session.hash), session);
    }

    pub fn close_session(&mut self, hash: &str) {
        self.remove(format!("session/{hash}"));
    }
}
