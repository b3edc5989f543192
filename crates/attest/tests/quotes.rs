//! Real quotes, and the test platform's for whatever Intel's samples do not show.

#![allow(clippy::disallowed_methods)]
#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, fs};

use attest::{
    Appraisal, Claims, Collateral, CollateralPart, ConsensusMark, Policy, Quote, Refusal,
    TcbStatus, TestPlatform, WorkingKey, ra_tls, test_report,
};
use sha2::{Digest, Sha256};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

const IMAGE: [u8; 32] = [7; 32];
const SECONDS: u32 = 1_800_000_000;
const DAY: Duration = Duration::from_secs(86_400);

fn now() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(SECONDS.into())
}

fn policy() -> Policy {
    let mut policy = Policy::new(vec![IMAGE]);
    policy.is_test_network = true;
    policy
}

fn appraise(change: impl FnOnce(&mut TestPlatform), data: [u8; 64]) -> Result<Appraisal, Refusal> {
    let mut platform = TestPlatform::new(now());
    change(&mut platform);
    platform
        .quote(&test_report(IMAGE, data, false))?
        .appraise(&platform.collateral()?, now())
}

fn verdict(change: impl FnOnce(&mut TestPlatform)) -> Result<(), Refusal> {
    policy().judge(&appraise(change, [0; 64])?)
}

/// Other projects' quotes, which may not be copied here.
fn samples() -> Option<PathBuf> {
    let beside = Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").expect("run it with Cargo"))
        .join("../../../shared/data/quotes");
    let folder = env::var_os("SEALION_QUOTES").map_or(beside, PathBuf::from);
    if !folder.is_dir() {
        eprintln!("skipped: there are no real quotes in {}", folder.display());
    }
    folder.is_dir().then_some(folder)
}

fn appraise_files(quote: &[u8], folder: &Path, time: &str) -> Result<Appraisal, Refusal> {
    let collateral = Collateral::from_json(&fs::read(folder.join("collateral.json")).unwrap())?;
    Quote::from_bytes(quote)?.appraise(
        &collateral,
        OffsetDateTime::parse(time, &Rfc3339).unwrap().into(),
    )
}

#[test]
fn each_real_quote_gets_the_verdict_in_its_manifest() {
    let Some(samples) = samples() else { return };
    let mut accepted = 0;
    for line in fs::read_to_string(samples.join("manifest.tsv"))
        .unwrap()
        .lines()
        .skip(1)
    {
        let [name, expected, time, measurement, ..] = line.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{line}");
        };
        let folder = samples.join(name);
        let found = appraise_files(&fs::read(folder.join("quote.bin")).unwrap(), &folder, time);
        let verdict = found
            .clone()
            .and_then(|found| Policy::platform_only().judge(&found));
        assert_eq!(
            verdict.is_ok(),
            expected == "SWHardeningNeeded",
            "{name}: {verdict:?}"
        );
        accepted += usize::from(verdict.is_ok());
        match expected.strip_prefix("refused: ") {
            Some(reason) => {
                let reason = reason
                    .replace("no CRL", "CRL is missing")
                    .replace("info version", "info has version");
                assert!(
                    verdict.clone().unwrap_err().to_string().contains(&reason),
                    "{name}: {verdict:?}"
                );
            }
            None => {
                let found = found.unwrap();
                assert_eq!(
                    (found.status.to_string(), hex::encode(found.measurement)),
                    (expected.into(), measurement.into())
                );
                assert!(!found.is_test_root);
            }
        }
    }
    assert_eq!(accepted, 2);
}

#[test]
fn no_signed_byte_of_a_real_quote_can_change_and_none_can_be_added() {
    let Some(folder) = samples().map(|samples| samples.join("signal-cdsi")) else {
        return;
    };
    let quote = fs::read(folder.join("quote.bin")).unwrap();
    let check = |quote: &[u8]| appraise_files(quote, &folder, "2026-07-30T17:31:28Z");
    assert!(check(&quote).is_ok());
    assert!(matches!(
        check(&[&quote[..], &[0]].concat()),
        Err(Refusal::MalformedQuote(_))
    ));
    // The copy of the root, which ends the quote, is not signed and is not used.
    let root = quote
        .windows(10)
        .rposition(|ten| ten == b"-----BEGIN")
        .unwrap();
    let chain = quote
        .windows(10)
        .position(|ten| ten == b"-----BEGIN")
        .unwrap();
    let is_base64 =
        |at: usize| quote[at].is_ascii_alphanumeric() && !quote[at - 17..at + 17].contains(&b'-');
    let step = if env::var_os("SEALION_EVERY_BYTE").is_some() {
        1
    } else {
        13
    };
    for at in (0..root)
        .filter(|&at| at < chain || is_base64(at))
        .step_by(step)
    {
        let mut changed = quote.clone();
        changed[at] = if changed[at] == b'A' { b'Q' } else { b'A' };
        assert!(check(&changed).is_err(), "byte {at}");
    }
}

