import gzip
import threading
import tracemalloc
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from looktwice.core.errors import InputError
from looktwice.train.classifier import knowledge

DUMP = """\
/a/[1]\t/r/UsedFor\t/c/en/fire_truck/n\t/c/en/fighting_fires\t{"weight": 2.0}
/a/[2]\t/r/HasA\t/c/en/station\t/c/en/fire_truck\t{"weight": 1.0, "surfaceText": "*[[A station]] has [[a fire truck]]"}
/a/[3]\t/r/IsA\t/c/en/fire_truck\t/c/en/toy\t{"weight": 0.5}
/a/[4]\t/r/Synonym\t/c/fr/camion\t/c/en/fire_truck\t{"weight": 2.0}
/a/[5]\t/r/IsA\t/c/en/tabby_cat\t/c/en/pet\t{"weight": 2.0}
"""


def test_a_dump_gives_english_edges_in_both_directions_above_the_weight(tmp_path):
    (dump := tmp_path / "assertions.csv.gz").write_bytes(gzip.compress(DUMP.encode()))
    assert knowledge.gather(["Fire_Truck", "tabby, tabby cat", "SKU-4471"], [dump], 1.0, tmp_path) == {
        "Fire_Truck": ["fire truck is used for fighting fires", "A station has a fire truck"],
        "tabby, tabby cat": ["tabby cat is a pet"],
        "SKU-4471": [],
    }


@pytest.mark.parametrize(
    "text",
    [
        "nut: It is small, and round.\n",
        '\ufeffclass,sentence\r\n\r\nNut,"It is small, and round."\r\n',
        "Sentence;Class;Checked\nIt is small, and round.;nut;yes\n",
        'Our parts\n\nclass,sentence,by\nnut,"It is small, and round.",QA\n',
        "nut;It is small, and round.;;\n",
        "nut\tIt is small, and round.",
    ],
)
def test_own_sentences_as_people_save_them(tmp_path, text):
    (file := tmp_path / "own.csv").write_bytes(text.encode())
    assert knowledge.gather(["nut"], [file], 1.0, tmp_path) == {"nut": ["It is small, and round."]}


def test_a_folder_name_from_macos_finds_its_sentences():
    assert knowledge.concepts("Mu\u0308tze") == knowledge.concepts("Mütze")


@pytest.mark.parametrize(
    ("data", "cause"), [(b"Just prose.", "no line has the form"), ("nut: é".encode("utf-16"), "UTF-8")]
)
def test_an_unusable_file_is_refused(tmp_path, data, cause):
    (file := tmp_path / "own.txt").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        knowledge.gather(["nut"], [file], 1.0, tmp_path)


def test_the_official_dump_format(shared, tmp_path):
    dump = shared("conceptnet") / "dump_sample" / "assertions.csv"
    assert "Something you find on a test is hard questions" in knowledge.gather(["test"], [dump], 1.0, tmp_path)["test"]


def test_a_url_is_streamed_once_and_its_slice_serves_any_weight(tmp_path):
    (tmp_path / "dump.csv.gz").write_bytes(gzip.compress(DUMP.encode()))
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(DUMP.encode())[:-20])
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert len(knowledge.gather(["FireTruck"], [f"{url}/dump.csv.gz"], 1.0, tmp_path)["FireTruck"]) == 2
            for name in ("cut.csv.gz", "missing.csv.gz"):
                with pytest.raises(InputError, match=f"cannot read sentences from .*{name}"):
                    knowledge.gather(["FireTruck"], [f"{url}/{name}"], 1.0, tmp_path)
        finally:
            server.shutdown()
    assert len(knowledge.gather(["FireTruck"], [f"{url}/dump.csv.gz"], 0.5, tmp_path)["FireTruck"]) == 3


def test_a_long_dump_takes_no_more_memory(tmp_path):
    (dump := tmp_path / "dump.csv.gz").write_bytes(gzip.compress(DUMP.encode() * 20_000, 1))
    tracemalloc.start()
    assert knowledge.gather(["nut"], [dump], 1.0, tmp_path) == {"nut": []}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(DUMP) * 20_000 / 10


@pytest.mark.parametrize(("flags", "count"), [([], 4), (["--replace"], 2)])
def test_own_sentences_add_or_replace_and_the_listing_reads_back(called, tmp_path, flags, count):
    (tmp_path / "dump.csv").write_text(DUMP)
    (tmp_path / "own.txt").write_text("fire truck: It is red.")
    files = "--knowledge", tmp_path / "dump.csv", "--knowledge", tmp_path / "own.txt"
    listing = called("sentences", "--classes", "Fire_Truck,tabby cat", *files, *flags).out
    assert listing.startswith("Fire_Truck\tIt is red.\n")
    assert listing.count("\n") == count
    (tmp_path / "again.txt").write_text(listing)
    assert (
        called("sentences", "--classes", "Fire_Truck,tabby cat", "--knowledge", tmp_path / "again.txt").out == listing
    )
