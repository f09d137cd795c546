use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn a_start_that_is_refused_names_the_cause_and_changes_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let (running, here) = (Process::serve(folder.path(), &["--data", "busy"]).await, folder.path());
    std::fs::create_dir(here.join("newer")).unwrap();
    std::fs::write(here.join("newer/format"), "99\n").unwrap();
    std::fs::write(here.join("typo.toml"), "sync = \"os\"\nlisen = \"127.0.0.1:0\"\n").unwrap();
    let (before, taken) = (files(here), running.api.0.to_string());
    let cases: [(&[&str], i32, &[&str]); _] = [
        (&["--sync", "never"], 2, &["--sync", "never"]),
        (&["--listen", "7410"], 2, &["--listen", "with a port"]),
        (&["--tls-cert", "absent.pem", "--tls-key", "typo.toml"], 2, &["tls_cert", "absent.pem"]),
        (&["--trusted-proxies", "10.0.0.0/8,lb"], 2, &["trusted_proxies", "lb"]),
        (&["--forward-to", "localhost:3000"], 2, &["forward_to", "http://"]),
        (&["--config", "typo.toml"], 2, &["typo.toml", "line 2", "lisen"]),
        (&["--config", "absent.toml"], 2, &["absent.toml"]),
        (&["--listen", &taken], 1, &[&taken, "in use"]),
        (&["--data", "busy"], 1, &["busy", "in use by another node"]),
        (&["--data", "newer"], 1, &["format 99"]),
    ];
    for (arguments, expected, words) in cases {
        let (code, said) =
            run(nightdesk(here, &["serve"]).args(arguments).env("NIGHTDESK_LISTEN", "127.0.0.1:0"))
                .await;
        assert!(
            code == expected && words.iter().all(|word| said.contains(word)),
            "{arguments:?}: {code}, {said}"
        );
    }
    assert!(files(here) == before && !here.join("nightdesk-data").exists());
}

#[tokio::test]
async fn a_flag_beats_a_variable_beats_the_file_and_either_signal_stops_it() {
    let folder = tempfile::tempdir().unwrap();
    // As a Windows editor saves it.
    std::fs::write(
        folder.path().join("n.toml"),
        "\u{feff}data = \"file\"\r\nlisten = \"localhost:0\"\r\n",
    )
    .unwrap();
    for (made, signal) in [("file", "TERM"), ("variable", "INT"), ("flag", "TERM")] {
        let mut command = nightdesk(folder.path(), &["serve", "--config", "n.toml"]);
        command
            .env("NIGHTDESK_PORT", "tcp://10.0.0.1:7410")
            .envs((made != "file").then_some(("NIGHTDESK_DATA", "variable")));
        let node = Process::start(command.args((made == "flag").then_some("--data=flag"))).await;
        assert_eq!(node.end(signal).await, Some(0));
        assert_eq!(
            folder.path().join(made).join("admin.token").metadata().unwrap().permissions().mode()
                & 0o777,
            0o600
        );
    }
}

#[tokio::test]
async fn forward_to_moves_the_url_and_changes_nothing_else() {
    let (folder, first, second) = (tempfile::tempdir().unwrap(), Port::closed(), Port::closed());
    let path = "/topics/default/subscriptions/default";
    let node = Process::serve(folder.path(), &["--forward-to", &first.url()]).await;
    node.api.send("POST /in/default", &[], "").await.json(202);
    node.api.until(path, "state", "down").await;
    let mut expected =
        node.api.call("PATCH", path, serde_json::json!({ "concurrency": 3 })).await.json(200);
    node.end("TERM").await;
    expected["url"] = second.url().into();
    assert_eq!(
        Process::serve(folder.path(), &["--forward-to", &second.url()]).await.api.get(path).await,
        expected
    );
}

#[tokio::test]
async fn the_client_commands_find_the_token_and_do_the_main_job() {
    let (folder, mut subscriber) = (tempfile::tempdir().unwrap(), Port::closed().open_healthy());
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
        let (code, said) = client(line).await;
        assert!(code == 0 && said.contains(word), "{line}: {said}");
    }
    assert_eq!(client("subscription delete orders shop").await, (0, String::new()));
    assert_eq!(client("topic get a/b").await, (1, "error: there is no topic \"a/b\"\n".into()));
    assert_eq!(client("topic create x --retention soon").await.0, 2);
    assert_eq!(client("status --token wrong").await.0, 1);
}
