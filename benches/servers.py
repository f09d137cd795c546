"""Starts Nightdesk and the servers that it is compared with, and measures them in turns with benches/load."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from kit import BINARY, Cluster, JsonObject, Node, free_port, wait_until

HERE = Path(__file__).resolve().parent
NATS = os.environ.get("NATS_SERVER", "nats-server")
TURNS = int(os.environ.get("TURNS", 3))
SECONDS = os.environ.get("SECONDS", "4")

# The figures from one run, by name. "rate" is in events a second. "mean", "p50" and "p99" are latencies in ms.
Figures = dict[str, float]
# Starts a server in an empty folder, measures it, and stops it.
Measurement = Callable[[Path], Awaitable[Figures]]


async def run_client(
    protocol: str, port: int, connections: int = 1, topics: int = 1, seconds: str = SECONDS, **options: str
) -> Figures:
    """Runs benches/load against a port, and returns the figures that it prints. `options` are its variables."""
    client = await asyncio.create_subprocess_exec(
        HERE / "load/target/release/load",
        *map(str, [protocol, port, seconds, connections, topics]),
        stdout=subprocess.PIPE,
        env=options,
    )
    figures: Figures = json.loads((await client.communicate())[0])
    return figures


@contextlib.asynccontextmanager
async def running_server(port: int, *command: str | int | Path) -> AsyncIterator[asyncio.subprocess.Process]:
    """Runs `command` for the length of the block, which starts when `port` accepts connections."""

    async def is_listening() -> bool:
        with contextlib.suppress(OSError):
            (await asyncio.open_connection("127.0.0.1", port))[1].close()
            return True
        return False

    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        await wait_until(is_listening)
        yield process
    finally:
        process.kill()
        await process.wait()


async def jetstream_api(port: int, subject: str, settings: JsonObject) -> JsonObject:
    """Calls the JetStream API. It retries, because calls fail until the NATS cluster has elected a leader."""
    for _ in range(60):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        body = json.dumps(settings)
        commands = f'CONNECT {{"verbose":false}}\r\nSUB me 1\r\nPUB $JS.API.{subject} me {len(body)}\r\n{body}\r\n'
        writer.write(commands.encode())
        with contextlib.closing(writer), contextlib.suppress(TimeoutError):
            await asyncio.wait_for(reader.readuntil(b"MSG me"), 1)
            await reader.readline()
            response: JsonObject = json.loads(await reader.readline())
            if "error" not in response:
                return response
        await asyncio.sleep(0.3)
    raise RuntimeError(f"NATS does not answer {subject}")


def build_client() -> None:
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=HERE / "load", check=True)


@contextlib.asynccontextmanager
async def running_nats(folder: Path, **stream_settings: object) -> AsyncIterator[tuple[list[int], int, int]]:
    """Runs three servers with the stream `t`. Yields their ports, and the port and process id of its leader."""
    ports, routes = [free_port() for _ in range(3)], [f"127.0.0.1:{free_port()}" for _ in range(3)]
    route_urls = json.dumps(["nats://" + route for route in routes])
    servers = []
    async with contextlib.AsyncExitStack() as stack:
        for n, port in enumerate(ports):
            (folder / f"{n}.conf").write_text(f"""server_name: "{n}", listen: "127.0.0.1:{port}"
                jetstream {{ store_dir: "{folder}/{n}", sync_interval: always }}
                cluster {{ name: c, listen: "{routes[n]}", routes: {route_urls} }}""")
            servers.append(await stack.enter_async_context(running_server(port, NATS, "-c", folder / f"{n}.conf")))
        settings = {"name": "t", "subjects": ["t0"], "num_replicas": 3, **stream_settings}
        leader = int((await jetstream_api(ports[0], "STREAM.CREATE.t", settings))["cluster"]["leader"])
        yield ports, ports[leader], servers[leader].pid


@contextlib.asynccontextmanager
async def running_nightdesk(folder: Path, count: int, binary: str | Path = BINARY) -> AsyncIterator[Node]:
    """Runs a cluster of `count` nodes, and yields its leader."""
    cluster = Cluster(folder)
    del cluster.nodes[count:]
    for node in cluster.nodes:
        node.command = [binary]
    try:
        yield (await cluster.start())[0]
    finally:
        for node in cluster.nodes:
            await node.stop(signal.SIGKILL)


async def compare(title: str, folder: Path, **measurements: Measurement) -> None:
    """Runs the measurements in turn, and prints each one's medians and the ratio of the first one's rate to its own."""
    runs_by_name: dict[str, list[Figures]] = {name: [] for name in measurements}
    for _ in range(TURNS):
        for name, measure in measurements.items():
            (data_folder := folder / name).mkdir()
            runs_by_name[name].append(await measure(data_folder))
            shutil.rmtree(data_folder)
            # Flush this server's writes now, so that they do not slow the next one.
            os.sync()
    medians = {
        name: {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for name, runs in runs_by_name.items()
    }
    print(title)
    for name, figures in medians.items():
        ratio = next(iter(medians.values()))["rate"] / figures["rate"]
        print(f"  {name:10} {ratio:.2f}x  {figures}  of {[run['rate'] for run in runs_by_name[name]]}")
