"""Runs a privileged script in Firefox, through its Marionette protocol. Playwright has no such access."""

import json
import socket
import subprocess

from support.commands import wait_until

_PREFERENCES = {
    "marionette.port": 0,
    # Keep Firefox's background services off the network.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "app.normandy.enabled": False,
    "messaging-system.rsexperimentloader.enabled": False,
    # A native drop grants a page's process access to the directory. This grants it to a synthetic drop.
    "dom.filesystem.pathcheck.disabled": True,
}


def run_privileged_script(profile, url, script, *arguments):
    """Open `url` in a new Firefox with the directory `profile`, and return the value of the async function `script`."""
    profile.mkdir()
    (profile / "user.js").write_text(
        "".join(f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    )
    port_file = profile / "MarionetteActivePort"
    flags = "--headless", "--no-remote", "--marionette", "--remote-allow-system-access"
    with subprocess.Popen(["firefox-esr", *flags, "--profile", profile]) as firefox:
        try:
            port = int(wait_until(lambda: port_file.exists() and port_file.read_text(), timeout=180))
            with socket.create_connection(("127.0.0.1", port), 180) as connection, connection.makefile("rwb") as stream:
                _read_message(stream)  # the greeting
                _send_command(stream, "WebDriver:NewSession", timeouts={"script": 120_000})
                _send_command(stream, "WebDriver:Navigate", url=url)
                call = f"return ({script})(...arguments)"
                return _send_command(stream, "WebDriver:ExecuteScript", script=call, args=arguments, sandbox="system")
        finally:
            firefox.kill()


def _send_command(stream, command, **parameters):
    message = json.dumps([0, 0, command, parameters]).encode()
    stream.write(b"%d:%s" % (len(message), message))
    stream.flush()
    _, _, error, response = _read_message(stream)
    assert not error, error
    return response.get("value")


def _read_message(stream):
    length = b""
    while byte := stream.read(1).strip(b":"):
        length += byte
    return json.loads(stream.read(int(length)))
