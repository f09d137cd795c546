//! The OpenAPI document.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::input::ReadOnlyFields;
use super::operations::{self, Describe, Operation};
use super::{subscriptions, topics, users};
use crate::model::{SubscriptionSpec, TopicSpec, UserSpec};

const EVENT: ReadOnlyFields = &[
    ("id", "string"),
    ("offset", "integer"),
    ("received_at", "string"),
    ("method", "string"),
    ("path", "string"),
    ("query", "string"),
    ("headers", "array"),
    ("body_base64", "string"),
];
const CREDENTIAL: ReadOnlyFields = &[
    ("id", "string"),
    ("name", "string"),
    ("user", "string"),
    ("role", "string"),
    ("scope", "object"),
    ("created_at", "string"),
    ("expires_at", "string"),
    ("token", "string"),
];
const PROBLEM: ReadOnlyFields = &[
    ("type", "string"),
    ("title", "string"),
    ("status", "integer"),
    ("detail", "string"),
    ("field", "string"),
];

pub(super) enum BodySchema {
    Empty,
    Bytes,
    Object,
    Named(&'static str),
    Page(&'static str, &'static str),
    Of(Describe),
}

fn named(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

fn content(shape: &BodySchema, generator: &mut SchemaGenerator) -> Value {
    let schema = match shape {
        BodySchema::Empty => return json!({}),
        BodySchema::Bytes => return json!({ "*/*": {} }),
        BodySchema::Object => json!({ "type": "object" }),
        BodySchema::Named(name) => named(name),
        BodySchema::Page(key, name) => {
            json!({ "type": "object", "properties": { *key: { "type": "array", "items": named(name) }, "next": {} } })
        }
        BodySchema::Of(describe) => describe(generator).into(),
    };
    json!({ "application/json": { "schema": schema } })
}

/// Answers may gain fields, so none is closed.
fn with_facts(mut schema: Value, facts: ReadOnlyFields) -> Value {
    for (name, kind) in facts {
        schema["properties"][name] = json!({ "type": [kind, "null"], "readOnly": true });
    }
    json_patch::merge(&mut schema, &json!({ "type": "object", "additionalProperties": null }));
    schema
}

fn path_parameters(path: &str) -> impl Iterator<Item = Value> {
    let names = path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
    names.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))
}

fn problem() -> Value {
    json!({ "description": "A problem, as RFC 9457 has it", "content": { "application/problem+json": { "schema": named("Problem") } } })
}

fn describe(it: &Operation, generator: &mut SchemaGenerator) -> Value {
    let query = it.query.map(|describe| describe(generator).to_value()).unwrap_or_default();
    let query = query["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema }));
    let success = json!({ "description": "Done", "content": content(&it.gives.1, generator) });
    let mut operation = json!({
        "summary": it.summary,
        "parameters": Vec::from_iter(path_parameters(&it.path).chain(query)),
        "responses": { it.gives.0.to_string(): success, "default": problem() },
        "security": if it.rule.is_some() { json!([{ "bearer": [] }]) } else { json!([]) },
    });
    if it.method == http::Method::PUT {
        operation["responses"]["201"] = operation["responses"]["200"].clone();
    }
    if let Some(shape) = &it.takes {
        operation["requestBody"] = json!({ "content": content(shape, generator) });
    }
    operation
}

pub(super) fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let (mut generator, mut paths) = (settings.into_generator(), json!({}));
    for operation in operations::all() {
        paths[&operation.path][operation.method.as_str().to_lowercase()] =
            describe(&operation, &mut generator);
    }
    for method in ["post", "put", "patch", "delete"] {
        paths["/in/{topic}"][method] = json!({
            "summary": "Send an event. Any path and query may follow",
            "parameters": Vec::from_iter(path_parameters("/{topic}")),
            "requestBody": { "content": { "*/*": {} } },
            "responses": { "2XX": { "description": "Stored" }, "default": problem() },
            "security": [{ "bearer": [] }, {}],
        });
    }
    let resources = [
        ("Topic", TopicSpec::json_schema(&mut generator).into(), topics::FACTS),
        (
            "Subscription",
            SubscriptionSpec::json_schema(&mut generator).into(),
            subscriptions::FACTS,
        ),
        ("User", UserSpec::json_schema(&mut generator).into(), users::FACTS),
        ("Event", json!({}), EVENT),
        ("Credential", json!({}), CREDENTIAL),
        ("Problem", json!({}), PROBLEM),
    ];
    let mut schemas = Map::from_iter(
        resources.map(|(name, schema, facts)| (name.into(), with_facts(schema, facts))),
    );
    schemas["Subscription"]["properties"]["secret"] =
        json!({ "type": "string", "description": "Shown only by the answer that sets it" });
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
