"""Headless Chromium, driven over a pair of pipes, with no way to reach a network."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Page:
    def __init__(self, process):
        self.process, self.events, self.session, self.unread = process, [], {}, b""
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while True:
            while b"\0" not in self.unread:
                chunk = self.process.stdout.read(1 << 16)
                assert chunk, "Chromium ended"
                self.unread += chunk
            raw, self.unread = self.unread.split(b"\0", 1)
            reply = json.loads(raw)
            if "id" in reply:
                return reply["result"]
            self.events.append(reply)
            if reply["method"] == "Page.javascriptDialogOpening":
                raise AssertionError("The page opened a dialog")

    def run(self, script):
        reply = self.send("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def open(self, file):
        self.send("Page.navigate", url=file.as_uri())
        while not self.run("location.protocol == 'file:' && document.readyState == 'complete'"):
            time.sleep(0.02)

    def resize(self, width, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]


@contextmanager
def chromium(profile):
    # Chromium reads descriptor 3 and writes descriptor 4.
    wiring = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    command = [*wiring, CHROMIUM, *FLAGS, f"--user-data-dir={profile}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as run:
        try:
            yield Page(run)
        finally:
            run.terminate()
