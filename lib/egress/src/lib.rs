//! Requests that Hookmill itself makes, and which addresses they may reach.

mod address;

use std::sync::Arc;

pub use address::check_address;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};

/// A DNS resolver that returns only allowed addresses, so that DNS rebinding cannot get around the check.
struct CheckingResolver {
    is_public_only: bool,
    /// The operator's proxy, which is exempt from `is_public_only` since it often has a private address.
    proxy_host: Option<String>,
}

impl Resolve for CheckingResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let is_public_only = self.is_public_only && self.proxy_host.as_deref() != Some(name.as_str());
        Box::pin(async move {
            let found = Vec::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?);
            found.iter().try_for_each(|address| check_address(address.ip(), is_public_only))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

/// A client that follows no redirects and checks resolved addresses. The caller must check an IP literal in a URL.
pub fn direct_client(is_public_only: bool) -> ClientBuilder {
    client(CheckingResolver { is_public_only, proxy_host: None }).no_proxy()
}

/// Like `direct_client`, but for public HTTPS hosts only, and through the proxy in `HTTPS_PROXY` if that is set.
pub fn proxied_client() -> ClientBuilder {
    let proxy = std::env::var("HTTPS_PROXY").or_else(|_| std::env::var("https_proxy")).unwrap_or_default();
    let authority = proxy.rsplit('@').next().and_then(|rest| rest.rsplit("://").next());
    let proxy_host = authority.and_then(|authority| authority.split([':', '/']).next()).map(str::to_ascii_lowercase);
    client(CheckingResolver { is_public_only: true, proxy_host }).https_only(true)
}

fn client(resolver: CheckingResolver) -> ClientBuilder {
    Client::builder()
        .dns_resolver(Arc::new(resolver))
        .redirect(Policy::none())
        .user_agent(concat!("hookmill/", env!("CARGO_PKG_VERSION")))
}
