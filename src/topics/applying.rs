//! Implements `nightdesk apply`, which makes the cluster's topics and subscriptions match a
//! *manifest* (a document that lists them). It plans and checks every change before it commits the
//! first. The changes are then committed one at a time, so a failure can leave some of them made.

use serde_json::{Value, json};

use super::difference::{FieldChange, between_schedules, between_subscriptions, between_topics};
use super::{
    CatalogReader, ChangeWriter, Consistency, Rejection, ScheduleAdmin, SubscriptionAdmin,
    SubscriptionWrite, TopicAdmin,
};
use crate::catalog::{Catalog, Change, Precondition};
use crate::model::{
    Caller, Invalid, ScheduleSpec, Secret, Sign, Start, SubscriptionSpec, TopicSpec,
};
use crate::signatures::WebhookKey;

/// The topics, subscriptions and schedules that should exist.
pub(crate) struct Manifest {
    pub(crate) topics: Vec<(TopicSpec, Vec<SubscriptionWrite>, Vec<ScheduleSpec>)>,
    /// Delete the topics and subscriptions that are not listed, if the caller may delete them.
    pub(crate) prune: bool,
    /// Only report what would be done.
    pub(crate) dry_run: bool,
}

struct PlannedChange {
    /// `create`, `update`, `delete`, `unchanged`, or `extra` (not in the manifest, and not pruned).
    /// For the last two, `change` is not committed.
    action: &'static str,
    change: Change,
    /// For an update of a subscription, what it changes.
    fields: Vec<FieldChange>,
}

/// Turns a rejection into an `Invalid` whose field is at or under `path` in the manifest.
fn at_manifest_path(path: &str, rejection: Rejection) -> Rejection {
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
    pub(super) schedules: ScheduleAdmin,
}

impl ManifestApplier {
    fn plan_subscription(
        &self,
        by: Caller,
        topic: &TopicSpec,
        SubscriptionWrite { mut spec, secret: given_secret, owner }: SubscriptionWrite,
    ) -> Result<PlannedChange, Rejection> {
        self.subscriptions.prepare_subscription(by, topic, &mut spec, owner.as_ref())?;
        let owner = self.subscriptions.owner_to_store(by, &topic.name, &spec.name, owner);

        let catalog = self.reader.catalog();
        let is_generated = given_secret.is_none();
        let existing = catalog.topic_named(topic.name.as_str());
        let secret =
            WebhookKey::secret_for(spec.sign.as_ref(), given_secret, &self.subscriptions.entropy)?;
        let old = existing.and_then(|it| it.subscriptions.get(&spec.name));
        let mut fields = Vec::new();
        if let Some((old, old_topic)) = old.zip(existing) {
            fields = between_subscriptions(&old.spec, &spec);
            // A default that was stored at format level 1 is no drift while it still is the default.
            let sign = spec.effective_sign(topic, old.gets_credentials(old_topic));
            fields.retain(|it| {
                it.field != "sign" || spec.sign.is_some() || old.spec.sign.as_ref() != Some(&sign)
            });
            let responds = topic.responds_with(&spec.name);
            let gives_up_on = |it: &SubscriptionSpec| it.retry.resolved(responds).give_up_on;
            fields.retain(|it| {
                it.field != "retry.give_up_on" || gives_up_on(&old.spec) != gives_up_on(&spec)
            });
            let change = |field: &str, old, new| FieldChange { field: field.into(), old, new };
            fields.extend(
                (!is_generated && old.secret != secret)
                    .then(|| change("secret", json!(Secret::MASK), json!(Secret::MASK))),
            );
            fields.extend(
                (owner.is_some() && owner != old.owner)
                    .then(|| change("owner", json!(old.owner), json!(owner))),
            );
        }
        let (action, start_is_valid) = match (old, spec.start) {
            (Some(_), _) if fields.is_empty() => ("unchanged", true),
            (Some(old), start) => ("update", old.spec.start == start),
            (None, Start::Offset(offset)) => {
                ("create", offset <= existing.map(|it| it.next).unwrap_or_default())
            }
            (None, Start::Time(time)) => ("create", time <= self.reader.now()),
            (None, _) => ("create", true),
        };
        let change = Change::PutSubscription {
            topic: topic.name.clone(),
            spec,
            start: None,
            secret,
            spare: is_generated,
            expect: Precondition::Anything,
            owner,
        };
        if existing.is_some() {
            self.changes.authorize(by, &catalog, &change)?;
        } else {
            let is_allowed = self
                .reader
                .principal(by, &catalog)?
                .scope_allows(crate::model::Right::Subscribe, Some(topic.name.as_str()));
            is_allowed.then_some(()).ok_or(Rejection::Forbidden)?;
        }
        // Checked after the permission, because the error reveals something about the existing
        // subscription.
        Invalid::unless(
            start_is_valid,
            "start",
            "must be within the topic, and cannot change once the subscription is made",
        )?;
        Ok(PlannedChange { action, change, fields })
    }

