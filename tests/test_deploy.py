"""The manifests, against a real kube-apiserver and the real services."""

import json
import os
import shutil
import subprocess
import urllib.request
from contextlib import ExitStack
from dataclasses import replace
from ssl import create_default_context

import grpc
import numpy as np
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

import foldcut
from foldcut.annotate.superfamily.library import LIBRARY_SUFFIX, ReferenceLibrary
from foldcut.inference.cards import LIBRARY_FILE, load_card
from foldcut.inference.device import resolve_device

from support.commands import require_programs, run_command, wait_until
from support.inputs import UBIQUITIN
from support.paths import EXAMPLE, ROOT
from support.server import find_free_port

pytestmark = require_programs("kustomize")
MONITORING_KINDS = {"PodMonitor": "podmonitors", "PrometheusRule": "prometheusrules"}


@pytest.fixture
def build(tmp_path):
    shutil.copytree(ROOT / "deploy" / "k8s", tmp_path / "k8s")

    def build_manifests(base, *components):
        (tmp_path / "k8s" / "custom").mkdir(exist_ok=True)
        kustomization = {"resources": [f"../{base}"], "components": [f"../components/{name}" for name in components]}
        (tmp_path / "k8s" / "custom" / "kustomization.yaml").write_text(json.dumps(kustomization))
        process = subprocess.run(["kustomize", "build", tmp_path / "k8s" / "custom"], capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return list(yaml.safe_load_all(process.stdout))

    return build_manifests


def index_by_name(manifests, kind):
    return {item["metadata"]["name"].removeprefix("foldcut-"): item for item in manifests if item["kind"] == kind}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory, certificates):
    directory, api = tmp_path_factory.mktemp("kubernetes"), find_free_port()
    (directory / "tokens.csv").write_text("secret,admin,1,system:masters\n")
    url = "unix://store:0"  # in the working directory; another test could take a port before etcd binds it
    etcd = f"etcd --listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls=unix://peers:0"
    server = (
        f"kube-apiserver --etcd-servers={url} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
        f"--secure-port={api} --tls-cert-file={certificates.cert} --tls-private-key-file={certificates.key} "
        f"--service-account-key-file={certificates.key} --service-account-signing-key-file={certificates.key} "
        "--service-account-issuer=foldcut --token-auth-file=tokens.csv --endpoint-reconciler-type=none "
        "--service-cluster-ip-range=10.96.0.0/24"
    )

    def run_kubectl(*arguments, manifests=()):
        command = [
            "kubectl",
            f"--server=https://127.0.0.1:{api}",
            f"--certificate-authority={certificates.ca}",
            "--token=secret",
        ]
        command += [f"--cache-dir={directory}", "--namespace=foldcut", *arguments]
        environment = os.environ | {"KUBECONFIG": os.devnull}
        return subprocess.run(command, input=yaml.dump_all(manifests), capture_output=True, text=True, env=environment)

    with ExitStack() as stack:
        log = stack.enter_context((directory / "log").open("w"))
        for command in (etcd, server):
            process = stack.enter_context(subprocess.Popen(command.split(), cwd=directory, stdout=log, stderr=log))
            stack.callback(process.kill)
        wait_until(
            lambda: process.poll() is not None or run_kubectl("get", "--raw=/readyz").returncode == 0, 180, interval=0.5
        )
        assert process.poll() is None, (directory / "log").read_text()[-2000:]
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        prerequisites = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "foldcut", "labels": labels}}]
        # The operator's own schemas are not available offline, so its two kinds are declared without any.
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        for kind, plural in MONITORING_KINDS.items():
            spec = {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
            spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
            metadata = {"name": f"{plural}.monitoring.coreos.com"}
            prerequisites.append(
                {
                    "apiVersion": "apiextensions.k8s.io/v1",
                    "kind": "CustomResourceDefinition",
                    "metadata": metadata,
                    "spec": spec,
                }
            )
        assert run_kubectl("apply", "-f", "-", manifests=prerequisites).returncode == 0
        run_kubectl("wait", "--for=condition=established", "crd", "--all")
        yield lambda manifests: run_kubectl(
            "apply", "--dry-run=server", "--warnings-as-errors", "-f", "-", manifests=manifests
        )


@require_programs("kube-apiserver", "etcd", "kubectl")
class TestTheApiServer:
    @pytest.mark.parametrize(
        "parts",
        [
            ["overlays/cpu"],
            ["overlays/gpu"],
            ["overlays/gpu", "web", "databases", "library", "mtls", "monitoring"],
            ["proteome"],
        ],
        ids="+".join,
    )
    def test_manifests_are_accepted(self, kubectl, build, parts):
        process = kubectl(build(*parts))
        assert process.returncode == 0, process.stderr

    def test_unrestricted_pod_is_rejected(self, kubectl, build):
        deployment = index_by_name(build("overlays/cpu"), "Deployment")["features"]
        del deployment["spec"]["template"]["spec"]["containers"][0]["securityContext"]
        process = kubectl([deployment])
        assert process.returncode != 0
        assert "restricted" in process.stderr


def test_selectors_match_each_services_pods(build):
    manifests = build("overlays/gpu", "web")
    for name, deployment in index_by_name(manifests, "Deployment").items():
        labels = deployment["spec"]["template"]["metadata"]["labels"]
        assert labels["app.kubernetes.io/component"] == name
        assert index_by_name(manifests, "Service")[name]["spec"]["selector"] == labels
        assert index_by_name(manifests, "PodDisruptionBudget")[name]["spec"]["selector"]["matchLabels"] == labels
        assert (
            index_by_name(manifests, "HorizontalPodAutoscaler")[name]["spec"]["scaleTargetRef"]["name"]
            == f"foldcut-{name}"
        )
        policy = index_by_name(manifests, "NetworkPolicy")[name]["spec"]
        assert policy["podSelector"]["matchLabels"] == labels
        assert "component" not in json.dumps([policy["ingress"], policy["egress"]])


def get_container(manifests, name, replacements):
    """Return a container and its environment, with local addresses and directories replacing the cluster's."""
    container = index_by_name(manifests, "Deployment")[name]["spec"]["template"]["spec"]["containers"][0]
    environment = {}
    for variable in container["env"]:
        value = "127.0.0.1:0" if variable["value"].startswith("0.0.0.0:") else variable["value"]
        for cluster_value, local_value in replacements.items():
            value = value.replace(cluster_value, str(local_value))
        environment[variable["name"]] = value
    return container, environment


@pytest.mark.usefixtures("isolated_cache")
@pytest.mark.parametrize("components", [["web"], ["web", "databases", "mtls"]], ids="+".join)
def test_the_services_start_as_their_manifests_say(build, serve, certificates, databases, components):
    manifests, secure, servers = build("overlays/cpu", *components), "mtls" in components, {}
    replacements = {
        "/tls/": f"{certificates.directory}/",
        "/databases/uniref90": databases.blast,
        "/databases/uniclust30": databases.hhblits,
    }
    for name in ("features", "seqdomain", "structdomain", "web"):
        container, environment = get_container(manifests, name, replacements)
        servers[name] = serve(*container["args"], env=environment, defaults=())
        replacements[f"foldcut-{name}:50051"] = servers[name].address
        with grpc.insecure_channel(servers[name].ready_record["health"]) as channel:
            for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                request = health_pb2.HealthCheckRequest(service=container[probe]["grpc"]["service"])
                assert (
                    health_pb2_grpc.HealthStub(channel).Check(request).status == health_pb2.HealthCheckResponse.SERVING
                )

    tls = foldcut.Tls(certificates.ca, certificates.cert, certificates.key) if secure else None
    with foldcut.Client(servers["seqdomain"].address, tls) as client:
        sources = client.predict(UBIQUITIN, "distdom")[0].segmentation.feature_sources
    assert sources["hmm"] == ("hhblits" if "databases" in components else "estimated")
    url = f"{'https' if secure else 'http'}://{servers['web'].ready_record['web']}/api/predict"
    with urllib.request.urlopen(
        url, EXAMPLE.read_bytes(), context=create_default_context(cafile=certificates.ca)
    ) as page:
        assert len(json.load(page)["results"]) == 2
    assert [servers[name].get_metric("foldcut_chains_total") for name in ("features", "seqdomain", "structdomain")] == [
        1,
        1,
        2,
    ]


@pytest.mark.skipif(resolve_device("auto") == "cuda", reason="this machine has a GPU")
def test_a_gpu_pod_with_no_gpu_fails_at_start(build):
    container, environment = get_container(build("overlays/gpu"), "seqdomain", {})
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    process = run_command(*container["args"], program="foldcut-serve", env=environment)
    assert process.returncode == 2
    assert "cuda cannot be used" in process.stderr


def test_the_gpu_overlay_starts_on_one_gpu_of_any_cloud(build):
    manifests = build("overlays/gpu")
    pods = {name: item["spec"]["template"]["spec"] for name, item in index_by_name(manifests, "Deployment").items()}
    gpus = {name: pod["containers"][0]["resources"]["limits"].get("nvidia.com/gpu", 0) for name, pod in pods.items()}
    scalers = index_by_name(manifests, "HorizontalPodAutoscaler")
    assert sum(count * scalers[name]["spec"]["minReplicas"] for name, count in gpus.items()) == 1
    assert not any("nodeSelector" in pod for pod in pods.values())


def test_kube_prometheus_stack_selects_the_monitoring_objects(build):
    manifests = build("overlays/cpu", "monitoring")
    for kind in MONITORING_KINDS:
        assert index_by_name(manifests, kind)["foldcut"]["metadata"]["labels"]["release"] == "kube-prometheus-stack"


def test_a_mounted_library_gives_the_names(build, serve, tmp_path):
    shipped = ReferenceLibrary.from_bytes(load_card("namer").read(LIBRARY_SUFFIX), "shipped")
    (tmp_path / LIBRARY_FILE).write_bytes(replace(shipped, ids=np.char.add(b"own-", shipped.ids)).to_bytes())
    manifests = build("overlays/cpu", "library")
    assert "FOLDCUT_LIBRARY" in get_container(manifests, "seqdomain", {})[1]
    container, environment = get_container(manifests, "structdomain", {"/library": tmp_path})
    server = serve(*container["args"], "--jobs=1", env=environment, defaults=())
    with foldcut.Client(server.address) as client:
        assert client.predict(EXAMPLE, chains="A", annotate=True)[0].domains[0].nearest.startswith("own-")


@require_programs("promtool")
def test_the_alerts_are_valid_and_fire(build, tmp_path):
    rules = index_by_name(build("overlays/cpu", "monitoring"), "PrometheusRule")["foldcut"]["spec"]
    (tmp_path / "rules.yaml").write_text(yaml.dump(rules))
    series = {
        'foldcut_ready{service="s"}': "1x5 _x30",
        'foldcut_requests_total{service="s",status="INTERNAL"}': "0+9x35",
        'foldcut_requests_total{service="s",status="RESOURCE_EXHAUSTED"}': "0+9x35",
        'foldcut_queue_wait_seconds_bucket{service="s",le="30"}': "0x35",
        'foldcut_queue_wait_seconds_bucket{service="s",le="60"}': "0+9x35",
        'foldcut_queue_wait_seconds_bucket{service="s",le="+Inf"}': "0+9x35",
    }
    firing = [
        ("1m", "count(ALERTS{alertstate='firing'}) or vector(0)", 0),
        ("30m", "count(ALERTS{alertstate='firing'})", 4),
    ]
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"eval_time": eval_time, "expr": query, "exp_samples": [{"labels": "{}", "value": count}]}
            for eval_time, query, count in firing
        ],
    }
    (tmp_path / "test.yaml").write_text(yaml.dump({"rule_files": ["rules.yaml"], "tests": [test]}))
    for command in ("promtool check rules rules.yaml", "promtool test rules test.yaml"):
        process = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
