//! A small enclave for the loader's tests.
//!
//! It reads link 0 to its end: a command, a newline, and the command's input. It answers there.

#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod allocator;
mod memory;

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{io, thread};

use attest::{Sealer, Tier};
use enclave_link::{BUFFER_LEN, Link};
use enclave_memory as _;

fn main() -> io::Result<()> {
    std::panic::set_hook(Box::new(|_| std::process::abort()));
    let mut control = Link::new(0);
    let mut request = Vec::new();
    control.read_to_end(&mut request)?;
    let end = request
        .iter()
        .position(|&byte| byte == b'\n')
        .expect("a command");
    let command = str::from_utf8(&request[..end]).expect("a command in UTF-8");
    let answer = obey(&command.split(' ').collect::<Vec<_>>(), &request[end + 1..])?;
    control.write_all(&answer)?;
    control.flush()
}

fn obey(command: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
    let number = |text: &str| text.parse::<usize>().expect("a number");
    let tier = |name| {
        if name == "signer" {
            Tier::Signer
        } else {
            Tier::Measurement
        }
    };
    let explain = |error: attest::SealError| format!("{error:?}").into_bytes();
    let text = match *command {
        ["seal", name] => {
            return Ok(Sealer::enclave()
                .seal(tier(name), "probe", b"", input)
                .unwrap_or_else(explain));
        }
        ["open", name] => {
            let opened = Sealer::enclave().open(tier(name), "probe", b"", input);
            return Ok(opened.map_or_else(explain, |plaintext| plaintext.to_vec()));
        }
        ["echo", links] => {
            let spawn = |index| thread::spawn(move || echo(Link::new(index)));
            let threads: Vec<_> = (1..=number(links) as u8).map(spawn).collect();
            let results = threads
                .into_iter()
                .map(|thread| thread.join().expect("no panic"));
            format!(
                "{:?}",
                results
                    .map(|result| result.map_err(|error| error.kind()))
                    .collect::<Vec<_>>()
            )
        }
        ["connect", address] => format!("{:?}", TcpStream::connect(address).map_err(|e| e.kind())),
        ["bind", address] => format!("{:?}", TcpListener::bind(address).map_err(|e| e.kind())),
        ["stdio"] => {
            println!("out");
            eprintln!("err");
            io::read_to_string(io::stdin())?
        }
        ["time"] => UNIX_EPOCH
            .elapsed()
            .expect("a time after 1970")
            .as_secs()
            .to_string(),
        ["arguments"] => Vec::from_iter(std::env::args()).join(" "),
        ["heap"] => enclave_link::heap_size().to_string(),
        ["memory"] => format!("{:?}", memory::first_fault()),
        ["allocator"] => format!("{:?}", allocator::first_fault()),
        ["idle"] => idle()?,
        ["cost", len, rounds] => cost(number(len), number(rounds))?,
        ["fail", how] => {
            // The failure is on another thread, while this one is blocked in the host.
            let how = how.to_owned();
            thread::spawn(move || fail(&how));
            Link::new(1).read(&mut [0])?.to_string()
        }
        _ => panic!("an unknown command"),
    };
    Ok(text.into_bytes())
}

fn echo(mut link: Link) -> io::Result<()> {
    // Larger than the link's buffer, and used from an odd address.
    let buffer = &mut vec![0; 2 * BUFFER_LEN][1..];
    loop {
        match link.read(buffer)? {
            0 => return Ok(()),
            len => link.write_all(&buffer[..len])?,
        }
    }
}

/// Parks two threads, one with a time-out, while link 1 is echoed.
fn idle() -> io::Result<String> {
    let (first, untimed) = mpsc::channel::<()>();
    let (second, timed) = mpsc::channel::<()>();
    let untimed = thread::spawn(move || untimed.recv());
    let timed = thread::spawn(move || timed.recv_timeout(Duration::from_secs(3600)));
    echo(Link::new(1))?;
    drop((first, second));
    Ok(format!("{:?} {:?}", untimed.join().ok(), timed.join().ok()))
}

/// The nanoseconds that one read and one write of `len` bytes take on link 1.
fn cost(len: usize, rounds: usize) -> io::Result<String> {
    let (mut link, mut buffer) = (Link::new(1), vec![0; len]);
    let start = Instant::now();
    (0..rounds).try_for_each(|_| link.read_exact(&mut buffer))?;
    let middle = Instant::now();
    (0..rounds).try_for_each(|_| link.write_all(&buffer))?;
    let [read, write] =
        [middle - start, middle.elapsed()].map(|time| time.as_nanos() / rounds as u128);
    Ok(format!("{read} {write}"))
}

#[allow(unsafe_code)]
fn fail(how: &str) {
    match how {
        "overflow" => _ = black_box(recurse(0)),
        // SAFETY: this touches no memory, and ends the enclave.
        "ud2" => unsafe { std::arch::asm!("ud2") },
        // SAFETY: as above, since EGETKEY faults on a request outside the enclave.
        "enclu" => unsafe {
            std::arch::asm!("xor ebx, ebx", "enclu", in("eax") 1, options(noreturn));
        },
        _ => panic!("as asked"),
    }
}

fn recurse(depth: u64) -> u64 {
    let frame = black_box([depth; 64]);
    if black_box(true) {
        black_box(recurse(depth + 1)) + frame[1]
    } else {
        0
    }
}