    /// Whoever may store the topic may also store its schedules.
    fn plan_schedule(
        &self,
        topic: &TopicSpec,
        spec: ScheduleSpec,
    ) -> Result<PlannedChange, Rejection> {
        let catalog = self.reader.catalog();
        let old = catalog
            .topic_named(topic.name.as_str())
            .and_then(|it| catalog.schedules().get(it.id, &spec.name));
        let fields = old.map(|it| between_schedules(&it.spec, &spec));
        drop(catalog);
        let action = fields
            .as_ref()
            .map_or("create", |it| if it.is_empty() { "unchanged" } else { "update" });
        Ok(PlannedChange {
            action,
            change: self.schedules.prepare(topic, spec, Precondition::Anything)?,
            fields: fields.unwrap_or_default(),
        })
    }

    fn plan_topic(&self, by: Caller, spec: &mut TopicSpec) -> Result<PlannedChange, Rejection> {
        let put = |spec: &TopicSpec, expect| Change::put_topic(spec.clone(), expect);
        // Check the permission first, because the next step reads the existing topic's secrets. Check
        // it again once the masks have been replaced.
        self.changes.authorize(by, &self.reader.catalog(), &put(spec, Precondition::Anything))?;
        let expect = self.topics.prepare_topic(spec, Precondition::Anything)?;
        let catalog = self.reader.catalog();
        let change = put(spec, expect);
        self.changes.authorize(by, &catalog, &change)?;
        Invalid::unless(
            spec.owner.as_ref().is_none_or(|it| catalog.users().contains_key(it)),
            "owner",
            "there is no such user",
        )?;
        let action = match catalog.topic_named(spec.name.as_str()).map(|it| &*it.spec) {
            Some(old) if between_topics(old, spec).is_empty() => "unchanged",
            Some(_) => "update",
            None => "create",
        };
        Ok(PlannedChange { action, change, fields: Vec::new() })
    }

    /// Returns the changes in the order in which they must be committed.
    fn plan(
        &self,
        by: Caller,
        Manifest { topics, prune, .. }: Manifest,
    ) -> Result<Vec<PlannedChange>, Rejection> {
        let mut steps = Vec::new();
        let listed =
            std::collections::BTreeSet::from_iter(topics.iter().map(|(it, ..)| it.name.clone()));
        // Plans the deletion of something that the manifest does not list, if the caller may delete
        // it.
        let plan_unlisted = |catalog: &Catalog, change| {
            self.changes.authorize(by, catalog, &change).ok().map(|()| PlannedChange {
                action: if prune { "delete" } else { "extra" },
                change,
                fields: Vec::new(),
            })
        };
        for (mut spec, subscriptions, schedules) in topics {
            let path = format!("topics.{}", spec.name);
            let topic_step =
                self.plan_topic(by, &mut spec).map_err(|it| at_manifest_path(&path, it))?;
            let topic_position = steps.len();
            let catalog = self.reader.catalog();
            let existing = catalog
                .topic_named(spec.name.as_str())
                .into_iter()
                .flat_map(|it| it.subscriptions.values());
            for old in
                existing.filter(|old| subscriptions.iter().all(|it| it.spec.name != old.spec.name))
            {
                let allows_encryption = prune
                    || spec.encrypt_to.is_empty()
                    || old.spec.setting_that_reads_body().is_none();
                Invalid::unless(
                    allows_encryption,
                    &format!("{path}.encrypt_to"),
                    format!("the subscription {} needs the plain body", old.spec.name),
                )?;
                steps.extend(plan_unlisted(
                    &catalog,
                    Change::DeleteSubscription {
                        topic: spec.name.clone(),
                        name: old.spec.name.clone(),
                        expect: Precondition::Anything,
                    },
                ));
            }
            let listed = std::collections::BTreeSet::from_iter(schedules.iter().map(|it| &it.name));
            let existing = catalog
                .topic_named(spec.name.as_str())
                .into_iter()
                .flat_map(|it| catalog.schedules().of_topic(it.id, ""));
            for old in existing.filter(|it| !listed.contains(&it.spec.name)) {
                let (topic, name) = (spec.name.clone(), old.spec.name.clone());
                steps.extend(plan_unlisted(
                    &catalog,
                    Change::DeleteSchedule { topic, name, expect: Precondition::Anything },
                ));
            }
            drop(catalog);
            for schedule in schedules {
                let path = format!("{path}.schedules.{}", schedule.name);
                steps.push(
                    self.plan_schedule(&spec, schedule)
                        .map_err(|it| at_manifest_path(&path, it))?,
                );
            }
            for subscription in subscriptions {
                let path = format!("{path}.subscriptions.{}", subscription.spec.name);
                steps.push(
                    self.plan_subscription(by, &spec, subscription)
                        .map_err(|it| at_manifest_path(&path, it))?,
                );
            }
            // A topic's change normally precedes its subscriptions' changes. An update of an
            // encrypted topic follows them, because it is refused while a subscription needs the
            // plain body.
            steps.insert(
                if topic_step.action == "update" && !spec.encrypt_to.is_empty() {
                    steps.len()
                } else {
                    topic_position
                },
                topic_step,
            );
        }
        let catalog = self.reader.catalog();
        let unlisted = catalog
            .topics("")
            .map(|it| &it.spec.name)
            .filter(|it| !it.is_built_in() && !listed.contains(*it));
        steps.extend(unlisted.filter_map(|name| {
            plan_unlisted(
                &catalog,
                Change::DeleteTopic { name: name.clone(), expect: Precondition::Anything },
            )
        }));
        Ok(steps)
    }

