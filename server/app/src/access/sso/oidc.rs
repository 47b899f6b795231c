//! OpenID Connect: the authorisation code flow with PKCE, and later checks by refresh token.
//!
//! A login's state, nonce and PKCE verifier all derive from a secret in the client's cookie and a
//! random salt in the state. So nothing is stored until a login succeeds, any node can finish what
//! another began, and a browser's tabs can share the cookie.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use landfall_connections::Secret;
use landfall_store::digest;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreErrorResponseType,
    CoreGenderClaim, CoreProviderMetadata, CoreTokenResponse,
};
use openidconnect::{
    AdditionalClaims, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, IssuerUrl, Nonce, OAuth2TokenResponse as _,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope,
    StandardErrorResponse, SubjectIdentifier, TokenResponse as _, UserInfoClaims, UserInfoError,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::account::{Account, Groups, LoginError, Membership, with_causes};
use super::config::{GroupRoles, OidcConfig, Reader};
use super::oidc_http::{Http, is_secure};
use crate::access::random_hex;
use crate::public_url::PublicUrl;

/// Begins the `state` of a login whose code the page shows, for `landfall login` to redeem.
pub const COMMAND_LINE_STATE: &str = "cli.";

/// Asked for where the provider supports them, unless `scopes` is set.
const USUAL_SCOPES: [&str; 4] = ["profile", "email", "groups", "offline_access"];
const USUAL_NAME_CLAIMS: [&str; 3] = ["preferred_username", "email", "sub"];
const METADATA_LIFETIME: Duration = Duration::from_mins(1);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;
type TokenError = RequestTokenError<io::Error, StandardErrorResponse<CoreErrorResponseType>>;

pub(crate) struct OidcProvider {
    /// The provider's name on the login page.
    pub label: String,
    pub(super) groups: GroupRoles,
    issuer: IssuerUrl,
    client_id: String,
    client_secret: Secret,
    pub redirect_url: RedirectUrl,
    scopes: Option<Vec<String>>,
    parameters: Option<BTreeMap<String, String>>,
    name_claim: Option<String>,
    groups_claim: String,
    http: Http,
    metadata: Mutex<Option<(Instant, CoreProviderMetadata)>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims {
    #[serde(flatten)]
    claims: Map<String, Value>,
}

impl AdditionalClaims for OtherClaims {}

impl OidcProvider {
    pub(super) fn new(
        config: OidcConfig,
        reader: &mut Reader,
        public_url: Option<&PublicUrl>,
    ) -> Result<Self, String> {
        let issuer = IssuerUrl::new(config.issuer).ok().filter(|issuer| is_secure(issuer.url()));
        let issuer = issuer.ok_or("oidc.issuer must be an https URL")?;
        let public_url = public_url
            .ok_or("`oidc` needs --public-url, to which the provider sends people back")?;
        let host = || issuer.url().host_str().unwrap_or_default().to_owned();
        Ok(Self {
            label: config.label.unwrap_or_else(host),
            groups: config.groups,
            client_id: config.client_id,
            client_secret: reader.secret("oidc.client_secret", config.client_secret)?,
            redirect_url: RedirectUrl::new(format!("{public_url}/login"))
                .map_err(|error| error.to_string())?,
            scopes: config.scopes,
            parameters: config.parameters,
            name_claim: config.name_claim,
            groups_claim: config.groups_claim.unwrap_or("groups".to_owned()),
            http: Http::new(issuer.url(), reader.trust(config.ca_file)?)?,
            metadata: Mutex::default(),
            issuer,
        })
    }

    /// Returns the provider's address for a login with this secret, and the login's state.
    pub async fn start(&self, secret: &str, is_command_line: bool) -> Result<[String; 2], String> {
        let metadata = self.discover(METADATA_LIFETIME).await?;
        let is_supported = |name: &&str| {
            let supported = metadata.scopes_supported();
            supported.is_none_or(|scopes| scopes.iter().any(|scope| scope.as_str() == *name))
        };
        let usual = || USUAL_SCOPES.into_iter().filter(is_supported).map(str::to_owned).collect();
        let mut scopes: Vec<String> = self.scopes.clone().unwrap_or_else(usual);
        scopes.retain(|scope| scope != "openid");
        // The standard lets a provider ignore `offline_access` unless consent is asked for.
        let is_offline = scopes.iter().any(|scope| scope == "offline_access");
        let consent = is_offline.then(|| ("prompt".to_owned(), "consent".to_owned()));
        let parameters = self.parameters.clone().unwrap_or(consent.into_iter().collect());

        let marker = if is_command_line { COMMAND_LINE_STATE } else { "" };
        let salt = random_hex::<16>();
        let secret = &salted(secret, &salt);
        let state = CsrfToken::new(format!("{marker}{salt}.{}", derive("state", secret)));
        let nonce = Nonce::new(derive("nonce", secret));
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&pkce_verifier(secret));
        let client = self.client(metadata);
        let mut request = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce)
            .add_scopes(scopes.into_iter().map(Scope::new))
            .set_pkce_challenge(challenge);
        for (name, value) in parameters {
            request = request.add_extra_param(name, value);
        }
        let (url, state, _) = request.url();
        match is_secure(&url) {
            true => Ok([url.into(), state.into_secret()]),
            false => Err(format!("the authorisation endpoint of {} is not https", *self.issuer)),
        }
    }

    /// Redeems the code of the login that was started with `secret`.
    pub async fn finish(
        &self,
        secret: &str,
        state: &str,
        code: String,
    ) -> Result<Account, LoginError> {
        use LoginError::{Refused, Unavailable};
        let state = state.strip_prefix(COMMAND_LINE_STATE).unwrap_or(state);
        let (salt, state) = state.split_once('.').unwrap_or_default();
        let secret = &salted(secret, salt);
        if digest(state.as_bytes()) != digest(derive("state", secret).as_bytes()) {
            return Err(Refused("its state is not that of the login that was started here".into()));
        }
        // The keys are fetched again, because a code cannot be retried after they have changed.
        let client = self.client(self.discover(Duration::ZERO).await.map_err(Unavailable)?);
        let request = client.exchange_code(AuthorizationCode::new(code));
        let request = request.map_err(|error| Unavailable(error.to_string()))?;
        let tokens =
            request.set_pkce_verifier(pkce_verifier(secret)).request_async(&self.http).await;
        let tokens = tokens.map_err(|error| match is_invalid_grant(&error) {
            true => Refused("its code is wrong, used or expired".to_owned()),
            false => Unavailable(token_failure(&error)),
        })?;
        let id_token = tokens.id_token().ok_or(Refused("there is no ID token".to_owned()))?;
        let nonce = Nonce::new(derive("nonce", secret));
        let verified = id_token.claims(&client.id_token_verifier(), &nonce);
        let verified = verified.map_err(|error| Refused(with_causes(&error)))?;
        let subject = verified.subject().clone();
        let claims = self.claims(&client, &tokens, &subject).await.map_err(Unavailable)?;

        let names =
            self.name_claim.as_deref().map_or(USUAL_NAME_CLAIMS.to_vec(), |name| vec![name]);
        let name = names.iter().find_map(|name| claim(&claims, name)?.as_str());
        let name = name.ok_or_else(|| {
            Refused(format!("there is no claim `{}`; an admin can set `name_claim`", names[0]))
        })?;
        Ok(Account {
            name: name.to_lowercase(),
            subject: format!("{} {}", *self.issuer, *subject),
            groups: self.groups_in(&claims),
            refresh_token: tokens.refresh_token().map(|token| token.secret().clone()),
        })
    }

    /// Replaces `refresh_token` if the provider gives a new one, even if the check then fails.
    pub(super) async fn membership(
        &self,
        subject: &str,
        refresh_token: &mut Option<String>,
    ) -> Result<Membership, String> {
        // The token of an issuer that was configured earlier is not sent to this one.
        let subject = subject.strip_prefix(&format!("{} ", *self.issuer));
        let (Some(subject), Some(token)) = (subject, refresh_token.clone()) else {
            return Ok(Membership::Unknown);
        };
        let (subject, token) = (SubjectIdentifier::new(subject.into()), RefreshToken::new(token));
        let client = self.client(self.discover(METADATA_LIFETIME).await?);
        let request = client.exchange_refresh_token(&token).map_err(|error| error.to_string())?;
        let tokens = match request.request_async(&self.http).await {
            Ok(tokens) => tokens,
            Err(error) if is_invalid_grant(&error) => {
                return Ok(Membership::Refused("their refresh token has expired or was revoked"));
            }
            Err(error) => return Err(token_failure(&error)),
        };
        if let Some(next) = tokens.refresh_token() {
            *refresh_token = Some(next.secret().clone());
        }
        if let Some(id_token) = tokens.id_token() {
            let verified = id_token.claims(&client.id_token_verifier(), |_: Option<&Nonce>| Ok(()));
            // The keys may have changed since they were fetched.
            let verified = verified.inspect_err(|_| *self.cached_metadata() = None);
            if *verified.map_err(|error| with_causes(&error))?.subject() != subject {
                return Err("the refreshed ID token is about someone else".to_owned());
            }
        }
        Ok(Membership::Groups(self.groups_in(&self.claims(&client, &tokens, &subject).await?)))
    }

    /// Merges the claims of a verified ID token with those of the user info, which win. Providers
    /// differ in where they put groups.
    async fn claims(
        &self,
        client: &Client,
        tokens: &CoreTokenResponse,
        subject: &SubjectIdentifier,
    ) -> Result<Map<String, Value>, String> {
        let claims = tokens.id_token().and_then(|token| payload(&token.to_string()));
        let mut claims = claims.unwrap_or_default();
        if let Ok(request) = client.user_info(tokens.access_token().clone(), Some(subject.clone()))
        {
            let info: Result<UserInfoClaims<OtherClaims, CoreGenderClaim>, _> =
                request.request_async(&self.http).await;
            match info.map(serde_json::to_value) {
                Ok(Ok(Value::Object(info))) => claims.extend(info),
                Err(error) if claim(&claims, &self.groups_claim).is_none() => {
                    return Err(user_info_failure(&error));
                }
                _ => {}
            }
        }
        Ok(claims)
    }

    fn groups_in(&self, claims: &Map<String, Value>) -> Groups {
        let groups = match claim(claims, &self.groups_claim) {
            Some(Value::Array(groups)) => &groups[..],
            Some(one) => std::slice::from_ref(one),
            None => {
                let (claim, received) =
                    (self.groups_claim.clone(), claims.keys().cloned().collect());
                return Groups::MissingClaim { claim, received };
            }
        };
        Groups::Listed(groups.iter().filter_map(Value::as_str).map(str::to_owned).collect())
    }

    async fn discover(&self, max_age: Duration) -> Result<CoreProviderMetadata, String> {
        let cached = self.cached_metadata().clone().filter(|(at, _)| at.elapsed() < max_age);
        if let Some((_, metadata)) = cached {
            return Ok(metadata);
        }
        let metadata = CoreProviderMetadata::discover_async(self.issuer.clone(), &self.http).await;
        let metadata = metadata
            .map_err(|error| format!("discovery at {}: {}", *self.issuer, with_causes(&error)))?;
        *self.cached_metadata() = Some((Instant::now(), metadata.clone()));
        Ok(metadata)
    }

    fn cached_metadata(&self) -> MutexGuard<'_, Option<(Instant, CoreProviderMetadata)>> {
        self.metadata.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn client(&self, metadata: CoreProviderMetadata) -> Client {
        let takes_basic = metadata
            .token_endpoint_auth_methods_supported()
            .is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let secret = ClientSecret::new(self.client_secret.expose().to_owned());
        CoreClient::from_provider_metadata(
            metadata,
            ClientId::new(self.client_id.clone()),
            Some(secret),
        )
        .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
        .set_redirect_uri(self.redirect_url.clone())
    }
}

