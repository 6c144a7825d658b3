"""Start a repository as its Dockerfile would, and run its probe: `bare_server.py REPOSITORY SCRATCH`.

The Python of the decide steps has only the packages of requirements.txt. The stand-in for the container's own
ONNX Runtime backend alone may see the others.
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

from packaging.requirements import Requirement

from looktwice.serve import server

repository, scratch = map(Path, sys.argv[1:])
venv.create(scratch / "bare", symlinks=True)
python, (packages,) = scratch / "bare" / "bin" / "python", scratch.glob("bare/lib/*/site-packages")
for line in re.findall(r"^\w.*", (repository / "deploy" / "requirements.txt").read_text(), re.MULTILINE):
    installed = distribution(Requirement(line).name)
    assert installed.version in Requirement(line).specifier
    for top in {file.parts[0] for file in installed.files} - {".."}:
        (packages / top).symlink_to(installed.locate_file(top))
assert subprocess.run([python, "-c", "import looktwice"], capture_output=True).returncode

home = server._triton_home()
server._copy_backends(home, scratch / "backends")
backend = scratch / "backends" / "onnxruntime" / "model.py"
backend.write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n{backend.read_text()}")
dockerfile = (repository / "deploy" / "Dockerfile").read_text().replace("\\\n", "")
_, *flags = json.loads(re.findall(r"^CMD (.*)", dockerfile, re.MULTILINE)[-1].replace("/repository/", f"{repository}/"))
flags += [f"--backend-directory={scratch / 'backends'}", "--grpc-address=127.0.0.1", "--metrics-address=127.0.0.1"]
flags += [f"--backend-config=python,shm-region-prefix-name={scratch.name}"]
environment = {"PATH": f"{python.parent}:/bin", "LD_LIBRARY_PATH": server._environment(home)["LD_LIBRARY_PATH"]}
triton = subprocess.Popen([home / "bin" / "tritonserver", *flags], env=environment, start_new_session=True)
try:
    probe = [python, repository / "deploy" / "probe.py", "8000", repository / "models"]
    deadline = time.monotonic() + 120
    while (probed := subprocess.run(probe, capture_output=True)).returncode:
        assert triton.poll() is None and time.monotonic() < deadline, probed.stderr
        time.sleep(1)
    print("healthy")
finally:
    server._stop(triton)
    for region in Path("/dev/shm").glob(f"{scratch.name}*"):
        region.unlink()
