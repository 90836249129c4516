"""A PostgreSQL server of one's own, for benchmarks and tests: in a temporary folder, unprivileged, on loopback."""

from __future__ import annotations

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def find_programs() -> Path | None:
    """The folder of `initdb` and `pg_ctl`. Debian keeps them off the PATH."""
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


class Cluster:
    """Running within a `with` block, with the server's default settings, and gone after it."""

    def __init__(self, programs: Path) -> None:
        self._programs, self.password = programs, "pw" + secrets.token_hex(8)
        self._user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None  # the server refuses to be root
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def url(self, database: str = "postgres", port: int | None = None) -> str:
        return f"postgresql://tester:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def __enter__(self) -> Cluster:
        self._folder = Path(tempfile.mkdtemp(prefix="hedgerow-postgres-"))
        try:
            (self._folder / "password").write_text(self.password)
            for path in (self._folder, self._folder / "password") if self._user else ():
                shutil.chown(path, self._user)
            login = ("--username=tester", "--pwfile=password", "--auth=scram-sha-256")
            self._run("initdb", "--pgdata=data", "--encoding=UTF8", "--locale=C", "--no-sync", *login)
            with (self._folder / "data" / "postgresql.conf").open("a") as settings:
                settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if (self._folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def _run(self, program: str, *arguments: str) -> None:
        command = [self._programs / program, *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True, timeout=600)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr}")

    def start(self) -> None:
        self._run("pg_ctl", "start", "--pgdata=data", "--log=log", "--wait", "--timeout=300")

    def crash(self) -> None:
        """Stop without a checkpoint, so that the next start must recover from the write-ahead log."""
        self._run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate", "--wait")
