//! The guard against DNS rebinding.

use std::net::IpAddr;

use axum::{
    extract::Request,
    http::{StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

const REFUSAL: &str = "This dashboard listens on loopback, so it answers only for localhost or a \
    loopback address. Open it by one of those, have your proxy send `Host: localhost`, or listen on \
    another address.\n";

pub(super) async fn refuse_foreign(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST);
    let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    // Any port will do, since a tunnel changes it.
    if host.is_some_and(|host| is_loopback(host.host())) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, REFUSAL).into_response()
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}
