//! What crosses the boundary, and what does not.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{fs, thread};

use enclave_loader::{EnclaveSize, Link};

use crate::probe::{self, Scripted};

#[test]
fn every_thread_echoes_its_own_link_while_the_others_block() {
    let count = EnclaveSize::Small.threads() - 1;
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..count).map(|_| UnixStream::pair().unwrap()).unzip();
    let links = theirs
        .into_iter()
        .map(|link| Box::new(link) as Box<dyn Link>)
        .collect();
    let enclave = thread::spawn(move || probe::run(&format!("echo {count}"), links));

    let mut rng = fastrand::Rng::with_seed(1);
    for len in (1..=17).chain([514, 1_300_003]) {
        for link in ours.iter().rev() {
            let (mut sent, mut echoed) = (vec![0; len], vec![0; len]);
            rng.fill(&mut sent);
            thread::scope(|scope| {
                scope.spawn(|| { link }.write_all(&sent).unwrap());
                { link }.read_exact(&mut echoed).unwrap();
            });
            assert!(sent == echoed, "{len} bytes");
        }
    }
    drop(ours);
    assert_eq!(
        enclave.join().unwrap().unwrap(),
        format!("{:?}", vec![Ok::<_, ()>(()); count])
    );
}

#[test]
fn a_link_may_block_on_a_runtime_of_its_own() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let link = Scripted(move |_| {
        runtime.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
        Ok(0)
    });
    assert_eq!(
        probe::run("echo 1", vec![Box::new(link)]).unwrap(),
        "[Ok(())]"
    );
}

#[test]
fn errors_false_lengths_and_absent_links_reach_the_enclave_as_errors() {
    let mut answers = [Ok(3), Ok(4)].into_iter();
    let links: Vec<Box<dyn Link>> = vec![
        Box::new(Scripted(|_| Err(ErrorKind::ConnectionReset.into()))),
        Box::new(Scripted(|asked| Ok(asked + 1))),
        // Gives three bytes, then claims to have taken four.
        Box::new(Scripted(move |_| answers.next().unwrap())),
    ];
    let expected = "[Err(ConnectionReset), Err(InvalidData), Err(InvalidData), Err(BrokenPipe)]";
    assert_eq!(probe::run("echo 4", links).unwrap(), expected);
}

/// With `--release --nocapture` this also gives the figures in `docs/enclave.md`.
#[test]
fn a_read_or_write_of_up_to_512_kib_is_one_crossing() {
    for (len, rounds) in [
        (8, 100_000),
        (514, 100_000),
        (65_535, 2_000),
        (512 << 10, 200),
    ] {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&calls);
        let link = Scripted(move |len| {
            counter.fetch_add(1, Ordering::Relaxed);
            Ok(len)
        });
        let cost = probe::run(&format!("cost {len} {rounds}"), vec![Box::new(link)]).unwrap();
        println!("{len} bytes, ns per read and per write: {cost}");
        assert_eq!(calls.load(Ordering::Relaxed), 2 * rounds);
    }
}

#[test]
fn the_enclave_can_neither_connect_nor_listen() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("connect {}", listener.local_addr().unwrap());
    assert_eq!(
        probe::run(&connect, vec![]).unwrap(),
        "Err(PermissionDenied)"
    );
    assert_eq!(
        probe::run("bind 127.0.0.1:0", vec![]).unwrap(),
        "Err(PermissionDenied)"
    );
}

#[test]
fn the_standard_streams_take_anything_and_give_nothing() {
    assert_eq!(probe::run("stdio", vec![]).unwrap(), "");
}

#[test]
fn the_enclave_is_told_the_hosts_time() {
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    let told = probe::run("time", vec![]).unwrap().parse().unwrap();
    assert!((before..=now()).contains(&told));
}

#[test]
fn an_idle_enclave_does_not_run_and_leaves_its_heap_untouched() {
    // Other tests' enclaves would be counted too, so this one takes a process of its own.
    const ALONE: &str = "SEALION_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        let output = alone
            .arg("an_idle_enclave")
            .env(ALONE, "1")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("ok. 1 passed"), "{report}");
        return;
    }
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let enclave = thread::spawn(|| probe::run("idle", vec![Box::new(theirs)]));
    ours.write_all(b"?").unwrap();
    ours.read_exact(&mut [0]).unwrap();

    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        let before = others_run_time();
        thread::sleep(Duration::from_millis(300));
        if others_run_time() == before {
            break;
        }
        assert!(
            Instant::now() < deadline,
            "the enclave's threads keep running"
        );
    }
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak_kib < 128 << 10, "{peak_kib} KiB were resident");

    drop(ours);
    assert_eq!(
        enclave.join().unwrap().unwrap(),
        "Some(Err(RecvError)) Some(Err(Disconnected))"
    );
}

/// The clock ticks that this process's other threads have run for, and how often they slept.
fn others_run_time() -> Vec<String> {
    let this = fs::canonicalize("/proc/thread-self").unwrap();
    let tasks = fs::read_dir(this.parent().unwrap())
        .unwrap()
        .map(|task| task.unwrap().path());
    let mut counters = Vec::new();
    for task in tasks.filter(|task| *task != this) {
        let stat = fs::read_to_string(task.join("stat")).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        counters.extend(fields.skip(11).take(2).map(str::to_owned));
        let status = fs::read_to_string(task.join("status")).unwrap();
        counters.extend(
            status
                .lines()
                .filter(|line| line.contains("ctxt"))
                .map(str::to_owned),
        );
    }
    counters
}

#[test]
fn the_enclave_is_told_of_the_instructions_that_it_cannot_ask_about() {
    let told = probe::run("arguments", Vec::new()).unwrap();
    let has = |feature| told.split(' ').any(|word| word == feature);
    assert_eq!(
        ["avx2", "sha", "vaes"].map(has),
        [
            true,
            is_x86_feature_detected!("sha"),
            is_x86_feature_detected!("vaes")
        ]
    );
}
