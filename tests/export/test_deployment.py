import json
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import psutil
import pytest
import yaml

from looktwice.core.store import manifest
from looktwice.export import deployment, releases
from looktwice.serve import server


@pytest.fixture(params=["cpu", "tensorrt"])
def deploy(request, tiny):
    """The folder, and whether it is for a GPU."""
    decide = releases.current(tiny, "classify")
    manifest.write(decide, "release", manifest.read(decide, "release") | {"target": request.param})
    deployment.write(tiny)
    return tiny / "deploy", request.param != "cpu"


def test_kubernetes_manifests_fit_their_schemas_and_are_safe(deploy):
    objects = {each["kind"]: each for each in yaml.safe_load_all((deploy[0] / "kubernetes.yaml").read_text())}
    for each in objects.values():
        kubernetes_validate.validate(each, kubernetes_validate.utils.latest_version(), strict=True)
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert pod["securityContext"]["runAsNonRoot"] and container["securityContext"]["readOnlyRootFilesystem"]
    assert ("nvidia.com/gpu" in container["resources"]["limits"]) == deploy[1]
    assert "type" not in objects["Service"]["spec"]
    assert "egress" not in objects["NetworkPolicy"]["spec"]


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_the_compose_file_is_valid_and_safe(deploy):
    command = ["docker-compose", "--file", deploy[0] / "compose.yaml", "--profile=build", "config", "--format=json"]
    services = json.loads(subprocess.check_output(command))["services"]
    assert {port["host_ip"] for port in services["server"]["ports"]} == {"127.0.0.1"}
    assert services["server"]["read_only"] and services["server"]["volumes"][0]["read_only"]
    assert ("engines" in services) == deploy[1]
    for service in services.values():
        assert f" AS {service['build']['target']}\n" in (deploy[0] / "Dockerfile").read_text()


def test_an_edited_file_is_left_as_it_is(tiny):
    (tiny / "deploy" / "compose.yaml").write_text("mine")
    (tiny / "deploy" / "Dockerfile").unlink()
    deployment.write(tiny)
    assert (tiny / "deploy" / "compose.yaml").read_text() == "mine"
    assert "USER 1000" in (tiny / "deploy" / "Dockerfile").read_text()


def test_the_exported_folder_answers_in_a_bare_environment_with_no_network(offline, repository, tmp_path):
    copy = shutil.copytree(repository, tmp_path / "copy", ignore=shutil.ignore_patterns("plates*"))
    said = offline(sys.executable, Path(__file__).with_name("bare_server.py"), copy, tmp_path).stdout
    assert "healthy" in said.splitlines()


def test_the_probe_notices_a_dead_model(tiny):
    with server.serve(tiny) as running:
        probe = [sys.executable, tiny / "deploy" / "probe.py", running.http_url.rpartition(":")[2], tiny / "models"]
        assert subprocess.run(probe).returncode == 0
        for stub in psutil.Process(running.process.pid).children():
            if "onnxruntime" in " ".join(stub.cmdline()):
                stub.kill()
        assert "not healthy" in subprocess.run(probe, capture_output=True, text=True).stderr
