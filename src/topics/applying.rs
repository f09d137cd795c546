//! Making topics and subscriptions match a description. All of it is checked before any is done.

use serde_json::{Value, json};

use super::{CatalogReader, ChangeWriter, Consistency, Rejection, SubscriptionAdmin, TopicAdmin};
use crate::catalog::{Catalog, Change, Precondition};
use crate::model::{Caller, Invalid, Secret, Start, SubscriptionSpec, TopicSpec};
use crate::signatures::WebhookKey;

type WithSecret = (SubscriptionSpec, Option<Secret>);

pub(crate) struct Manifest {
    pub(crate) topics: Vec<(TopicSpec, Vec<WithSecret>)>,
    /// What it does not name is removed, as far as it is the caller's to remove.
    pub(crate) prune: bool,
    pub(crate) dry_run: bool,
}

struct PlannedChange {
    action: &'static str,
    change: Change,
}

fn within(path: &str, rejection: Rejection) -> Rejection {
    match rejection {
        Rejection::Invalid(Invalid { field, problem }) => {
            Invalid::new(format!("{path}.{field}"), problem).into()
        }
        other => Invalid::new(path, other).into(),
    }
}

/// Carries out `nightdesk apply`.
pub(crate) struct ManifestApplier {
    pub(super) reader: CatalogReader,
    pub(super) changes: ChangeWriter,
    pub(super) topics: TopicAdmin,
    pub(super) subscriptions: SubscriptionAdmin,
}

impl ManifestApplier {
    fn plan_subscription(
        &self,
        by: Caller,
        topic: &TopicSpec,
        mut spec: SubscriptionSpec,
        given: Option<Secret>,
    ) -> Result<PlannedChange, Rejection> {
        self.subscriptions.settle_subscription(by, topic, &mut spec)?;

        let (catalog, spare) = (self.reader.catalog(), given.is_none());
        let (present, secret) = (
            catalog.topic_named(topic.name.as_str()),
            WebhookKey::secret_for(spec.sign.as_ref(), given, &self.subscriptions.entropy)?,
        );
        let (action, fits) =
            match (present.and_then(|it| it.subscriptions.get(&spec.name)), spec.start) {
                (Some(old), _) if *old.spec == spec && (spare || old.secret == secret) => {
                    ("unchanged", true)
                }
                (Some(old), start) => ("update", old.spec.start == start),
                (None, Start::Offset(offset)) => {
                    ("create", offset <= present.map(|it| it.next).unwrap_or_default())
                }
                (None, Start::Time(time)) => ("create", time <= self.reader.now()),
                (None, _) => ("create", true),
            };
        let change = Change::PutSubscription {
            topic: topic.name.clone(),
            spec,
            start: None,
            secret,
            spare,
            expect: Precondition::Anything,
        };
        if present.is_some() {
            self.changes.may(by, &catalog, &change)?;
        } else {
            let may = self
                .reader
                .who(by, &catalog)?
                .scope_allows(crate::model::Right::Subscribe, Some(topic.name.as_str()));
            may.then_some(()).ok_or(Rejection::Forbidden)?;
        }
        // After the right has been judged, since this tells of the subscription that is there.
        Invalid::unless(
            fits,
            "start",
            "must be within the topic, and cannot change once the subscription is made",
        )?;
        Ok(PlannedChange { action, change })
    }

    fn plan_topic(&self, by: Caller, spec: &mut TopicSpec) -> Result<PlannedChange, Rejection> {
        let put = |spec: &TopicSpec| Change::PutTopic {
            spec: spec.clone(),
            expect: Precondition::Anything,
        };
        // First, since settling reads the secrets of the topic that is there.
        self.changes.may(by, &self.reader.catalog(), &put(spec))?;
        self.topics.settle_topic(spec, Precondition::Anything)?;
        let (catalog, change) = (self.reader.catalog(), put(spec));
        Invalid::unless(
            spec.owner.as_ref().is_none_or(|it| catalog.users().contains_key(it)),
            "owner",
            "there is no such user",
        )?;
        let action = match catalog.topic_named(spec.name.as_str()).map(|it| &*it.spec) {
            Some(old)
                if *old
                    == (TopicSpec {
                        owner: spec.owner.clone().or(old.owner.clone()),
                        ..spec.clone()
                    }) =>
            {
                "unchanged"
            }
            Some(_) => "update",
            None => "create",
        };
        Ok(PlannedChange { action, change })
    }

