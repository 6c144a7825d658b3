"""One-shot inspection with the shipped segmenter, on drawn plates."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from looktwice.core.errors import InputError
from looktwice.core.imaging import masks
from looktwice.core.imaging.tiling import PATCH, Grid
from looktwice.core.inspection import matcher
from looktwice.core.store.repository import open_release
from looktwice.dataset.examples import make_request
from looktwice.dataset.synthetic.drawings import plate

SIZE = (196, 196)


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def test_it_catches_the_defect_and_passes_a_good_part(embedded, scratch, rng):
    query, truth = plate(rng, "scratch", SIZE)
    (caught,) = embedded.inspect(query, [scratch]).findings
    assert masks.iou(caught.mask, truth) > 0.5
    assert caught.cycle_iou > 0.5
    good = embedded.inspect(plate(rng, None, SIZE)[0], [scratch])
    assert good.verdict == "pass"
    assert (good.findings[0].p_reverse, good.findings[0].mask, good.findings[0].regions) == (None, None, ())


def test_the_round_trip_fails_on_a_false_match(embedded, scratch, rng):
    query, _ = plate(rng, None, SIZE)
    (finding,) = embedded.inspect(query, [scratch], gate="paper", both_passes=True).findings
    assert finding.confidence == pytest.approx(finding.p_forward * finding.p_reverse * finding.cycle_iou)
    assert finding.p_reverse * finding.cycle_iou < 0.3


def test_one_call_gives_the_mask_of_a_finding_below_its_threshold(embedded, scratch, rng):
    query, truth = plate(rng, "scratch", SIZE)
    answer = embedded.inspect(query, [scratch], threshold=1.0, all_masks=True)
    assert (answer.verdict, answer.findings[0].regions) == ("pass", ())
    assert masks.iou(answer.findings[0].mask, truth) > 0.5
    assert masks.iou(answer.findings[0].restored, scratch[1]) > 0.5


def test_each_defect_follows_its_own_supports(embedded, rng):
    supports = [(*plate(rng, name, SIZE), name) for name in ("scratch", "stain", "stain")]
    query, truth = plate(rng, "stain", SIZE)
    scratch, stain = embedded.inspect(query, supports, good=[plate(rng, None, SIZE)[0]]).findings
    assert (scratch.defect, stain.defect) == ("scratch", "stain")
    assert masks.iou(stain.mask, truth) > 0.6
    assert scratch.confidence < stain.confidence


def test_a_good_image_teaches_that_a_mark_is_harmless(embedded, rng):
    support, (query, _), (marked_but_good, _) = (plate(rng, "stain", SIZE) for _ in range(3))
    alone, informed = (embedded.inspect(query, [support], good=good).findings[0] for good in ([], [marked_but_good]))
    assert informed.p_forward < alone.p_forward


@pytest.mark.parametrize(("height", "width"), [(6, 6), (2, 60)], ids=["spot", "scratch"])
def test_tiny_defects_survive_on_a_seam_and_in_the_last_column(embedded, rng, height, width):
    size = (256, 4096)
    grid = Grid(size, 1)
    seam = round(grid.tiles[2].own[1].stop * PATCH * size[1] / grid.scaled_size[1])
    support, query = (plate(rng, None, size)[0] for _ in range(2))
    marked, truth = np.zeros((2, *size), bool)
    marked[90 : 90 + height, 700 : 700 + width] = True
    places = (seam - width // 2, size[1] - width)
    for x in places:
        truth[110 : 110 + height, x : x + width] = True
    support[marked], query[truth] = 50, 50
    (finding,) = embedded.inspect(query, [(support, marked)]).findings
    assert finding.mask.shape == size
    assert all(finding.mask[110 : 110 + height, x : x + width].any() for x in places)
    assert masks.iou(finding.mask, truth) >= 0.3


def test_identical_patches_give_no_nan(embedded):
    support, good = np.full((2, *SIZE), 180, np.uint8)
    support[80:110, 60:100] = 40
    answers = embedded.inspect_many([support, good], [(support, support < 100)], both_passes=True)
    assert [answer.verdict for answer in answers] == ["fail", "pass"]


def test_rare_features_of_a_sampled_frame_are_not_defects(repository, rng, monkeypatch):
    support, good = (plate(rng, None, (500, 500))[0] for _ in range(2))
    marked = np.zeros((500, 500), np.uint8)
    support[cv2.circle(marked, (250, 250), 10, 1, -1) > 0] = 50
    monkeypatch.setattr(matcher, "NORMAL_PATCHES", 100)

    def p_forward():
        inspector = open_release(next((repository / "models").glob("inspect.*.decide")))
        return inspector.inspect(good, make_request([(support, marked)])).findings[0].p_forward

    informed = p_forward()
    monkeypatch.setattr(matcher, "HARD_PATCHES", 0)
    assert informed < min(0.2, p_forward() / 2)  # The plate's holes, which the sample lacks.


def test_each_image_is_encoded_once(repository, rng):
    inspector, graphs = open_release(next((repository / "models").glob("inspect.*.decide"))), []
    run = inspector.run
    inspector.run = lambda graph, inputs: graphs.append(graph) or run(graph, inputs)
    request = make_request([(*plate(rng, name, SIZE), name) for name in ("scratch", "stain")], both_passes=True)
    for encodings in (3, 4):
        inspector.inspect(plate(rng, "stain", SIZE)[0], request)
        assert graphs.count("encode") == encodings


@pytest.mark.parametrize(("level", "fault"), [(3, "black"), (254, "saturated"), (120, "blank")])
def test_a_frame_that_shows_nothing_is_an_error(embedded, scratch, rng, level, fault):
    with pytest.raises(InputError, match=fault):
        embedded.inspect(rng.integers(level - 1, level + 2, (*SIZE, 3), np.uint8), [scratch])


def test_twelve_bit_frames_answer_like_eight_bit_ones(embedded, scratch, rng):
    query, _ = plate(rng, "scratch", SIZE)
    deep_query, deep_support = ((image * (4095 / 255)).round().astype(np.uint16) for image in (query, scratch[0]))
    assert embedded.inspect(deep_query, [(deep_support, scratch[1])]) == embedded.inspect(query, [scratch])


def test_a_mask_drawn_on_the_upright_picture_fits_a_turned_file(embedded, rng):
    def turned(upright):
        file, exif = io.BytesIO(), Image.Exif()
        exif[0x0112] = 6
        Image.fromarray(np.rot90(upright)).save(file, "PNG", exif=exif)
        return file.getvalue()

    (support, mask), (query, _) = (plate(rng, "stain", (140, 196)) for _ in range(2))
    expected = embedded.inspect(query, [(support, mask)])
    answer = embedded.inspect(turned(query), [(turned(support), mask)])
    assert answer == expected
    assert np.array_equal(answer.findings[0].mask, expected.findings[0].mask)
