//! Builds the OpenAPI document that `/openapi.json` serves, from the list in `operations.rs`.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::credentials::CredentialView;
use super::delayed::DelayedView;
use super::operations::{self, BodySchema, Operation};
use super::schedules::ScheduleFacts;
use super::subscription_view::SubscriptionFacts;
use super::topics::TopicFacts;
use super::users::UserFacts;
use crate::http::event_view::EventView;
use crate::http::problem::ProblemBody;
use crate::model::{ScheduleSpec, SubscriptionSpec, TopicSpec, UserSpec};

/// A reference to the schema `name` in the document's `components`.
fn schema_ref(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

/// The OpenAPI `content` object for a body of this shape.
fn content(shape: &BodySchema, generator: &mut SchemaGenerator) -> Value {
    let schema = match shape {
        BodySchema::Empty => return json!({}),
        BodySchema::Bytes => return json!({ "*/*": {} }),
        BodySchema::Object => json!({ "type": "object" }),
        BodySchema::Named(name) => schema_ref(name),
        BodySchema::Page(key, name) => {
            json!({
                "type": "object",
                "properties": { *key: { "type": "array", "items": schema_ref(name) }, "next": {} },
            })
        }
        BodySchema::Of(describe) => describe(generator).into(),
    };
    json!({ "application/json": { "schema": schema } })
}

/// A resource's schema: its `Settings`, and the read-only `Facts` that a GET adds. It allows other
/// fields, because a later release may add some.
fn resource_schema<Settings: JsonSchema, Facts: JsonSchema>(
    generator: &mut SchemaGenerator,
) -> Value {
    let mut schema = Settings::json_schema(generator).to_value();
    let facts = Facts::json_schema(generator).to_value();
    for (name, fact) in facts["properties"].as_object().into_iter().flatten() {
        schema["properties"][name] = fact.clone();
        schema["properties"][name]["readOnly"] = true.into();
    }
    json_patch::merge(&mut schema, &json!({ "additionalProperties": null }));
    schema
}

fn path_parameters(path: &str) -> impl Iterator<Item = Value> {
    let names = path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
    names.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))
}

/// The response that every operation gives for an error.
fn problem_response() -> Value {
    json!({
        "description": "An error, as an RFC 9457 problem document",
        "content": { "application/problem+json": { "schema": schema_ref("Problem") } },
    })
}

/// The OpenAPI operation object for one route.
fn describe_operation(route: &Operation, generator: &mut SchemaGenerator) -> Value {
    let query = route.query.map(|describe| describe(generator).to_value()).unwrap_or_default();
    let query = query["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema }));
    let success =
        json!({ "description": "Done", "content": content(&route.response.1, generator) });
    let mut operation = json!({
        "summary": route.summary,
        "parameters": Vec::from_iter(path_parameters(&route.path).chain(query)),
        "responses": { route.response.0.to_string(): success, "default": problem_response() },
        "security": if route.rule.is_some() { json!([{ "bearer": [] }]) } else { json!([]) },
    });
    // A PUT answers 201 instead of 200 when it creates the resource.
    if route.method == http::Method::PUT {
        operation["responses"]["201"] = operation["responses"]["200"].clone();
    }
    if let Some(shape) = &route.request_body {
        operation["requestBody"] = json!({ "content": content(shape, generator) });
    }
    operation
}

pub(super) fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = json!({});
    for operation in operations::all() {
        paths[&operation.path][operation.method.as_str().to_lowercase()] =
            describe_operation(&operation, &mut generator);
    }
    // Ingest is not in the list of operations, because it bypasses the router.
    for method in ["post", "put", "patch", "delete"] {
        paths["/in/{topic}"][method] = json!({
            "summary": "Send an event. Any path and query may follow",
            "parameters": Vec::from_iter(path_parameters("/{topic}")),
            "requestBody": { "content": { "*/*": {} } },
            "responses": { "2XX": { "description": "Stored" }, "default": problem_response() },
            "security": [{ "bearer": [] }, {}],
        });
    }
    let resources = [
        ("Topic", resource_schema::<TopicSpec, TopicFacts>(&mut generator)),
        ("Subscription", resource_schema::<SubscriptionSpec, SubscriptionFacts>(&mut generator)),
        ("Schedule", resource_schema::<ScheduleSpec, ScheduleFacts>(&mut generator)),
        ("DelayedEvent", DelayedView::json_schema(&mut generator).into()),
        ("User", resource_schema::<UserSpec, UserFacts>(&mut generator)),
        ("Event", EventView::json_schema(&mut generator).into()),
        ("Credential", CredentialView::json_schema(&mut generator).into()),
        ("Problem", ProblemBody::json_schema(&mut generator).into()),
    ];
    let mut schemas = Map::from_iter(resources.map(|(name, schema)| (name.into(), schema)));
    // The handlers take these two secrets out of the body, so the settings types do not have them.
    schemas["Subscription"]["properties"]["secret"] =
        json!({ "type": "string", "description": "Shown only in the response that sets it" });
    schemas["Subscription"]["properties"]["owner"]["readOnly"] = false.into();
    schemas["User"]["properties"]["password"] =
        json!({ "type": ["string", "null"], "writeOnly": true });
    schemas.extend(generator.take_definitions(true));
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Nightdesk", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": { "schemas": schemas, "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } } },
    })
}
