"""A stem script, as an operator might have. Arguments: port, socket, password and fingerprint."""

import queue
import sys

import stem
from stem import connection
from stem.control import Controller, EventType

port, socket_path, password, fingerprint = sys.argv[1:]


def connect(number: int) -> Controller:
    if number % 2:
        return Controller.from_socket_file(socket_path)
    return Controller.from_port("127.0.0.1", int(port))


with connect(0) as controller:
    cookie = connection.get_protocolinfo(controller).cookie_path
ways = [
    lambda controller: connection.authenticate_cookie(controller, cookie),
    lambda controller: connection.authenticate_safecookie(controller, cookie),
    lambda controller: connection.authenticate_password(controller, password),
]
for number in range(2 * len(ways)):
    with connect(number) as controller:
        ways[number // 2](controller)
        assert controller.get_info("fingerprint") == fingerprint

for attempt in (
    lambda c: connection.authenticate_password(c, "no"),
    lambda c: c.get_info("uptime"),
):
    with connect(0) as controller:
        try:
            attempt(controller)
        except (connection.IncorrectPassword, stem.ControllerError):
            continue
        sys.exit("it answered without authentication")

with connect(0) as controller:
    controller.authenticate()
    assert controller.get_version() >= stem.version.Version("0.4.9.0")
    assert controller.get_server_descriptor(fingerprint).fingerprint == fingerprint
    assert not controller.get_exit_policy().can_exit_to("192.0.2.1", 4001)
    assert controller.get_accounting_stats().status == "awake"

    events: queue.Queue = queue.Queue()
    wanted = {
        EventType.BW: lambda event: event.written > 50_000,
        EventType.CONF_CHANGED: lambda event: event.changed == {"ContactInfo": ["by stem"]},
        EventType.DESCCHANGED: lambda event: True,
        EventType.NEWCONSENSUS: lambda event: fingerprint in [r.fingerprint for r in event.desc],
        EventType.NOTICE: lambda event: event.message.startswith("Heartbeat"),
    }
    controller.add_event_listener(events.put, *wanted)
    controller.set_conf("ContactInfo", "by stem")
    controller.signal(stem.Signal.HEARTBEAT)
    names = ", ".join(wanted)
    while wanted:
        event = events.get(timeout=60)
        if event.type in wanted and wanted[event.type](event):
            del wanted[event.type]
    assert "Running" in controller.get_network_status(fingerprint).flags
print(f"cookie, safe cookie and password, by TCP and by socket; events {names}")
