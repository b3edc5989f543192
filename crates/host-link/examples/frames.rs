//! What a frame takes to be encoded, copied across and decoded, beside a bare copy of its bytes.

use std::hint::black_box;
use std::num::NonZeroU64;
use std::time::Instant;

use host_link::{Batch, ConnId, Decoder, ToHost};

const BATCHES: usize = 5000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let conn = ConnId(NonZeroU64::MIN);
    println!("{:<28}{:>8}{:>8}", "ns for a frame", "link", "copy");
    for (name, len) in [("credit", 0), ("one cell", 536), ("one record", 15_956)] {
        let (mut batch, mut decoder, body) = (Batch::default(), Decoder::default(), vec![1; len]);
        let frames = (128 << 10) / len.max(512);
        let each = |start: Instant| start.elapsed().as_nanos() / (BATCHES * frames) as u128;

        let start = Instant::now();
        for _ in 0..BATCHES {
            for _ in 0..frames {
                match len {
                    0 => batch.message(&ToHost::Credit { conn, bytes: 9000 }),
                    _ => batch.data(conn, &body),
                }
            }
            decoder.read_from(&mut batch.as_bytes())?;
            batch.clear();
            while black_box(decoder.next_frame::<ToHost>()?).is_some() {}
        }
        let link = each(start);

        let (start, mut copy) = (Instant::now(), Vec::new());
        for _ in 0..BATCHES {
            (0..frames).for_each(|_| copy.extend_from_slice(black_box(&body)));
            black_box(&mut copy).clear();
        }
        println!("{name:<28}{link:>8}{:>8}", each(start));
    }
    Ok(())
}