fn salted(secret: &str, salt: &str) -> String {
    format!("{salt} {secret}")
}

fn derive(purpose: &str, secret: &str) -> String {
    digest(format!("{purpose} {secret}").as_bytes())
}

fn pkce_verifier(secret: &str) -> PkceCodeVerifier {
    PkceCodeVerifier::new(derive("verifier", secret))
}

/// `CoreClient` drops the claims that it does not know, such as groups.
fn payload(jwt: &str) -> Option<Map<String, Value>> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?).ok()
}

/// `name` is a claim's own name, which may hold dots, or else a path such as `realm_access.roles`.
fn claim<'a>(claims: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| {
        let (outer, inner) = name.split_once('.')?;
        claim(claims.get(outer)?.as_object()?, inner)
    })
}

fn is_invalid_grant(error: &TokenError) -> bool {
    matches!(error, RequestTokenError::ServerResponse(reply)
        if *reply.error() == CoreErrorResponseType::InvalidGrant)
}

/// Leaves out descriptions and parsers' errors, which may quote a token.
fn token_failure(error: &TokenError) -> String {
    match error {
        RequestTokenError::ServerResponse(reply) => {
            format!("the token endpoint answered `{}`", reply.error())
        }
        RequestTokenError::Request(error) => with_causes(error),
        _ => "the token endpoint's reply is not one of OpenID Connect".to_owned(),
    }
}

fn user_info_failure(error: &UserInfoError<io::Error>) -> String {
    match error {
        UserInfoError::Response(status, ..) => format!("the user info endpoint answered {status}"),
        error => format!("the user info cannot be used: {}", with_causes(error)),
    }
}
