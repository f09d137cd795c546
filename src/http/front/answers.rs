//! Gives callers the answers of a topic's service: to one that waits after its request, and at `/answers/{secret}`.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, LOCATION, REFERRER_POLICY, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until};

use super::isolation::FromSubscriber;
use super::receipt::may_have_body;
use super::route::ANSWER_PREFIX;
use crate::http::AppState;
use crate::http::connection_info::ConnectionInfo;
use crate::http::meters::CallerResponse;
use crate::http::problem::{ApiResult, Problem};
use crate::model::{Answer, AnswerSummary, EventId, Invalid, Period, TopicId, limits};
use crate::topics::{
    AnswerLink, AnswerReader, AnswerState, AnswerWaiter, Consistency, IncomingEvent, Receipt,
};

/// The longest wait that the request's `Prefer` headers allow (RFC 7240). With both preferences, `wait` says how
/// long the caller waits before it prefers a 202.
pub(super) fn preferred_wait(headers: &HeaderMap) -> Duration {
    let preferences = || {
        let lists = headers.get_all("prefer").iter().filter_map(|it| it.to_str().ok());
        lists.flat_map(|it| it.split(',')).filter_map(|it| it.split(';').next())
    };
    let seconds = preferences().find_map(|it| {
        let (_, value) =
            it.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))?;
        value.trim().trim_matches('"').parse().ok()
    });
    let is_async = || preferences().any(|it| it.trim().eq_ignore_ascii_case("respond-async"));
    seconds.or_else(|| is_async().then_some(0)).map_or(Duration::MAX, Duration::from_secs)
}

/// A caller whose event the topic's `respond` covers.
pub(super) struct WaitingCaller {
    topic: TopicId,
    deadline: Instant,
    /// `None` if the caller does not wait.
    waiting: Option<(AnswerWaiter, OwnedSemaphorePermit)>,
    /// The hash of its credentials, if the request may be a repeat.
    credentials: Option<[u8; 32]>,
}

impl WaitingCaller {
    /// Call this before the event is submitted. `None` if no subscription will answer it.
    pub(super) fn begin(
        app: &AppState,
        incoming: &mut IncomingEvent,
        wait: Duration,
    ) -> Option<Self> {
        let request = incoming.request();
        let (spec, is_stalled) = {
            let catalog = app.node.catalog.read();
            let topic = catalog.topic(request.topic)?;
            let responder = topic.responder()?;
            // Whether there is a link must not confirm a guess at what a filter on credentials would not see.
            let is_exact = !responder.spec.reads_credentials() || responder.gets_credentials(topic);
            (
                is_exact.then(|| responder.spec.clone()),
                responder.is_stalled() || app.config.pauses_delivery,
            )
        };
        if spec.as_ref().and_then(|it| it.filter.as_ref()).is_some_and(|it| !it.matches(&request)) {
            return None;
        }
        let may_repeat =
            request.header("idempotency-key").is_some() || incoming.spec.accept.kind.is_provider();
        let (topic, credentials) =
            (request.topic, may_repeat.then(|| AnswerReader::credentials_of(&request)));
        let permit = (!is_stalled && !wait.is_zero())
            .then(|| app.waiting_callers.clone().try_acquire_owned().ok())
            .flatten();
        let wait = if permit.is_some() { wait } else { Duration::ZERO };
        let id = incoming.expect_answer(wait);
        let waiting = permit.map(|permit| (app.topics.answers().listen(topic, id), permit));
        Some(WaitingCaller { topic, deadline: Instant::now() + wait, waiting, credentials })
    }

    /// The service's answer if it comes in time, and otherwise the acknowledgement with a link to the answer.
    pub(super) async fn respond(
        self,
        app: &AppState,
        receipt: Receipt,
        acknowledge: impl Fn() -> Response,
    ) -> Response {
        let Some(offset) = receipt.offset else { return acknowledge() };
        let (link, answers) =
            (AnswerLink { topic: self.topic, offset, id: receipt.id }, app.topics.answers());
        let (mut waiter, _permit) = self.waiting.unzip();
        let mut answer = None;
        if receipt.duplicate {
            // The event is stored, so an error here must not look like a refusal.
            if !matches!(
                answers.has_same_credentials(link, self.credentials.unwrap_or_default()).await,
                Ok(true)
            ) {
                return acknowledge();
            }
            waiter = waiter.map(|_| answers.listen(link.topic, link.id));
            match answers.state(link).await {
                Ok(AnswerState::Pending) => {}
                Ok(AnswerState::Stored(stored)) => (answer, waiter) = (Some(stored), None),
                _ => waiter = None,
            }
        }
        if let Some(waiter) = waiter {
            answer = until(app, self.deadline, answers.wait(waiter, true)).await;
        }
        if let Some(answer) = answer.filter(|it| it.summary.status.is_some()) {
            app.ingest_metrics.record_response(CallerResponse::Answer);
            return with_id(subscribers_response(answer), link.id);
        }
        app.ingest_metrics.record_response(CallerResponse::Link);
        let mut response = with_id(acknowledge(), link.id);
        let location = link
            .secret(&app.node.catalog.read())
            .and_then(|it| format!("{ANSWER_PREFIX}{it}").try_into().ok());
        response.headers_mut().extend(location.map(|it: HeaderValue| (LOCATION, it)));
        response
    }
}

