"""Run a repository as its Dockerfile would, kill its Triton, and stop it: `bare_server.py REPOSITORY SCRATCH`.

The Python of the supervisor and of the decide steps has only the packages of requirements.txt. The stand-in for the
container's own ONNX Runtime backend alone may see the others.
"""

import json
import re
import subprocess
import sys
import sysconfig
import time
import venv
from importlib.metadata import distribution
from pathlib import Path

import psutil
from packaging.requirements import Requirement

from looktwice.serve import server

repository, scratch = map(Path, sys.argv[1:])
deploy = repository / "deploy"
venv.create(scratch / "bare", symlinks=True)
python, (packages,) = scratch / "bare" / "bin" / "python", scratch.glob("bare/lib/*/site-packages")


def install(requirement):
    installed = distribution(requirement.name)
    for top in {file.parts[0] for file in installed.files} - {".."}:
        if not (packages / top).exists():
            (packages / top).symlink_to(installed.locate_file(top))
    for needed in map(Requirement, installed.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *requirement.extras)):
            install(needed)


def wait_until_healthy():
    probe, deadline = [python, deploy / "probe.py", "8000", repository / "models"], time.monotonic() + 300
    while (probed := subprocess.run(probe, capture_output=True)).returncode:
        assert container.poll() is None and time.monotonic() < deadline, probed.stderr
        time.sleep(0.5)


for wanted in map(Requirement, re.findall(r"^\w.*", (deploy / "requirements.txt").read_text(), re.MULTILINE)):
    assert distribution(wanted.name).version in wanted.specifier
    install(wanted)
assert subprocess.run([python, "-c", "import looktwice"], capture_output=True, cwd=scratch).returncode

home = server._triton_home()
server._copy_backends(home, scratch / "backends")
backend = scratch / "backends" / "onnxruntime" / "model.py"
backend.write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n{backend.read_text()}")
dockerfile = (deploy / "Dockerfile").read_text().replace("\\\n", "")
command = json.loads(re.findall(r"^CMD (.*)", dockerfile, re.MULTILINE)[-1].replace("/repository", str(repository)))
command += [f"--backend-directory={scratch / 'backends'}", "--grpc-address=127.0.0.1", "--metrics-address=127.0.0.1"]
environment = {
    "PATH": f"{python.parent}:{home / 'bin'}:/bin",
    "LD_LIBRARY_PATH": server._environment(home)["LD_LIBRARY_PATH"],
    "PYTHONPATH": str(deploy),
    "OPENBLAS_NUM_THREADS": "1",
}
container = subprocess.Popen(command, env=environment, cwd=scratch)
try:
    wait_until_healthy()
    (triton,) = psutil.Process(container.pid).children()
    triton.kill()
    triton.wait(300)
    wait_until_healthy()
finally:
    container.terminate()
assert container.wait(300) == 0

# The same image builds the engines. Their own libraries are imported only once there is something to build.
for name in ("pyyaml", "rich", "typer"):
    install(Requirement(name))
engines = [python, "-m", "looktwice.cli", "engines", repository]
said = subprocess.run(engines, env=environment, cwd=scratch, capture_output=True, text=True).stderr
assert said.startswith("error: no model"), said
