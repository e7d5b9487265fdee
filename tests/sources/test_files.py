"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_allclose
from oracles import CARS

from plumbfit import Files, InputError, PlumbfitWarning, fit

FORMULA = "price ~ mileage + age + make + sold"


@pytest.fixture(scope="module", params=[1, 40], ids=["small", "large"])
def table(request):
    """The large one is past the size at which files are parsed in place."""
    cars = pl.read_csv(CARS, try_parse_dates=True).with_columns(
        pl.col("make").replace("Cedar", "Cèdre €")
    )
    return pl.concat([cars] * request.param).sort(pl.col("make") == "Cèdre €", maintain_order=True)


def check(data, table, **options):
    model, clean = fit(FORMULA, data, **options), fit(FORMULA, table)
    assert (model.terms, model.n, model.n_dropped) == (clean.terms, clean.n, 0)
    assert_allclose(model.coef, clean.coef, rtol=1e-12)


def grouped(table, mark):
    return table.with_columns(
        pl.col("mileage").cast(pl.String).str.replace(r"(\d)(\d{3})$", f"${{1}}{mark}${{2}}")
    )


SAVED = {
    "plain": lambda t: t.write_csv(),
    "tabs": lambda t: t.write_csv(separator="\t"),
    "pipes": lambda t: t.write_csv(separator="|"),
    "decimal commas": lambda t: t.write_csv(separator=";", decimal_comma=True),
    "quoted decimal commas": lambda t: t.write_csv(decimal_comma=True),
    "thousands points": lambda t: grouped(t, ".").write_csv(separator=";", decimal_comma=True),
    "thousands commas": lambda t: grouped(t, ",").write_csv(),
    "thousands spaces": lambda t: grouped(t, "\u00a0").write_csv(),
    "currency": lambda t: t.with_columns(price="$" + pl.col("price").cast(pl.String)).write_csv(),
    "all quoted": lambda t: t.write_csv(quote_style="always"),
    "spaced": lambda t: t.write_csv(quote_style="non_numeric").replace(",", ", "),
    "padded": lambda t: t.write_csv().replace(",", " , "),
    "CRLF": lambda t: t.write_csv(line_terminator="\r\n"),
    "CR": lambda t: t.write_csv(line_terminator="\r"),
    "no final newline": lambda t: t.write_csv().strip(),
    "title": lambda t: 'Used cars, "2025"\nExported:,yesterday\n\n' + t.write_csv(),
    "sep line": lambda t: "sep=;\n" + t.write_csv(separator=";"),
    "blank rows": lambda t: t.write_csv().replace("7\n", "7\n\n  \n,,,,,\n") + "\n\n",
    "trailing separator": lambda t: t.write_csv(line_terminator=",\n"),
    "header case": lambda t: t.rename(lambda name: f" {name.upper()} ").write_csv(),
    "stray quote": lambda t: t.write_csv().replace("estate", '15" estate'),
    "day first": lambda t: t.write_csv(date_format="%d/%m/%Y"),
    "month first": lambda t: t.write_csv(date_format="%-m/%-d/%y 12:00 AM"),
    "dotted dates": lambda t: t.write_csv(date_format="%d.%m.%Y"),
    "month names": lambda t: t.write_csv(date_format="%B %-d, %Y", quote_style="always"),
    "weekdays": lambda t: t.write_csv(date_format="%A, %d %b %Y", quote_style="always"),
    "short dotted dates": lambda t: t.write_csv(date_format="%d.%m.%y"),
    "offsets": lambda t: t.write_csv(date_format="%Y-%m-%dT05:30:00+05:30"),
    "BOM": lambda t: t.write_csv().encode("utf-8-sig"),
    "UTF-16": lambda t: t.write_csv(separator="\t").encode("utf-16"),
    "Windows-1252": lambda t: t.write_csv().encode("cp1252"),
    "gzip": lambda t: gzip.compress(t.write_csv().encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving_text(table, tmp_path, way):
    content = SAVED[way](table)
    (tmp_path / "cars.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    check(tmp_path / "cars.csv", table)


@pytest.mark.parametrize(
    ("name", "write"),
    [("a[1].parquet", "write_parquet"), ("a.bin", "write_ipc"), ("a.xlsx", "write_excel")],
)
def test_other_formats(table, tmp_path, name, write):
    getattr(table, write)(tmp_path / name)
    check(tmp_path / name, table)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-300])
    with pytest.raises(InputError, match=f"Cannot read .*{name[-4:]}"):
        fit(FORMULA, tmp_path / name)


def test_choosing_a_sheet(table, tmp_path):
    path, table = tmp_path / "book.xlsx", table.sample(200, seed=0)
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write(0, 0, "See the other sheets")
        table.write_excel(book, "Old", position="C4")
        table[:150].write_excel(book, "New")
    with pytest.raises(InputError, match=r"'Old', 'New'.*--sheet"):
        fit(FORMULA, path)
    check(Files(path, sheet="Old"), table)


def test_a_total_row_is_left_out(table, tmp_path):
    (tmp_path / "cars.csv").write_text(
        table.write_csv()
        + f"{table['price'].sum()},{table['mileage'].sum()},,Total,,\nSource: us\n"
    )
    with pytest.warns(PlumbfitWarning, match="total"):
        check(tmp_path / "cars.csv", table)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("1,2,3,Alder,estate,2025-01-01,9\n1,2,3,Alder,estate,2025-01-01\n", "has 7 cells"),
        ('1,2,3,Alder,"Big,2025-01-01\n1,2,3,Alder,17" rim,2025-01-01\n', "closes in a later row"),
        ("1,2,3,Alder,estate,2025-01-01 99:00\n", "not a date"),
        ("12500,40", "cut short"),
        ('1,2,3,"Alder,estate,2025-01-01\n', "quote that never closes"),
        (
            "1,?,3,Alder,estate,2025-01-01\n",
            r"'mileage', data row \d+1 of .*cars.csv, has '\?'.*--na",
        ),
        ("1,2,3,Alder,estate,2025-02-30\n", "'2025-02-30', which is not a date"),
        ("1,2,inf,Alder,estate,2025-01-01\n", "age is infinite at data row"),
        ("1,2,3,Alder.,estate,2025-01-01\n", "'Alder' and 'Alder.'"),
        ("1,2,3,ALDER,estate,2025-01-01\n", "differ only in letter case"),
    ],
)
def test_a_bad_last_row(table, tmp_path, ending, message):
    (tmp_path / "cars.csv").write_text(table.write_csv() + ending)
    with pytest.raises(InputError, match=message):
        fit(FORMULA, tmp_path / "cars.csv")


