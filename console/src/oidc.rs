//! Signing in with OpenID Connect: the authorization code flow, with PKCE.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hookmill_admin::{Error, ErrorKind, Principal, Result, Role};
use http::HeaderMap;
use http::header::HOST;
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata};
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, HttpRequest, HttpResponse, IssuerUrl, Nonce,
    OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const CALLBACK_PATH: &str = "/sign-in/callback";
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct OidcSettings {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// The role that each of the provider's groups grants.
    pub roles: Vec<(String, Role)>,
    pub admin_url: Option<String>,
}

pub struct Oidc {
    settings: OidcSettings,
    http: reqwest::Client,
}

/// What the browser keeps while it is at the provider, so that any replica can finish.
#[derive(Serialize, Deserialize)]
struct Attempt {
    state: CsrfToken,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    redirect: RedirectUrl,
    target: String,
}

fn failed(error: impl std::error::Error + 'static) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    ErrorKind::Unavailable.because(format_args!(
        "The sign-in provider failed: {}",
        Vec::from_iter(causes.map(ToString::to_string)).join(": ")
    ))
}

/// The highest role of any of the groups.
fn role_of(groups: &Value, roles: &[(String, Role)]) -> Option<Role> {
    let groups = groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice);
    roles.iter().filter(|(group, _)| groups.iter().any(|own| own == group)).map(|(_, role)| *role).max()
}

impl Oidc {
    pub fn new(settings: OidcSettings) -> reqwest::Result<Self> {
        Ok(Self {
            settings,
            http: reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none()).build()?,
        })
    }

    async fn send(http: reqwest::Client, request: HttpRequest) -> reqwest::Result<HttpResponse> {
        let answer = http.execute(request.try_into()?).await?;
        let mut response = HttpResponse::default();
        (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
        *response.body_mut() = answer.bytes().await?.into();
        Ok(response)
    }

    /// Fetches the provider's metadata. This happens at each sign-in, so rotated keys are picked up and a provider's
    /// outage cannot stop a server from starting.
    async fn discover(&self) -> Result<CoreProviderMetadata> {
        let issuer = IssuerUrl::new(self.settings.issuer.clone()).map_err(failed)?;
        CoreProviderMetadata::discover_async(issuer, &|request| Self::send(self.http.clone(), request))
            .await
            .map_err(failed)
    }

    fn credentials(&self) -> (ClientId, Option<ClientSecret>) {
        (ClientId::new(self.settings.client_id.clone()), self.settings.client_secret.clone().map(ClientSecret::new))
    }

    pub(crate) fn is_tls(&self, request: &HeaderMap) -> bool {
        self.settings.admin_url.as_ref().map_or(crate::cookies::is_tls(request), |url| url.starts_with("https:"))
    }

    /// Starts a sign-in. Returns the provider's URL to redirect to, and the cookie value that `finish` needs.
    pub(crate) async fn begin(&self, request: &HeaderMap, target: &str) -> Result<(String, String)> {
        let host = request
            .get("x-forwarded-host")
            .or(request.get(HOST))
            .and_then(|host| host.to_str().ok())
            .unwrap_or_default();
        let own_url = self
            .settings
            .admin_url
            .clone()
            .unwrap_or_else(|| format!("{}://{host}", if self.is_tls(request) { "https" } else { "http" }));
        let redirect = RedirectUrl::new(own_url + CALLBACK_PATH).map_err(Error::invalid)?;
        let (provider, (id, secret), (challenge, verifier)) =
            (self.discover().await?, self.credentials(), PkceCodeChallenge::new_random_sha256());
        let is_offered = |scope: &Scope| provider.scopes_supported().is_some_and(|offered| offered.contains(scope));
        let scopes = Vec::from_iter(
            ["profile", "email", "groups"].map(|name| Scope::new(name.into())).into_iter().filter(is_offered),
        );
        let client = CoreClient::from_provider_metadata(provider, id, secret).set_redirect_uri(redirect.clone());
        let flow =
            client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random);
        let (url, state, nonce) = flow.add_scopes(scopes).set_pkce_challenge(challenge).url();
        let attempt = serde_json::to_vec(&Attempt { state, nonce, verifier, redirect, target: target.into() })
            .expect("plain data");
        Ok((url.into(), URL_SAFE_NO_PAD.encode(attempt)))
    }

    /// Completes a sign-in. Returns the principal and the page that they had asked for.
    pub(crate) async fn finish(&self, cookie: &str, state: &str, code: &str) -> Result<(Principal, String)> {
        let attempt =
            URL_SAFE_NO_PAD.decode(cookie).ok().and_then(|json| serde_json::from_slice::<Attempt>(&json).ok());
        let attempt = attempt.filter(|attempt| attempt.state.secret() == state);
        let attempt = attempt.ok_or_else(|| {
            ErrorKind::Unauthorized.because("This sign-in was not begun in this browser, or took too long.")
        })?;
        let (provider, (id, secret)) = (self.discover().await?, self.credentials());
        let user_info = provider.userinfo_endpoint().map(|url| url.url().clone());
        let client = CoreClient::from_provider_metadata(provider, id, secret).set_redirect_uri(attempt.redirect);
        let exchange = client
            .exchange_code(AuthorizationCode::new(code.into()))
            .map_err(failed)?
            .set_pkce_verifier(attempt.verifier);
        let tokens = exchange.request_async(&|request| Self::send(self.http.clone(), request)).await.map_err(failed)?;
        let id_token = tokens
            .id_token()
            .ok_or_else(|| ErrorKind::Unavailable.because("The sign-in provider gave no ID token."))?;
        id_token.claims(&client.id_token_verifier(), &attempt.nonce).map_err(failed)?;

        // The token has been checked, and `groups` is not among the standard claims.
        let payload =
            URL_SAFE_NO_PAD.decode(id_token.to_string().split('.').nth(1).unwrap_or_default()).map_err(failed)?;
        let mut claims: Value = serde_json::from_slice(&payload).map_err(failed)?;
        if let Some(url) = user_info.filter(|_| claims["groups"].is_null()) {
            let answer = self.http.get(url).bearer_auth(tokens.access_token().secret()).send().await.map_err(failed)?;
            let more: Value = serde_json::from_slice(&answer.bytes().await.map_err(failed)?).map_err(failed)?;
            if more["sub"] == claims["sub"] {
                claims = more;
            }
        }
        let names = if claims["email_verified"] == false {
            &["preferred_username", "sub"][..]
        } else {
            &["email", "preferred_username", "sub"]
        };
        let name = names.iter().find_map(|name| claims[name].as_str()).unwrap_or_default().to_owned();
        let no_role = || ErrorKind::Forbidden.because(format_args!("{name} is in no group that has a role here."));
        let role = role_of(&claims["groups"], &self.settings.roles).ok_or_else(no_role)?;
        Ok((Principal { name, role, app: None }, attempt.target))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_highest_role_of_any_group_counts() {
        let roles = [("ops".to_owned(), Role::Operator), ("all".to_owned(), Role::Viewer)];
        let found =
            [json!(["all", "ops"]), json!("all"), json!(["Ops"]), Value::Null].map(|groups| role_of(&groups, &roles));
        assert_eq!(found, [Some(Role::Operator), Some(Role::Viewer), None, None]);
    }
}
