"""A real daemon over a history, used only as a depot uses it: through its sockets and the commands."""

import contextlib
import io
import json
import sqlite3
import time
from itertools import count

from inspection.plates import rescanned
from stream.rig import until

from boltsight.cli.main import main


class Site:
    def __init__(self, daemon, **how):
        self.daemon, self._numbers, self.summaries = daemon.start(**how), count(1), []
        self.file = daemon.config.history.folder / "history.sqlite"

    def roll(self, points, vehicle="A", **header):
        """Returns its first summary."""
        name = f"p{next(self._numbers)}"
        self.daemon.send(None, rescanned(points), **{"pass": name, "vehicle": vehicle, "pass_end": True} | header)
        while (summary := self.next_summary())["pass"] != name:
            pass
        return summary

    def next_summary(self):
        self.summaries.append(self.daemon.next("pass"))
        return self.summaries[-1]

    def restart(self):
        status = self.stop()
        self.daemon.start()
        return status

    def stop(self):
        status, daemon = self.daemon.stop(), self.daemon
        while daemon.subscriber.poll(50):
            daemon.receive()
        daemon.scanner.close()
        daemon.subscriber.close()
        return status

    def run(self, *words):
        """The exit status, the lines printed, and the complaint."""
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as errors:
            status = main([*map(str, words), "--config", str(self.daemon.path)])
        return status, out.getvalue().splitlines(), errors.getvalue()

    def ask(self, *words):
        status, lines, complaint = self.run(*words, "--json")
        assert status == 0, complaint
        return list(map(json.loads, lines))

    @property
    def causes(self):
        return [each["cause"] for each in self.ask("alarms")]

    def act(self, action, *flags, alarm=None):
        """By default on the worst alarm."""
        (done,) = self.ask(action, alarm or self.ask("alarms")[0]["uid"], "--by", "Kim", *flags)
        return done

    def connect(self):
        return contextlib.closing(sqlite3.connect(self.file, isolation_level=None, timeout=60, check_same_thread=False))

    @contextlib.contextmanager
    def locked(self):
        with self.connect() as rows:
            rows.execute("BEGIN IMMEDIATE")
            yield

    def wait_until_stored(self):
        until(lambda: not self.daemon.status()["disk"]["history"]["error"])


class Clock:
    """The wall clock of the daemon and the commands, which a test can set."""

    def __init__(self, monkeypatch):
        self.days, real = 0, time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: real() + int(self.days * 86_400e9))
