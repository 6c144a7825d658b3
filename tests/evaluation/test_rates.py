import pytest

from looktwice.core.errors import InputError
from looktwice.evaluation import pairs, rates

HEADER = ",".join(pairs.COLUMNS)
ROW = "p,d,positive,in/a.png,in/a.png,in/a.png,in/a.png"


def outcome(product, iou, confidence, part):
    return rates.Outcome(product, "dent", (str(part),), iou, confidence, threshold=0.5)


def test_rates_are_means_over_products():
    cases = [("a", 0.8, 0.9), ("a", 0.2, 0.9), ("a", 0.9, 0.1), ("a", 0.3, 0.5), ("a", None, 0.1)]
    cases += [("b", 0.6, 0.9), ("b", None, 0.6), ("b", None, 0.4)]
    outcomes = [outcome(*case, part) for part, case in enumerate(cases)]
    mean = rates.summarise(outcomes)[-1]
    values = [mean[name]["value"] for name in ("catch", "yield", "pes", "miou")]
    assert values == pytest.approx([0.75, 0.75, 0.75, (1.3 / 4 + 0.6) / 2])
    lowest = rates.curve(outcomes)[0]
    assert (lowest["catch"], lowest["yield"]) == (0.875, 0)


def test_pictures_of_few_parts_give_a_wider_interval():
    def width(parts):
        row = rates.summarise([outcome("a", None, index % 2, index % parts) for index in range(60)])[-1]["yield"]
        return row["high"] - row["low"]

    assert width(4) > 2 * width(60)


@pytest.fixture
def table(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.png").touch()
    return tmp_path / "pairs.csv"


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n{ROW}\n",
        f"\ufeffLine 3\r\n\r\n{HEADER.title()}\r\n{ROW}\r\n,,,,,,\r\n".replace(",", ";").replace("/", "\\"),
        f"{HEADER}\n{ROW}".replace(",", ", "),
    ],
)
def test_tables_as_people_save_them(table, text):
    table.write_bytes(text.encode())
    assert pairs.read_pairs(table) == [pairs.Pair("p", "d", *[table.parent / "in" / "a.png"] * 4)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROW, "needs a header"),
        (f"{HEADER}\n{ROW.replace('positive', 'yes')}", "line 2: kind 'yes'"),
        (f"{HEADER}\n{ROW.rpartition(',')[0]}", "line 2: query_mask"),
    ],
)
def test_a_bad_table_names_its_line(table, text, cause):
    table.write_text(text)
    with pytest.raises(InputError, match=cause):
        pairs.read_pairs(table)
