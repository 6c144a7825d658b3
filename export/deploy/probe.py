"""Exit with 0 if every model is being served: `probe.py [HTTP_PORT [MODELS_FOLDER]]`.

The supervisor loads a model's ensemble only after the release has repeated its reference answers on this server, and
ends a Triton that stops doing so. So a loaded ensemble means a working model.
"""

import sys
from pathlib import Path
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

SECONDS = 20


def main(port: str = "8000", models: str = "/repository/models") -> None:
    opener = build_opener(ProxyHandler({}))
    for name in (folder.name for folder in Path(models).iterdir() if "." not in folder.name):
        try:
            opener.open(f"http://127.0.0.1:{port}/v2/models/{quote(name)}/ready", timeout=SECONDS).close()
        except OSError:
            sys.exit(f"not healthy: {name} is not being served. The server's log says why")


if __name__ == "__main__":
    main(*sys.argv[1:])
