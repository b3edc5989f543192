mod hostile_link;
mod hostile_storage;

use host_link::{
    Batch, CacheKey, CacheRecord, CloseReason, Fatal, KeyFile, LogEvent, ToEnclave, ToHost,
};

use crate::port::conn_id;
use crate::testing::{Files, fuzz_link, key_files, options, recovery_key, run_node};
use crate::{IdentityRecord, Settings};

const NOTHING_STORED: [ToEnclave; 1] = [ToEnclave::Cached(None)];

fn script(messages: &[ToEnclave]) -> Vec<u8> {
    let mut batch = Batch::default();
    messages.iter().for_each(|message| batch.message(message));
    batch.as_bytes().to_vec()
}

fn saved(said: &[ToHost]) -> Files {
    let file = |message: &ToHost| match message {
        ToHost::SaveKeys(file, record) => Some((*file, record.clone())),
        _ => None,
    };
    said.iter().filter_map(file).collect()
}

fn without(gone: &[KeyFile]) -> Files {
    key_files()
        .into_iter()
        .filter(|(file, _)| !gone.contains(file))
        .collect()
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
        without(&[KeyFile::Identity, KeyFile::Working, KeyFile::Recovery]),
        &[],
    );
    let copy = recovery_key()
        .open(&saved(&first)[&KeyFile::Recovery])
        .unwrap();
    let copied = IdentityRecord::from_bytes(&copy).unwrap().identity.unwrap();
    assert_eq!(fingerprint(&first), Some(&*copied.fingerprint()));
    let second = run_node(options(&[]), saved(&first), &script(&NOTHING_STORED));
    assert!(fingerprint(&first).is_some());
    assert_eq!(fingerprint(&first), fingerprint(&second));
    assert!(saved(&second).is_empty());
    assert!(
        second
            .iter()
            .any(|message| matches!(message, ToHost::Connect { peer, .. } if peer.port() == 5000))
    );
}

#[test]
fn a_damaged_or_missing_identity_stops_the_relay_and_is_never_replaced() {
    let mut damaged = key_files();
    damaged.get_mut(&KeyFile::Identity).unwrap()[100] ^= 1;
    for files in [damaged, without(&[KeyFile::Identity])] {
        let said = run_node(options(&[]), files, &[]);
        assert!(matches!(
            said.last(),
            Some(ToHost::Fatal(Fatal::Identity(_)))
        ));
        assert!(saved(&said).is_empty());
    }
}

#[test]
fn other_claimed_settings_get_other_working_keys_under_the_same_identity() {
    let usual = run_node(options(&[("Nickname", "other")]), key_files(), &[]);
    assert!(saved(&usual).is_empty());

    let authority = format!("orport=1 v3ident={0} 127.0.0.1:1 {0}", "CD".repeat(20));
    let claimed: [&[_]; 3] = [
        &[("DirAuthority", &*authority)],
        &[("TestingTorNetwork", "0")],
        &[("BridgeRelay", "1"), ("PublishServerDescriptor", "0")],
    ];
    for change in claimed {
        let said = run_node(options(change), key_files(), &[]);
        assert_eq!(Vec::from_iter(saved(&said).into_keys()), [KeyFile::Working]);
        assert_eq!(fingerprint(&said), fingerprint(&usual));
    }
}

#[test]
fn interim_keys_are_removed_when_they_are_left() {
    let mut files = key_files();
    files.extend(saved(&run_node(
        options(&[("PrepareUpgrade", "1")]),
        key_files(),
        &[],
    )));
    assert!(!files[&KeyFile::Interim].is_empty());
    assert!(saved(&run_node(options(&[]), files, &[]))[&KeyFile::Interim].is_empty());
}

#[test]
fn a_planted_cache_record_is_removed() {
    let planted = [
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
        ("ControlPort", "0", "no such option"),
        ("SocksPort", "9050", "cannot also be a client"),
        ("AttestedRelaysOnly", "1", "for a client"),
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
    let mut files = key_files();
    files.insert(KeyFile::History, vec![7; 99]);
    let said = run_node(options(&[]), files, &script(&NOTHING_STORED));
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
                    door: [host_link::Door::Or, host_link::Door::Directory]
                        [usize::from(rng.bool())],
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
