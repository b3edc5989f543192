use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use crate::{PATIENCE, Running, Setup};

struct Controller(BufReader<UnixStream>);

fn start(options: &str) -> (Setup, Running) {
    let setup = Setup::new(&format!(
        "EnclaveMode none\nControlSocket run/control GroupWritable\n{options}"
    ));
    let relay = setup.start("-f torrc");
    relay.line_with("fingerprint is");
    (setup, relay)
}

impl Controller {
    fn connect(setup: &Setup) -> Self {
        let socket = UnixStream::connect(setup.path("run/control")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    fn admitted(setup: &Setup) -> Self {
        let mut controller = Self::connect(setup);
        assert_eq!(controller.ask("AUTHENTICATE"), "250 OK\n");
        controller
    }

    /// The whole reply, which is empty if the connection has closed.
    fn ask(&mut self, command: &str) -> String {
        let _ = self
            .0
            .get_mut()
            .write_all(format!("{command}\r\n").as_bytes());
        let mut reply = String::new();
        for line in (&mut self.0).lines().map_while(Result::ok) {
            reply += &format!("{line}\n");
            if line
                .get(..3)
                .is_some_and(|code| code.parse::<u16>().is_ok())
                && line.get(3..4) == Some(" ")
            {
                break;
            }
        }
        reply
    }
}

#[test]
fn before_authentication_anything_wrong_ends_the_connection() {
    let hash = Setup::new("").succeeds("--hash-password open");
    let (setup, _relay) = start(&format!(
        "CookieAuthentication 1\nHashedControlPassword {hash}"
    ));
    let mode = |name| {
        std::fs::metadata(setup.path(name))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!(
        ["run/control", "data/control_auth_cookie"].map(mode),
        [0o660, 0o600]
    );
    let (wrong_cookie, long) = (
        format!("AUTHENTICATE {}", "00".repeat(32)),
        "A".repeat(70_000),
    );
    for (command, code) in [
        ("GETINFO version", "514"),
        ("SIGNAL HALT", "514"),
        ("POST / HTTP/1.1", "514"),
        ("+LOADCONF", "514"),
        ("AUTHENTICATE", "515"),
        ("AUTHENTICATE \"Open\"", "515"),
        ("AUTHENTICATE open", "551"),
        (&wrong_cookie, "515"),
        (&long, "500"),
    ] {
        let mut controller = Controller::connect(&setup);
        assert_eq!(&controller.ask(command)[..3], code, "{command:.40}");
        assert_eq!(controller.ask("AUTHENTICATE \"open\""), "");
    }
    let cookie = hex::encode(std::fs::read(setup.path("data/control_auth_cookie")).unwrap());
    let mut challenged = Controller::connect(&setup);
    assert!(
        challenged
            .ask("AUTHCHALLENGE SAFECOOKIE 00")
            .starts_with("250 AUTHCHALLENGE")
    );
    assert_eq!(
        &challenged.ask(&format!("AUTHENTICATE {cookie}"))[..3],
        "515"
    );
    for secret in ["\"open\"", &cookie] {
        assert_eq!(
            Controller::connect(&setup).ask(&format!("authenticate {secret}")),
            "250 OK\n"
        );
    }
}

#[test]
fn whatever_would_show_or_steer_circuits_is_refused_with_the_reason() {
    let (setup, _relay) = start("");
    let mut controller = Controller::admitted(&setup);
    for command in [
        "GETINFO circuit-status",
        "GETINFO version orconn-status",
        "SETEVENTS BW CIRC",
        "EXTENDCIRCUIT 0",
        "+POSTDESCRIPTOR\r\nSIGNAL HALT\r\n.",
    ] {
        let reply = controller.ask(command);
        assert!(
            reply.starts_with("55") && reply.contains("is refused: Sealion neither shows"),
            "{reply}"
        );
    }
    assert_eq!(
        controller.ask("GETINFO a\x1bb"),
        "552 Unrecognized key \"a\\u{1b}b\"\n"
    );
    let keys = controller.ask("GETINFO info/names");
    for (key, _) in keys
        .lines()
        .filter_map(|line| line.split_once(" -- "))
        .filter(|(key, _)| !key.ends_with('*'))
    {
        assert_ne!(
            &controller.ask(&format!("GETINFO {key}"))[..3],
            "552",
            "{key}"
        );
    }
}

#[test]
fn options_are_changed_all_or_not_at_all_and_are_saved() {
    let (setup, relay) = start("Nickname Before");
    let mut controller = Controller::admitted(&setup);
    for (change, code) in [
        ("ORPort=1", "513"),
        ("ContactInfo=\"a\\r\\n250 OK\"", "513"),
        ("Colour=blue", "552"),
        ("DirCache=0", "513"),
    ] {
        assert_eq!(
            &controller.ask(&format!("SETCONF Nickname=Lost {change}"))[..4],
            format!("{code} ")
        );
    }
    assert_eq!(
        controller.ask("GETCONF nickname contactinfo"),
        "250-Nickname=Before\n250 ContactInfo\n"
    );
    assert_eq!(
        controller.ask("SETCONF ContactInfo=\"room #é\" RelayBandwidthRate=1MB"),
        "250 OK\n"
    );
    relay.line_with("new configuration is in force");
    assert_eq!(controller.ask("RESETCONF Nickname"), "250 OK\n");
    let asked = "GETCONF Nickname ContactInfo RelayBandwidthBurst";
    let expected = "250-Nickname=Unnamed\n250-ContactInfo=\"room #\\303\\251\"\n250 RelayBandwidthBurst=1048576\n";
    assert_eq!(controller.ask(asked), expected);

    assert_eq!(controller.ask("SAVECONF"), "250 OK\n");
    assert!(setup.text("torrc.old-1").contains("Before"));
    assert_eq!(controller.ask("SETEVENTS SIGNAL"), "250 OK\n");
    assert_eq!(controller.ask("SIGNAL RELOAD"), "250 OK\n");
    let mut event = String::new();
    controller.0.read_line(&mut event).unwrap();
    assert_eq!(
        (&*event, &*controller.ask(asked)),
        ("650 SIGNAL RELOAD\r\n", expected)
    );

    assert_eq!(controller.ask("TAKEOWNERSHIP"), "250 OK\n");
    drop(controller);
    assert!(!relay.finish(0).contains("Keeping the old") && !setup.path("run/control").exists());
}

#[test]
fn the_owning_process_is_never_saved_and_can_be_cleared() {
    let (setup, _relay) = start(&format!("__OwningControllerProcess {}", std::process::id()));
    let mut controller = Controller::admitted(&setup);
    assert_eq!(controller.ask("SAVECONF"), "250 OK\n");
    let saved = setup.text("torrc");
    assert!(saved.contains("SAVECONF") && !saved.contains("__Owning"));
    let reply = controller.ask("RESETCONF __OwningControllerProcess");
    assert_eq!(reply, "250 OK\n");
}
