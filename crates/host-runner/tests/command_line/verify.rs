//! `verify-quote` and `verify-relay` on files. `tests/attestation.py` has live relays.

use std::fs;
use std::time::SystemTime;

use attest::{Claims, ConsensusMark, TestPlatform, test_report};
use relay_core::testing;
use serde_json::Value;

use crate::Setup;

#[test]
fn a_quote_is_shown_and_judged() {
    let (setup, mut platform) = (Setup::new(""), TestPlatform::new(SystemTime::now()));
    platform.advisories = vec!["INTEL-SA-00615".into()];
    fs::write(
        setup.path("quote"),
        platform
            .quote(&test_report([7; 32], [0; 64], false))
            .unwrap()
            .as_bytes(),
    )
    .unwrap();
    fs::write(setup.path("json"), platform.collateral().unwrap().to_json()).unwrap();
    let (command, image) = (
        "verify-quote quote --collateral json --test-network",
        "07".repeat(32),
    );
    assert_eq!(
        setup.succeeds(command),
        format!(
            "measurement {image}\nroot test\ntcb-status UpToDate\nadvisories INTEL-SA-00615\nverdict accepted: the platform is sound; the image was not judged\n"
        )
    );
    let json: Value = serde_json::from_str(
        &setup
            .start(&format!(
                "{command} --json --measurement {}",
                "08".repeat(32)
            ))
            .finish(1),
    )
    .unwrap();
    assert!(
        json["accepted"] == false
            && json["measurement"] == image
            && json["tcb_status"] == "UpToDate"
    );
    for (arguments, expected) in [
        (
            &*format!("{command} --at 2001-01-01T00:00:00Z"),
            "is not valid until",
        ),
        (&format!("{command} --at tomorrow"), "--at needs a time"),
        (&format!("{command} --measurement 07"), "64 hex digits"),
        (
            "verify-quote json --collateral json",
            "the quote is malformed",
        ),
        (
            "verify-quote quote --collateral quote",
            "the collateral is malformed",
        ),
        (
            "verify-quote quote --collateral /dev/zero",
            "longer than 1 MiB",
        ),
        ("verify-quote quote", "add --collateral"),
        ("verify-quote", "needs QUOTE"),
    ] {
        setup.fails(arguments, expected);
    }
}

#[test]
fn each_kind_of_untrue_relay_has_its_own_refusal() {
    let (setup, keys) = (Setup::new(""), testing::keys(0));
    let now = jiff::Timestamp::try_from(testing::at(0).wall()).unwrap();
    let publish = |image, is_debug, change: fn(&mut Claims)| {
        let (descriptor, collateral) =
            testing::quoted_descriptor(&keys, [image; 32], is_debug, change);
        fs::write(
            setup.path("descriptor"),
            format!("@source here\n{descriptor}\n").replace('\n', "\r\n"),
        )
        .unwrap();
        fs::write(setup.path("json"), collateral).unwrap();
    };
    let public = format!(
        "verify-relay descriptor --collateral json --at {now} --measurement {}",
        "07".repeat(32)
    );
    let command = format!("{public} --test-network");
    publish(7, false, |_| ());
    assert!(setup.succeeds(&command).contains("verdict accepted"));
    setup.fails(&public, "under the test root");
    publish(8, false, |_| ());
    setup.fails(&command, "is not a trusted one");
    publish(7, true, |_| ());
    setup.fails(&command, "it is a debug enclave");
    publish(7, false, |claims| {
        claims.consensus = Some(ConsensusMark {
            valid_after: 1_700_000_000,
            digest: [0; 32],
        })
    });
    setup.fails(&command, "the quote is stale");
    publish(7, false, |claims| claims.ntor_key[0] ^= 1);
    setup.fails(&command, "the quote is for another ntor key");
    setup.fails(
        &command.replace("descriptor", "torrc"),
        "the descriptor cannot be read",
    );
}
