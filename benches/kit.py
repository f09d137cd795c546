"""Code that the benchmark scripts share: nodes on loopback, load generators, and the runner of trials.

A trial is an async function that takes a Cluster whose nodes have not started. The runner gives each trial a temporary
folder and a time limit, and kills the trial's nodes afterwards.

NIGHTDESK_BINARY names the binary to test (default: the release build). LOG sets the nodes' log level (default: error).
"""

import asyncio
import base64
import contextlib
import io
import json
import os
import re
import shutil
import signal
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

BINARY = Path(os.environ.get("NIGHTDESK_BINARY") or Path(__file__).resolve().parent.parent / "target/release/nightdesk")
ADMIN_TOKEN = "bench"
ADMIN_HEADER = f"Authorization: Bearer {ADMIN_TOKEN}"
now = time.monotonic
reserved_ports: list[socket.socket] = []

# A parsed JSON response. The scripts read a few fields of many kinds of response, so the values are not typed.
JsonObject = dict[str, Any]
# An HTTP status and a body.
Response = tuple[int, bytes]


class SendRequest(Protocol):
    """Sends one request on an open connection. `line` is a method and a path, such as "GET /readyz"."""

    async def __call__(self, line: str, body: str = ..., header: str = ...) -> Response: ...


def free_port() -> int:
    """Reserves a port. The reserving socket does not listen, so a server that sets SO_REUSEADDR can bind the port."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    reserved_ports.append(reservation)
    return int(reservation.getsockname()[1])


def port_of(server: asyncio.Server) -> int:
    return int(server.sockets[0].getsockname()[1])


def find_number(pattern: str, text: str) -> int:
    """Returns the integer that the first group of `pattern` matches in `text`."""
    match = re.search(pattern, text)
    assert match, (pattern, text)
    return int(match[1])


async def read_http_message(reader: asyncio.StreamReader) -> tuple[str, bytes]:
    """Reads a request or a response, and returns its head and its body. Chunked bodies are not supported."""
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    length = re.search(r"content-length: (\d+)", head, re.I)
    return head, await reader.readexactly(int(length[1]) if length else 0)


async def wait_until(condition: Callable[[], Awaitable[bool]]) -> None:
    """Polls `condition` until it is true. Raises TimeoutError after a minute."""
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.02)


def p99_ms(latencies: Sequence[float]) -> float:
    """Returns the 99th percentile, in milliseconds, of latencies in seconds."""
    return round(statistics.quantiles(latencies, n=100)[-1] * 1000, 1)


class Node:
    """A `nightdesk serve` process. It keeps its ports and its data folder across restarts."""

    def __init__(self, parent_folder: Path, name: str) -> None:
        self.name = name
        self.data_folder = parent_folder / name
        self.port = free_port()
        self.peer_port = free_port()
        # The port that peers connect to. It is a proxy's port when a trial adds network delay.
        self.advertised_port = self.peer_port
        # The arguments before `serve`. A trial can choose another binary, or add a wrapper such as prlimit.
        self.command: list[str | Path] = [BINARY]
        self.extra_environment: dict[str, str] = {}
        self.last_response_head = ""
        self._process: asyncio.subprocess.Process | None = None

    @property
    def process(self) -> asyncio.subprocess.Process:
        assert self._process, f"node {self.name} has not been started"
        return self._process

    def is_running(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def start(self, peers: str, *flags: str) -> None:
        """Starts the process, and waits until it prints its first line or exits. The node may not be ready yet."""
        self._process = await asyncio.create_subprocess_exec(
            *self.command,
            "serve",
            *("--data", self.data_folder),
            *("--name", self.name),
            *("--listen", f"127.0.0.1:{self.port}"),
            *("--peer-listen", f"127.0.0.1:{self.peer_port}"),
            *("--advertise", f"127.0.0.1:{self.advertised_port}"),
            *("--peers", peers),
            *("--log", os.environ.get("LOG", "error")),
            *flags,
            env={"NIGHTDESK_ADMIN_TOKEN": ADMIN_TOKEN, "NIGHTDESK_CLUSTER_SECRET": "bench", **self.extra_environment},
            stdout=asyncio.subprocess.PIPE,
        )
        assert self._process.stdout
        await self._process.stdout.readline()

    async def stop(self, stop_signal: signal.Signals) -> int:
        """Sends the signal, and returns the exit code."""
        self.process.send_signal(stop_signal)
        return await self.process.wait()

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator[SendRequest]:
        """Opens an HTTP connection, and yields a function that sends requests on it."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)

        async def request(line: str, body: str = "", header: str = ADMIN_HEADER) -> Response:
            writer.write(
                f"{line} HTTP/1.1\r\nHost: h\r\n{header}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            head, response_body = await read_http_message(reader)
            self.last_response_head = head
            return int(head.split()[1]), response_body

        with contextlib.closing(writer):
            yield request

    async def request(self, line: str, body: str = "", header: str = ADMIN_HEADER) -> Response:
        """Sends one request on a new connection."""
        async with self.connection() as request:
            return await request(line, body, header)

    async def api(self, line: str, body: object = None) -> JsonObject:
        """Calls the API as the admin, and requires success. The path in `line` is relative to /api/v1."""
        status, response = await self.request(line.replace(" ", " /api/v1", 1), json.dumps(body) if body else "")
        assert status < 300, (line, status, response)
        parsed: JsonObject = json.loads(response)
        return parsed

    async def is_ready(self) -> bool:
        return (await self.request("GET /readyz"))[0] == 200

    async def event_bodies(self, start: int = 0, end: float = float("inf")) -> list[str]:
        """Reads the bodies in topic `t` from offset `start`. It reads whole pages, so it may go past `end`."""
        bodies: list[str] = []
        while (offset := start + len(bodies)) < end:
            events = (await self.api(f"GET /topics/t/events?consistency=strong&limit=500&from={offset}"))["events"]
            if not events:
                break
            bodies += [base64.b64decode(event["body_base64"]).decode() for event in events]
        return bodies

    def peak_memory_mib(self) -> int:
        return find_number(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text()) // 1024

    async def cpu_percent(self, seconds: int) -> float:
        """Waits, and returns the share of one core that the node has used meanwhile."""

        def ticks() -> int:
            return sum(map(int, Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15]))

        before = ticks()
        await asyncio.sleep(seconds)
        return round((ticks() - before) * 100 / seconds / os.sysconf("SC_CLK_TCK"), 1)

    def disk_usage_mb(self) -> int:
        total = 0
        for file in (self.data_folder / "group-0").iterdir():
            # Retention may delete a file after it has been listed.
            with contextlib.suppress(FileNotFoundError):
                total += file.stat().st_size
        return total // 10**6

    @contextlib.asynccontextmanager
    async def slow_disk(self) -> AsyncIterator[None]:
        """Adds 100 ms to each of the node's fdatasync calls, by attaching strace."""
        tracer = await asyncio.create_subprocess_exec(
            "strace",
            "-f",
            *("-o", "/dev/null"),
            *("-e", "trace=fdatasync"),
            *("-e", "inject=fdatasync:delay_exit=100000"),
            *("-p", str(self.process.pid)),
            stderr=asyncio.subprocess.PIPE,
        )
        assert tracer.stderr and b"attached" in await tracer.stderr.readline()
        try:
            yield
        finally:
            tracer.terminate()
            await tracer.communicate()


