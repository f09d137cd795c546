use std::io::{self, Write};

use serde_json::{Value, json};

use super::client::ApiClient;
use super::output::{self, text};
use super::{Result, subscription};

pub(super) async fn run(client: &ApiClient) -> Result {
    let mut node = client.get("/node").await?;
    if client.json {
        return output::json(&node);
    }
    let (id, role, version) = (text(&node["id"]), text(&node["role"]), text(&node["version"]));
    let Value::Array(mut subsystems) = node["subsystems"].take() else {
        return output::json(&node);
    };
    writeln!(
        io::stdout(),
        "node {id}, {role}, version {version}, log of {} bytes\n",
        node["log"]["bytes"]
    )?;
    for remark in remarks(&node) {
        writeln!(io::stdout(), "{remark}\n")?;
    }
    for subsystem in &mut subsystems {
        let path: Vec<String> =
            subsystem["state"].as_array().into_iter().flatten().map(text).collect();
        subsystem["state"] = json!(path.join(" / "));
    }
    output::table(&["name", "state", "queued"], &subsystems)?;
    let subscriptions = subscription::all(client).await?;
    if subscriptions.is_empty() {
        return Ok(());
    }
    writeln!(io::stdout())?;
    output::table(&subscription::COLUMNS, &subscriptions)
}

fn remarks(node: &Value) -> Vec<String> {
    let (sync, size) =
        (&node["sync"], |it: &Value| indicatif::HumanBytes(it.as_u64().unwrap_or(0)));
    let left = sync["seconds_left"]
        .as_u64()
        .map_or(String::new(), |seconds| format!(", {seconds} s left"));
    let remarks = [
        (
            sync.is_object(),
            format!(
                "Catching up: {} of {}, {} a second{left}.",
                size(&sync["bytes"]),
                size(&sync["total_bytes"]),
                size(&sync["bytes_a_second"])
            ),
        ),
        (
            node["abstaining"] == true,
            "It abstains until it has again what it may have lost.".into(),
        ),
        (
            node["set_aside"].is_string(),
            format!("Part of its log has been set aside in {}.", text(&node["set_aside"])),
        ),
    ];
    let damage = node["damage"].as_array().into_iter().flatten().map(text);
    remarks
        .into_iter()
        .filter_map(|(applies, remark)| applies.then_some(remark))
        .chain(damage)
        .collect()
}
