"""Strict one-shot accuracy on the test pairs: `looktwice evaluate` against a real Triton."""

from looktwice.serve.server import serve

from . import common


def main() -> None:
    table, out = common.data("defects") / "test" / "pairs.csv", common.WORK / "pairs-test-0"
    with serve(common.repository()) as server:
        common.looktwice("evaluate", table, "--url", server.url, "--parts", common.PARTS, "--out", out)


if __name__ == "__main__":
    main()
