"""What lies above, among and below a file's rows: comments, units, totals and other tables."""

import bz2
import datetime as dt
import re
import sqlite3

import numpy as np
import pytest
import xlsxwriter
from numpy.testing import assert_allclose
from oracles import quietly

from plumbfit import Files, InputError, PlumbfitWarning, fit


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "a.txt").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return tmp_path / "a.txt"

    return write


SHOWN_AS_NOTES = "as part of the header", "as notes", "as comments"


@pytest.mark.parametrize(
    "text",
    [
        "# x and y, as measured\n# x y z\n1 3 0\n# pause\n2 5 0\n4 9 1\n",
        "#x,y\n1,3\n2,5\n#3,99\n4,9\n# end, or so\n",
        "#,x,y\n1,1,3\n2,2,5\n3,4,9\n",
        "% log\n% x y\n1 3\n2 5\n4 9\n",
        '  y\tx \t name\r\n  3   1   "a b"  \r\n5\t2 15"\r\n9 4\t\tc\r\n',
        "x\ty\n1   3\n2   5\n4   9\n",
        "x\tnote\ty\n1\t\t3\n2\ta b\t5\n4\t\t9\n",
        "x,y,place\n[km],€,\n1,3,a\n2,5,a\n4,9,b\n",
        "Sizes,Sizes,Other\nx,y,z\nmm,mm,-\n1,3,0\n2,5,0\n4,9,0\n",
        "Price,y,z\nTicker,ABC,ABC\nx,,\n1,3,0\n2,5,0\n4,9,0\n",
        '"x","y","two\nlines"\n1,3,a\n2,5,b\n4,9,c\n',
        "x,y,z\n1,3,0\n2,5,0\n4,9,0\n\nProvisional\nSource: a survey,,\n",
        "x,y,z\n1,3,0\r2,5,0\r\n4,9,0\r\r\n",
    ],
)
def test_layouts_of_one_line(file, text):
    with quietly(*SHOWN_AS_NOTES):
        model = fit("y ~ x", file(text))
        assert (model.n, model.coef.tolist()) == (3, [1, 2])
        assert model.predict(file(text)).tolist() == [3, 5, 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n?,?\n1,3\n2,5\n4,9\n", r"data row 1 .*'\?'"),
        ("n,x,y\nAl,<1,<2\nBo,2,5\nCy,4,9\n", r"data row 1 .*'<2'"),
        ("x y z\n1 3 0\n2 5\n4 9 1\n", "Line 3 .* which are missing"),
        ("x,y\n1,3\n2,5\n\nBy year\nyear,sales\n2020,7\n", "Line 6 .* second table"),
        ("x,y\n1,3\n2,5\n\nx,y,z\n2020,7,1\n", "Line 5 .* second table"),
        ("x,y,,\n1,5,3,0\n2,5,5,0\n", "'3' under no name"),
        ("3,1\n5,2\n9,4\n", "no header.*--names"),
        (bz2.compress(b"x,y\n1,2\n"), "bzip2"),
        (bytes(range(256)) * 9, "not a table of text"),
        ("x,y,g\n1,3,é\n".encode() + "2,5,é\n".encode("cp1252"), "encoding"),
    ],
    ids=range(10),
)
def test_refusals_name_the_cause(file, text, message):
    with pytest.raises(InputError, match=message):
        fit("y ~ x", file(text))


def test_a_database_is_named_as_one(tmp_path):
    connection = sqlite3.connect(tmp_path / "a.db")
    connection.execute("create table t (x, y)")
    connection.close()
    with pytest.raises(InputError, match="an SQLite database"):
        fit("y ~ x", tmp_path / "a.db")


@pytest.mark.parametrize(
    "text", ["3 1\n5 2\n9 4\n", "# log\n3;1\n5;2,0\n9;4\n", "My data\n3,1\n5,2\n9,4"]
)
def test_names_for_a_file_with_no_header(file, text):
    model = fit("y ~ x", Files(file(text), names=["y", "x"]))
    assert (model.n, model.coef.tolist()) == (3, [1, 2])
    with pytest.raises(InputError, match=r"names lists 3|no column"):
        fit(
            "y ~ x", Files(file(text), names=["y", "x", "z"], separator=re.search("3(.)1", text)[1])
        )


def test_names_in_place_of_a_header(file):
    assert fit("y ~ x", Files(file("1,2\n3,1\n5,2\n9,4\n"), names=["y", "x"], header_line=1)).n == 3


WORDS = {
    "cp1252": [
        "München",
        "Malmö",
        "São Paulo",
        "Århus",
        "España",
        "Cèdre €",
        "£ zone",
        "m²",
        "Île",
        "£3.50 off",
        "naïve",
        "Forlì",
        "°C",
    ],
    "cp1251": ["Москва", "Казань"],
    "cp1250": ["Łódź", "Plzeň"],
    "cp1253": ["Αθήνα"],
    "cp932": ["東京"],
    "gb18030": ["北京"],
}


@pytest.mark.parametrize(
    ("encoding", "word"), [(e, w) for e, words in WORDS.items() for w in words]
)
def test_an_encoding_is_read_or_refused(file, encoding, word):
    path = file(("y,g\n" + f"1.25,A\n2.5,{word}\n" * 30).encode(encoding))
    if encoding != "cp1252":
        with pytest.raises(InputError, match="--encoding"):
            fit("y ~ g", path)
        path = Files(path, encoding=encoding)
    assert fit("y ~ g", path).terms[1] == f"g[T.{word}]"


