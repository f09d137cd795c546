//! The routes for senders and callers: `/in/{topic}`, `/answers/{secret}`, and every path of a topic's own hosts.
//!
//! `ingest` stores a request, whose `body` it receives, and gives a `receipt`. On a topic with `respond`, `answers`
//! gives the service's answer instead, and `reads` passes reads on. `cors` and `isolation` add the headers for
//! browsers.

mod answers;
mod body;
mod cors;
mod ingest;
mod isolation;
mod reads;
mod receipt;
mod route;

use axum::response::Response;
use http::Request;
use http::header::ORIGIN;
use hyper::body::Incoming;

pub(super) use self::isolation::FromSubscriber;
pub(super) use self::route::Route;
use self::route::Target;
use super::AppState;
use super::connection_info::ConnectionInfo;

pub(super) async fn handle(
    app: &AppState,
    route: Route,
    request: Request<Incoming>,
    info: &ConnectionInfo,
) -> Response {
    let cors = route.spec.as_ref().and_then(|it| it.cors.as_ref());
    // A copy, because the request's own text would keep the connection's read buffer in use.
    let origin = cors.and(request.headers().get(ORIGIN)).map(|it| it.as_bytes().to_vec());
    if let Some(preflight) = cors.and_then(|it| cors::preflight(it, &request)) {
        return preflight;
    }
    let mut response = match route.target {
        Target::Topic => ingest::handle(app, &route, request, info).await,
        Target::Answer(link) => {
            Box::pin(answers::follow_link(app, link, request.into_parts().0, info)).await
        }
    };
    if !route.is_own_host {
        isolation::isolate(&mut response, &route.topic);
    }
    cors.into_iter()
        .for_each(|it| cors::add_headers(it, origin.as_deref(), response.headers_mut()));
    response
}
