mod cache;
mod evidence;
mod publishing;

use std::time::Duration;

use base64ct::{Base64Unpadded, Encoding};
use digest::Digest;
use tor_checkable::{SelfSigned, TimeBound};
use tor_llcrypto::d::Sha256;
use tor_netdoc::doc::routerdesc::RouterDesc;

use super::*;
use crate::context::Context;
use crate::testing::{after, at, config, keys, sample, sample_agent, stored_keys};
use crate::{Config, Keys, Notice};

/// Plays the authorities for `seconds`, and gives all that the agent did.
fn run(
    agent: &mut DirectoryAgent,
    seconds: std::ops::Range<u64>,
    answer: impl Fn(&str) -> Option<String>,
) -> Vec<DirectoryAction> {
    let (mut actions, mut time) = (Vec::new(), Duration::from_secs(seconds.start));
    while time.as_secs() < seconds.end {
        agent.handle_timeout(after(time)).unwrap();
        while let Some(action) = agent.poll_action() {
            if let DirectoryAction::Request(id, _, request) = &action {
                let response = answer(str::from_utf8(request).unwrap())
                    .map(|body| format!("HTTP/1.0 200 OK\r\n\r\n{body}"));
                agent.handle_response(
                    after(time),
                    *id,
                    response.as_deref().map(str::as_bytes).ok_or("down"),
                );
            }
            actions.push(action);
        }
        time = agent.poll_timeout();
    }
    actions
}

fn honest(request: &str) -> Option<String> {
    let documents = [
        ("POST", ""),
        (
            "GET /tor/status-vote/current/consensus-microdesc",
            sample::MICRODESC_CONSENSUS,
        ),
        (
            "GET /tor/status-vote/current/consensus",
            sample::FULL_CONSENSUS,
        ),
        ("GET /tor/keys/", sample::CERTIFICATE),
        ("GET /tor/micro/", sample::MICRODESCRIPTOR),
        ("GET /tor/server/", sample::DESCRIPTOR),
    ];
    documents
        .iter()
        .find(|(start, _)| request.starts_with(start))
        .map(|(_, text)| text.to_string())
}

fn new_agent(config: Config) -> DirectoryAgent {
    DirectoryAgent::new(config, keys(0), at(0)).unwrap()
}

fn held(agent: &DirectoryAgent) -> [(bool, usize); 2] {
    agent
        .directory()
        .shelves
        .each_ref()
        .map(|shelf| (shelf.consensus.is_some(), shelf.descriptors.len()))
}

fn uploads(actions: &[DirectoryAction]) -> usize {
    let is_upload = |action: &&DirectoryAction| matches!(action, DirectoryAction::Request(_, _, bytes) if bytes.starts_with(b"POST"));
    actions.iter().filter(is_upload).count()
}

#[test]
fn what_is_fetched_is_verified_stored_and_restored() {
    let mut agent = new_agent(config(0));
    let actions = run(&mut agent, 0..1, honest);
    // The sample descriptor is newer than the one that the consensus lists.
    assert_eq!(held(&agent), [(true, 1), (true, 0)]);

    let mut restarted = new_agent(config(0));
    let records = actions.into_iter().rev().filter_map(|action| match action {
        DirectoryAction::Store(_, record) => Some(record),
        _ => None,
    });
    restarted.restore(at(1), records);
    assert_eq!(held(&restarted), held(&agent));
    assert_eq!(held(&sample_agent()), [(true, 1); 2]);
}

#[test]
fn a_changed_document_is_not_kept() {
    for (word, changed, expected) in [
        ("Unmeasured=1", "Unmeasured=0", [(false, 0); 2]),
        (
            "dir-key-expires 2027",
            "dir-key-expires 2028",
            [(false, 0); 2],
        ),
        ("id ed25519 3kbB", "id ed25519 3kbC", [(true, 0); 2]),
    ] {
        let mut agent = new_agent(config(0));
        run(&mut agent, 0..1, |request| {
            honest(request).map(|text| text.replace(word, changed))
        });
        assert_eq!(held(&agent), expected, "{word}");
    }
}

#[test]
fn a_consensus_needs_most_of_our_authorities_and_must_not_be_stale() {
    let mut outvoted = config(0);
    let second = "orport=1 v3ident=0227DC32DCA1CA0D34A4E5240409AB519AF57B37 127.0.0.1:1";
    outvoted
        .authorities
        .push(format!("{second} {}", "00".repeat(20)).parse().unwrap());
    for (config, start, cause) in [
        (outvoted, 0, "certificates"),
        (config(0), 90_000, "over a day ago"),
    ] {
        let mut agent = new_agent(config);
        let actions = run(&mut agent, start..start + 1, honest);
        assert_eq!(held(&agent), [(false, 0); 2]);
        assert!(actions.iter().any(|action| {
            matches!(action, DirectoryAction::Notify(Notice::FetchFailed { cause: given, .. }) if given.contains(cause))
        }));
    }
}