    fn plan(
        &self,
        by: Caller,
        Manifest { topics, prune, .. }: Manifest,
    ) -> Result<Vec<PlannedChange>, Rejection> {
        let (mut steps, named) = (
            Vec::new(),
            std::collections::BTreeSet::from_iter(topics.iter().map(|(it, _)| it.name.clone())),
        );
        let extra = |catalog: &Catalog, change| {
            self.changes
                .may(by, catalog, &change)
                .ok()
                .map(|()| PlannedChange { action: if prune { "delete" } else { "extra" }, change })
        };
        for (mut spec, subscriptions) in topics {
            let path = format!("topics.{}", spec.name);
            let (own, first) =
                (self.plan_topic(by, &mut spec).map_err(|it| within(&path, it))?, steps.len());
            let catalog = self.reader.catalog();
            let present = catalog
                .topic_named(spec.name.as_str())
                .into_iter()
                .flat_map(|it| it.subscriptions.values());
            for old in
                present.filter(|old| subscriptions.iter().all(|(it, _)| it.name != old.spec.name))
            {
                let fits = prune
                    || spec.encrypt_to.is_empty()
                    || old.spec.setting_that_reads_body().is_none();
                Invalid::unless(
                    fits,
                    &format!("{path}.encrypt_to"),
                    format!("the subscription {} needs the plain body", old.spec.name),
                )?;
                steps.extend(extra(
                    &catalog,
                    Change::DeleteSubscription {
                        topic: spec.name.clone(),
                        name: old.spec.name.clone(),
                    },
                ));
            }
            drop(catalog);
            for (subscription, secret) in subscriptions {
                let path = format!("{path}.subscriptions.{}", subscription.name);
                steps.push(
                    self.plan_subscription(by, &spec, subscription, secret)
                        .map_err(|it| within(&path, it))?,
                );
            }
            // A topic can be encrypted only once its subscriptions are fit for that.
            steps.insert(
                if own.action == "update" && !spec.encrypt_to.is_empty() {
                    steps.len()
                } else {
                    first
                },
                own,
            );
        }
        let catalog = self.reader.catalog();
        let unnamed = catalog
            .topics("")
            .map(|it| &it.spec.name)
            .filter(|it| !it.is_built_in() && !named.contains(*it));
        steps.extend(
            unnamed.filter_map(|name| extra(&catalog, Change::DeleteTopic { name: name.clone() })),
        );
        Ok(steps)
    }

    /// Says what it has done to each, or would do.
    pub(crate) async fn apply(
        &self,
        by: Caller,
        manifest: Manifest,
    ) -> Result<Vec<Value>, Rejection> {
        self.reader.reach(Consistency::Strong).await?;
        let (dry_run, mut report) = (manifest.dry_run, Vec::new());
        for PlannedChange { action, change } in self.plan(by, manifest)? {
            let ((topic, name), is_topic) = (
                change.names(),
                matches!(change, Change::PutTopic { .. } | Change::DeleteTopic { .. }),
            );
            report.push(json!({ "action": action, "topic": topic, "subscription": (!is_topic).then_some(name) }));
            match change {
                _ if dry_run || matches!(action, "unchanged" | "extra") => {}
                Change::PutSubscription { topic, spec, secret, spare, expect, .. } => {
                    let is_shown = spare
                        && action == "create"
                        && spec.sign != Some(crate::model::Sign::None {})
                        && spec.setting_that_reads_body() != Some("sign");
                    let (_, secret) = self
                        .subscriptions
                        .put_subscription(by, topic, spec, (!spare).then_some(secret), expect)
                        .await?;
                    if let Some(line) = report.last_mut().filter(|_| is_shown) {
                        line["secret"] = json!(WebhookKey::public_of(&secret).unwrap_or(secret.0));
                    }
                }
                change => _ = self.changes.change(by, change).await?,
            }
        }
        Ok(report)
    }
}
