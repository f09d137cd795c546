//! The part of the public API that publishes later: delayed events and schedules.

use std::time::{Duration, SystemTime};

use super::api::parse_name;
use super::{Receipt, Rejection, Topics};
use crate::catalog::Precondition;
use crate::error::Error;
use crate::model::{
    Caller, DELAY_HEADER, Invalid, Missed, NOT_BEFORE_HEADER, ScheduleSpec, TIMER_HEADER, Timestamp,
};

/// When a delayed event joins its topic.
///
/// ```
/// # use std::time::Duration;
/// # use nightdesk::{Config, Delay, NewTopic, Node};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), nightdesk::Error> {
/// # let node = Node::start(Config::in_memory()).await?;
/// # let topics = node.topics();
/// # topics.create(NewTopic::named("orders")).await?;
/// let delay = Delay::by(Duration::from_secs(30 * 60)).named("cancel-42");
/// topics.publish_delayed("orders", "cancel order 42", delay).await?;
/// assert!(topics.cancel_delayed("orders", "cancel-42").await?);
/// # node.stop().await
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Delay {
    header: (&'static str, String),
    name: Option<String>,
}

impl Delay {
    /// This long after it is published.
    pub fn by(delay: Duration) -> Self {
        Delay {
            header: (DELAY_HEADER, format!("{}ms", delay.as_nanos().div_ceil(1_000_000))),
            name: None,
        }
    }

    /// At this time, or at once if it is past.
    pub fn until(time: SystemTime) -> Self {
        let rounded_up =
            Timestamp::from(time.checked_add(Duration::from_nanos(999_999)).unwrap_or(time));
        Delay { header: (NOT_BEFORE_HEADER, rounded_up.to_string()), name: None }
    }

    /// Names the event. It replaces any delayed event of that name in the topic.
    pub fn named(self, name: impl Into<String>) -> Self {
        Delay { name: Some(name.into()), ..self }
    }
}

/// The settings of a schedule. By default its event is an empty POST, and after an outage it makes up for one run.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewSchedule {
    name: String,
    spec: ScheduleSpec,
}

impl NewSchedule {
    fn named(name: String) -> Self {
        NewSchedule { spec: ScheduleSpec::new(crate::model::Name::new_unchecked(&name)), name }
    }

    /// Runs at the times of a crontab expression such as `0 3 * * MON`, in an IANA time zone such as `UTC`.
    pub fn cron(
        name: impl Into<String>,
        expression: impl Into<String>,
        time_zone: impl Into<String>,
    ) -> Self {
        let mut new = NewSchedule::named(name.into());
        (new.spec.cron, new.spec.time_zone) = (Some(expression.into()), time_zone.into());
        new
    }

    /// Runs at this interval, which must be at least a second.
    pub fn every(name: impl Into<String>, interval: Duration) -> Self {
        let mut new = NewSchedule::named(name.into());
        new.spec.every = Some(interval.into());
        new
    }

    /// Sets the event's method, and its path with any query.
    pub fn request(mut self, method: impl Into<String>, path: impl Into<String>) -> Self {
        (self.spec.method, self.spec.path) = (method.into(), path.into());
        self
    }

    /// Adds a header to the event.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.headers.insert(name.into(), value.into());
        self
    }

    /// Sets the event's body.
    pub fn body(mut self, body: impl Into<String>) -> Self {
        self.spec.body = body.into();
        self
    }

    /// Makes up for none of the runs that were missed while the cluster was down.
    pub fn skip_missed(mut self) -> Self {
        self.spec.missed = Missed::Skip;
        self
    }

    /// Makes up for the last 1,000 of them.
    pub fn run_all_missed(mut self) -> Self {
        self.spec.missed = Missed::All;
        self
    }
}

impl Topics {
    /// Stores a POST of `body` that joins the topic later. For another kind of request, give
    /// [`publish_request`](Self::publish_request) the header `Nightdesk-Delay`.
    pub async fn publish_delayed(
        &self,
        topic: &str,
        body: impl AsRef<[u8]>,
        delay: Delay,
    ) -> Result<Receipt, Error> {
        let headers = delay.name.map(|it| (TIMER_HEADER, it)).into_iter().chain([delay.header]);
        let request = headers
            .fold(http::Request::post("/"), |request, (name, value)| request.header(name, value));
        self.publish_request(
            topic,
            request.body(body).map_err(|error| Invalid::new("name", error))?,
        )
        .await
    }

    /// Cancels a delayed event, given its id or its name. Returns true if it will never arrive, and false if no such
    /// event is waiting.
    pub async fn cancel_delayed(&self, topic: &str, id_or_name: &str) -> Result<bool, Error> {
        match self.handles.delayed().cancel(Caller::HOST, topic, id_or_name).await {
            Err(Rejection::NotWaiting(_)) => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    }

    /// Creates a schedule, or replaces the one of that name. A program may do so at each start: a schedule keeps its
    /// next run unless its times change.
    pub async fn schedule(&self, topic: &str, schedule: NewSchedule) -> Result<(), Error> {
        parse_name("name", &schedule.name)?;
        Ok(self
            .handles
            .schedules()
            .put(Caller::HOST, topic, schedule.spec, Precondition::Anything)
            .await
            .map(drop)?)
    }

    /// Removes a schedule.
    pub async fn delete_schedule(&self, topic: &str, name: &str) -> Result<(), Error> {
        Ok(self
            .handles
            .schedules()
            .delete(Caller::HOST, topic, name, Precondition::Anything)
            .await?)
    }
}
