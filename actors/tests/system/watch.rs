//! Tests that `Scope::watch` reports changes to a file, on the real file system.

use std::fs;
use std::path::Path;

use nightdesk_actors::{Address, Reply, System};

use crate::probe::*;

/// Starts an actor that watches `path`, and records each change.
async fn start_watching(path: &Path) -> std::io::Result<Address<Probe>> {
    let probe = start(System::new().actor(), "it", &Log::default()).await;
    let path = path.to_owned();
    let watch = |reply: Reply<_>| with_probe(|probe| reply.send(probe.scope.watch(path)));
    probe.ask(watch, TIMEOUT).await.expect("the probe answers").map(|()| probe)
}

/// Waits until the actor has recorded a change to `path`, and clears its recorded changes.
async fn wait_for_change(probe: &Address<Probe>, path: &Path) {
    let take = |reply: Reply<_>| with_probe(|probe| reply.send(std::mem::take(&mut probe.changes)));
    wait_until(async || probe.ask(take, TIMEOUT).await.is_ok_and(|it| it.contains(&path.into())))
        .await;
}

#[tokio::test]
async fn a_file_is_followed_through_writes_renames_and_removal() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a.toml");
    let temp_file = folder.path().join(".a.toml.swp");
    let probe = start_watching(&file).await.unwrap();
    for text in ["one", "two"] {
        fs::write(&file, text).unwrap();
        wait_for_change(&probe, &file).await;
        fs::write(&temp_file, text).unwrap();
        fs::rename(&temp_file, &file).unwrap();
        wait_for_change(&probe, &file).await;
    }
    fs::remove_file(&file).unwrap();
    wait_for_change(&probe, &file).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_is_followed_through_kubernetes_symlink_swaps() {
    use std::os::unix::fs::symlink;
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let publish = |version: &str| {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("tls.crt"), version).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    publish("..1");
    symlink("..data/tls.crt", at("tls.crt")).unwrap();
    let probe = start_watching(&at("tls.crt")).await.unwrap();
    for version in ["..2", "..3"] {
        publish(version);
        wait_for_change(&probe, &at("tls.crt")).await;
    }
    fs::write(at("..3/tls.crt"), "edited behind the link").unwrap();
    wait_for_change(&probe, &at("tls.crt")).await;
}

#[tokio::test]
async fn a_missing_folder_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    assert!(start_watching(&folder.path().join("missing/a.toml")).await.is_err());
}
