use host_link::{Batch, CacheKey, CloseReason, Fatal, KeyFile, LogEvent, ToEnclave, ToHost};

use crate::Settings;
use crate::port::conn_id;
use crate::testing::{fuzz_link, key_files, options, run_node};

fn script(messages: &[ToEnclave]) -> Vec<u8> {
    let mut batch = Batch::default();
    messages.iter().for_each(|message| batch.message(message));
    batch.as_bytes().to_vec()
}

fn saved(said: &[ToHost]) -> [Option<Vec<u8>>; 2] {
    [KeyFile::Identity, KeyFile::Working].map(|wanted| {
        said.iter().find_map(|message| match message {
            ToHost::SaveKeys(file, record) if *file == wanted => Some(record.clone()),
            _ => None,
        })
    })
}

fn fingerprint(said: &[ToHost]) -> Option<&str> {
    said.iter().find_map(|message| match message {
        ToHost::Log(LogEvent::Identity { rsa, .. }) => Some(&rsa[..]),
        _ => None,
    })
}

#[test]
fn a_restart_keeps_the_identity_and_writes_nothing() {
    let first = run_node(
        options(&[]),
        [None, None],
        &script(&[ToEnclave::Saved, ToEnclave::Saved]),
    );
    let second = run_node(options(&[]), saved(&first), &script(&[ToEnclave::CacheEnd]));
    assert!(fingerprint(&first).is_some());
    assert_eq!(fingerprint(&first), fingerprint(&second));
    assert_eq!(saved(&second), [None, None]);
    assert!(
        second
            .iter()
            .any(|message| matches!(message, ToHost::Connect { peer, .. } if peer.port() == 5000))
    );
}

#[test]
fn a_damaged_or_missing_identity_stops_the_relay_and_is_never_replaced() {
    let [identity, working] = key_files();
    let damaged = identity.map(|mut record| {
        record[100] ^= 1;
        record
    });
    for identity in [damaged, None] {
        let said = run_node(
            options(&[]),
            [identity, working.clone()],
            &script(&[ToEnclave::Saved]),
        );
        assert!(matches!(
            said.last(),
            Some(ToHost::Fatal(Fatal::Identity(_)))
        ));
        assert_eq!(saved(&said), [None, None]);
    }
}

#[test]
fn other_authorities_get_other_working_keys_under_the_same_identity() {
    let usual = run_node(options(&[("Nickname", "other")]), key_files(), &[]);
    assert_eq!(saved(&usual), [None, None]);

    let authority = format!("orport=1 v3ident={0} 127.0.0.1:1 {0}", "CD".repeat(20));
    let said = run_node(
        options(&[("DirAuthority", &authority)]),
        key_files(),
        &script(&[ToEnclave::Saved]),
    );
    assert!(matches!(saved(&said), [None, Some(_)]));
    assert_eq!(fingerprint(&said), fingerprint(&usual));
}

#[test]
fn a_planted_cache_record_is_removed() {
    let planted = [
        ToEnclave::Cached(CacheKey([1; 32]), vec![1; 99]),
        ToEnclave::CacheEnd,
    ];
    let said = run_node(options(&[]), key_files(), &script(&planted));
    assert!(said.contains(&ToHost::CacheRemove(CacheKey([1; 32]))));
    assert!(said.contains(&ToHost::Log(LogEvent::CacheLoaded {
        documents: 0,
        dropped: 1
    })));
}

#[test]
fn the_enclave_checks_its_settings_itself() {
    let said = run_node(
        options(&[("ContactInfo", "me\nreject *:*")]),
        key_files(),
        &[],
    );
    assert!(
        matches!(&said[..], [ToHost::Fatal(Fatal::Settings(cause))] if cause.contains("one line"))
    );
}

#[test]
fn a_bad_value_is_blamed_on_its_own_option() {
    for (name, value, cause) in [
        ("Nickname", "two words", "letters and digits"),
        ("ORPort", "65536", "up to 65535"),
        ("ORPort", "9002 Sometimes", "Sometimes"),
        ("Address", "256.0.0.1", "IPv4"),
        ("ExitRelay", "yes", "0, 1 or auto"),
        ("ExitPolicy", "accept *:x", "accept *:x"),
        ("DirAuthority", "127.0.0.1:1", "fingerprint"),
        ("SocksPort", "0", "no such option"),
    ] {
        let error =
            Settings::parse(&options(&[(name, value), ("AssumeReachable", "1")])).unwrap_err();
        assert_eq!(error.index, Some(3), "{name}");
        assert!(error.cause.contains(cause), "{error}");
    }
}

#[test]
fn a_test_network_never_falls_back_on_the_public_authorities() {
    assert!(
        Settings::parse(&options(&[])[..2])
            .unwrap_err()
            .cause
            .contains("DirAuthority")
    );
}

#[test]
fn an_exit_policy_is_completed_as_c_tor_does() {
    let allowed = |extra: &[(&str, &str)]| {
        let policy = Settings::parse(&options(extra))
            .unwrap()
            .config(None)
            .exit_policy;
        let targets = [
            "192.0.2.1:80",
            "192.0.2.1:25",
            "10.0.0.1:80",
            "[2001:db8::1]:80",
        ];
        targets.map(|target| policy.allows(target.parse().unwrap()))
    };
    assert_eq!(allowed(&[]), [false; 4]);
    assert_eq!(allowed(&[("ExitRelay", "1")]), [true, false, true, false]);
    assert_eq!(
        allowed(&[("ExitRelay", "0"), ("ExitPolicy", "accept *:*")]),
        [false; 4]
    );
    assert_eq!(
        allowed(&[("ExitPolicy", "accept *:*"), ("TestingTorNetwork", "0")]),
        [true, true, false, false]
    );
    assert_eq!(
        allowed(&[("IPv6Exit", "1"), ("ExitPolicyRejectPrivate", "1")]),
        [true, false, false, true]
    );
}

#[test]
fn no_order_of_frames_and_no_damage_to_them_causes_a_panic() {
    let mut rng = fastrand::Rng::with_seed(11);
    for round in 0..300 {
        let mut batch = Batch::default();
        let is_control = round % 10 == 0;
        if is_control {
            batch.message(&ToEnclave::CacheEnd);
        }
        for _ in 0..rng.usize(..30) {
            let (conn, extreme) = (
                conn_id(rng.u64(1..5)),
                rng.choice([0, 1, 1 << 40, u64::MAX]).unwrap(),
            );
            match rng.u8(..6) {
                0 if !is_control => batch.message(&ToEnclave::Accepted {
                    conn,
                    peer: ([127, 0, 0, 1], 1).into(),
                }),
                1 => batch.message(&ToEnclave::Connected(conn)),
                2 => batch.message(&ToEnclave::Credit {
                    conn,
                    bytes: extreme as u32,
                }),
                3 => batch.message(&ToEnclave::Closed(conn, CloseReason::Reset)),
                4 => batch.message(&ToEnclave::Time {
                    monotonic: extreme,
                    unix: if is_control { 0 } else { extreme },
                }),
                _ => batch.data(conn, &[22, 3, 3, 0, 1, rng.u8(..)]),
            }
        }
        let mut bytes = [&[if is_control { 0xff } else { 0 }], batch.as_bytes()].concat();
        if let Some(byte) = bytes.get_mut(rng.usize(1..1000)) {
            *byte = rng.u8(..);
        }
        fuzz_link(&bytes);
        fuzz_link(&[&[0xfe], &bytes[1..]].concat());
    }
}
