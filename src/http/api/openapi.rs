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

/// A page of events ends at an offset, and any other page at a name or an id.
fn page_schema(key: &str, name: &str) -> Value {
    let mut fields = json!({ key: { "type": "array", "items": schema_ref(name) } });
    if name == "Event" {
        let offset = json!({ "type": "integer" });
        (fields["first"], fields["skipped"]) = (offset.clone(), offset);
        fields["more"] = json!({ "type": "boolean" });
    }
    fields["next"] =
        json!({ "type": [if name == "Event" { "integer" } else { "string" }, "null"] });
    json!({ "type": "object", "properties": fields, "required": [key] })
}

/// The method and the path's fixed words, each in the singular if a parameter follows it. For example, `GET
/// /topics/{topic}/events` is `get_topic_events`. Generated clients name their functions so, so an id never changes.
fn operation_id(route: &Operation) -> String {
    let path = route.path.trim_start_matches("/api/v1").replace("s/{", "/{");
    let words = path.split(['/', '-']).filter(|it| !it.is_empty() && !it.starts_with('{'));
    words.fold(route.method.as_str().to_lowercase(), |id, word| format!("{id}_{word}"))
}

/// The operation that sends an event with `method`. It is not in the list of operations, because it bypasses the router.
fn describe_ingest(method: &str, generator: &mut SchemaGenerator) -> Value {
    let headers = ["Idempotency-Key", "Nightdesk-Delay", "Nightdesk-Not-Before", "Nightdesk-Timer"]
        .map(|name| json!({ "name": name, "in": "header", "schema": { "type": "string" } }));
    let mut bodies = content(&BodySchema::Object, generator);
    json_patch::merge(&mut bodies, &content(&BodySchema::Bytes, generator));
    json!({
        "operationId": if method == "post" { "send_event".into() } else { format!("send_{method}_event") },
        "summary": "Send an event",
        "description": "Any path and query may follow, and the body may be of any type. \
                        A topic's `reply` or `respond` replaces the receipt.",
        "parameters": Vec::from_iter(path_parameters("/{topic}").chain(headers)),
        "requestBody": { "content": bodies },
        "responses": {
            "202": { "description": "Stored", "content": content(&BodySchema::Named("Receipt"), generator) },
            "2XX": { "description": "Stored, by a topic that has its own reply" },
            "default": problem_response(),
        },
        "security": [{ "bearer": [] }, {}],
    })
}

fn receipt_schema() -> Value {
    let fields = json!({
        "id": { "type": "string" },
        "offset": { "type": "integer", "description": "Absent if the event is delayed, or not yet committed" },
        "due_at": { "type": "string" },
        "duplicate": { "type": "boolean" },
    });
    json!({ "type": "object", "properties": fields, "required": ["id"] })
}

/// The OpenAPI `content` object for a body of this shape.
fn content(shape: &BodySchema, generator: &mut SchemaGenerator) -> Value {
    let schema = match shape {
        BodySchema::Empty => return json!({}),
        BodySchema::Bytes => {
            return json!({ "application/octet-stream": { "schema": { "type": "string", "format": "binary" } } });
        }
        BodySchema::Metrics => {
            // Generators of clients do not know that the first type is text.
            let text = json!({ "schema": { "type": "string" } });
            return json!({ "application/openmetrics-text": text, "text/plain": text });
        }
        BodySchema::Object => json!({ "type": "object" }),
        BodySchema::Named(name) => schema_ref(name),
        BodySchema::NamedOrReport(name) => {
            let report = json!({ "type": "object", "description": "What a dry run would change", "properties": { "name": { "type": "null" } } });
            json!({ "anyOf": [schema_ref(name), report] })
        }
        BodySchema::Page(key, name) => page_schema(key, name),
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

/// Replaces two things in a schema's fields that generators of clients refuse: `true` as a schema, and an object as a
/// default.
fn simplify_fields(schema: &mut Value) {
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    for field in fields.into_iter().flat_map(Map::values_mut) {
        if field.is_boolean() {
            *field = json!({});
        } else if field["default"].is_object() {
            let text = format!(
                "{} The default is `{}`.",
                field["description"].as_str().unwrap_or_default(),
                field["default"]
            );
            json_patch::merge(field, &json!({ "default": null, "description": text.trim() }));
        }
    }
}

/// Turns a choice between constants into one `enum`, because generated clients parse only the first constant.
fn merge_choices(schema: &mut Value) {
    let Some(choices) =
        schema["oneOf"].as_array().filter(|all| all.iter().all(|it| it["type"] == "string"))
    else {
        return;
    };
    let values = choices.iter().flat_map(|it| {
        it.get("const").into_iter().chain(it["enum"].as_array().into_iter().flatten())
    });
    let meanings = choices.iter().filter_map(|it| {
        Some(format!("`{}`: {}", it["const"].as_str()?, it["description"].as_str()?))
    });
    let text = Vec::from_iter(
        schema["description"].as_str().map(String::from).into_iter().chain(meanings),
    );
    *schema = json!({ "type": "string", "enum": Vec::from_iter(values), "description": text.join("\n\n") });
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
        "operationId": operation_id(route),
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
    for method in ["post", "put", "patch", "delete"] {
        paths["/in/{topic}"][method] = describe_ingest(method, &mut generator);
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
        ("Receipt", receipt_schema()),
    ];
    let mut schemas = Map::from_iter(resources.map(|(name, schema)| (name.into(), schema)));
    // The handlers take these two secrets out of the body, so the settings types do not have them.
    schemas["Subscription"]["properties"]["secret"] =
        json!({ "type": "string", "description": "Shown only in the response that sets it" });
    schemas["Subscription"]["properties"]["owner"]["readOnly"] = false.into();
    schemas["User"]["properties"]["password"] =
        json!({ "type": ["string", "null"], "writeOnly": true });
    schemas.extend(generator.take_definitions(true));
    schemas.values_mut().for_each(simplify_fields);
    schemas.values_mut().for_each(merge_choices);
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Nightdesk", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": { "schemas": schemas, "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } } },
    })
}
