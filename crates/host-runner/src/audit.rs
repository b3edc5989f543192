//! Recomputes a consensus from the votes of its round, so that anyone can check the authorities.

use std::path::{Path, PathBuf};

use dirauth::{Consensus, Flavor, Vote};
use relay_core::Authority;

use crate::error::Error;
use crate::storage::read_present;
use crate::text::plain;

/// C tor keeps all of a round's votes in one file.
const LONGEST_FILE: u64 = 256 << 20;
const START: &str = "network-status-version ";
const SIGNATURE: &str = "\ndirectory-signature ";

/// What a round's votes add up to.
#[derive(Debug)]
pub struct Round(Consensus);

impl Round {
    /// Reads the votes in these files, and checks their signatures.
    ///
    /// Thresholds depend on how many `authorities` there are. By default that is the number of
    /// votes, or of the public network's authorities if the votes are theirs.
    pub fn from_files(files: &[PathBuf], authorities: Option<usize>) -> Result<Self, Error> {
        let mut votes = Vec::new();
        for file in files {
            let text = plain(&read_present(file, LONGEST_FILE)?);
            let starts = text
                .match_indices(&format!("\n{START}"))
                .map(|(at, _)| at + 1)
                .collect::<Vec<_>>();
            let ranges = [0]
                .iter()
                .chain(&starts)
                .zip(starts.iter().copied().chain([text.len()]));
            for (number, (&start, end)) in (1..).zip(ranges) {
                let vote = Vote::parse(&text[start..end]);
                votes.push(vote.map_err(|cause| {
                    Error::new(format!(
                        "Cannot use vote {number} in {}: {cause}.",
                        file.display()
                    ))
                })?);
            }
        }
        let public = Authority::public();
        let is_public = |vote: &Vote| {
            public
                .iter()
                .any(|one| one.voting_identity() == vote.identity())
        };
        let usual = if votes.iter().all(is_public) {
            public.len()
        } else {
            votes.len()
        };
        let consensus = Consensus::compute(&votes, authorities.unwrap_or(usual));
        consensus
            .map(Self)
            .map_err(|cause| Error::new(format!("There is no consensus: {cause}.")))
    }

    /// The consensus up to its signatures: the microdescriptor one, or else the full one.
    pub fn consensus(&self, is_microdesc: bool) -> &str {
        self.0.text(if is_microdesc {
            Flavor::Microdesc
        } else {
            Flavor::Full
        })
    }

    /// Fails, naming the first line that differs, unless the file has this round's consensus in
    /// either flavour. Its signatures are not checked.
    pub fn check(&self, file: &Path) -> Result<(), Error> {
        let text = plain(&read_present(file, LONGEST_FILE)?);
        let theirs = text.find(SIGNATURE).map_or(&*text, |at| &text[..=at]);
        let ours = self.consensus(theirs.starts_with(&format!("{START}3 microdesc\n")));
        let [ours, theirs] = [ours, theirs].map(|text| text.lines().map(Some).chain([None]));
        match (1..)
            .zip(ours.zip(theirs))
            .find(|(_, (ours, theirs))| ours != theirs)
        {
            None => Ok(()),
            Some((number, (ours, theirs))) => {
                let [ours, theirs] = [ours, theirs]
                    .map(|line| line.map_or("nothing".into(), |line| format!("\"{line:.300}\"")));
                Err(Error::new(format!(
                    "Line {number} of {} is {theirs}, and the votes give {ours}.",
                    file.display()
                )))
            }
        }
    }
}
