use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use host_link::{CacheKey, CacheRecord, KeyFile, LogEvent, ToEnclave, ToHost};
use tempfile::TempDir;

use super::{End, Rig, encode, noise, text_of};
use crate::storage::DataDirectory;

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

fn put(end: &mut End, name: u8, value: &[u8]) {
    end.say(ToHost::SetCache(CacheKey([name; 32]), Some(value.to_vec())));
}

fn load_cache(end: &mut End) -> BTreeMap<u8, Vec<u8>> {
    load_records(end, None)
}

fn load_records(end: &mut End, keys: Option<Vec<CacheKey>>) -> BTreeMap<u8, Vec<u8>> {
    end.say(ToHost::LoadCache(keys));
    let mut records = BTreeMap::new();
    loop {
        match end.message() {
            ToEnclave::Cached(Some(CacheRecord(key, value))) => {
                assert!(records.insert(key.0[0], value).is_none())
            }
            ToEnclave::Cached(None) => return records,
            other => panic!("unexpected {other:?}"),
        }
    }
}

/// A new host on a copy of the files as they are now, which is what a kill would leave.
fn after_a_kill(rig: &Rig, damage: impl FnOnce(&Path)) -> Rig {
    fn copy(from: &Path, to: &Path) {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().flatten() {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if from.is_dir() {
                copy(&from, &to);
            } else if let Err(error) = fs::copy(&from, to) {
                assert!(!from.exists(), "{error}");
            }
        }
    }
    let folder = TempDir::new().unwrap();
    copy(rig.folder.path(), folder.path());
    damage(&folder.path().join("data/cache"));
    Rig::in_folder(folder, None)
}

#[test]
fn key_files_are_private_and_come_back() {
    let mut rig = Rig::new();
    let data = rig.folder.path().join("data");
    let files = [
        (KeyFile::Identity, "identity"),
        (KeyFile::Working, "working"),
    ];
    for (file, name) in files {
        rig.control.say(ToHost::LoadKeys(file));
        assert_eq!(rig.control.message(), ToEnclave::Keys(None));
        fs::write(data.join(format!("keys/{name}.sealed.tmp")), "left").unwrap();
        for contents in [noise(300), noise(100)] {
            rig.control.say(ToHost::SaveKeys(file, contents.clone()));
            assert_eq!(rig.control.message(), ToEnclave::Saved(file));
            rig.control.say(ToHost::LoadKeys(file));
            assert_eq!(rig.control.message(), ToEnclave::Keys(Some(contents)));
        }
        assert_eq!(mode(data.join(format!("keys/{name}.sealed"))), 0o600);
    }
    assert_eq!(fs::read_dir(data.join("keys")).unwrap().count(), 2);
    assert_eq!([mode(&data), mode(data.join("keys"))], [0o700; 2]);
}

#[test]
fn an_unreadable_key_file_is_not_taken_for_a_missing_one() {
    let mut rig = Rig::new();
    let path = rig.folder.path().join("data/keys/identity.sealed");
    symlink("on-a-disk-that-is-not-mounted", path).unwrap();
    let load = encode(&ToHost::LoadKeys(KeyFile::Identity));
    assert!(rig.control.link.write_all(&load).is_err());
    assert!(rig.failure().contains("keys/identity.sealed"));
}

#[test]
fn a_key_file_that_cannot_be_written_stops_the_relay() {
    let mut rig = Rig::new();
    fs::remove_dir(rig.folder.path().join("data/keys")).unwrap();
    let save = encode(&ToHost::SaveKeys(KeyFile::Working, noise(10)));
    assert!(rig.control.link.write_all(&save).is_err());
    assert!(rig.failure().starts_with("Cannot write"));
}

#[test]
fn a_second_instance_is_refused() {
    let rig = Rig::new();
    let second = DataDirectory::open(&rig.folder.path().join("data"), Default::default());
    assert!(second.err().unwrap().to_string().contains("Another relay"));
}

#[test]
fn the_identity_is_logged_and_written_as_c_tor_does() {
    let mut rig = Rig::new();
    let event = LogEvent::Identity {
        nickname: "rig".to_owned(),
        rsa: "AB12".to_owned(),
        ed25519: "c2Vh".to_owned(),
    };
    rig.control.say(ToHost::Log(event.clone()));
    let file = |name| text_of(rig.folder.path().join(name));
    assert_eq!(file("data/fingerprint"), "rig AB12\n");
    assert_eq!(file("data/fingerprint-ed25519"), "rig c2Vh\n");
    assert!(file("log").ends_with(&format!("] {event}\n")));
}

#[test]
fn the_cache_survives_a_kill() {
    let mut rig = Rig::new();
    assert!(load_cache(&mut rig.control).is_empty());
    put(&mut rig.control, 0, b"replaced");
    put(&mut rig.control, 0, b"small");
    put(&mut rig.control, 1, b"removed");
    put(&mut rig.control, 255, &noise(3 << 20));
    rig.control.say(ToHost::SetCache(CacheKey([1; 32]), None));
    rig.control.idle();

    let half_a_snapshot = |cache: &Path| {
        fs::write(cache.join("snap.00000000FFFFFFFF.generating"), "cut").unwrap();
    };
    let mut rig = after_a_kill(&rig, half_a_snapshot);
    let expected = [(0, b"small".to_vec()), (255, noise(3 << 20))];
    assert!(load_cache(&mut rig.control) == expected.into());
    let chosen = load_records(
        &mut rig.control,
        Some(vec![CacheKey([1; 32]), CacheKey([0; 32])]),
    );
    assert_eq!(chosen, [(0, b"small".to_vec())].into());
    assert_eq!(text_of(rig.folder.path().join("log")), "");
}

#[test]
fn the_cache_is_read_only_as_fast_as_the_enclave_takes_it() {
    let Rig { control, .. } = &mut Rig::new();
    for name in 0..100 {
        put(control, name, &noise(20_000));
    }
    control.say(ToHost::LoadCache(None));
    control.read();
    assert!(control.link.spill.len() < 21_000);
    control.read_until(|end| end.messages.len() == 101);
    assert_eq!(control.messages.pop_back(), Some(ToEnclave::Cached(None)));
}

#[test]
fn a_damaged_cache_is_set_aside() {
    let mut rig = Rig::new();
    put(&mut rig.control, 1, b"lost");
    rig.control.idle();
    for victim in ["conf", "snap.00000000FFFFFFFF", "failed"] {
        let mut rig = after_a_kill(&rig, |c| fs::write(c.join(victim), noise(500)).unwrap());
        put(&mut rig.control, 2, b"new");
        assert_eq!(load_cache(&mut rig.control), [(2, b"new".to_vec())].into());
        assert!(rig.folder.path().join("data/cache.damaged/db").exists());
        assert!(text_of(rig.folder.path().join("log")).contains("[warn] The cache is damaged"));
    }
}
