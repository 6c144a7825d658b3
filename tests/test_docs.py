"""Run the manual's examples, page after page, in one folder of drawn images."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import typer

from looktwice.cli import main, options
from looktwice.core.imaging import masks
from looktwice.dataset.synthetic import drawings
from looktwice.export.default_repository import default_repository
from looktwice.serve import server

ROOT = Path(__file__).parents[1]
PAGES = (
    "classify",
    "inspect",
    "enroll",
    "datasets",
    "segmenter",
    "export",
    "serving",
    "client",
    "evaluate",
    "protocol",
    "deploy",
)
FILES = [ROOT / "docs" / f"{name}.md" for name in PAGES] + [ROOT / "README.md"]
# These need a browser, an hour or a GPU, and have tests of their own. Here they are only parsed.
ONLY_PARSED = ("ui", "train segmenter", "export plant=", "--model plant", "--target tensorrt")
OTHER_PROGRAMS = ("make", "docker", "cd")


def blocks(file):
    return re.findall(r"^```(sh|bash|python)\n(.*?)^```", file.read_text(), re.MULTILINE | re.DOTALL)


def parse(words):
    command = typer.main.get_command(main.app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context("looktwice", words)


@pytest.fixture
def workplace(tmp_path, monkeypatch, write_image, parts, tiny_backbone):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    shutil.copytree(parts, "images")
    for kind, index in ((kind, index) for kind in drawings.KNOWN for index in range(12)):
        write_image(drawings.hardware(rng, kind)[::4, ::4], Path("labelled", kind, f"{index}.png"))
    shutil.copytree(parts / "nut", "new-images")
    for product in ("product", "other-images"):
        for defect, index in ((defect, index) for defect in ("stain", None) for index in range(2)):
            image, mask = drawings.plate(rng, defect, (112, 112))
            write_image(image, Path(product, "images", defect or "good", f"{index}.png"))
            if defect:
                write_image(mask, Path(product, "masks", defect, f"{index}.png"))
    shutil.copytree("other-images/images", "parts")
    for name in ("example", "dent", "part", "a", "b"):
        shutil.copy("product/images/stain/0.png", f"{name}.png")
    shutil.copy("product/images/good/0.png", "good.png")
    Path("example-mask.png").write_bytes(masks.encode(masks.decode("product/masks/stain/0.png")))
    Path("sentences.txt").write_text("nut: A nut has six sides.")
    Path("pairs.csv").write_text(
        "product,defect,kind,support_image,support_mask,query_image,query_mask\n"
        "plate,stain,good,example.png,example-mask.png,good.png,"
    )
    return {"train classifier": ["--backbone", tiny_backbone], "evaluate labelled": ["--yes"]}


def test_every_example_runs(workplace, called):
    shutil.copytree(default_repository(options.cache_home()), "repository")  # As `export` with no checkpoint writes it.
    addresses, done = {}, set()

    def run(line):
        program, *words = shlex.split(line, comments=True)
        if program == "accelerate":
            parse(words[words.index("looktwice.cli") + 1 :])
        elif program == "python":
            subprocess.run([sys.executable, ROOT / words[0], *words[1:]], check=True)
        elif program != "looktwice":
            assert program in OTHER_PROGRAMS
        elif any(f" {part}" in line for part in ONLY_PARSED):
            parse(words)
        elif words[0] == "serve":
            running = servers.enter_context(server.serve(Path(words[1])))
            addresses.update({"127.0.0.1:8001": running.url, "http://127.0.0.1:8000": running.http_url})
        else:
            called(*words, *workplace.get(" ".join(words[:2]), []))

    def addressed(text):
        return re.sub(r"127\.0\.0\.1:8001|http://127\.0\.0\.1:8000", lambda url: addresses.get(url[0], url[0]), text)

    with ExitStack() as servers:
        for language, text in (block for file in FILES for block in blocks(file)):
            if language == "python":
                exec(addressed(text), {})
            elif language == "bash":
                assert '"name":"LABEL"' in subprocess.check_output(["bash", "-ec", addressed(text)], text=True)
            for line in text.splitlines() if language == "sh" else ():
                if line and line not in done:
                    done.add(line)
                    run(addressed(line))
    assert len(done) > 25


@pytest.mark.parametrize("file", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda file: file.name)
def test_links_lead_somewhere(file):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", file.read_text()):
        linked = file.parent / (target or file.name)
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
