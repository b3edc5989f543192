//! What a cell's cipher takes beside `tor-proto`'s, and what each handshake takes.

use std::hint::black_box;
use std::slice::from_mut;
use std::time::Instant;

use aes::Aes128Enc;
use relay_core::testing::wire::{Cache, CellCipher, Wire, ntor_answerer, rsa_identity};
use relay_core::testing::{at, keys};
use tor_llcrypto::cipher::aes::Aes128Ctr;
use tor_llcrypto::d::Sha1;
use tor_proto::bench_utils::{
    BENCH_CHAN_CMD as RELAY, CryptInit, InboundRelayLayer, OutboundRelayLayer, RelayCellBody,
    RelayLayer, cgo, tor1,
};

const CELLS: u32 = 200_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!(
        "{:<24}{:>10}{:>10}{:>8}",
        "ns for a cell", "Sealion", "tor-proto", "ratio"
    );
    compare::<tor1::CryptStatePair<Aes128Ctr, Sha1>, _, _>("tor1", false)?;
    compare::<cgo::CryptStatePair<Aes128Enc, Aes128Enc>, _, _>("CGO", true)?;

    println!("\nµs for a handshake");
    let row = |name, nanoseconds: f64| println!("{name:<24}{:>10.0}", nanoseconds / 1e3);
    let answering = |is_v3| time(2000, ntor_answerer(&keys(0), is_v3));
    row("ntor, answering", answering(false));
    row("ntor-v3, answering", answering(true));
    row("link, both ends", time(100, link_handshake));
    Ok(())
}

fn compare<Pair, Forward, Backward>(name: &str, is_cgo: bool) -> tor_proto::Result<()>
where
    Pair: CryptInit + RelayLayer<Forward, Backward>,
    Forward: OutboundRelayLayer,
    Backward: InboundRelayLayer,
{
    let seed = [7; CellCipher::SEED_LEN];
    let (mut forward, mut backward, _) =
        Pair::initialize(&seed[..Pair::seed_len()])?.split_relay_layer();
    let theirs = &mut RelayCellBody::from(Box::new([1; 509]));
    let (mut cipher, cache, ours) = (
        CellCipher::new(is_cgo, &seed),
        &mut Cache::default(),
        &mut [1; 509],
    );
    let row = |action, ours: f64, theirs: f64| {
        println!(
            "{:<24}{ours:>10.0}{theirs:>10.0}{:>8.2}",
            format!("{name}, {action}"),
            ours / theirs
        );
    };
    row(
        "passing on",
        time(CELLS, || cipher.decrypt(cache, black_box(ours))),
        time(CELLS, || forward.decrypt_outbound(RELAY, black_box(theirs))),
    );
    row(
        "passing back",
        time(CELLS, || cipher.encrypt(cache, from_mut(black_box(ours)))),
        time(CELLS, || backward.encrypt_inbound(RELAY, black_box(theirs))),
    );
    row(
        "originating",
        time(CELLS, || cipher.originate(cache, black_box(ours))),
        time(CELLS, || backward.originate(RELAY, black_box(theirs))),
    );
    Ok(())
}

fn link_handshake() {
    let mut ends = [
        Wire::dial(&keys(1), rsa_identity(&keys(0))),
        Wire::answer(&keys(0)),
    ];
    let mut flight = Vec::new();
    for turn in 0..6 {
        let mut bytes = std::mem::take(&mut flight);
        let outcome = ends[turn % 2].receive(at(0), &mut bytes, &mut flight, |_, _, _| ());
        assert_eq!(outcome, Ok(()));
    }
    assert!(ends.iter().all(Wire::is_open));
}

/// Nanoseconds, as the median of five runs.
fn time<T>(rounds: u32, mut act: impl FnMut() -> T) -> f64 {
    let mut runs = [(); 5].map(|()| {
        let start = Instant::now();
        (0..rounds).for_each(|_| _ = black_box(act()));
        start.elapsed()
    });
    runs.sort();
    runs[2].as_nanos() as f64 / f64::from(rounds)
}
