"""Child processes, and waiting for them."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time

# How long anything may take, in seconds. Only a failure waits this long.
PATIENCE = 120


def wait_until(condition, what):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


class Process:
    """A child whose output goes to files. Leaving it as a context kills it and prints the end of that output."""

    def __init__(self, *command):
        self.command = [str(word) for word in command]
        self.folder = tempfile.TemporaryDirectory(prefix="stylus-interop-")
        # The user's own settings could point a child at another broker.
        env = {name: value for name, value in os.environ.items() if not name.startswith(("STYLUS_", "KCAT_"))}
        with open(f"{self.folder.name}/out", "wb") as out, open(f"{self.folder.name}/err", "wb") as err:
            self.child = subprocess.Popen(
                self.command, stdin=subprocess.PIPE, stdout=out, stderr=err, env=env, start_new_session=True
            )
        os.set_blocking(self.child.stdin.fileno(), False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.close_input()
        print(self)
        self.folder.cleanup()

    def __str__(self):
        return f"$ {' '.join(self.command)[:500]}\n{self.output()[-1000:]}{self.errors()[-4000:]}"

    def output(self):
        return self._read("out")

    def errors(self):
        return self._read("err")

    def _read(self, name):
        with open(f"{self.folder.name}/{name}", encoding="utf-8", errors="replace") as file:
            return file.read()

    def write(self, text):
        rest = memoryview(text.encode())

        def written():
            nonlocal rest
            with contextlib.suppress(BlockingIOError):
                while rest:
                    rest = rest[os.write(self.child.stdin.fileno(), rest) :]
            return not rest

        # If it has ended, its status and output will say more than this error does.
        with contextlib.suppress(BrokenPipeError):
            wait_until(written, f"{self.command} to read its input")

    def close_input(self):
        self.child.stdin.close()

    def running(self):
        return self.child.poll() is None

    def wait_until(self, condition, what):
        """Like the function of that name, but fails as soon as the process ends."""

        def check():
            running, value = self.running(), condition()
            assert value or running, f"ended before {what}:\n{self}"
            return value

        return wait_until(check, what)

    def finish(self, status=0):
        """Ends the input, waits for the exit, and returns the output."""
        self.close_input()
        assert self.child.wait(PATIENCE) == status, str(self)
        return self.output()

    def kill(self):
        if self.running():
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


def run(*command, text="", status=0):
    with Process(*command) as process:
        process.write(text)
        return process.finish(status)
