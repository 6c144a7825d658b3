"""Classify images on a Triton server: `python client/classify.py IMAGE... --url HOST:PORT [--json]`."""

import argparse
import os
import signal
import sys
from pathlib import Path

from looktwice.client import Client, InputError, printing, protocol
from looktwice.core.errors import LooktwiceError
from looktwice.core.imaging import folders


def main() -> int:
    parser = argparse.ArgumentParser(description='Answer each image with a label or "unknown".')
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help="a file, or a folder of them")
    parser.add_argument("--url", default=protocol.DEFAULT_URL, help="the server's gRPC HOST:PORT")
    parser.add_argument("--model", help="the model's name in the repository (default: classify)")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that the summary says what is missing.
    try:
        paths = folders.expand(arguments.images)
        with (
            Client(arguments.url, arguments.model) as client,
            printing.Printer("classify", arguments.json, paths=paths) as printer,
        ):
            for path, answer in zip(paths, client.classify_many(paths), strict=True):
                printer.add(path, answer)
        return printer.status()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more at exit.
        return 1
    except (LooktwiceError, OSError) as error:
        printing.print_error(error)
        return 2 if isinstance(error, InputError) else 1


if __name__ == "__main__":
    sys.exit(main())