#[test]
fn an_upload_is_repeated_ever_more_slowly_until_it_works() {
    let mut agent = new_agent(config(0));
    assert!((9..=16).contains(&uploads(&run(&mut agent, 0..3600, |_| None))));
    let only_uploads = |request: &str| request.starts_with("POST").then(String::new);
    assert_eq!(uploads(&run(&mut agent, 3600..17 * 3600, only_uploads)), 1);
    assert_eq!(
        uploads(&run(&mut agent, 17 * 3600..19 * 3600, only_uploads)),
        1
    );

    let (identity, _) = stored_keys(0);
    agent.set_keys(Keys::new(&identity, &stored_keys(1).1, at(0)).unwrap());
    assert_eq!(
        uploads(&run(&mut agent, 19 * 3600..20 * 3600, only_uploads)),
        1
    );
}

fn get(agent: &DirectoryAgent, path: &str, header: &str) -> Result<Option<String>, String> {
    let outside = [&[1, 4], sample::DESCRIPTOR.as_bytes()].concat();
    http::body(&serve(agent, path, header, |_| Some(outside.clone())).concat())
}

/// The pieces of a response. `load` stands for the cache outside.
fn serve(
    agent: &DirectoryAgent,
    path: &str,
    header: &str,
    load: impl Fn(&Vec<u8>) -> Option<Vec<u8>>,
) -> Vec<Vec<u8>> {
    let mut cx = Context::new(config(0), keys(0), at(0));
    cx.directory = agent.directory().clone();
    let request = format!("GET /tor/{path} HTTP/1.0\r\n{header}\r\n");
    let (mut response, mut pieces) = (
        Request::new(&cx, request.into(), Access::Direct).answer(),
        Vec::new(),
    );
    loop {
        let mut piece = Vec::new();
        response.take(usize::MAX, &mut piece);
        pieces.push(piece);
        let Some(mut rest) = response.rest else {
            return pieces;
        };
        rest.supply(&rest.wanted().iter().filter_map(&load).collect::<Vec<_>>());
        response = Task::Continue(rest).run();
    }
}

#[test]
fn every_kind_of_document_is_served_plain_and_compressed() {
    let agent = sample_agent();
    let digest = Base64Unpadded::encode_string(&Sha256::digest(sample::MICRODESCRIPTOR));
    for (path, expected) in [
        ("status-vote/current/consensus", sample::FULL_CONSENSUS),
        (
            "status-vote/current/consensus-microdesc/EB0A73+0227dc+ffffff",
            sample::MICRODESC_CONSENSUS,
        ),
        ("keys/all", sample::CERTIFICATE),
        (
            "keys/fp/eb0a730b17685e36d847888bca0035c1b7c71fcf",
            sample::CERTIFICATE,
        ),
        (
            &format!("micro/d/{digest}-{digest}-AAAA"),
            sample::MICRODESCRIPTOR,
        ),
        (
            "server/d/2143b925382e3e780b12170166eab32683b0dbcc",
            sample::DESCRIPTOR,
        ),
    ] {
        for suffix in ["", ".z"] {
            assert_eq!(
                get(&agent, &format!("{path}{suffix}"), ""),
                Ok(Some(expected.into())),
                "{path}"
            );
        }
    }
    let own = format!("server/fp/{}", keys(0).identity().fingerprint());
    for path in ["server/all", &own] {
        assert_eq!(get(&agent, path, ""), get(&agent, "server/authority", ""));
    }
}

#[test]
fn what_we_lack_or_the_client_has_is_not_sent() {
    let agent = sample_agent();
    for path in [
        "status-vote/current/consensus/EB0A73+ffffff",
        "keys/sk/00",
        "micro/d/",
        "server/d/x",
        "nothing",
    ] {
        assert!(get(&agent, path, "").unwrap_err().contains("404"), "{path}");
    }
    let since = |time| {
        get(
            &agent,
            "status-vote/current/consensus",
            &format!("If-Modified-Since: Fri, 25 Dec 2026 {time} GMT\r\n"),
        )
    };
    assert_eq!(since("10:20:00"), Ok(None));
    assert!(since("10:19:59").unwrap().is_some());
}

#[test]
fn arti_verifies_our_descriptor() {
    let mut config = config(0);
    config.contact = Some("Zoë <zoe@example.test>".into());
    let mut agent = new_agent(config);
    agent.handle_timeout(at(0)).unwrap();
    let text = get(&agent, "server/authority", "").unwrap().unwrap();
    let descriptor = RouterDesc::parse(&text)
        .unwrap()
        .check_signature()
        .unwrap()
        .if_valid_at(&at(0).wall())
        .unwrap();
    assert_eq!(descriptor.rsa_identity(), keys(0).credentials().id.rsa);
    assert_eq!(descriptor.ntor_onion_key(), &keys(0).onion().ntor_public);
    assert!(text.contains("\ncontact Zoë <zoe@example.test>\n"));

    let extra_info = get(&agent, "extra/authority", "").unwrap().unwrap();
    assert!(text.contains(&Base64Unpadded::encode_string(&Sha256::digest(extra_info))));
}