async def start_delaying_proxy(target_port: int, delay_seconds: float) -> int:
    """Starts a TCP proxy that delays the data in each direction without limiting throughput. Returns its port."""

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Each item is the time at which to write some data, and the data. Empty data marks the end of the stream.
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def write_when_due() -> None:
            while True:
                due, data = await in_flight.get()
                if not data:
                    break
                await asyncio.sleep(due - now())
                writer.write(data)
            writer.close()

        writing = asyncio.create_task(write_when_due())
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 20):
                in_flight.put_nowait((now() + delay_seconds, data))
        in_flight.put_nowait((0, b""))
        await writing

    async def serve(client_reader: asyncio.StreamReader, client_writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(client_writer):
            target_reader, target_writer = await asyncio.open_connection("127.0.0.1", target_port)
            await asyncio.gather(forward(client_reader, target_writer), forward(target_reader, client_writer))

    return port_of(await asyncio.start_server(serve, "127.0.0.1", 0))


class Cluster:
    """Three nodes. A trial that wants fewer removes some from `nodes` before it calls `start`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.nodes = [Node(folder, name) for name in "abc"]
        # The value for --peers, which `start` sets. A trial needs it to restart a node.
        self.peers = ""

    async def start(
        self, round_trip_seconds: float = 0, flags: Sequence[str] = (), **topic_settings: str
    ) -> list[Node]:
        """Starts the nodes and creates the open topic `t`. Returns the nodes, with the leader first."""
        if round_trip_seconds:
            for node in self.nodes:
                node.advertised_port = await start_delaying_proxy(node.peer_port, round_trip_seconds / 2)
        self.peers = ",".join(f"127.0.0.1:{node.advertised_port}" for node in self.nodes)
        for node in self.nodes:
            await node.start(self.peers, *flags)
        for node in self.nodes:
            await wait_until(node.is_ready)
        await self.nodes[0].api("POST /topics", {"name": "t", "accept": {"kind": "open"}, **topic_settings})
        return await self.nodes_leader_first()

    async def nodes_leader_first(self) -> list[Node]:
        roles = {node: (await node.api("GET /node"))["role"] for node in self.nodes}
        return sorted(self.nodes, key=lambda node: roles[node] != "leader")

    async def highest_term(self) -> int:
        return max([int((await node.api("GET /cluster"))["term"]) for node in self.nodes])

    async def run_wrk(self, node: Node, seconds: int, connections: int = 256) -> str:
        """Posts events of 1 KiB to topic `t` with wrk. Returns wrk's latencies, rate and errors as one line."""
        script = self.folder / "post.lua"
        script.write_text('wrk.method = "POST"; wrk.body = string.rep("x", 1024)')
        wrk = await asyncio.create_subprocess_exec(
            "wrk",
            "-t1",
            f"-c{connections}",
            f"-d{seconds}s",
            "--latency",
            *("--timeout", "11s"),
            *("-s", script),
            f"http://127.0.0.1:{node.port}/in/t",
            stdout=asyncio.subprocess.PIPE,
        )
        lines = (await wrk.communicate())[0].decode().splitlines()
        summary = [line for line in lines if re.match(r"\s*(50%|99%|Requests/sec|Non-2xx|Socket)", line)]
        return ", ".join(" ".join(line.split()) for line in summary)


class Load:
    """Senders that post to topic `t` from one second before an `async with` block until one second after it.

    Each sender waits for its response and never retries, so any failure shows in `statuses`.
    """

    # Each body is the next value of this counter. All instances share it, so every body in a trial is unique.
    events_sent = 0

    def __init__(self, nodes: list[Node], senders_per_node: int = 8) -> None:
        self.sender_targets = nodes * senders_per_node
        self.running = True
        self.latencies: list[float] = []
        self.statuses: Counter[int] = Counter()
        self.acknowledged_bodies: list[str] = []

    async def _send_until_stopped(self, node: Node) -> None:
        async with node.connection() as request:
            while self.running:
                Load.events_sent += 1
                body, began = str(Load.events_sent), now()
                # The placeholder header replaces the admin's token, which an ordinary sender does not have.
                status, _ = await request("POST /in/t", body, "X-Bench: 1")
                self.latencies.append(now() - began)
                self.statuses[status] += 1
                if status == 202:
                    self.acknowledged_bodies.append(body)

    async def __aenter__(self) -> Self:
        self._senders = asyncio.gather(*map(self._send_until_stopped, self.sender_targets))
        await asyncio.sleep(1)
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.sleep(1)
        self.running = False
        await self._senders

    def __str__(self) -> str:
        seconds = (min(self.latencies), statistics.median(self.latencies), max(self.latencies))
        least, median, most = (round(latency * 1000) for latency in seconds)
        return f"answers {dict(self.statuses)}; least, median and longest wait {least}, {median} and {most} ms"


Trial = Callable[[Cluster], Awaitable[None]]


async def run_trial(trial: Trial) -> None:
    """Runs a trial for at most an hour, then kills its nodes and deletes their data."""
    cluster = Cluster(Path(tempfile.mkdtemp()))
    try:
        async with asyncio.timeout(3600):
            await trial(cluster)
    finally:
        for node in cluster.nodes:
            if node.is_running():
                await node.stop(signal.SIGKILL)
        shutil.rmtree(cluster.folder)


def main(trials: Iterable[Trial]) -> None:
    """Runs the trials whose function names are on the command line, or all of them if none is named."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Show each result at once, even when the output is piped.
        sys.stdout.reconfigure(line_buffering=True)
    by_name = {trial.__name__: trial for trial in trials}
    for name in sys.argv[1:] or by_name:
        print(f"== {name}")
        asyncio.run(run_trial(by_name[name]))