    /// Plans and commits the changes. Returns one JSON object for each topic and subscription,
    /// which says what was done to it, or would be in a dry run.
    pub(crate) async fn apply(
        &self,
        by: Caller,
        manifest: Manifest,
    ) -> Result<Vec<Value>, Rejection> {
        self.reader.catch_up_for(Consistency::Strong).await?;
        let dry_run = manifest.dry_run;
        let mut report = Vec::new();
        for PlannedChange { action, change, fields } in self.plan(by, manifest)? {
            let (topic, name) = change.names();
            let mut line = json!({ "action": action, "topic": topic, "subscription": null });
            match change {
                Change::PutTopic { .. } | Change::DeleteTopic { .. } => {}
                Change::PutSchedule { .. } | Change::DeleteSchedule { .. } => {
                    line["schedule"] = name.into()
                }
                _ => line["subscription"] = name.into(),
            }
            match (&change, action) {
                (Change::PutTopic { spec, .. }, "update") => {
                    let preview = self.topics.preview(spec).await?;
                    (line["fields"], line["expiring"], line["warnings"]) =
                        (json!(preview.fields), json!(preview.expiring), json!(preview.warnings));
                }
                (Change::DeleteTopic { .. }, "delete") => {
                    line["expiring"] = json!(
                        self.reader.catalog().topic_named(&topic).map(|it| it.next.since(it.first))
                    );
                }
                (_, "update") => line["fields"] = json!(fields),
                _ => {}
            }
            report.push(line);
            match change {
                _ if dry_run || matches!(action, "unchanged" | "extra") => {}
                Change::PutSubscription {
                    topic,
                    spec,
                    secret,
                    spare: is_generated,
                    expect,
                    owner,
                    ..
                } => {
                    // Report the secret (or public key) that was generated for a new subscription,
                    // if its deliveries are signed with it.
                    let sign =
                        self.reader.catalog().topic_named(topic.as_str()).map(|it| {
                            spec.effective_sign(&it.spec, !it.spec.accept.kind.signs_url())
                        });
                    let reports_secret = is_generated
                        && action == "create"
                        && matches!(sign, Some(Sign::StandardWebhooks {} | Sign::Ed25519 {}));
                    let (_, secret) = self
                        .subscriptions
                        .put_subscription(
                            by,
                            topic,
                            SubscriptionWrite {
                                spec,
                                secret: (!is_generated).then_some(secret),
                                owner,
                            },
                            expect,
                        )
                        .await?;
                    if let Some(line) = report.last_mut().filter(|_| reports_secret) {
                        line["secret"] = json!(WebhookKey::public_of(&secret).unwrap_or(secret.0));
                    }
                }
                change => _ = self.changes.commit(by, change).await?,
            }
        }
        Ok(report)
    }
}
