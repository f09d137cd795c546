//! Data that a release has stored opens in every later one. Never make these folders anew.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

/// It has a thinned chunk, a whole one and an open one, and its process was killed.
#[tokio::test]
async fn a_folder_of_format_1_has_all_that_it_had() {
    let (folder, fixture) = (
        tempfile::tempdir().unwrap(),
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1"),
    );
    std::fs::create_dir_all(folder.path().join("data/group-0")).unwrap();
    for (path, bytes) in files(&fixture.join("data")) {
        std::fs::write(folder.path().join(path.strip_prefix(&fixture).unwrap()), bytes).unwrap();
    }
    let backup = fixture.join("backup");
    for command in [
        &["check", "--data", "data"][..],
        &["restore", backup.to_str().unwrap(), "--data", "restored"],
    ] {
        assert_eq!(run(&mut nightdesk(folder.path(), command)).await.0, 0);
    }
    let (node, restored) = (
        Process::serve(folder.path(), &["--data", "data"]).await,
        Process::serve(folder.path(), &["--data", "restored"]).await,
    );
    let answers: Value =
        serde_json::from_slice(&std::fs::read(fixture.join("answers.json")).unwrap()).unwrap();
    for (path, then) in answers.as_object().unwrap() {
        assert_has(&node.api.get(path).await, then, path);
    }
    for (api, events) in [(node.api, 9), (restored.api, 6)] {
        assert_eq!(api.stored().await, events);
        api.log_in(json!({ "user": "shop", "password": "shopshop" })).await.json(201);
        for n in 0..events {
            let again = api
                .send(
                    &format!("PUT /in/t/{n}?q"),
                    &[&format!("Idempotency-Key: {n}")],
                    format!("event {n}"),
                )
                .await
                .json(202);
            assert_eq!((&again["offset"], &again["duplicate"]), (&json!(n), &json!(true)));
        }
    }
}

/// Later releases may add fields.
fn assert_has(now: &Value, then: &Value, path: &str) {
    match then {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, it)| assert_has(&now[name], it, &format!("{path}.{name}"))),
        Value::Array(all) if now.as_array().map(Vec::len) == Some(all.len()) => {
            all.iter().enumerate().for_each(|(at, it)| assert_has(&now[at], it, path))
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}
