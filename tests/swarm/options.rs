//! A node's options mean the same in code as in `sealwire.toml`, and errors keep their kind.

use sealwire::{Config, Error, ErrorKind, Failure, Node, NodeBuilder};

use crate::support::*;

async fn mistake(node: NodeBuilder) -> String {
    let error = node.start().await.expect_err("it does not start");
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    error.to_string()
}

#[tokio::test]
async fn a_limit_of_no_handlers_is_an_error_before_anything_is_made() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let path = scratch.path().join("node");
    let node = Node::builder(&path);
    assert_says(mistake(node.clone().handlers_at_once(0)).await, "handlers_at_once: it must be");
    assert_says(mistake(node.clone().handlers_per_task(0)).await, "handlers_per_task: it must be");
    assert_says(mistake(node.trust(new_key().identity(), "a b")).await, "[trust]");
    assert!(!path.exists());
    Ok(())
}

#[tokio::test]
async fn names_that_differ_only_in_case_are_an_error_in_code_and_in_the_file() {
    let [one, other] = [new_key().identity(), new_key().identity()];
    let in_code = mistake(swarm().node().peer("Bank", one).peer("bank", other)).await;
    let in_file = format!("[peers]\nBank = '{one}'\nbank = '{other}'").parse::<Config>();
    assert_says(&in_code, "two peers are named");
    assert_eq!(in_code, in_file.unwrap_err().to_string());
}

#[tokio::test]
async fn a_peer_may_be_named_by_an_earlier_name() -> Outcome {
    let bank = new_key().identity();
    let node = swarm().node().peer("Bank", bank).peer("another", "bank").start().await?;
    assert_eq!(node.aliases().resolve("another")?.identity(), bank);
    Ok(())
}

#[tokio::test]
async fn spaces_around_an_address_do_not_matter() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let node = Node::builder(scratch.path()).listen(" 127.0.0.1:0\n").monitor("127.0.0.1:0 ");
    let status = node.start().await?.status().await?;
    assert!(status.address.is_some() && status.monitor.is_some());
    Ok(())
}

#[tokio::test]
async fn a_url_in_the_wrong_option_does_not_show_its_password() {
    let url = "postgres://me:hunter2@localhost/logs";
    let node = swarm().node();
    for node in [node.clone().listen(url), node.clone().monitor(url), node.peer("db", url)] {
        let said = mistake(node).await;
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_time_in_the_file_needs_no_quotes() -> Outcome {
    let time = "2027-01-02T10:20:30Z";
    for text in [format!("trust_as_of = {time}"), format!("trust_as_of = '{time}'")] {
        assert_eq!(text.parse::<Config>()?.trust_as_of, Some(time.parse()?));
    }
    for unclear in ["2027-01-02T10:20:30", "2027-01-02", "2027"] {
        assert_says(
            format!("trust_as_of = {unclear}").parse::<Config>().unwrap_err(),
            "trust_as_of:",
        );
    }
    Ok(())
}

#[test]
fn the_file_refuses_options_that_belong_to_one_run() {
    for line in ["new_log_if_missing = true", "without_serving = true", "handlers_at_once = 1"] {
        assert_says(line.parse::<Config>().unwrap_err(), "there is no setting");
    }
}

#[tokio::test]
async fn an_error_keeps_its_kind_and_code_between_processes() -> Outcome {
    let w = world().await?;
    let task = w.alice.new_task().allow("nothing.serves.this").open()?;
    let refused = w.call(&task, "nothing.serves.this").await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Refused);
    for error in [refused, Error::Interrupted, Error::Invalid("no".into())] {
        let before = (error.kind(), error.code(), error.to_string());
        let text = serde_json::to_string(&Failure::from(error))?;
        let after = Error::from(serde_json::from_str::<Failure>(&text)?);
        assert_eq!((after.kind(), after.code(), after.to_string()), before);
    }
    Ok(())
}
