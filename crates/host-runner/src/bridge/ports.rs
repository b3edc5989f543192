//! The ports that transports have chosen. Users have them, so they must not change.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use crate::error::Error;
use crate::storage::{read_key_file, replace_file};

const FILE: &str = "transports";
const FIRST_LINE: &str = "Sealion transports 1\n";
/// As in C tor's `state` file.
const KEYWORD: &str = "TransportProxy";

/// The one that Sealion has stored, or else the one that C tor did.
pub(super) fn recall(root: &Path, transport: &str) -> Result<Option<SocketAddr>, Error> {
    let theirs = read_key_file(&root.join("state"))
        .ok()
        .flatten()
        .unwrap_or_default();
    let mut all = stored(root)?
        .into_iter()
        .chain(parse(&String::from_utf8_lossy(&theirs)));
    Ok(all
        .find(|(name, _)| name == transport)
        .map(|(_, address)| address))
}

pub(super) fn remember(root: &Path, transport: &str, address: SocketAddr) -> Result<(), Error> {
    static WRITING: Mutex<()> = Mutex::new(());
    let _alone = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    let others = stored(root)?
        .into_iter()
        .filter(|(name, _)| name != transport);
    let lines = others
        .chain([(transport.into(), address)])
        .map(|(name, address)| format!("{KEYWORD} {name} {address}\n"));
    replace_file(
        &root.join(FILE),
        (FIRST_LINE.to_owned() + &String::from_iter(lines)).as_bytes(),
    )
}

fn stored(root: &Path) -> Result<Vec<(String, SocketAddr)>, Error> {
    let path = root.join(FILE);
    match read_key_file(&path)? {
        None => Ok(Vec::new()),
        Some(bytes) if bytes.starts_with(FIRST_LINE.as_bytes()) => {
            Ok(parse(&String::from_utf8_lossy(&bytes)))
        }
        Some(_) => Err(Error::new(format!(
            "{} is damaged, or is from a later release. Set ServerTransportListenAddr, and remove it.",
            path.display()
        ))),
    }
}

pub(super) fn parse(text: &str) -> Vec<(String, SocketAddr)> {
    let entry = |line: &str| match Vec::from_iter(line.split_ascii_whitespace())[..] {
        [KEYWORD, name, address] => Some((name.into(), address.parse().ok()?)),
        _ => None,
    };
    text.lines().filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn c_tors_port_is_kept_until_there_is_one_of_our_own() {
        let folder = tempfile::tempdir().unwrap();
        let (root, [theirs, ours]) = (
            folder.path(),
            ["0.0.0.0:41", "[::]:42"].map(|text| text.parse().unwrap()),
        );
        std::fs::write(
            root.join("state"),
            "Dormant 0\nTransportProxy obfs4 0.0.0.0:41\n",
        )
        .unwrap();
        remember(root, "other", ours).unwrap();
        assert_eq!(
            ["obfs4", "other", "third"].map(|name| recall(root, name).unwrap()),
            [Some(theirs), Some(ours), None]
        );
        remember(root, "obfs4", ours).unwrap();
        assert_eq!(recall(root, "obfs4").unwrap(), Some(ours));
    }
}
