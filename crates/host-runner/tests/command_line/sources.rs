//! Reading a torrc as C tor does. `tests/torrcs/expected.tsv` has what C tor made of each sample.

use std::fs::{self, File};
use std::path::Path;

use crate::Setup;

/// The exit status, and all output.
fn dump(setup: &Setup, folder: &Path, file: &Path) -> (bool, String) {
    let mut command = setup.command("--dump-config short -f");
    let output = command.arg(file).current_dir(folder).output().unwrap();
    (
        output.status.success(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn each_sample_gets_c_tors_verdict_and_values_however_it_is_saved() {
    let (setup, folder) = (
        Setup::new(""),
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/torrcs"),
    );
    let table = fs::read_to_string(folder.join("expected.tsv")).unwrap();
    assert_eq!(table.lines().count(), 22);
    for row in table.lines().skip(1) {
        let [name, verdict, detail] = Vec::from_iter(row.splitn(3, '\t'))[..] else {
            panic!("{row}");
        };
        let (is_accepted, output) = dump(&setup, &folder, name.as_ref());
        if name.contains("bom") {
            assert!(
                is_accepted && output.contains("Nickname ByteOrderMark\n"),
                "{output}"
            );
        } else if verdict == "refused" {
            assert!(
                !is_accepted && output.contains(detail) && output.contains(", line "),
                "{name}: {output}"
            );
            continue;
        } else {
            let mut expected =
                Vec::from_iter(detail.split(" | ").map(|item| item.replacen('=', " ", 1)));
            expected.sort_by_key(|line| line.split(' ').next().map(str::to_ascii_lowercase));
            let is_named =
                |line: &&str| detail.contains(&format!("{}=", line.split(' ').next().unwrap()));
            // It is a default, and so is not in the short form.
            expected.retain(|line| line != "CookieAuthentication 0");
            assert_eq!(
                Vec::from_iter(output.lines().filter(is_named)),
                expected,
                "{name}: {output}"
            );
        }

        let text = fs::read_to_string(folder.join(name))
            .unwrap()
            .replace("\r\n", "\n");
        let text = text.trim_start_matches('\u{feff}');
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            marked.into_bytes(),
            utf16,
            text.replace('\n', "\r").into(),
            output.clone().into(),
        ] {
            setup.write("copy", saved);
            assert_eq!(
                dump(&setup, &folder, &setup.path("copy")),
                (true, output.clone()),
                "{name}"
            );
        }
    }
}

#[test]
fn each_source_replaces_adds_to_or_clears_those_before_it() {
    let setup =
        Setup::new("+ExitPolicy reject *:2\nExitPolicy reject *:3\nMyFamily b\n/Log\nNickname");
    setup.write(
        "defaults",
        "ExitPolicy reject *:1\nMyFamily a\nLog info\nNickname Old\nContactInfo same",
    );
    let mut command = setup.command(
        "--dump-config short --defaults-torrc defaults -f - +MyFamily c /Address ExitRelay 1",
    );
    command.stdin(File::open(setup.path("torrc")).unwrap());
    let output = Setup::launch(command).finish(0);
    let lines = output.lines().filter(|line| {
        !["Data", "Dir", "ORPort", "Testing"]
            .iter()
            .any(|start| line.starts_with(start))
    });
    let expected = "ExitPolicy reject *:1|ExitPolicy reject *:2|ExitPolicy reject *:3|ExitRelay 1|/Log |MyFamily b|MyFamily c|Nickname Unnamed";
    assert_eq!(Vec::from_iter(lines).join("|"), expected);
}

#[test]
fn an_include_can_be_a_pattern_and_cannot_loop_or_grow_without_bound() {
    let setup = Setup::new("%include part*.conf\n%include none*");
    for (name, text) in [
        ("part2.conf", "MyFamily b"),
        ("part1.conf", "MyFamily a"),
        ("part3.txt", "MyFamily c"),
    ] {
        setup.write(name, text);
    }
    assert!(
        setup
            .succeeds("--dump-config short -f torrc")
            .contains("\nMyFamily a\nMyFamily b\nORPort")
    );

    setup.write("binary", b"\x7fELF\x02\x01\x01\0\0");
    File::create(setup.path("huge"))
        .unwrap()
        .set_len(100 << 20)
        .unwrap();
    (0..20).for_each(|n| {
        setup.write(
            &format!("twice{n}"),
            format!("%include twice{}\n", n + 1).repeat(2),
        )
    });
    setup.write("twice20", "");
    for (included, expected) in [
        (
            "torrc",
            "part1.conf, line 1: %include: torrc includes itself",
        ),
        (".", "line 1: this is not a text file"),
        ("gone", "part1.conf, line 1: %include: cannot read gone"),
        ("/dev/zero", "/dev/zero is neither a file nor a folder"),
        ("huge", "huge makes the torrc longer than 1 MiB"),
        ("twice0", "more than 1000 files are included"),
    ] {
        setup.write("part1.conf", format!("%include {included}"));
        setup.fails("--verify-config -f torrc", expected);
    }
}

#[test]
fn whatever_is_taken_is_dumped_so_that_it_reads_the_same() {
    let names = Vec::from_iter(host_runner::reference::supported().chain([
        "%include",
        "Sandbox",
        "HiddenServiceMaxStreams",
    ]));
    let words = [
        "0", "1", "auto", " ", "\"", "\\", "\\n", "#", "é", "=", ":", "9", " MB", "unix:", "[",
        "]", "notice ", "-", "a exec b", "\0",
    ];
    for seed in 0..400 {
        let (mut rng, mut text) = (fastrand::Rng::with_seed(seed), String::new());
        for _ in 0..rng.usize(1..4) {
            text += rng.choice(["", "", "+", "/"]).unwrap();
            text += &format!("{} ", rng.choice(&names).unwrap());
            (0..rng.usize(..4)).for_each(|_| text += rng.choice(words).unwrap());
            text += "\n";
        }
        host_runner::fuzz(text.as_bytes());
    }
}
