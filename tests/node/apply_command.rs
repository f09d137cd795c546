//! Tests `nightdesk apply`, the command that makes a node's topics and subscriptions match a TOML
//! file.

use serde_json::Value;

use crate::support::*;

const FILE: &str = r#"
[topics."pay.eu"]
accept = { kind = "stripe", secrets = ["${STRIPE}"] }
retention = "30d"

[topics."pay.eu".subscriptions.shop]
url = "URL/$${kept}"
retry.waits = [
    "1s",
    "2s",
]
"#;

#[tokio::test]
async fn a_file_is_applied_whole_or_not_at_all_and_an_error_names_its_line() {
    let (_node, api) = start_node().await;
    let folder = tempfile::tempdir().unwrap();
    let closed = Port::closed();
    let apply = async |text: String, flags: &[&str]| {
        std::fs::write(folder.path().join("n.toml"), text.replace("URL", &closed.url())).unwrap();
        let mut command =
            nightdesk(folder.path(), &["apply", "-f", "n.toml", "--json", "--token", TOKEN]);
        run(command
            .args(flags)
            .env("STRIPE", "whsec_1")
            .env("NIGHTDESK_URL", format!("http://{}", api.0)))
        .await
    };
    let actions = async |text: String, flags: &[&str]| {
        let (_, output) = apply(text, flags).await;
        let report: Value = serde_json::from_str(&output).expect(&output);
        Vec::from_iter(
            report["changes"].as_array().unwrap().iter().map(|it| it["action"].as_str().unwrap()),
        )
        .join(" ")
    };
    for (right, wrong, line) in [
        ("\"2s\"", "\"later\"", 10),
        ("retention", "retension", 4),
        ("STRIPE", "UNSET", 3),
        ("url =", "url", 7),
        ("url =", "start = 5\nurl =", 7),
        ("[topics.\"pay.eu\"]", "[topic.a]", 2),
    ] {
        let (code, output) = apply(FILE.replace(right, wrong), &[]).await;
        assert!(
            code == 2 && output.contains(&format!("n.toml, line {line}:")),
            "{wrong}: {output}"
        );
    }
    assert_eq!(actions(FILE.into(), &["--dry-run", "--prune"]).await, "create create delete");
    assert_eq!(actions(FILE.into(), &[]).await, "create create extra");
    assert_eq!(
        api.get("/topics/pay.eu/subscriptions/shop").await["url"],
        closed.url() + "/${kept}"
    );
    assert_eq!(
        actions(format!("\u{feff}{}", FILE.replace('\n', "\r\n")), &[]).await,
        "unchanged unchanged extra"
    );
    assert_eq!(actions(FILE.replace("2s", "3s"), &["--prune"]).await, "unchanged update delete");
    api.call("GET", "/topics/t", Value::Null).await.json(404);
}
