//! Decides whether a request is for a topic or for an answer, and for which.

use std::sync::Arc;

use http::Request;
use http::header::HOST;

use crate::http::AppState;
use crate::model::TopicSpec;
use crate::topics::AnswerLink;

const TOPIC_PREFIX: &str = "/in/";
pub(super) const ANSWER_PREFIX: &str = "/answers/";

pub(in crate::http) struct Route {
    /// The topic's name. It is empty for a link that is not valid.
    pub(super) topic: String,
    /// `None` if this node knows no such topic.
    pub(super) spec: Option<Arc<TopicSpec>>,
    /// The request is for one of the topic's `hosts`.
    pub(super) is_own_host: bool,
    pub(super) target: Target,
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    Topic,
    /// `None` if this node cannot verify the link.
    Answer(Option<AnswerLink>),
}

impl Route {
    /// `None` if the request is for the API, the console or the WebSocket.
    pub(in crate::http) fn of<B>(app: &AppState, request: &Request<B>) -> Option<Route> {
        let (path, catalog) = (request.uri().path(), app.node.catalog.read());
        // The authority of HTTP/2, or of an absolute target, takes precedence over `Host`.
        let host = request
            .uri()
            .host()
            .map(str::as_bytes)
            .or_else(|| Some(request.headers().get(HOST)?.as_bytes()));
        let link =
            path.strip_prefix(ANSWER_PREFIX).map(|secret| AnswerLink::verify(secret, &catalog));
        if let Some(topic) = host.and_then(|it| catalog.topic_at_host(it)) {
            // Any other path under `/answers/` is the application's own.
            let link = link.flatten().filter(|it| it.topic == topic.id);
            let target = if link.is_some() { Target::Answer(link) } else { Target::Topic };
            return Some(Route {
                topic: topic.spec.name.to_string(),
                spec: Some(topic.spec.clone()),
                is_own_host: true,
                target,
            });
        }
        if let Some(link) = link {
            let spec = link.and_then(|it| Some(catalog.topic(it.topic)?.spec.clone()));
            let topic = spec.as_ref().map_or(String::new(), |it| it.name.to_string());
            return Some(Route { topic, spec, is_own_host: false, target: Target::Answer(link) });
        }
        let topic = path.strip_prefix(TOPIC_PREFIX)?.split('/').next()?;
        let spec = catalog.topic_named(topic).map(|it| it.spec.clone());
        Some(Route { topic: topic.into(), spec, is_own_host: false, target: Target::Topic })
    }

    /// The part of the request's `path` that becomes the event's. `None` if it is not a path, such as `*`.
    pub(super) fn event_path<'a>(&self, path: &'a str) -> Option<&'a str> {
        match self.is_own_host {
            true => path.starts_with('/').then_some(path),
            false => path.get(TOPIC_PREFIX.len() + self.topic.len()..),
        }
    }
}
