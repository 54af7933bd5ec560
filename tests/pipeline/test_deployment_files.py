"""What can be checked of the Kubernetes and Docker files with neither of them at hand."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema
import pytest
import yaml

import cosal_dask as cd
from cosal_dask.cli import build_parser
from cosal_dask.cluster.config import make_cluster
from tests.pipeline.photos import assert_same, run

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / "cluster_configs/kubernetes.yaml"
MANIFESTS = {m["kind"]: m for m in yaml.safe_load_all((ROOT / "jobs/cronjob.yaml").read_text())}
KINDS = {
    "v1": ["Pod", "Service", "Node"],
    "kubernetes.dask.org/v1": ["DaskCluster", "DaskWorkerGroup"],
}


class KubernetesApi(BaseHTTPRequestHandler):
    """Stands in for an API server whose operator has started the tests' own Dask cluster."""

    def log_message(self, *_):
        pass

    def respond(self):
        server, path = self.server, urlsplit(self.path).path.strip("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command == "POST":
            server.created.append(json.loads(body))
            server.clusters = [server.created[-1] | {"status": {"phase": "Running"}}]
        reply = self.find(path)
        if self.command == "DELETE":
            server.clusters = []
        content = json.dumps(reply or {"message": "not found"}).encode()
        self.send_response(200 if reply else 404)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = respond

    def find(self, path):
        version = path.partition("/")[2]
        if path in ("version", "api", "apis"):
            versions = [{"groupVersion": "kubernetes.dask.org/v1", "version": "v1"}]
            groups = [{"name": "kubernetes.dask.org", "versions": versions}]
            return {"versions": ["v1"], "groups": groups, "gitVersion": "v1.33.0"}
        if version in KINDS:
            described = (
                {"kind": k, "name": f"{k.lower()}s", "singularName": k.lower(), "namespaced": True}
                for k in KINDS[version]
            )
            return {"resources": list(described)}
        kind, name = re.search(r"(pods|services|nodes|dask\w+s)(?:/(.+))?$", path).groups()
        verb = {"POST": "create", "DELETE": "delete", "GET": "get" if name else "list"}
        self.server.asked.add((kind, verb[self.command]))
        conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")]
        ports = [{"name": n, "nodePort": self.server.port} for n in ("tcp-comm", "http-dashboard")]
        named = {"metadata": {"name": "cosal-scheduler", "namespace": "default"}}
        items = {
            "daskclusters": self.server.clusters,
            "pods": [named | {"status": {"phase": "Running", "conditions": conditions}}],
            "services": [named | {"spec": {"type": "NodePort", "ports": ports, "selector": {}}}],
            "nodes": [named | {"status": {"addresses": [{"address": "127.0.0.1"}]}}],
        }.get(kind, [])
        if name or self.command == "POST":
            return items[0] if items else None
        return {"items": items, "metadata": {}}


@pytest.fixture
def kubernetes(client, tmp_path, monkeypatch):
    pytest.importorskip("dask_kubernetes")
    server = ThreadingHTTPServer(("127.0.0.1", 0), KubernetesApi)
    server.port = client.cluster.scheduler.port
    server.created, server.clusters, server.asked = [], [], set()
    config = {
        "clusters": [
            {"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
        ],
        "users": [{"name": "u", "user": {"token": "dummy"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def forbid_unknown_fields(schema):
    """Kubernetes would drop a misspelt field without a word."""
    if isinstance(schema, dict):
        for value in schema.values():
            forbid_unknown_fields(value)
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", False)


@pytest.mark.filterwarnings("ignore:Scheduler already contains a plugin")
def test_kubernetes_through_dasks_own_library(photos, store, kubernetes, undisturbed, capsys):
    run(photos, store, None, cluster=KUBERNETES, workers=3, device="cpu")
    assert_same(store, undisturbed(photos))
    (created,) = kubernetes.created
    assert (created["spec"]["worker"]["replicas"], kubernetes.clusters) == (3, [])
    assert capsys.readouterr().out == ""

    definition = next(Path(resources.files("dask_kubernetes")).rglob("crds/daskcluster.yaml"))
    (version,) = yaml.load(definition.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    schema = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    forbid_unknown_fields(schema)
    jsonschema.Draft4Validator(schema).validate(created["spec"])

    rules = MANIFESTS["Role"]["rules"]
    allowed = {(kind, v) for rule in rules for kind in rule["resources"] for v in rule["verbs"]}
    # Only this stand-in's kind of service makes the library ask for nodes.
    assert kubernetes.asked - allowed == {("nodes", "list")}

    # A driver that was killed leaves its cluster, which the next one takes over and deletes.
    kubernetes.clusters = [created | {"status": {"phase": "Running"}}]
    assert run(photos, store, None, cluster=KUBERNETES, device="cpu", overwrite=True).images == 12
    assert (len(kubernetes.created), kubernetes.clusters) == (1, [])


def test_a_cluster_that_cannot_start_is_named(photos, store):
    cause = r"(.*'memory'|Nanny failed to start worker process)"  # Dask gives one or the other
    with pytest.raises(cd.CosalError, match=f"cannot start the local cluster: {cause}"):
        run(photos, store, None, cluster={"options": {"memory": "1GB"}})


def test_a_cluster_that_has_nowhere_to_write_says_so(photos, store):
    nowhere = str(next(photos.glob("a/*")) / "folder")
    with pytest.raises(cd.CosalError, match="cannot start the local cluster: Not a directory"):
        run(photos, store, None, cluster={"options": {"local_directory": nowhere}})


def test_a_read_only_package_and_home_do_no_harm(photos, store, tmp_path):
    """Files stand where the folders would be made, which stops root too."""
    package = shutil.copytree(
        ROOT / "cosal_dask", tmp_path / "cosal_dask", ignore=lambda *_: ["__pycache__"]
    )
    for blocked in (tmp_path / "home", package / "kernels/cpu/__pycache__"):
        blocked.touch()
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA", "XDG"))}
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "cosal_dask", "run", photos, store, "--method", "single"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert len(cd.open_store(store)) == 12 and list(tmp_path.glob("cosal-dask-*/numba/*/*.nbi"))


def test_scheduled_commands_are_ones_that_cosal_takes():
    pod = MANIFESTS["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    commands = [pod["containers"][0]["command"][1:], services["job"]["command"][1:]]
    for name in ("crontab", "cosal.service", "nightly.sbatch"):
        (line,) = re.findall(r"bin/cosal (run [^>\n]*)", (ROOT / "jobs" / name).read_text())
        commands.append(shlex.split(line))
    for command in commands:
        arguments = build_parser().parse_args(command)
        assert not arguments.job or (ROOT / "jobs" / Path(arguments.job).name).exists()
        if arguments.cluster:
            make_cluster(ROOT / "cluster_configs" / Path(arguments.cluster).name)


def test_containers_are_not_root_and_publish_on_loopback_only():
    dockerfile = (ROOT / "docker/Dockerfile").read_text()
    stages = dict(re.findall(r"^FROM base AS (\w+)$(.*?)(?=^FROM|\Z)", dockerfile, re.S | re.M))
    users = {name: re.findall(r"^USER (.*)", text, re.M) for name, text in stages.items()}
    assert users == {"cpu": ["1000"], "cuda": ["1000"]}
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert {*re.findall(r"(?:src\[|EXTRAS=)(\w+)", dockerfile)} <= extras.keys()
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert ports == ["127.0.0.1:8786:8786", "127.0.0.1:8787:8787"]
