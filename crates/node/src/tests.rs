use host_link::{
    Batch, CacheKey, CacheRecord, CloseReason, Fatal, KeyFile, LogEvent, ToEnclave, ToHost,
};

use crate::Settings;
use crate::port::conn_id;
use crate::testing::{fuzz_link, key_files, options, run_node};

/// What the host says to a relay that has no history and an empty cache.
const NOTHING_STORED: [ToEnclave; 2] = [ToEnclave::Keys(None), ToEnclave::Cached(None)];
const SAVED: [ToEnclave; 2] = [
    ToEnclave::Saved(KeyFile::Identity),
    ToEnclave::Saved(KeyFile::Working),
];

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
    let first = run_node(options(&[]), [None, None], &script(&SAVED));
    let second = run_node(options(&[]), saved(&first), &script(&NOTHING_STORED));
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
            &script(&SAVED[1..]),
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
        &script(&SAVED[1..]),
    );
    assert!(matches!(saved(&said), [None, Some(_)]));
    assert_eq!(fingerprint(&said), fingerprint(&usual));
}

#[test]
fn a_planted_cache_record_is_removed() {
    let planted = [
        ToEnclave::Keys(None),
        ToEnclave::Cached(Some(CacheRecord(CacheKey([1; 32]), vec![1; 99]))),
        ToEnclave::Cached(None),
    ];
    let said = run_node(options(&[]), key_files(), &script(&planted));
    assert!(said.contains(&ToHost::SetCache(CacheKey([1; 32]), None)));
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
        ("BandwidthRate", "10 KBytes", "at least 76800"),
        ("RelayBandwidthRate", "2 MB/s", "unit"),
        ("AccountingStart", "month 31 0:00", "month 1-28"),
        ("MaxMemInQueues", "1 MB", "at least 16"),
        ("DoSConnectionEnabled", "on", "0, 1 or auto"),
        ("MyFamily", "$1234", "fingerprints"),
        ("FamilyId", "*", "secret_family_key"),
        ("BridgeRelay", "1", "PublishServerDescriptor 0"),
        ("DirPort", "[::1]:80 IPv4Only", "no address"),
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
fn the_reduced_policy_takes_the_place_of_the_default_one() {
    let settings = Settings::parse(&options(&[
        ("ReducedExitPolicy", "1"),
        ("ExitPolicy", "accept *:7"),
    ]));
    let policy = settings.unwrap().config(None).exit_policy;
    let allowed =
        [7, 443, 64738, 25, 8081].map(|port| policy.allows(([192, 0, 2, 1], port).into()));
    assert_eq!(allowed, [true, true, true, false, false]);
}

#[test]
fn what_is_published_follows_the_ports_and_the_address() {
    let published = |lines: &[(&str, &str)]| {
        let all: Vec<_> = lines
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect();
        let settings = Settings::parse(&all).unwrap();
        let (config, listeners) = (settings.config(None), settings.listeners().len());
        format!(
            "{} {:?} {:?} {listeners}",
            config.address, config.ipv6_address, config.host_name
        )
    };
    assert_eq!(
        published(&[("ORPort", "9")]),
        "0.0.0.0:9 Some([::]:9) None 2"
    );
    assert_eq!(
        published(&[("ORPort", "10.0.0.1:9")]),
        "0.0.0.0:9 None None 1"
    );
    let nat = [
        ("ORPort", "443 NoListen IPv4Only"),
        ("ORPort", "10.0.0.1:9 NoAdvertise"),
        ("Address", "192.0.2.1"),
    ];
    assert_eq!(published(&nat), "192.0.2.1:443 None None 1");
    let both = [
        ("ORPort", "192.0.2.1:9"),
        ("ORPort", "[2001:db8::1]:8"),
        ("DirPort", "80"),
    ];
    assert_eq!(published(&both), "192.0.2.1:9 Some([2001:db8::1]:8) None 4");
    let usual = [
        ("ORPort", "443"),
        ("ORPort", "[2001:db8::1]:443"),
        ("Address", "a.example"),
    ];
    assert_eq!(
        published(&usual),
        "0.0.0.0:443 Some([2001:db8::1]:443) Some(\"a.example\") 2"
    );
    let named = [("ORPort", "9 IPv4Only"), ("Address", "Relay.example")];
    assert_eq!(
        published(&named),
        "0.0.0.0:9 None Some(\"relay.example\") 1"
    );
}

#[test]
fn queues_never_get_more_than_half_of_a_fixed_heap() {
    let limit = |value, heap| {
        Settings::parse(&options(&[("MaxMemInQueues", value)]))
            .unwrap()
            .config(heap)
            .memory_limit
            >> 20
    };
    let small = Some(256 << 20);
    assert_eq!(
        [
            limit("0", small),
            limit("8 GB", small),
            limit("64 MB", small),
            limit("8 GB", None)
        ],
        [128, 128, 64, 8192]
    );
}

#[test]
fn a_reload_cannot_change_whom_the_enclave_trusts() {
    let authority = format!("orport=1 v3ident={0} 127.0.0.1:1 {0}", "CD".repeat(20));
    let reload = [ToEnclave::Settings(options(&[(
        "DirAuthority",
        &authority,
    )]))];
    let said = run_node(
        options(&[]),
        key_files(),
        &script(&[&NOTHING_STORED[..], &reload].concat()),
    );
    let is_refusal = |message: &ToHost| matches!(message, ToHost::Fatal(Fatal::Settings(cause)) if cause.contains("DirAuthority"));
    assert!(said.iter().any(is_refusal));
}

#[test]
fn a_damaged_history_is_told_of_and_the_relay_goes_on() {
    let stored = [ToEnclave::Keys(Some(vec![7; 99])), ToEnclave::Cached(None)];
    let said = run_node(options(&[]), key_files(), &script(&stored));
    assert!(
        said.iter()
            .any(|message| matches!(message, ToHost::Log(LogEvent::HistoryLost { .. })))
    );
    assert!(
        said.iter()
            .any(|message| matches!(message, ToHost::Connect { .. }))
    );
}

#[test]
fn no_order_of_frames_and_no_damage_to_them_causes_a_panic() {
    let mut rng = fastrand::Rng::with_seed(11);
    for round in 0..300 {
        let mut batch = Batch::default();
        let is_control = round % 10 == 0;
        if is_control {
            NOTHING_STORED
                .iter()
                .for_each(|message| batch.message(message));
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
                    is_directory: rng.bool(),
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