#[test]
fn only_two_statuses_are_accepted() {
    for &status in TcbStatus::ALL {
        let verdict = verdict(|platform| platform.status = status);
        match status {
            TcbStatus::UpToDate | TcbStatus::SWHardeningNeeded => assert_eq!(verdict, Ok(())),
            TcbStatus::Revoked => assert!(verdict.unwrap_err().to_string().contains("Revoked")),
            _ => assert_eq!(verdict, Err(Refusal::Status(status))),
        }
    }
}

#[test]
fn each_part_of_the_collateral_holds_only_between_its_dates() {
    let second = Duration::from_secs(1);
    for (index, part) in CollateralPart::ALL.into_iter().enumerate() {
        for (dates, expected) in [
            (now()..now() + second, Ok(())),
            (
                now() + second..now() + DAY,
                Err(Refusal::NotYetValid(part, now() + second)),
            ),
            (now() - DAY..now(), Err(Refusal::Expired(part, now()))),
        ] {
            assert_eq!(verdict(|platform| platform.dates[index] = dates), expected);
        }
    }
}

#[test]
fn a_date_that_its_offset_puts_before_1970_is_refused() {
    let mut platform = TestPlatform::new(now());
    platform.dates[2].start = UNIX_EPOCH;
    let json = platform.collateral().unwrap().to_json();
    let early = json.replace("1970-01-01T00:00:00Z", "1970-01-01T00:00:00+01:00");
    assert!(matches!(
        Collateral::from_json(early.as_bytes()),
        Err(Refusal::MalformedCollateral(_))
    ));
}

#[test]
fn each_demand_of_the_policy_has_its_own_refusal() {
    let advisories = |ids: &[&str]| {
        verdict(|platform| {
            platform.advisories = ids.iter().map(|id| format!("INTEL-SA-{id}")).collect()
        })
    };
    assert_eq!(advisories(&["00657", "00615"]), Ok(()));
    assert_eq!(
        advisories(&["00615", "00828"]),
        Err(Refusal::Advisory("INTEL-SA-00828".into()))
    );
    assert_eq!(
        verdict(|platform| platform.evaluation = 16),
        Err(Refusal::Evaluation(16, 17))
    );
    assert!(
        verdict(|platform| platform.is_revoked = true)
            .unwrap_err()
            .to_string()
            .contains("Revoked")
    );

    let platform = TestPlatform::new(now());
    let judge = |policy: Policy, image, is_debug| {
        let quote = platform.quote(&test_report(image, [0; 64], is_debug))?;
        policy.judge(&quote.appraise(&platform.collateral()?, now())?)
    };
    assert_eq!(
        judge(policy(), [8; 32], false),
        Err(Refusal::Measurement([8; 32]))
    );
    assert_eq!(judge(policy(), IMAGE, true), Err(Refusal::Debug));
    assert_eq!(
        judge(Policy::new(vec![IMAGE]), IMAGE, false),
        Err(Refusal::TestRoot)
    );
}

#[test]
fn a_trusted_image_in_32_bit_mode_is_refused() {
    const ATTRIBUTES: usize = 48;
    let (platform, mut report) = (TestPlatform::new(now()), test_report(IMAGE, [0; 64], false));
    report[ATTRIBUTES] &= !4;
    let quote = platform.quote(&report).unwrap();
    let found = quote.appraise(&platform.collateral().unwrap(), now());
    assert!(found.unwrap_err().to_string().contains("64-bit"));
}

