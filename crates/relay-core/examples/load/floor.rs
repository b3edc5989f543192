//! The least that relaying can cost: a socket read, three ciphers and a socket write.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::{io, thread};

use relay_core::testing::wire::{Cache, CellCipher, record_sealer};

use crate::Outcome;

const BATCH: usize = 256 << 10;
const RECORD: usize = 16 << 10;
const GIB: usize = 1 << 30;

/// The CPU seconds of the thread in the middle, for one GiB.
pub(crate) fn measure() -> Outcome<f64> {
    let ((mut source, mut input), (mut output, mut sink)) = (pair()?, pair()?);
    thread::spawn(move || {
        let batch = vec![1; BATCH];
        (0..GIB / BATCH).try_for_each(|_| source.write_all(&batch))
    });
    thread::spawn(move || {
        io::copy(
            &mut io::BufReader::with_capacity(BATCH, &mut sink),
            &mut io::sink(),
        )
    });

    let (seal, cache) = (record_sealer(), &mut Cache::default());
    let mut layer = CellCipher::new(false, &[2; _]);
    let (mut batch, start) = (vec![0; BATCH], cpu_seconds()?);
    for _ in 0..GIB / BATCH {
        input.read_exact(&mut batch)?;
        for record in batch.chunks_mut(RECORD) {
            // Opening a record is the same work as sealing one.
            seal(record);
            layer.encrypt(cache, record.as_chunks_mut().0);
            seal(record);
        }
        output.write_all(&batch)?;
    }
    Ok(cpu_seconds()? - start)
}

fn pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let dialled = TcpStream::connect(listener.local_addr()?)?;
    Ok((dialled, listener.accept()?.0))
}

fn cpu_seconds() -> Outcome<f64> {
    let counts = std::fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(counts
        .split(' ')
        .next()
        .unwrap_or_default()
        .parse::<f64>()?
        / 1e9)
}
