//! What the descriptor says, and when it goes out.

use super::*;
use crate::limits::{Meter, Wakefulness};
use crate::testing::authority;
use crate::{FamilyKey, RateLimit, Report};

fn takes_uploads(request: &str) -> Option<String> {
    request.starts_with("POST").then(String::new)
}

fn own(agent: &DirectoryAgent, kind: &str) -> String {
    get(agent, &format!("{kind}/authority"), "")
        .unwrap()
        .unwrap()
}

fn tested(actions: &[DirectoryAction]) -> Vec<String> {
    let orport = |action: &DirectoryAction| match action {
        DirectoryAction::SelfTest(test) => Some(test.orport.to_string()),
        _ => None,
    };
    let mut orports: Vec<_> = actions.iter().filter_map(orport).collect();
    orports.sort();
    orports.dedup();
    orports
}

#[test]
fn an_orport_is_published_only_once_it_has_been_reached() {
    let ipv6_address = "[2001:db8::1]:443".parse().ok();
    let mut agent = new_agent(Config {
        assume_reachable: false,
        ipv6_address,
        ..config(0)
    });
    let actions = run(&mut agent, 0..1300, honest);
    assert_eq!((uploads(&actions), tested(&actions).len()), (0, 2));

    agent.set_report(Report {
        is_reachable: [true, false],
        ..Report::default()
    });
    let actions = run(&mut agent, 1300..4000, honest);
    assert_eq!(
        (uploads(&actions), tested(&actions)),
        (1, vec!["[2001:db8::1]:443".into()])
    );
    assert!(
        actions
            .iter()
            .any(|action| matches!(action, DirectoryAction::Notify(Notice::Unreachable { .. })))
    );
    assert!(!own(&agent, "server").contains("or-address"));

    agent.set_report(Report {
        is_reachable: [true; 2],
        ..Report::default()
    });
    let actions = run(&mut agent, 4000..8000, honest);
    assert_eq!((uploads(&actions), tested(&actions).len()), (1, 0));
    assert!(own(&agent, "server").contains("\nor-address [2001:db8::1]:443\n"));
}

#[test]
fn a_change_is_published_at_once_and_only_once() {
    let mut agent = new_agent(config(0));
    let mut second = 0;
    let mut expect = |agent: &mut DirectoryAgent, line: &str| {
        assert_eq!(
            uploads(&run(agent, second..second + 200, takes_uploads)),
            1,
            "{line}"
        );
        assert!(own(agent, "server").contains(line), "{line}");
        second += 200;
    };
    expect(&mut agent, "\nhidden-service-dir\n");
    let bandwidth = Some(RateLimit::new(100_000, 200_000));
    agent
        .set_config(Config {
            bandwidth,
            max_advertised_bandwidth: Some(90_000),
            ..config(0)
        })
        .unwrap();
    expect(&mut agent, "\nbandwidth 90000 200000 0\n");
    agent.set_report(Report {
        overload: Some(at(0).unix() / 3600 * 3600),
        ..Report::default()
    });
    expect(&mut agent, "\noverload-general 1 2026-12-25 10:00:00\n");
    agent.set_report(Report {
        wakefulness: Wakefulness::Asleep,
        ..Report::default()
    });
    expect(&mut agent, "\nhibernating 1\n");
    let requests = run(&mut agent, 1000..9000, takes_uploads);
    assert!(
        !requests
            .iter()
            .any(|action| matches!(action, DirectoryAction::Request(..)))
    );
}

#[test]
fn extra_info_has_whole_days_and_nothing_finer() {
    let mut meter = Meter::default();
    for day in 0..3 {
        meter.advance(at(day * 86_400));
        let mut tally = crate::limits::Tally::default();
        tally.count_read(5000);
        tally.count_written(9000);
        meter.add(tally);
    }
    let mut agent = new_agent(config(0));
    agent.set_report(Report {
        history: meter.history,
        ..Report::default()
    });
    agent.handle_timeout(at(2 * 86_400)).unwrap();
    let expected = "\nwrite-history 2026-12-27 00:00:00 (86400 s) 8192,8192\nread-history 2026-12-27 00:00:00 (86400 s) 4096,4096\nrouter-sig";
    assert!(own(&agent, "extra").contains(expected));
}

#[test]
fn arti_reads_the_family_and_a_descriptor_without_a_tap_key() {
    let key =
        FamilyKey::from_bytes(&[&b"== ed25519v1-secret: fmly-id ==\0"[..], &[72; 64]].concat())
            .unwrap();
    let member = format!("${}", keys(1).identity().fingerprint().to_lowercase());
    let mut agent = new_agent(Config {
        family: vec![member],
        family_keys: vec![key.clone()],
        ..authority::config()
    });
    let consensus = authority::consensus(
        Flavor::Microdesc,
        0,
        "publish-dummy-tap-key=0",
        &[vec![0; 32]],
    );
    agent.restore(
        at(0),
        [(0, authority::certificate()), (1, consensus)]
            .map(|(kind, text)| [&[1, kind], text.as_bytes()].concat()),
    );
    agent.handle_timeout(at(0)).unwrap();

    let text = own(&agent, "server");
    assert!(!text.contains("\nonion-key"));
    let parsed = RouterDesc::parse(&text)
        .unwrap()
        .check_signature()
        .unwrap()
        .if_valid_at(&at(0).wall())
        .unwrap();
    assert!(parsed.family().contains(&keys(1).credentials().id.rsa));
    let ids: Vec<_> = parsed
        .family_ids()
        .as_ref()
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(ids, [format!("ed25519:{}", key.id())]);
}

#[test]
fn a_bridge_publishes_nothing_and_names_no_family() {
    let mut agent = new_agent(Config {
        is_bridge: true,
        family: vec!["other".into()],
        ..config(0)
    });
    assert_eq!(uploads(&run(&mut agent, 0..86_400, takes_uploads)), 0);
    let text = own(&agent, "server");
    assert!(
        text.contains("\nbridge-distribution-request none\nreject *:*\n")
            && !text.contains("family")
    );
}

#[test]
fn uploads_that_get_no_answer_do_not_pile_up() {
    let mut agent = new_agent(config(0));
    let mut actions = Vec::new();
    for second in 0..20 {
        let contact = Some(second.to_string());
        agent
            .set_config(Config {
                contact,
                ..config(0)
            })
            .unwrap();
        agent.handle_timeout(at(second)).unwrap();
        actions.extend(std::iter::from_fn(|| agent.poll_action()));
    }
    assert_eq!(uploads(&actions), 1);
    assert!(agent.poll_timeout() > at(20).monotonic());
}

#[test]
fn a_bridge_that_has_a_consensus_leaves_the_authorities_alone() {
    let mut agent = new_agent(Config {
        is_bridge: true,
        ..authority::config()
    });
    let consensus = authority::consensus(Flavor::Microdesc, 0, "", &[vec![0; 32]]);
    agent.restore(
        at(0),
        [(0, authority::certificate()), (1, consensus)]
            .map(|(kind, text)| [&[1, kind], text.as_bytes()].concat()),
    );
    let asked = run(&mut agent, 0..60, |_| None)
        .into_iter()
        .filter_map(|action| match action {
            DirectoryAction::Request(_, server, _) => Some(server.orport.to_string()),
            _ => None,
        });
    assert_eq!(
        asked.collect::<std::collections::BTreeSet<_>>(),
        ["11.0.0.1:9001".into()].into()
    );
}
