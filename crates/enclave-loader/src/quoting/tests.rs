//! Stand-ins for AESM and a PCCS, which spell out their bytes and share no code with the clients.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::thread;

use attest::test_report;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::*;

fn sample() -> (TestPlatform, Quote) {
    let platform = TestPlatform::new(SystemTime::now());
    let quote = platform
        .quote(&test_report([7; 32], [8; 64], false))
        .unwrap();
    (platform, quote)
}

fn varint(number: usize) -> Vec<u8> {
    match number {
        ..128 => vec![number as u8],
        _ => [vec![number as u8 | 128], varint(number >> 7)].concat(),
    }
}

fn number(field: usize, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn bytes(field: usize, value: &[u8]) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(value.len()), value].concat()
}

/// Answers each request that it has in `script`, and hangs up on any other.
fn aesm(script: Vec<(Vec<u8>, Vec<u8>)>) -> (QuotingEnclave, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("aesm.socket");
    let listener = UnixListener::bind(&socket).unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().take(8).flatten() {
            let mut len = [0; 4];
            stream.read_exact(&mut len).unwrap();
            let mut request = vec![0; u32::from_le_bytes(len) as usize];
            stream.read_exact(&mut request).unwrap();
            if let Some((_, answer)) = script.iter().find(|(known, _)| *known == request) {
                stream
                    .write_all(&[&(answer.len() as u32).to_le_bytes(), &answer[..]].concat())
                    .unwrap();
            }
        }
    });
    (QuotingEnclave::Aesm(socket), folder)
}

#[test]
fn aesm_is_asked_for_its_ecdsa_key_and_gives_a_quote() {
    let (quote, report, target) = (sample().1, [3; 432], [4; 512]);
    let (epid, mut ecdsa) = ([0; 256], [9; 256]);
    ecdsa[154..158].copy_from_slice(&2u32.to_le_bytes());
    let buffer = [quote.as_bytes(), &[0; 100]].concat();
    let step = |field, request: &[Vec<u8>], answer: Vec<u8>| {
        (
            bytes(field, &request.concat()),
            bytes(field, &[number(1, 0), answer].concat()),
        )
    };
    let (aesm, _folder) = aesm(vec![
        step(21, &[], number(2, 2)),
        step(22, &[number(1, 512)], bytes(2, &[epid, ecdsa].concat())),
        step(15, &[bytes(1, &ecdsa), number(3, 0)], number(3, 32)),
        step(
            15,
            &[bytes(1, &ecdsa), number(3, 1), number(4, 32)],
            [bytes(2, &target), number(3, 32), bytes(4, &[5; 32])].concat(),
        ),
        step(16, &[bytes(1, &ecdsa)], number(2, buffer.len())),
        step(
            17,
            &[bytes(1, &report), bytes(2, &ecdsa), number(4, buffer.len())],
            bytes(2, &buffer),
        ),
    ]);
    assert_eq!(aesm.target().unwrap(), target);
    assert_eq!(aesm.quote(&report).unwrap(), quote);
}

#[test]
fn each_failure_of_aesm_is_named() {
    assert!(
        aesm(vec![])
            .0
            .target()
            .unwrap_err()
            .to_string()
            .contains("is sgx-aesm-service running?")
    );
    for (answer, expected) in [
        (bytes(21, &number(1, 30)), "error 30"),
        (bytes(20, &number(1, 1)), "does not know"),
        (vec![255; 9], "malformed"),
    ] {
        let (aesm, _folder) = aesm(vec![(bytes(21, &[]), answer)]);
        assert!(
            aesm.target().unwrap_err().to_string().contains(expected),
            "{expected}"
        );
    }
}

/// Serves `collateral`, but for the path that starts with `missing`.
fn pccs(collateral: &str, missing: &'static str) -> Pccs {
    let parts: Value = serde_json::from_str(collateral).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "http://{}/sgx/certification/v4/",
        listener.local_addr().unwrap()
    );
    thread::spawn(move || {
        let part = |name: &str| parts[name].as_str().unwrap();
        let chain = |header, name| {
            format!(
                "{header}: {}\r\n",
                utf8_percent_encode(part(&format!("{name}_issuer_chain")), NON_ALPHANUMERIC)
            )
        };
        let signed = |field, name| {
            format!(
                r#"{{"{field}":{},"signature":"{}"}}"#,
                part(name),
                part(&format!("{name}_signature"))
            )
            .into_bytes()
        };
        for mut stream in listener.incoming().take(4).flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let path = head[0]
                .split(' ')
                .nth(1)
                .unwrap()
                .strip_prefix("/sgx/certification/v4/")
                .unwrap();
            let (header, body) = match path {
                "qe/identity" => (
                    chain("SGX-Enclave-Identity-Issuer-Chain", "qe_identity"),
                    signed("enclaveIdentity", "qe_identity"),
                ),
                "pckcrl?ca=processor&encoding=der" => (
                    chain("SGX-PCK-CRL-Issuer-Chain", "pck_crl"),
                    hex::decode(part("pck_crl")).unwrap(),
                ),
                "rootcacrl" => (String::new(), part("root_ca_crl").into()),
                _ => {
                    assert!(
                        part("tcb_info")
                            .contains(&path.strip_prefix("tcb?fmspc=").unwrap().to_lowercase())
                    );
                    (
                        chain("TCB-Info-Issuer-Chain", "tcb_info"),
                        signed("tcbInfo", "tcb_info"),
                    )
                }
            };
            let status = if path.starts_with(missing) { 404 } else { 200 };
            let head = format!(
                "HTTP/1.1 {status} -\r\n{header}Connection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            stream
                .write_all(&[head.into_bytes(), body].concat())
                .unwrap();
        }
    });
    Pccs::new(&url)
}

#[test]
fn a_pccs_gives_whole_collateral_or_an_error_that_names_the_part() {
    let (platform, quote) = sample();
    let collateral = platform.collateral().unwrap();
    assert_eq!(
        pccs(&collateral.to_json(), "nothing")
            .collateral(&quote)
            .unwrap(),
        collateral
    );
    let error = pccs(&collateral.to_json(), "rootcacrl")
        .collateral(&quote)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("rootcacrl") && error.contains("404"),
        "{error}"
    );
}

#[test]
fn the_emulator_quotes_no_report_that_the_host_has_made_up() {
    let emulated = QuotingEnclave::Emulated(EmulatedCpu::default(), TcbStatus::UpToDate);
    assert!(
        emulated
            .quote(&[0; 432])
            .unwrap_err()
            .to_string()
            .contains("not from this CPU")
    );
}