#[test]
fn claims_are_judged_even_under_intels_root() {
    let judge = |change: fn(&mut Claims)| {
        let mut claims = Claims::default();
        claims.signing_key.is_born_inside = true;
        claims.consensus = Some(ConsensusMark {
            valid_after: SECONDS - 3 * 86_400,
            digest: [0; 32],
        });
        change(&mut claims);
        let mut found = appraise(|_| (), claims.report_data()).unwrap();
        found.is_test_root = false;
        let mut policy = Policy::new(vec![IMAGE]);
        policy.authorities = Some([0; 32]);
        assert_eq!(
            policy.judge_claims(&found, &Claims::default()),
            Err(Refusal::OtherClaims)
        );
        policy.judge_claims(&found, &claims).err()
    };
    assert_eq!(judge(|_| ()), None);
    assert_eq!(
        judge(|claims| claims.is_test_mode = true),
        Some(Refusal::TestMode)
    );
    assert_eq!(
        judge(|claims| claims.authorities[0] = 1),
        Some(Refusal::OtherAuthorities)
    );
    assert_eq!(
        judge(|claims| claims.signing_key.is_born_inside = false),
        Some(Refusal::ImportedKey("signing key"))
    );
    assert_eq!(
        judge(|claims| claims.voting_key = Some(WorkingKey::default())),
        Some(Refusal::ImportedKey("voting key"))
    );
    assert_eq!(
        judge(|claims| claims.consensus = None),
        Some(Refusal::Stale(None))
    );
    let older = judge(|claims| {
        claims
            .consensus
            .iter_mut()
            .for_each(|mark| mark.valid_after -= 1)
    });
    assert!(matches!(older, Some(Refusal::Stale(Some(_)))));
    let future = judge(|claims| {
        claims
            .consensus
            .iter_mut()
            .for_each(|mark| mark.valid_after = u32::MAX)
    });
    assert!(matches!(future, Some(Refusal::Stale(Some(_)))));
}

#[test]
fn garbage_and_damage_get_an_error() {
    let platform = TestPlatform::new(now());
    let (quote, json) = (
        platform.quote(&test_report(IMAGE, [0; 64], false)).unwrap(),
        platform.collateral().unwrap().to_json(),
    );
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..300 {
        let garbage: Vec<_> = (0..rng.usize(..6000)).map(|_| rng.u8(..)).collect();
        assert!(
            Quote::from_bytes(&garbage).is_err()
                && Collateral::from_json(&garbage).is_err()
                && ra_tls::quote_in(&garbage).is_err()
        );
        assert!(
            Quote::from_bytes(&quote.as_bytes()[..rng.usize(..quote.as_bytes().len())]).is_err()
        );
        assert!(Collateral::from_json(&json.as_bytes()[..rng.usize(..json.len())]).is_err());
    }
    let forged = Collateral::from_json(json.replace("1000", "1001").as_bytes()).unwrap();
    assert!(matches!(
        quote.appraise(&forged, now()),
        Err(Refusal::Unverified(_))
    ));
}

#[test]
fn an_ra_tls_certificate_has_gramines_layout_and_binds_its_key() {
    let platform = TestPlatform::new(now());
    let quote_over = |data| platform.quote(&test_report(IMAGE, data, false));
    let make = |secret, quote: &dyn Fn([u8; 64]) -> _| {
        ra_tls::certificate(&[secret; 32], &["a.test".into()], now()..now() + DAY, quote).unwrap()
    };
    let (der, other) = (make(1, &quote_over), make(2, &quote_over));
    let quote = ra_tls::quote_in(&der).unwrap();
    policy()
        .judge(
            &quote
                .appraise(&platform.collateral().unwrap(), now())
                .unwrap(),
        )
        .unwrap();

    // The bytes, spelt out from RFC 8949 and RFC 5480.
    let find = |der: &[u8], part: &[u8]| {
        der.windows(part.len())
            .position(|window| window == part)
            .unwrap()
    };
    let key_start = |der: &[u8]| find(der, b"\x30\x59\x30\x13\x06\x07");
    let key = key_start(&der)..key_start(&der) + 91;
    let claims = [
        b"\xa1\x6bpubkey-hash\x58\x24\x82\x01\x58\x20",
        &Sha256::digest(&der[key.clone()])[..],
    ]
    .concat();
    let len = (quote.as_bytes().len() as u16).to_be_bytes();
    find(
        &der,
        &[
            &b"\xd9\xea\x60\x82\x59"[..],
            &len,
            quote.as_bytes(),
            b"\x58\x33",
            &claims,
        ]
        .concat(),
    );
    find(&der, b"\x06\x06\x67\x81\x05\x05\x04\x09");
    assert_eq!(
        quote.report_data()[..],
        [&Sha256::digest(claims)[..], &[0; 32]].concat()
    );

    let mut swapped = der.clone();
    swapped[key].copy_from_slice(&other[key_start(&other)..][..91]);
    assert_eq!(
        ra_tls::quote_in(&swapped),
        Err(Refusal::OtherKey("certificate's key"))
    );
    assert_eq!(
        ra_tls::quote_in(&make(2, &|_| Ok(quote.clone()))),
        Err(Refusal::OtherClaims)
    );
}
