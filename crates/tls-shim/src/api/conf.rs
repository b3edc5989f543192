//! `SSL_CONF`, behind nginx's `ssl_conf_command` and Apache's `SSLOpenSSLConfCmd`.

use std::ffi::{c_int, c_uint};
use std::mem::ManuallyDrop;

use tls_link::{TLS_1_2, TLS_1_3};

use crate::context::Handle;
use crate::crypto::Text;
use crate::error::{Reason, raise, unsupported};
use crate::settings::{Settings, option};

#[derive(Default)]
struct Conf {
    flags: c_uint,
    context: Option<Handle>,
}

type Command = fn(&mut Settings, &str) -> c_int;

const COMMANDS: [(&str, Command); 8] = [
    ("CipherString", Settings::set_cipher_list),
    ("Ciphersuites", Settings::set_ciphersuites),
    ("Curves", Settings::set_group_list),
    // They are for DHE suites, which no cipher list selects here.
    ("DHParameters", |_, _| 1),
    ("Groups", Settings::set_group_list),
    ("MinProtocol", |own, name| {
        set_version(&mut own.min_version, name)
    }),
    ("MaxProtocol", |own, name| {
        set_version(&mut own.max_version, name)
    }),
    ("Options", set_options),
];

fn find(name: &str) -> Option<Command> {
    let found = COMMANDS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, command)| *command)
}

fn set_version(bound: &mut u16, name: &str) -> c_int {
    *bound = match name {
        "None" => 0,
        "SSLv3" => 0x0300,
        "TLSv1" => 0x0301,
        "TLSv1.1" => 0x0302,
        "TLSv1.2" => TLS_1_2,
        "TLSv1.3" => TLS_1_3,
        _ => {
            return raise(
                Reason::BAD_VALUE,
                format_args!("there is no version {name:?}"),
            );
        }
    };
    1
}

fn set_options(own: &mut Settings, list: &str) -> c_int {
    for word in list.split(',').map(str::trim) {
        let is_on = !word.starts_with('-');
        let (bit, is_set) = match &*word.trim_start_matches(['-', '+']).to_ascii_lowercase() {
            "serverpreference" => (option::SERVER_PREFERENCE, is_on),
            "sessionticket" => (option::NO_TICKET, !is_on),
            "compression" if !is_on => (option::NO_COMPRESSION, true),
            _ => return unsupported(format_args!("SSL_CONF_cmd for Options {word}")),
        };
        own.options = own.options & !bit | if is_set { bit } else { 0 };
    }
    1
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CONF_CTX_new() -> Box<Conf> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CONF_CTX_free(_: Option<Box<Conf>>) {}

#[unsafe(no_mangle)]
extern "C" fn SSL_CONF_CTX_set_flags(conf: &mut Conf, flags: c_uint) -> c_uint {
    conf.flags |= flags;
    conf.flags
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CONF_CTX_set_ssl_ctx(conf: &mut Conf, context: ManuallyDrop<Option<Handle>>) {
    conf.context.clone_from(&context);
}

/// Each command has taken effect at once.
#[unsafe(no_mangle)]
extern "C" fn SSL_CONF_CTX_finish(_: &mut Conf) -> c_int {
    1
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CONF_cmd_value_type(_: &mut Conf, name: Text) -> c_int {
    const UNKNOWN: c_int = 0;
    const STRING: c_int = 1;
    find(&name.lossy()).map_or(UNKNOWN, |_| STRING)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CONF_cmd(conf: &mut Conf, name: Text, value: Text) -> c_int {
    const UNKNOWN: c_int = -2;
    const TOOK_BOTH: c_int = 2;
    let Some(command) = find(&name.lossy()) else {
        unsupported(format_args!("SSL_CONF_cmd for {}", name.lossy()));
        return UNKNOWN;
    };
    let outcome = match &conf.context {
        Some(context) => command(&mut context.state().settings, &value.lossy()),
        None => command(&mut Settings::default(), &value.lossy()),
    };
    outcome * TOOK_BOTH
}
