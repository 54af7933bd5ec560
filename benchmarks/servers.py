"""SeaweedFS as an S3 server on loopback, and a proxy that adds latency in front of it."""

import asyncio
import json
import multiprocessing
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import botocore.session
from botocore.exceptions import BotoCoreError, ClientError

HOST, BUCKET = "127.0.0.1", "photos"
KEYS = {"AWS_ACCESS_KEY_ID": "dummy-key", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def use(port):
    os.environ.update(
        KEYS, AWS_ENDPOINT_URL=f"http://{HOST}:{port}", AWS_DEFAULT_REGION="us-east-1"
    )
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@contextmanager
def seaweedfs(program, folder):
    """Gives its port, once it has a bucket."""
    folder.mkdir()
    key = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
    user = {"name": "user", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    flags = [f"-{name}={port}" for name, port in ports.items()]
    flags += [
        f"-dir={folder}",
        f"-ip={HOST}",
        f"-ip.bind={HOST}",
        f"-s3.ip.bind={HOST}",
        "-master.telemetry=false",
    ]
    flags += [
        "-s3",
        f"-s3.config={folder}/s3.json",
        "-s3.port.iceberg=0",
        "-volume.max=50",
        "-master.volumeSizeLimitMB=512",
    ]
    server = subprocess.Popen(
        [program, "server", *flags],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        use(ports["s3.port"])
        client = botocore.session.get_session().create_client("s3")
        for _ in range(60):
            with suppress(BotoCoreError, ClientError):
                client.create_bucket(Bucket=BUCKET)
            with suppress(BotoCoreError, ClientError):  # its volumes come up last
                client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(2**20))
                break
            time.sleep(1)
        yield ports["s3.port"]
    finally:
        server.kill()


def _relay(port, target, seconds):
    async def copy(reader, writer, delay):
        last = 0
        with suppress(ConnectionError):
            while data := await reader.read(2**20):
                if time.monotonic() - last > delay / 10:  # once for each request
                    await asyncio.sleep(delay)
                last = time.monotonic() if len(data) > 4096 else 0
                writer.write(data)
                await writer.drain()
        writer.close()

    async def connected(reader, writer):
        from_server, to_server = await asyncio.open_connection(HOST, target)
        await asyncio.gather(copy(reader, to_server, seconds), copy(from_server, writer, 0))

    async def serve():
        await (await asyncio.start_server(connected, HOST, port)).serve_forever()

    asyncio.run(serve())


@contextmanager
def delayed(target, seconds):
    process = multiprocessing.get_context("spawn").Process(
        target=_relay, args=(port := free_port(), target, seconds)
    )
    process.start()
    try:
        time.sleep(2)
        yield port
    finally:
        process.kill()
