//! A host that swaps, rolls back, damages and loses what it stores.

use host_link::{Fatal, KeyFile, ToHost};

use super::{NOTHING_STORED, fingerprint, saved, script};
use crate::testing::{key_files, options, run_node};

const FILES: [KeyFile; 5] = [
    KeyFile::Identity,
    KeyFile::Working,
    KeyFile::Interim,
    KeyFile::History,
    KeyFile::Recovery,
];

#[test]
fn the_relay_keeps_its_identity_or_stops_whatever_is_done_to_its_files() {
    let start = |files| run_node(options(&[]), files, &script(&NOTHING_STORED));
    let (old, mut new) = (key_files(), key_files());
    new.extend(saved(&run_node(
        options(&[("PrepareUpgrade", "1")]),
        key_files(),
        &[],
    )));
    let (honest, mut rng) = (start(old.clone()), fastrand::Rng::with_seed(10));
    let mut outcomes = [0; 2];
    for _ in 0..24 {
        let mut files = new.clone();
        for _ in 0..2 {
            let [file, other] = [(); 2].map(|()| rng.choice(FILES).unwrap());
            let mut record = files.remove(&file);
            match (
                rng.u8(..5),
                record.as_mut().filter(|record| !record.is_empty()),
            ) {
                (0, Some(record)) => record.truncate(rng.usize(..record.len())),
                (1, Some(record)) => *rng.choice(record).unwrap() ^= 1,
                (2, _) => record = new.get(&other).cloned(),
                (3, _) => record = old.get(&file).cloned(),
                _ => record = None,
            }
            files.extend(record.map(|record| (file, record)));
        }
        // With neither of these, it is a new relay.
        if !files.contains_key(&KeyFile::Identity) && !files.contains_key(&KeyFile::Working) {
            continue;
        }
        let is_whole = files.get(&KeyFile::Identity) == old.get(&KeyFile::Identity);
        let said = start(files);
        match is_whole {
            true => assert_eq!(fingerprint(&said), fingerprint(&honest)),
            false => assert!(matches!(said[..], [.., ToHost::Fatal(Fatal::Identity(_))])),
        }
        assert!(!saved(&said).contains_key(&KeyFile::Identity));
        assert!(
            !said
                .iter()
                .any(|message| matches!(message, ToHost::Fatal(Fatal::Panic(_))))
        );
        outcomes[usize::from(is_whole)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 3));
}
