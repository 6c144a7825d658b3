import json
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from looktwice.core.store import ensembles, manifest
from looktwice.export import deployment


def set_target(repository, target):
    decide = ensembles.current(repository, "classify")
    manifest.write(decide, "release", manifest.read(decide, "release") | {"target": target})
    deployment.write(repository)


@pytest.fixture(params=["cpu", "tensorrt"])
def deploy(request, tiny):
    """The folder, and whether it is for a GPU."""
    set_target(tiny, request.param)
    return tiny / "deploy", request.param != "cpu"


def test_kubernetes_manifests_fit_their_schemas_and_are_safe(deploy):
    objects = {each["kind"]: each for each in yaml.safe_load_all((deploy[0] / "kubernetes.yaml").read_text())}
    for each in objects.values():
        kubernetes_validate.validate(each, kubernetes_validate.utils.latest_version(), strict=True)
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert pod["securityContext"]["runAsNonRoot"] and container["securityContext"]["readOnlyRootFilesystem"]
    assert ("nvidia.com/gpu" in container["resources"]["limits"]) == deploy[1]
    assert objects["Deployment"]["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == (0 if deploy[1] else 1)
    assert "type" not in objects["Service"]["spec"]
    assert "egress" not in objects["NetworkPolicy"]["spec"]


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_the_compose_file_is_valid_and_safe(deploy):
    command = ["docker-compose", "--file", deploy[0] / "compose.yaml", "--profile=build", "config", "--format=json"]
    services = json.loads(subprocess.check_output(command))["services"]
    assert {port["host_ip"] for port in services["server"]["ports"]} == {"127.0.0.1"}
    assert services["server"]["read_only"] and services["server"]["volumes"][0]["read_only"]
    assert ("engines" in services) == deploy[1]
    assert services["server"]["restart"] == "unless-stopped"
    assert {service["image"] for service in services.values()} == {"looktwice"}
    assert all(service["build"] == services["server"]["build"] for service in services.values())
    assert services["server"]["user"].partition(":")[0] == str((deploy[0].parent / "servers").stat().st_uid) != "0"
    assert all(Path(volume["source"]).is_dir() for volume in services["server"]["volumes"])


def test_an_edited_file_is_left_as_it_is_and_a_newer_one_put_beside_it(tiny, capsys):
    compose = tiny / "deploy" / "compose.yaml"
    compose.write_text("mine")
    (tiny / "deploy" / "Dockerfile").unlink()
    deployment.write(tiny)
    assert "USER 1000" in (tiny / "deploy" / "Dockerfile").read_text()
    assert not list(tiny.glob("deploy/*.new"))

    set_target(tiny, "cuda")
    assert compose.read_text() == "mine"
    assert "nvidia" in compose.with_name("compose.yaml.new").read_text()
    assert "compose.yaml.new" in capsys.readouterr().err


def test_the_containers_command_serves_in_a_bare_environment_with_no_network(offline, released, tiny, tmp_path):
    for step in (released(2) / "repository" / "models").glob("inspect*"):
        shutil.copytree(step, tiny / "models" / step.name)
    said = offline(sys.executable, Path(__file__).with_name("bare_server.py"), tiny, tmp_path).stdout
    assert said.count("Started GRPCInferenceService") == 2
    assert "was ended by SIGKILL" in said
