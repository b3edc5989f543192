//! The files that options name. The enclave cannot open them, so it is given their contents.

use std::fs::{self, File};
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use relay_core::FamilyKey;
use relay_core::unstable::is_private;

use super::listing::{Assignment, Listing};
use super::{HostOptions, options};
use crate::dns::NameServers;
use crate::error::Error;
use crate::keys::{offline_signing_key, parse_rsa};
use crate::storage::{read_key_file, read_within};

const LONGEST_PAGE: u64 = 1 << 20;
const LONGEST_LIST: u64 = 4 << 20;

/// A name, its value, and the file to blame if that is bad.
type Addition = (&'static str, String, Option<PathBuf>);

/// What the host adds to the enclave's options.
#[derive(Default)]
pub(super) struct Additions {
    pub(super) options: Vec<Addition>,
    /// The files that it goes on without.
    pub(super) missing: Vec<Error>,
    front_page: Option<String>,
    lacks_family_key: bool,
    needs_files: bool,
}

impl Additions {
    pub(super) fn read(
        listing: &Listing,
        host: &mut HostOptions,
        needs_files: bool,
    ) -> Result<Self, Error> {
        let mut added = Self {
            needs_files,
            ..Self::default()
        };
        let root = &host.data_directory;
        match listing.last("DirPortFrontPage", front_page) {
            Ok(page) => added.front_page = page,
            Err(error) => added.missing.push(error),
        }
        let servers = listing.last("ServerDNSResolvConfFile", |value| {
            NameServers::read(&options::path(value)?)
        });
        host.name_servers = added.excuse(servers)?.flatten();

        let folder = listing
            .path("FamilyKeyDirectory")?
            .unwrap_or_else(|| root.join("keys"));
        let keys = added.excuse(listing.all("FamilyId", |id| family_keys(&folder, id)))?;
        added.lacks_family_key = keys.is_none();
        added.add(node::FAMILY_KEY, keys.unwrap_or_default().concat());
        if host.has_offline_master {
            let key = added.excuse(offline_signing_key(root))?;
            added.add(node::SIGNING_KEY, key.map(hex::encode));
        }
        if listing.flag("V3AuthoritativeDirectory") {
            let files = added.excuse(of_authority(root))?;
            added.options.extend(files.into_iter().flatten());
        }
        if listing.flag("ExitPolicyRejectLocalInterfaces") {
            let found = local_addresses(host)
                .map_err(|cause| listing.blame("ExitPolicyRejectLocalInterfaces", &cause))?;
            added.add(node::LOCAL_ADDRESS, found.iter().map(IpAddr::to_string));
        }
        Ok(added)
    }

    /// Puts the page in place of its path, and leaves out the options whose files are missing.
    pub(super) fn fill_in(&mut self, assignments: &mut Vec<Assignment>) {
        assignments.retain_mut(|each| match each.spec.name {
            "DirPortFrontPage" => self
                .front_page
                .take()
                .map(|page| each.value = page)
                .is_some(),
            "FamilyId" => !self.lacks_family_key,
            _ => true,
        });
    }

    fn add(&mut self, name: &'static str, values: impl IntoIterator<Item = String>) {
        self.options
            .extend(values.into_iter().map(|value| (name, value, None)));
    }

    fn excuse<T>(&mut self, outcome: Result<T, Error>) -> Result<Option<T>, Error> {
        match outcome {
            Err(error) if !self.needs_files => {
                self.missing
                    .push(Error::new(format!("It would not start here. {error}")));
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

fn front_page(value: &str) -> Result<String, String> {
    let (path, mut bytes) = (options::path(value)?, Vec::new());
    let read =
        File::open(&path).and_then(|file| file.take(LONGEST_PAGE + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot read {}: {error}", path.display()))? as u64 {
        ..=LONGEST_PAGE => Ok(String::from_utf8_lossy(&bytes).into()),
        _ => Err(format!("{} is longer than 1 MiB", path.display())),
    }
}

/// The contents of the key files for this family, in hex.
fn family_keys(folder: &Path, id: &str) -> Result<Vec<String>, String> {
    let shown = folder.display();
    let entries = fs::read_dir(folder)
        .map_err(|error| format!("cannot look for its key in {shown}: {error}"))?;
    let mut found = Vec::new();
    for path in entries.flatten().map(|entry| entry.path()) {
        if path
            .extension()
            .is_some_and(|end| end == "secret_family_key")
        {
            let file = read_key_file(&path)
                .map_err(|error| error.to_string())?
                .unwrap_or_default();
            if FamilyKey::from_bytes(&file).is_ok_and(|key| id == "*" || key.id() == id) {
                found.push(hex::encode(file));
            }
        }
    }
    match found.is_empty() {
        true => Err(format!("its .secret_family_key file is not in {shown}")),
        false => Ok(found),
    }
}

fn local_addresses(host: &HostOptions) -> Result<Vec<IpAddr>, String> {
    let interfaces = nix::ifaddrs::getifaddrs()
        .map_err(|error| format!("cannot list the interfaces: {error}"))?;
    let found = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let ipv4 = address.as_sockaddr_in().map(|address| address.ip().into());
        ipv4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
    });
    let bound = [&host.sources.any, &host.sources.channel, &host.sources.exit];
    let mut all = Vec::from_iter(
        found
            .chain(bound.into_iter().flatten().copied())
            .filter(|&ip| !is_private(ip)),
    );
    all.sort_unstable();
    all.dedup();
    Ok(all)
}

/// Those of an authority's files that are there: the option for each, its value and its path.
fn of_authority(root: &Path) -> Result<Vec<Addition>, Error> {
    let mut found = Vec::new();
    for (option, name) in [
        (node::APPROVED_ROUTERS, "approved-routers"),
        (node::CERTIFICATE, "keys/authority_certificate"),
        (node::VOTING_KEY, "keys/authority_signing_key"),
    ] {
        let path = root.join(name);
        if let Some(bytes) = read_within(&path, LONGEST_LIST)? {
            let value = match option {
                node::VOTING_KEY => hex::encode(parse_rsa(&bytes).unwrap_or_default()),
                node::CERTIFICATE => crate::text::plain(&bytes),
                _ => String::from_utf8_lossy(&bytes).into(),
            };
            found.push((option, value, Some(path)));
        }
    }
    Ok(found)
}
