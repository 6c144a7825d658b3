"""The page in headless Chromium, over the real Triton. Screenshots go to out/screenshots."""

import os
import re
import shutil
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from looktwice.cli.ui.marking import Mark, save_product
from looktwice.client import InputError
from looktwice.core.imaging import masks
from looktwice.dataset.reading import read_product

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SHOTS = Path(__file__).parents[2] / "out" / "screenshots"


@pytest.fixture(scope="module")
def served(triton, tmp_path_factory):
    """The page's process, its port and its working folder."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, folder = free.getsockname()[1], tmp_path_factory.mktemp("page")
    command = [Path(sys.executable).with_name("looktwice"), "ui", "--url", triton.url, "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, env=os.environ) as process:
        try:
            assert f"Open http://127.0.0.1:{port}\n" in iter(process.stderr.readline, "")
            yield process, port, folder
        finally:
            process.terminate()


@pytest.fixture
def page(served):
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        opened, answered = browser.new_page(viewport={"width": 1400, "height": 1000}), []
        opened.set_default_timeout(90_000)
        opened.on("response", lambda response: answered.append(response.url))
        opened.goto(f"http://127.0.0.1:{served[1]}")
        yield opened
        assert not [url for url in answered if not re.match(r"(blob:)?http://127\.0\.0\.1|data:", url)]


def upload(page, where, *files):
    page.locator(f"#{where} input[type=file]").set_input_files(files)
    expect(page.locator(f"#{where} .file-preview .file")).to_have_count(len(files))


def test_mark_inspect_explain_move_the_threshold_and_save(page, served, product):
    support, truth = product / "images" / "stain" / "0.png", masks.decode(product / "masks" / "stain" / "0.png")
    upload(page, "support", support)
    page.get_by_label("Its name").fill("stain")
    page.get_by_label("box", exact=True).check()
    page.wait_for_timeout(2000)
    page.locator("#editor").get_by_label("Brush", exact=True).click()
    canvas, (x, y, width, height) = page.locator("#editor canvas").first.bounding_box(), masks.regions(truth)[1][0].box
    zoom = float(page.locator("#editor").get_by_text(re.compile(r"^\s*\d+%")).inner_text().strip("% ")) / 100

    def point(column, row):
        """The picture lies in the middle of the canvas."""
        centre = canvas["x"] + canvas["width"] / 2, canvas["y"] + canvas["height"] / 2
        return centre[0] + zoom * (column - 84), centre[1] + zoom * (row - 84)

    page.mouse.move(*point(x + 12, y + 12))
    page.mouse.down()
    page.mouse.move(*point(x + width - 12, y + height - 12), steps=5)
    page.mouse.up()
    page.get_by_role("button", name="Add this example").click()
    expect(page.locator("#examples img").first).to_be_visible()
    upload(page, "good", product / "images" / "good" / "0.png")
    upload(page, "queries", product / "images" / "stain" / "1.png", product / "images" / "good" / "2.png")
    page.get_by_role("button", name="Inspect", exact=True).click()
    expect(page.get_by_label("Verdicts")).to_have_value("1 pass, 1 fail")
    expect(page.get_by_label("The round trip")).to_have_value(re.compile(r"1.png, stain: found.*p_f .*p_r .*IoU"))
    expect(page.locator("#panels img")).to_have_count(4)
    page.screenshot(path=SHOTS / "inspect.png", full_page=True)
    page.locator("#overlays img").nth(1).click()
    expect(page.get_by_label("The round trip")).to_have_value(re.compile("2.png, stain: not found"))
    page.locator("#threshold input[type=range]").press("Home")
    expect(page.get_by_label("Verdicts")).to_have_value("2 fail")

    page.get_by_role("button", name="Save for enroll").click()
    expect(page.get_by_label("Saved")).to_have_value(re.compile("looktwice enroll"))
    good, marked = read_product(served[2] / "product")
    assert (good.defects, marked.path.read_bytes()) == ((), support.read_bytes())
    assert masks.iou(marked.load()[1]["stain"], truth) > 0.5


def test_classify_shows_both_passes_and_says_what_is_wrong_with_a_file(page, demo, tmp_path):
    page.get_by_role("tab", name="Classify").click()
    upload(page, "unlabelled", demo / "new-parts" / "spring.png")
    expect(page.get_by_label("Answer")).to_have_value(re.compile("^unknown"))
    expect(page.get_by_label("Second pass")).to_have_value(re.compile("over both passes"))
    expect(page.locator("#passes img")).to_have_count(2)
    page.screenshot(path=SHOTS / "classify.png", full_page=True)
    (tmp_path / "junk.png").write_text("junk")
    page.locator("#unlabelled").get_by_label("Clear").click()
    upload(page, "unlabelled", tmp_path / "junk.png")
    expect(page.get_by_text("not a JPEG")).to_be_visible()
    expect(page.get_by_label("Answer")).not_to_have_value(re.compile("^unknown"))


def test_it_keeps_to_loopback_and_its_own_name(served):
    process, port, _ = served
    sockets = psutil.Process(process.pid).net_connections()
    assert {end.ip.removeprefix("::ffff:") for each in sockets for end in (each.laddr, each.raddr) if end} == {
        "127.0.0.1"
    }
    for host, status in (("localhost", 200), ("other.test", 400)):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/config", headers={"Host": host})
        assert connection.getresponse().status == status


def test_saving_stays_in_its_folder_and_loses_no_mark(tmp_path, write_image, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layer = np.zeros((10, 10, 4), np.uint8)
    layer[2:5, 2:5] = 255
    same_name = [write_image(np.full((40, 40), level, np.uint8), tmp_path / f"{level}" / "x.png") for level in (1, 2)]
    for image, strokes in ((same_name[0], layer), (same_name[0], layer[::-1]), (same_name[1], layer)):
        save_product("product", [Mark.from_strokes(image, [strokes], False, "dent")], [])
    areas = sorted(sample.load()[1]["dent"].sum() for sample in read_product(tmp_path / "product"))
    assert areas == pytest.approx([144, 288], abs=10)
    for name in ("../up", "good", ".hidden", "a/b"):
        with pytest.raises(InputError, match="name the defect"):
            Mark.from_strokes(same_name[0], [layer], False, name)
    for folder, cause in (("../out", "inside"), ("1", "something else")):
        with pytest.raises(InputError, match=cause):
            save_product(folder, [], same_name)
