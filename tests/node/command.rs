//! Tests of the `nightdesk` command line: the settings and start-up errors of `serve`, and the
//! client commands.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn a_start_that_is_refused_names_the_cause_and_changes_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let running = Process::serve(folder.path(), &["--data", "busy"]).await;
    let dir = folder.path();
    std::fs::create_dir(dir.join("newer")).unwrap();
    std::fs::write(dir.join("newer/format"), "99\n").unwrap();
    std::fs::write(dir.join("typo.toml"), "sync = \"os\"\nlisen = \"127.0.0.1:0\"\n").unwrap();
    // The running node may still be writing its commit hint, so that file is left out.
    let files =
        || Vec::from_iter(read_files(dir).into_iter().filter(|it| !it.0.ends_with("commit")));
    let before = files();
    let used_address = running.api.0.to_string();
    let cases: [(&[&str], i32, &[&str]); _] = [
        (&["--sync", "never"], 2, &["--sync", "never"]),
        (&["--listen", "7410"], 2, &["--listen", "with a port"]),
        (&["--tls-cert", "absent.pem", "--tls-key", "typo.toml"], 2, &["tls_cert", "absent.pem"]),
        (&["--trusted-proxies", "10.0.0.0/8,lb"], 2, &["trusted_proxies", "lb"]),
        (&["--forward-to", "localhost:3000"], 2, &["forward_to", "http://"]),
        (&["--config", "typo.toml"], 2, &["typo.toml", "line 2", "lisen"]),
        (&["--config", "absent.toml"], 2, &["absent.toml"]),
        (&["--listen", &used_address], 1, &[&used_address, "in use"]),
        (&["--data", "busy"], 1, &["busy", "in use by another node"]),
        (&["--data", "newer"], 1, &["format 99"]),
    ];
    for (arguments, expected, words) in cases {
        let (code, output) =
            run(nightdesk(dir, &["serve"]).args(arguments).env("NIGHTDESK_LISTEN", "127.0.0.1:0"))
                .await;
        assert!(
            code == expected && words.iter().all(|word| output.contains(word)),
            "{arguments:?}: {code}, {output}"
        );
    }
    assert!(files() == before && !dir.join("nightdesk-data").exists());
}

#[tokio::test]
async fn flags_override_variables_which_override_the_file_and_term_or_int_stops_the_node() {
    let folder = tempfile::tempdir().unwrap();
    // The file has a byte order mark and CRLF line ends, as a Windows editor saves it.
    std::fs::write(
        folder.path().join("n.toml"),
        "\u{feff}data = \"file\"\r\nlisten = \"localhost:0\"\r\n",
    )
    .unwrap();
    for (data_folder, signal) in [("file", "TERM"), ("variable", "INT"), ("flag", "TERM")] {
        let mut command = nightdesk(folder.path(), &["serve", "--config", "n.toml"]);
        command
            .env("NIGHTDESK_PORT", "tcp://10.0.0.1:7410")
            .envs((data_folder != "file").then_some(("NIGHTDESK_DATA", "variable")));
        let node =
            Process::start(command.args((data_folder == "flag").then_some("--data=flag"))).await;
        assert_eq!(node.signal_and_wait(signal).await, Some(0));
        assert_eq!(
            folder
                .path()
                .join(data_folder)
                .join("admin.token")
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600
        );
    }
}

#[tokio::test]
async fn a_new_forward_to_changes_only_the_subscriptions_url() {
    let folder = tempfile::tempdir().unwrap();
    let first = Port::closed();
    let second = Port::closed();
    let path = "/topics/default/subscriptions/default";
    let node = Process::serve(folder.path(), &["--forward-to", &first.url()]).await;
    node.api.send("POST /in/default", &[], "").await.json(202);
    node.api.wait_for_field(path, "state", "down").await;
    let mut expected =
        node.api.call("PATCH", path, serde_json::json!({ "concurrency": 3 })).await.json(200);
    node.signal_and_wait("TERM").await;
    expected["url"] = second.url().into();
    let changed =
        Process::serve(folder.path(), &["--forward-to", &second.url()]).await.api.get(path).await;
    expected["etag"] = changed["etag"].clone();
    assert_eq!(changed, expected);
}

#[tokio::test]
async fn the_client_commands_find_the_token_and_manage_topics_events_and_subscriptions() {
    let folder = tempfile::tempdir().unwrap();
    let mut subscriber = Port::closed().open_healthy();
    let node =
        Process::start(&mut nightdesk(folder.path(), &["serve", "--listen", "127.0.0.1:0"])).await;
    let client = async |line: &str| {
        let arguments = Vec::from_iter(line.split(' '));
        run(nightdesk(folder.path(), &arguments)
            .env("NIGHTDESK_URL", format!("http://{}", node.api.0)))
        .await
    };
    let json = async |line: &str| {
        serde_json::from_str::<Value>(&client(&format!("{line} --json")).await.1).unwrap()
    };

    assert_eq!(json("topic create orders --retention 1h").await["retention"], "1h");
    assert_eq!(json("topic update orders --max-body 9").await["retention"], "1h");
    assert_eq!(json("event send orders -X PUT --path 7?a -H X-A:b -d hello").await["offset"], 0);
    json(&format!(
        "subscription create orders shop --start earliest --retry-waits 1s,2s --url {}",
        subscriber.url()
    ))
    .await;
    let got = subscriber.next().await;
    assert_eq!(
        (&*got.line, got.header("x-a"), &*got.text()),
        ("PUT /7?a HTTP/1.1", Some("b"), "hello")
    );

    assert_eq!(client("event body orders 0").await, (0, "hello".into()));
    for (line, word) in [
        ("topic list", "orders"),
        ("subscription list", "shop"),
        ("event list orders", "/7"),
        ("status", "storage"),
    ] {
        let (code, output) = client(line).await;
        assert!(code == 0 && output.contains(word), "{line}: {output}");
    }
    assert_eq!(client("subscription delete orders shop").await, (0, String::new()));
    assert_eq!(client("topic get a/b").await, (1, "error: there is no topic \"a/b\"\n".into()));
    assert_eq!(client("topic create x --retention soon").await.0, 2);
    assert_eq!(client("status --token wrong").await.0, 1);
}

#[tokio::test]
async fn during_the_stop_delay_a_node_is_unready_and_takes_events() {
    let folder = tempfile::tempdir().unwrap();
    let node = Process::serve(folder.path(), &["--stop-delay", "10m"]).await;
    node.api.create("/topics", serde_json::json!({ "name": "t", "accept": "open" })).await;
    node.signal("TERM");
    wait_until(async || node.api.send("GET /readyz", &[], "").await.status() == 503).await;
    node.api.send("POST /in/t", &[], "").await.json(202);
}

#[tokio::test]
async fn commands_find_the_scheme_port_authority_and_token_in_the_data_folder() {
    let folder = tempfile::tempdir().unwrap();
    for (data, token) in [("generated", None), ("given", Some(("NIGHTDESK_ADMIN_TOKEN", TOKEN)))] {
        let command = |line: &str| {
            let mut command = nightdesk(folder.path(), &Vec::from_iter(line.split(' ')));
            command.env("NIGHTDESK_DATA", data).envs(token);
            command
        };
        let _node = Process::start(&mut command(
            "serve --listen 127.0.0.1:0 --tls-names localhost --log error",
        ))
        .await;
        let (code, output) = run(&mut command("topic create t")).await;
        assert_eq!(code, 0, "{output}");
    }
}
