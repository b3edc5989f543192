//! What the tests and the fuzz target share. None of it is a stable interface.

#![allow(missing_docs, clippy::unwrap_used)]

use crate::document::{Bandwidths, Descriptor, Detached, Header};
use crate::randomness::Randomness;
use crate::relays::History;
use crate::{Approvals, Authority, Config, Consensus, Flavor, Peer, RelaySet, Vote, system_time};

/// From one round of a C tor test network.
pub const VOTE: &str = include_str!("vote.txt");
pub const DESCRIPTOR: &str = include_str!("router-descriptor.txt");
pub const EXTRA_INFO: &str = include_str!("extra-info.txt");
/// Just after the descriptor was published.
pub(crate) const NOW: u64 = 1_798_194_005;

/// Any bytes, to every parser. Random bytes never get as far as a signature, so they also serve
/// as edits to the samples, whose signatures are then not checked.
pub fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = (
        Bandwidths::parse(bytes),
        History::from_bytes(NOW, bytes),
        Detached::parse(&text),
    );
    let _ = (
        text.parse::<Approvals>(),
        text.parse::<RelaySet>(),
        Randomness::from_record(&text),
    );
    let mut samples = [VOTE, DESCRIPTOR, EXTRA_INFO].map(|text| text.as_bytes().to_vec());
    for &[which, high, low, byte] in bytes.as_chunks().0 {
        let sample = &mut samples[usize::from(which) % 3];
        let at = usize::from(u16::from_be_bytes([high, low])) % sample.len();
        match which / 3 % 3 {
            0 => sample.insert(at, byte),
            1 if sample.len() > 1 => _ = sample.remove(at),
            _ => sample[at] = byte,
        }
    }
    let [vote, descriptor, extra_info] = samples
        .each_ref()
        .map(|bytes| String::from_utf8_lossy(bytes));
    for text in [&vote, &text] {
        if let Ok(vote) =
            Header::read(text).and_then(|header| Vote::assemble(text, header, [0; 20]))
            && let Ok(consensus) = Consensus::compute(&[vote], 1)
        {
            assert!(
                consensus
                    .text(Flavor::Full)
                    .contains("\ndirectory-footer\n")
            );
        }
    }
    if let Ok(descriptor) = Descriptor::dangerously_assume_verified(&descriptor) {
        let _ = (
            descriptor.evidence(),
            descriptor.check_extra_info(&extra_info),
        );
    }

    let own = Peer::new(
        "own",
        "127.0.0.1:5000".parse().unwrap(),
        7000,
        [1; 20],
        [2; 20],
    );
    let now = system_time(NOW);
    let mut authority =
        Authority::new(Config::new([2; 20], vec![own]).for_test_network(), now).unwrap();
    authority.restore(now, bytes);
    authority.restore(
        now,
        &[
            &[1, 128],
            descriptor.as_bytes(),
            b"\0",
            extra_info.as_bytes(),
        ]
        .concat(),
    );
    authority.handle_request(now, &format!("/tor/{text}"), None);
    for path in [
        "",
        "post/vote",
        "post/consensus-signature",
        "post/x-sgx-vote-request",
    ] {
        let response = authority.handle_request(now, &format!("/tor/{path}"), Some(bytes));
        assert!(response.status >= 400 || path.is_empty() || path.ends_with("signature"));
    }
}