ROWS = "".join(f"item,{x},{2 * x + 1}\n" for x in range(1, 10))  # whose sums are 45 and 99


@pytest.mark.parametrize(
    ("body", "runs"),
    [
        (f"{ROWS}Subtotal,45,99\n{ROWS}Subtotal,45,99\nGrand Total,90,198\n", 2),
        (f"{ROWS}North Total,45,99\n{ROWS}South Total,45,99\nTOTAL:,180,396\n", 2),
        (f"{ROWS}Total 2024,,99\n{ROWS * 3}", 4),
        (f"{ROWS}\nSumme,45.01,99\nSource: a survey\n", 1),
        (f"{ROWS}Average,5,11\n", 1),
    ],
)
def test_sums_of_the_rows_above_are_left_out(file, body, runs):
    with quietly("as notes"), pytest.warns(PlumbfitWarning, match="total of rows above"):
        model = fit("y ~ x", file(f"name,x,y\n{body}"))
    assert (model.n, model.coef.tolist()) == (9 * runs, [1, 2])


def test_a_subtotal_keeps_its_place_among_predictions(file):
    model = fit("y ~ x", {"x": [0, 1], "y": [1, 3]})
    with pytest.warns(PlumbfitWarning, match="Left out 2 rows"):
        predicted = model.predict(file(f"name,x,y\n{ROWS}Subtotal,45,99\n{ROWS}Total,90,198\n"))
    assert_allclose(predicted, [*range(3, 20, 2), np.nan, *range(3, 20, 2)])


@pytest.mark.parametrize(
    "text",
    [
        f"name,x,y\nTotal,7,0\n{ROWS}",
        f"my name,x,y\n{ROWS},3,7\nTotal,7,0\n",
        "x,y\n1,3\n2,5\nTotal,1\n",
    ],
)
def test_the_advice_on_any_other_total_leads_to_the_right_fit(file, text):
    with pytest.raises(InputError, match="labels a total") as refusal:
        fit("y ~ x", file(text))
    leave, keep = re.findall(r'where="(.*?)"', str(refusal.value))
    model = fit("y ~ x", file(text), where=leave)
    assert (model.n, model.coef.tolist()) == (text.count("\n") - 2, [1, 2])
    if "name" in text:
        assert fit("y ~ x", file(text), where=keep).n == model.n + 1


def test_names_that_are_no_totals(file):
    rows = "Average,3,7\nTotal Recall,4,9\nsummer,5,11\nAverage,6,13\n"
    with pytest.warns(PlumbfitWarning, match="'Total Recall', but is no sum"):
        assert fit("y ~ x", file(f"name,x,y\n{ROWS}{rows}")).n == 13


def test_a_firm_called_total(file):
    rows = (
        f"{firm},{2000 + k},{k * k + len(firm)}\n" for k in range(9) for firm in ("BP", "Total")
    )
    path = file("firm,x,y\n" + "".join(rows))
    assert fit("y ~ x + C(firm)", path).n == fit("y ~ x", path, where="firm not in []").n == 18
    with pytest.raises(InputError, match="labels a total"):
        fit("y ~ x", path)


@pytest.mark.parametrize(
    ("text", "predicted"),
    [
        ("id,x\n1,1\n#2,2\n3,3\n", [3, 5, 7]),
        ("name,x,z\nAl,1,1\nBo,2,2\nMary Ann van Dyke,,\n", [3, 5, np.nan]),
        ("name,x\nAl,unknown\nBo,2\nCy,3\n", [np.nan, 5, 7]),
        ("x,z\nunknown,\n2,1\n3,1\n", [np.nan, 5, 7]),
        ("firm,x\nBP,5\nTotal,5\nShell,7\n", [11, 11, 15]),
        ("% x,x\n9,1\n", [3]),
    ],
)
def test_rows_that_only_look_odd_keep_their_predictions(file, text, predicted):
    model = fit("y ~ x", {"x": [0, 1], "y": [1, 3]}, na="unknown")
    assert_allclose(model.predict(file(text)), predicted)


def test_a_foot_above_many_blocks_of_empty_rows(file, monkeypatch):
    monkeypatch.setattr("plumbfit.sources.text.file.BLOCK_BYTES", 200)
    with quietly("as notes"), pytest.warns(PlumbfitWarning, match="total of rows above"):
        assert (
            fit("y ~ x", file(f"name,x,y\n{ROWS * 9}Average,5,11\nSource: me\n" + ",,\n" * 900)).n
            == 81
        )


def test_durations_times_and_merged_cells_in_a_workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        hours, clock = (book.add_format({"num_format": form}) for form in ("[h]:mm", "hh:mm"))
        sheet.merge_range("A1:D1", "A title")
        sheet.write_row(1, 0, ["site", "took", "at", "y"])
        for row in range(12):
            sheet.write_number(row + 2, 1, 5 * row / 24, hours)
            sheet.write_datetime(row + 2, 2, dt.time(row * row % 23, 30), clock)
            sheet.write(row + 2, 3, 5 * row + 2 * (row * row % 23 + 0.5) + 7 * (row >= 6))
        sheet.merge_range("A3:A8", "a")
        sheet.merge_range("A9:A14", "b")
    assert_allclose(
        fit("y ~ took + at + site", tmp_path / "a.xlsx").coef, [0, 24, 48, 7], atol=1e-9
    )
