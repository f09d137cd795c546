//! The changes that a start makes: a new cluster's admin, and what `forward_to` asks for.

use super::{Config, Error};
use crate::catalog::{Change, Expect};
use crate::model::{
    Accept, ClusterId, Name, SubscriberUrl, SubscriptionSpec, TokenHash, TopicSpec,
};
use crate::topics::{Consistency, Desk, Rejection};

fn name(text: &'static str) -> Name {
    text.parse().expect("our own names are valid")
}

pub(super) async fn found(desk: &Desk, config: &Config) -> Result<(), Error> {
    if desk.store.catalog().is_founded() {
        return Ok(());
    }
    let token = match &config.admin_token {
        Some(token) => token.clone(),
        None => {
            let token = (0..4).fold(String::from("ndt_"), |token, _| {
                format!("{token}{:016x}", (config.entropy)())
            });
            // First, so that no crash leaves a cluster whose token nobody has.
            let file = desk.store.save_admin_token(token.clone()).await?;
            tracing::info!("the admin's token is in {file}");
            token
        }
    };
    let (cluster, token) = (ClusterId((config.entropy)()), TokenHash::of(token.as_bytes()));
    desk.change(Change::Found { cluster, admin: name("admin"), token }).await?;
    Ok(())
}

pub(super) async fn forward(desk: &Desk, url: SubscriberUrl) -> Result<(), Rejection> {
    let default = name("default");
    let existing = desk.topic(default.as_str(), Consistency::Strong, |topic| {
        Ok(topic.subscriptions.get(&default).map(|it| (it.spec.clone(), it.revision)))
    });
    let (spec, expect) = match existing.await {
        Ok(Some((old, _))) if old.url == url => return Ok(()),
        Ok(Some((old, revision))) => {
            let mut spec = SubscriptionSpec::clone(&old);
            spec.url = url;
            (spec, Expect::Revision(revision))
        }
        Ok(None) => (SubscriptionSpec::new(default.clone(), url), Expect::Nothing),
        Err(Rejection::NoTopic(_)) => {
            let topic = TopicSpec { accept: Accept::Open {}, ..TopicSpec::new(default.clone()) };
            desk.put_topic(topic, Expect::Nothing).await?;
            (SubscriptionSpec::new(default.clone(), url), Expect::Nothing)
        }
        Err(other) => return Err(other),
    };
    desk.put_subscription(default, spec, expect).await.map(drop)
}