@pytest.mark.parametrize(
    ("text", "message", "options", "slope"),
    [
        ('y,x\n1,"1,500"\n3,"2,500"\n', "--decimal", {"decimal": "."}, 0.002),
        ("y;x\n1;1.500\n3;2.500\n", "--decimal", {"decimal": "."}, 2),
        ("y;x;motor\n1;1.500;1.6\n3;2.500;2.0\n", "--decimal", {"decimal": ","}, 0.002),
        ("y\tx\n1\t500\n3\t1.500\n", "--decimal", {"decimal": ","}, 0.002),
        ('y,x,note\n1,"1,500","8,10"\n3,"2,500",\n', "--decimal", {"decimal": "."}, 0.002),
        ("y,x\n1,01/02/2024\n3,03/02/2024\n", "--day-first", {"day_first": True}, 1),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(tmp_path, text, message, options, slope):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        fit("y ~ x", tmp_path / "data.csv")
    assert fit("y ~ x", Files(tmp_path / "data.csv", **options)).coef[1] == pytest.approx(slope)


def test_missing_cells(tmp_path):
    rows = [
        "1,1,None",
        "2,3,None",
        "4,4,null",
        "5,7,null",
        "6,NA,null",
        "7,#N/A,None",
        "NaN,null,None",
        "8,8,NA",
        "9,9,",
    ]
    (tmp_path / "data.csv").write_text("\n".join(["y,x,g", *rows]))
    with pytest.warns(PlumbfitWarning, match=r"Dropped 5 rows .*x: 3, g: 2, y: 1"):
        assert fit("y ~ x + g", tmp_path / "data.csv").terms[2:] == ["g[T.null]"]
    with pytest.warns(PlumbfitWarning):
        model = fit("y ~ g", tmp_path / "data.csv", na=["NaN", "9"])
    assert model.terms[1:] == ["g[T.None]", "g[T.null]"]


def test_types_that_show_only_late(tmp_path, rng):
    n, late = 60_000, np.arange(60_000) >= 20_000
    table = pl.DataFrame(
        {
            "y": rng.random(n),
            "amount": np.where(late, rng.random(n), rng.integers(9, size=n)),
            "code": np.where(late, rng.choice(list("ABCD"), n), rng.choice(list("12"), n)),
            "note": pl.Series(rng.choice(["u", "v"], n)).set(pl.Series(~late), None),
        }
    )
    (tmp_path / "late.csv").write_text(table.write_csv().replace(".0,", ","))
    assert_allclose(
        fit("y ~ amount + code", tmp_path / "late.csv").coef,
        fit("y ~ amount + C(code)", table).coef,
    )
    with pytest.warns(PlumbfitWarning):
        assert fit("y ~ note", tmp_path / "late.csv").terms == ["Intercept", "note[T.v]"]
    table.with_columns(
        amount=pl.when(pl.Series(late))
        .then(pl.col("amount").cast(pl.String))
        .otherwise(pl.lit("?"))
    ).write_csv(tmp_path / "late.csv")
    with pytest.raises(InputError, match=r"has '\?'"):
        fit("y ~ amount", tmp_path / "late.csv")


def test_files_that_are_not_there_or_empty(tmp_path):
    (tmp_path / "empty.csv").touch()
    (tmp_path / "header.csv").write_text("y,x\n")
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(b"y,x\n" + b"1,2\n" * 999)[:-9])
    messages = {
        "none.csv": "no file",
        "*.tsv": "No file matches",
        "empty.csv": "empty",
        "header.csv": "no rows",
        "cut.csv.gz": "cut short",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            fit("y ~ x", tmp_path / name)


def written(folder, text):
    (folder / "data.csv").write_text(text)
    return folder / "data.csv"


def test_unused_columns_have_no_say_in_the_decimal_mark(tmp_path):
    table = pl.DataFrame({"x": [1.125, 2.375, 3.625], "y": [18, 38, 58], "note": ["1,5", "", ""]})
    table.write_excel(tmp_path / "data.xlsx")
    for path in (tmp_path / "data.xlsx", written(tmp_path, table.write_csv())):
        assert fit("y ~ x", path).coef.tolist() == [0, 16]


@pytest.mark.parametrize("repeats", [1, 30_000])
def test_a_row_of_empty_cells_has_a_prediction_but_a_blank_line_does_not(tmp_path, repeats):
    path = written(tmp_path, "y,x\n" + "1,1\n3,2.5\n" * repeats + ",\n\n5,4\n,\n")
    model = fit("y ~ x", path)
    assert (model.n, model.n_dropped) == (2 * repeats + 1, 0)
    assert_allclose(model.predict(path)[2 * repeats - 1 :], [3, np.nan, 5])


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        ("3.1 3.10 3.9", "3.10 3.9"),
        ("01 001 1", "01 1"),
        ("10 9 9.0", "10"),
        ("9007199254740993 9007199254740992", "9007199254740993"),
    ],
)
def test_labels_that_look_like_numbers_stay_apart(tmp_path, cells, levels):
    path = written(
        tmp_path, "y,v\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells.split() * 2))
    )
    assert fit("y ~ C(v)", path).terms[1:] == [f"C(v)[T.{level}]" for level in levels.split()]


