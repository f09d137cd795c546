//! The loop that `nightdesk work` and `nightdesk listen --subscription` share. It takes one event at a time from a pull
//! subscription, keeps its lease alive while a job runs, and reports the job's result.

use std::io::{self, Write};
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

use super::client::ApiClient;
use super::subscription::SubscriptionRef;
use super::{CliError, Result, limits};

pub(super) struct LeaseLoop {
    pub(super) client: ApiClient,
    pub(super) subscription: SubscriptionRef,
    pub(super) lease: Duration,
}

/// A job's failure has the error to record.
pub(super) type JobResult = std::result::Result<(), String>;

/// Runs `work` with a flag that SIGTERM or SIGINT sets. A second signal ends `work` at once.
pub(super) async fn until_signal(work: impl AsyncFnOnce(&watch::Sender<bool>) -> Result) -> Result {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = watch::Sender::new(false);
    let signals = async {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stop.send_replace(true) {
                return Err(CliError::Other("stopped before the running jobs had finished".into()));
            }
            _ = writeln!(io::stderr(), "finishing the running jobs; a second signal ends them");
        }
    };
    tokio::select! {
        ended = work(&stop) => ended,
        ended = signals => ended,
    }
}

impl LeaseLoop {
    /// Runs jobs until `stop` is set. After an error it sets `stop`, so that other loops finish their jobs and end.
    pub(super) async fn run(
        &self,
        stop: &watch::Sender<bool>,
        mut job: impl AsyncFnMut(&mut Value) -> Result<JobResult>,
    ) -> Result {
        let mut stopping = stop.subscribe();
        let ended = async {
            loop {
                let wish = json!({ "wait": limits::RECEIVE_WAIT, "lease": self.lease_text() });
                let mut received = tokio::select! {
                    biased;
                    _ = stopping.wait_for(|it| *it) => return Ok(()),
                    received = self.call("receive", wish) => received?,
                };
                for event in received["events"].as_array_mut().into_iter().flatten() {
                    self.run_job(event, &mut job).await?;
                }
            }
        };
        ended.await.inspect_err(|_| _ = stop.send_replace(true))
    }

    async fn run_job(
        &self,
        event: &mut Value,
        job: &mut impl AsyncFnMut(&mut Value) -> Result<JobResult>,
    ) -> Result {
        let (leases, offset) = (json!([event["lease"]]), event["offset"].clone());
        let keep_alive = async {
            loop {
                sleep(self.lease / 3).await;
                let extended = self
                    .call("extend", json!({ "leases": leases, "lease": self.lease_text() }))
                    .await?;
                if extended["stale"] == leases {
                    return Ok::<_, CliError>(());
                }
            }
        };
        let result = tokio::select! {
            biased;
            result = job(event) => result,
            // Another worker may hold the event now, so this job must not go on.
            lost = keep_alive => {
                lost?;
                return Ok(writeln!(io::stderr(), "event {offset}: its lease has ended, so its job was stopped")?);
            }
        };
        let settled = match &result {
            Ok(Ok(())) => self.call("ack", json!({ "leases": leases })).await?,
            Ok(Err(error)) => self.call("nack", json!({ "leases": leases, "error": error })).await?,
            Err(_) => self.call("nack", json!({ "leases": leases, "error": "the worker could not run the job", "delay": "0s" })).await?,
        };
        if settled["stale"] == leases {
            writeln!(io::stderr(), "event {offset}: its lease had ended, so it may be run again")?;
        }
        result.map(drop)
    }

    fn lease_text(&self) -> String {
        format!("{}ms", self.lease.as_millis())
    }

    /// Repeats the call while the node is unavailable.
    async fn call(&self, verb: &str, body: Value) -> Result<Value> {
        let (path, mut last_error) = (format!("{}/{verb}", self.subscription.path()), None);
        loop {
            match self.client.call(Method::POST, &path, Some(body.clone())).await {
                Err(CliError::Unavailable(why)) if last_error.as_ref() != Some(&why) => {
                    writeln!(io::stderr(), "{}; trying again", last_error.insert(why))?;
                }
                Err(CliError::Unavailable(_)) => {}
                ended => return ended,
            }
            sleep(limits::LISTEN_RETRY_DELAY).await;
        }
    }
}
