//! What is refused before any route sees it, and what every response carries.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{ALLOW, AUTHORIZATION, HOST, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use upfuse_sql::frontend::{ROOT, Rights};
use upfuse_storage::{Error, ErrorKind, Result};

use super::{HttpState, error_response};
use crate::Shared;
use crate::hints::WithOption;

/// With trusted types required, the browser itself refuses to turn any text into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", CONTENT_POLICY),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub(super) async fn every_request(
    State(http): State<Arc<HttpState>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match check_request(&request, &http.shared) {
        Some(response) => response,
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}

fn check_request(request: &Request, shared: &Shared) -> Option<Response> {
    let names = &shared.http_hosts;
    let mut hosts = request.headers().get_all(HOST).iter();
    let (Some(host), None) = (hosts.next(), hosts.next()) else {
        let why = "a request needs exactly one Host header";
        return Some(error_response(StatusCode::BAD_REQUEST, why));
    };
    let target = request.uri().authority();
    if !host.to_str().is_ok_and(|host| is_allowed_host(host, names))
        || target.is_some_and(|target| !is_allowed_host(target.as_str(), names))
    {
        let why = "this server does not answer to that host name: use its IP address, or start it \
            with ";
        let error = Error::new(ErrorKind::Invalid, why).with_option("http_host");
        let why = shared.text_for_client(error.with_text(" NAME"));
        return Some(error_response(StatusCode::FORBIDDEN, &why));
    }
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let why = "HTTP changes nothing here: only GET and HEAD are served";
        let response = error_response(StatusCode::METHOD_NOT_ALLOWED, why);
        return Some(([(ALLOW, "GET, HEAD")], response).into_response());
    }
    None
}

/// Stops DNS rebinding. That needs a name which the attacker controls, so any IP address is safe.
fn is_allowed_host(authority: &str, names: &[String]) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    };
    if let Some(address) = host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        return address.parse::<Ipv6Addr>().is_ok();
    }
    let is_host = |name: &str| {
        let [name, host] = [name, host].map(|name| name.strip_suffix('.').unwrap_or(name));
        name.eq_ignore_ascii_case(host)
    };
    host.parse::<Ipv4Addr>().is_ok()
        || is_host("localhost")
        || names.iter().any(|name| is_host(name))
}

/// Lets in whom the MySQL port would, and gives the route that user's [`Rights`].
pub(super) async fn password(
    State(http): State<Arc<HttpState>>,
    mut request: Request,
    next: Next,
) -> Response {
    match rights(&http.shared, given_login(&request)).await {
        Ok(Some(rights)) => {
            request.extensions_mut().insert(rights);
            next.run(request).await
        }
        Ok(None) => log_in_first(),
        Err(_) => users_unreadable(),
    }
}

/// Metrics name every table, and count its rows. So they are open to all only until there are
/// users, from whom some table may be kept.
pub(super) async fn metrics(
    State(http): State<Arc<HttpState>>,
    request: Request,
    next: Next,
) -> Response {
    let rights = match http.shared.accounts.are_any().await {
        Ok(true) => rights(&http.shared, given_login(&request)).await,
        are_any => are_any.map(|_| Some(Rights::ALL)),
    };
    match rights {
        Ok(Some(rights)) if rights.sees_server() => next.run(request).await,
        Ok(Some(_)) => error_response(StatusCode::FORBIDDEN, "this needs PROCESS on *.*"),
        Ok(None) => log_in_first(),
        Err(_) => users_unreadable(),
    }
}

/// `None` if the login is wrong or missing.
async fn rights(shared: &Shared, given: Option<(Vec<u8>, Vec<u8>)>) -> Result<Option<Rights>> {
    let (name, password) = given.unwrap_or_else(|| (ROOT.into(), Vec::new()));
    if name == ROOT.as_bytes() {
        let is_root = shared.password.as_ref().is_none_or(|it| it.is(&password));
        return Ok(is_root.then_some(Rights::ALL));
    }
    let claim = shared.accounts.claim(&name).await?;
    // A proxy in front of a server without a password may pass on a login of its own.
    if shared.password.is_none() && claim.user.is_none() {
        return Ok(Some(Rights::ALL));
    }
    let is_proved = shared.accounts.has_password(&claim, &password).await?;
    Ok(claim.user.filter(|_| is_proved).map(Rights::of))
}

fn log_in_first() -> Response {
    let why = "log in with a user's name and password, as on the MySQL port";
    let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="upfuse", charset="UTF-8""#)];
    (challenge, error_response(StatusCode::UNAUTHORIZED, why)).into_response()
}

fn users_unreadable() -> Response {
    let why = "the users cannot be read from the newest commit";
    error_response(StatusCode::SERVICE_UNAVAILABLE, why)
}

/// The name and the password of a Basic login.
fn given_login(request: &Request) -> Option<(Vec<u8>, Vec<u8>)> {
    let header = request.headers().get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, encoded) = header.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    let is_basic = scheme.eq_ignore_ascii_case("basic");
    is_basic.then(|| (pair[..colon].to_vec(), pair[colon + 1..].to_vec()))
}
