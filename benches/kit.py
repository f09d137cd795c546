"""What the scripts here share: nodes on loopback, senders, and a runner that ends its own processes."""
import asyncio, base64, contextlib, json, os, re, shutil, signal, socket, statistics, sys, tempfile, time
from collections import Counter
from pathlib import Path

BINARY = Path(os.environ.get("NIGHTDESK_BINARY") or Path(__file__).resolve().parent.parent / "target/release/nightdesk")
TOKEN = "bench"
now = time.monotonic


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def read_message(reader):
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    length = re.search(r"content-length: (\d+)", head, re.I)
    return head, await reader.readexactly(int(length[1]) if length else 0)


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.02)


def p99(waits):
    return round(statistics.quantiles(waits, n=100)[-1] * 1000, 1)


class Node:
    def __init__(self, folder, name):
        self.data, self.name, self.port, self.peer_port = folder / name, name, free_port(), free_port()
        self.advertised, self.process = self.peer_port, None
        # The command before `serve`, and further variables for it.
        self.command, self.variables = [BINARY], {}

    async def start(self, peers, *flags):
        self.process = await asyncio.create_subprocess_exec(
            *self.command, "serve", "--data", self.data, "--name", self.name, "--listen", f"127.0.0.1:{self.port}",
            "--peer-listen", f"127.0.0.1:{self.peer_port}", "--peers", peers, "--log", os.environ.get("LOG", "error"), *flags,
            env={"NIGHTDESK_ADMIN_TOKEN": TOKEN, "NIGHTDESK_CLUSTER_SECRET": "bench", **self.variables}, stdout=asyncio.subprocess.PIPE)
        await self.process.stdout.readline()

    async def end(self, how):
        self.process.send_signal(how)
        return await self.process.wait()

    @contextlib.asynccontextmanager
    async def connection(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)

        async def call(line, body="", header=f"Authorization: Bearer {TOKEN}"):
            writer.write(f"{line} HTTP/1.1\r\nHost: h\r\n{header}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            self.head, answer = await read_message(reader)
            return int(self.head[9:12]), answer
        with contextlib.closing(writer):
            yield call

    async def call(self, *arguments):
        async with self.connection() as call:
            return await call(*arguments)

    async def api(self, line, body=None):
        status, answer = await self.call(line.replace(" ", " /api/v1", 1), json.dumps(body) if body else "")
        assert status < 300, (line, status, answer)
        return json.loads(answer)

    async def ready(self):
        return (await self.call("GET /readyz"))[0] == 200

    async def bodies(self, start=0, end=float("inf")):
        bodies = []
        while (at := start + len(bodies)) < end and (
                events := (await self.api(f"GET /topics/t/events?consistency=strong&limit=500&from={at}"))["events"]):
            bodies += [base64.b64decode(event["body_base64"]).decode() for event in events]
        return bodies

    def memory(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) // 1024

    def megabytes(self):
        total = 0
        for file in (self.data / "group-0").iterdir():
            with contextlib.suppress(FileNotFoundError):
                total += file.stat().st_size
        return total // 10**6

    @contextlib.asynccontextmanager
    async def slow_disk(self):
        tracer = await asyncio.create_subprocess_exec(
            "strace", "-f", "-o", "/dev/null", "-e", "trace=fdatasync", "-e", "inject=fdatasync:delay_exit=100000",
            "-p", str(self.process.pid), stderr=asyncio.subprocess.PIPE)
        assert b"attached" in await tracer.stderr.readline()
        try:
            yield
        finally:
            tracer.terminate()
            await tracer.communicate()


async def delaying_proxy(port, one_way):
    async def carry(reader, writer):
        wire = asyncio.Queue()

        async def deliver():
            while (piece := await wire.get())[1]:
                await asyncio.sleep(piece[0] - now())
                writer.write(piece[1])
            writer.close()
        delivering = asyncio.create_task(deliver())
        with contextlib.suppress(OSError):
            while piece := await reader.read(1 << 20):
                wire.put_nowait((now() + one_way, piece))
        wire.put_nowait((0, b""))
        await delivering

    async def connect(near_reader, near_writer):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(near_writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(carry(near_reader, far_writer), carry(far_reader, near_writer))
    return (await asyncio.start_server(connect, "127.0.0.1", 0)).sockets[0].getsockname()[1]


class Cluster:
    def __init__(self, folder):
        self.folder, self.nodes = folder, [Node(folder, name) for name in "abc"]

    async def start(self, round_trip=0, flags=(), **topic):
        for node in self.nodes if round_trip else []:
            node.advertised = await delaying_proxy(node.peer_port, round_trip / 2)
        self.peers = ",".join(f"127.0.0.1:{node.advertised}" for node in self.nodes)
        for node in self.nodes:
            await node.start(self.peers, *flags)
        for node in self.nodes:
            await until(node.ready)
        await self.nodes[0].api("POST /topics", {"name": "t", "accept": {"kind": "open"}, **topic})
        return await self.roles()

    async def roles(self):
        """The leader, and then the followers."""
        roles = {node: (await node.api("GET /node"))["role"] for node in self.nodes}
        return sorted(self.nodes, key=lambda node: roles[node] != "leader")

    async def term(self):
        return max([(await node.api("GET /cluster"))["term"] for node in self.nodes])

    async def wrk(self, node, seconds, connections=256):
        script = self.folder / "post.lua"
        script.write_text('wrk.method = "POST"; wrk.body = string.rep("x", 1024)')
        wrk = await asyncio.create_subprocess_exec(
            "wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--latency", "--timeout", "11s", "-s", script,
            f"http://127.0.0.1:{node.port}/in/t", stdout=asyncio.subprocess.PIPE)
        lines = (await wrk.communicate())[0].decode().splitlines()
        return ", ".join(" ".join(line.split()) for line in lines if re.match(r"\s*(50%|99%|Requests/sec|Non-2xx|Socket)", line))


class Load:
    """Senders that wait for each answer, and never try twice."""
    sent = 0

    def __init__(self, nodes, each=8):
        self.nodes, self.running, self.waits, self.statuses, self.acknowledged = nodes * each, True, [], Counter(), []

    async def send(self, node):
        async with node.connection() as call:
            while self.running:
                Load.sent += 1
                body, began = str(Load.sent), now()
                status, _ = await call("POST /in/t", body, "X-Bench: 1")
                self.waits.append(now() - began)
                self.statuses[status] += 1
                self.acknowledged += [body] * (status == 202)

    async def __aenter__(self):
        self.senders = asyncio.gather(*map(self.send, self.nodes))
        await asyncio.sleep(1)
        return self

    async def __aexit__(self, *_):
        await asyncio.sleep(1)
        self.running = False
        await self.senders

    def __str__(self):
        least, median, most = (round(pick(self.waits) * 1000) for pick in (min, statistics.median, max))
        return f"answers {dict(self.statuses)}; least, median and longest wait {least}, {median} and {most} ms"


async def run(trial):
    cluster = Cluster(Path(tempfile.mkdtemp()))
    try:
        async with asyncio.timeout(3600):
            await trial(cluster)
    finally:
        for node in cluster.nodes:
            if node.process and node.process.returncode is None:
                await node.end(signal.SIGKILL)
        shutil.rmtree(cluster.folder)


def main(trials):
    sys.stdout.reconfigure(line_buffering=True)
    by_name = {trial.__name__: trial for trial in trials}
    for name in sys.argv[1:] or by_name:
        print(f"== {name}")
        asyncio.run(run(by_name[name]))