/// Waits for `answer` until `deadline`, or until the node begins to stop.
async fn until(
    app: &AppState,
    deadline: Instant,
    answer: impl Future<Output = Option<Answer>>,
) -> Option<Answer> {
    tokio::select! {
        biased;
        answer = answer => answer,
        () = sleep_until(deadline) => None,
        () = app.until_draining() => None,
    }
}

fn with_id(mut response: Response, id: EventId) -> Response {
    if let Ok(id) = id.to_string().try_into() {
        response.headers_mut().insert("nightdesk-id", id);
    }
    response
}

fn subscribers_response(Answer { summary, headers, body }: Answer) -> Response {
    let status = summary
        .status
        .and_then(|it| StatusCode::from_u16(it).ok())
        .unwrap_or(StatusCode::BAD_GATEWAY);
    if let Some(problem) = summary.problem {
        let detail = format!(
            "the service has answered {}, but its answer was not kept: {problem}",
            status.as_u16()
        );
        return Problem::new(StatusCode::BAD_GATEWAY, detail).into_response();
    }
    let mut response =
        Response::new(if may_have_body(status) { body.into() } else { Default::default() });
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response.extensions_mut().insert(FromSubscriber);
    response
}

/// `GET /answers/{secret}`. `link` is `None` if this node could not verify the secret.
pub(super) async fn follow_link(
    app: &AppState,
    link: Option<AnswerLink>,
    head: Parts,
    info: &ConnectionInfo,
) -> Response {
    let _pending = info.begin_response();
    let mut response = fetch(app, link, &head).await.unwrap_or_else(Problem::into_response);
    let headers = response.headers_mut();
    if !matches!(head.method, Method::GET | Method::HEAD) {
        headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    }
    // The link is the only credential, so it must stay out of caches and `Referer` headers.
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    response
}

/// The parameter `wait`: a duration, or a number of seconds.
fn requested_wait(query: &str) -> Result<Duration, Invalid> {
    let Some((_, text)) = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "wait")
    else {
        return Ok(Duration::ZERO);
    };
    let wait = text
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| text.parse().map(|it: Period| it.length()));
    Ok(wait.map_err(|problem| Invalid::new("wait", problem))?.min(limits::ANSWER_WAIT))
}

async fn fetch(app: &AppState, link: Option<AnswerLink>, head: &Parts) -> ApiResult<Response> {
    if !matches!(head.method, Method::GET | Method::HEAD) {
        return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "an answer is fetched with GET"));
    }
    let deadline = Instant::now() + requested_wait(head.uri.query().unwrap_or_default())?;
    let missing =
        || Problem::new(StatusCode::NOT_FOUND, "there is no such answer, or it is no longer kept");
    let link = match link {
        Some(link) => link,
        None => {
            app.topics.reader.catch_up_for(Consistency::Strong).await?;
            let secret = head.uri.path().strip_prefix(ANSWER_PREFIX).unwrap_or_default();
            AnswerLink::verify(secret, &app.node.catalog.read()).ok_or_else(missing)?
        }
    };
    let answers = app.topics.answers();
    let waiter = answers.listen(link.topic, link.id);
    let mut state = answers.state(link).await?;
    if let (AnswerState::Pending, Ok(_permit)) = (&state, app.waiting_callers.try_acquire()) {
        state = until(app, deadline, answers.wait(waiter, false))
            .await
            .map_or(AnswerState::Pending, AnswerState::Stored);
    }
    let dead = |why: String| ("dead", Problem::new(StatusCode::BAD_GATEWAY, why).into_response());
    let (name, mut response) = match state {
        AnswerState::Pending => {
            let headers = [(CONTENT_TYPE, "application/json"), (RETRY_AFTER, "1")];
            let body = format!(r#"{{"id":"{}","offset":{}}}"#, link.id, link.offset);
            ("pending", (StatusCode::ACCEPTED, headers, body).into_response())
        }
        AnswerState::Stored(Answer {
            summary: AnswerSummary { is_dead: true, status, .. },
            ..
        }) => {
            let last = status.map_or("no answer".into(), |it| it.to_string());
            dead(format!("the request has become a dead letter; its last attempt got {last}"))
        }
        AnswerState::Stored(answer) => ("answered", subscribers_response(answer)),
        AnswerState::GivenUp(why) => dead(why.into()),
        AnswerState::NotKept => return Err(missing()),
    };
    response.headers_mut().insert("nightdesk-state", HeaderValue::from_static(name));
    Ok(with_id(response, link.id))
}

#[cfg(test)]
#[test]
fn prefer_shortens_the_wait() {
    let cases = [
        ("wait=3", Some(3)),
        ("return=minimal, Respond-Async", Some(0)),
        ("respond-async, WAIT = \"10\"; x=y", Some(10)),
        ("wait=soon", None),
        ("return=representation", None),
    ];
    for (value, seconds) in cases {
        let headers = HeaderMap::from_iter([("prefer".parse().unwrap(), value.parse().unwrap())]);
        assert_eq!(
            preferred_wait(&headers),
            seconds.map_or(Duration::MAX, Duration::from_secs),
            "{value}"
        );
    }
}