@pytest.mark.parametrize("cells", [["TRUE", "FALSE"] * 9 + ["?"], ["5%", "10%", "7"]])
def test_flags_and_measurements_do_not_become_categories(tmp_path, cells):
    with pytest.raises(InputError, match=r"write C\(x\)"):
        fit(
            "y ~ x",
            written(tmp_path, "y;x\n" + "".join(f"{i};{cell}\n" for i, cell in enumerate(cells))),
        )


def test_the_header_settles_the_separator_and_is_the_first_of_its_kind(tmp_path):
    times = "".join(f"{day},03/{day}/2024 12:00:00 AM\n" for day in range(10, 20))
    assert fit("y ~ x", written(tmp_path, f"y,x\n{times}")).coef[1] == 1
    assert fit("y ~ .", written(tmp_path, "y,x,,\n1,1,,\n2,2,,\n5,4,y,note\n6,7,,\n")).n == 4


def test_a_model_remembers_how_its_file_spelt_the_columns(tmp_path):
    model = fit("y ~ list_price", written(tmp_path, "List Price,y\n1,2\n2,4\n4,8\n"))
    assert '"List Price"' in model.to_sql()
    assert model.predict({"List Price": [3]}).tolist() == [6]


def test_an_update_reads_levels_as_the_model_spells_them(cars, tmp_path):
    cars["k"] = cars.mileage % 3
    model = fit("price ~ k + make", cars.astype({"k": "category"}))
    with pytest.warns(PlumbfitWarning, match="seen these 240 rows"):
        assert_allclose(model.update(written(tmp_path, cars.to_csv())).coef, model.coef)
    with pytest.raises(InputError, match="letter case"):
        model.update(written(tmp_path, cars.to_csv().replace("Birch", "BIRCH")))
