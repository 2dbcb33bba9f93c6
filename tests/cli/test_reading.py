"""Files as people save them give the clean table, or a message with the cause and the flag."""

import argparse
import gzip
import json
import warnings
from datetime import date, datetime

import pytest

from sparkml_gpu.cli import files
from sparkml_gpu.errors import InputError

CLEAN = "shop,price,day\nnorth,1234.5,2024-01-31\nsouth,-0.25,2024-02-01\nnorth,,2024-12-05\n"
ROWS = [
    ("north", 1234.5, date(2024, 1, 31)),
    ("south", -0.25, date(2024, 2, 1)),
    ("north", None, date(2024, 12, 5)),
]
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(spark, tmp_path):
    """The rows, or the warning raised as an error."""

    def rows(content, *flags, name="sales.csv", trained=None):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        parser = argparse.ArgumentParser()
        files.add_input_arguments(parser)
        options = parser.parse_args(["--input", str(tmp_path / name), *flags])
        with warnings.catch_warnings():
            warnings.filterwarnings("error", category=UserWarning, module="sparkml_gpu")
            return files.read_input(spark, options, trained).collect()

    return rows


def with_days(*days):
    return CLEAN.replace("2024-01-31", days[0]).replace("2024-02-01", days[1])[:-11] + days[2]


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff"shop"\t"price"\t"day"\r\n' + CLEAN.replace(",", "\t").partition("\n")[2],
        CLEAN.replace("\n", "\r\n", 2).replace(",,", ", ?,") + " \n,,\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("day,", "day"),
        (CLEAN + CLEAN.partition("\n")[0]).replace("\n", "\r"),
    ],
    ids=[
        "bom and tabs",
        "line ends",
        "last separator",
        "last separator in rows",
        "cr, header again",
    ],
)
def test_what_needs_no_flag(read, content):
    rows = read(content)
    assert rows == ROWS
    assert list(rows[0].asDict()) == ["shop", "price", "day"]


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("content", "cause", "flags"),
    [
        ("Sales,,\n\n" + CLEAN, "'Sales,,'.*--skip-lines 2", ["--skip-lines=2"]),
        (CLEAN.partition("\n")[2], "looks like data.*--no-header", ["--no-header"]),
        (
            SEMICOLONS.replace("1234.5", "1.234,5").replace("0.25", "0,25"),
            "'price'.*'1.234,5'.*--decimal ,",
            ["--decimal=,"],
        ),
        (CLEAN.replace(",,", ",#DIV/0!,"), "--missing '#DIV/0!'", ["--missing=#DIV/0!"]),
        (CLEAN + "Total,1234.25,\n", "--drop-rows-with Total", ["--drop-rows-with=Total"]),
        (with_days("31.01.2024", "01.02.2024", "05.12.2024"), "--date", ["--date=DAY=dd.MM.yyyy"]),
        (with_days("45322", "45323", "45631"), "--date day=serial", ["--date=day=serial"]),
        (CLEAN.encode("utf-16"), "--encoding", ["--encoding=UTF-16"]),
    ],
    ids=["title", "no header", "commas", "error cell", "total", "dates", "serials", "utf-16"],
)
def test_the_flag_that_a_message_names_gives_the_clean_table(read, content, cause, flags):
    with pytest.raises((InputError, UserWarning), match=cause):
        read(content)
    assert read(content, *flags) == ROWS


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a;b\nx;1.234\ny;987\n", "'1.234', whose point.*--decimal"),
        ("a,b\nx,none\nx,none\nx,none\ny,1\ny,2\n", "--missing none"),
        ("a,b\nx,12 kg\ny,7 kg\n", "'7 kg' looks like a number with a unit"),
        ("a,b\n" + "".join(f"x,{n}\n" for n in range(13)) + ",78\n", "78, which is the sum"),
        ("a,opened\nx,45361.25\ny,45400.5\n", "--date opened=serial"),
        (CLEAN.replace("02-01", "02-31"), "'2024-02-31' cannot be read"),
        (CLEAN.replace("south", "North"), "both 'North' and 'north'"),
        (CLEAN + "west,1,5,2024-01-01\n", "does not fit its 3 columns: 'west,1,5'"),
        ('a,b,c\n1,2,"x\n3,4,y\n5,6,"z"\n7,8,w\n', "closing quote"),
    ],
)
def test_what_is_never_read_in_silence(read, content, cause):
    with pytest.raises((InputError, UserWarning), match=cause):
        read(content)


def test_odd_names_quotes_and_encodings(read):
    content = '"a.b","c `d`",at\r\n"two\r\nlines, ""€""",007,2024-03-10 02:30\r\n'
    flags = "--encoding=windows-1252", "--text=C `D`"
    (row,) = read(gzip.compress(content.encode("cp1252")), *flags, name="odd.csv.gz")
    assert row.asDict() == {
        "a.b": 'two\nlines, "€"',
        "c `d`": "007",
        "at": datetime(2024, 3, 10, 2, 30),
    }


def test_a_folder_of_files_with_one_header(read, tmp_path):
    for year in (2023, 2024):
        (tmp_path / "all" / f"year={year}").mkdir(parents=True)
        (tmp_path / "all" / f"year={year}" / "part.csv").write_text(CLEAN)
    rows = read(None, "--where=year = 2024 AND price > 0", name="all")
    assert rows == [(*ROWS[0], 2024)]
    (tmp_path / "all" / "year=2024" / "part.csv").write_text(CLEAN.replace("price", "cost"))
    with pytest.raises(InputError, match="another header"):
        read(None, name="all")


def test_planning_does_not_double_with_each_column(read):
    header, row = (",".join(f"{prefix}{at}" for at in range(40)) for prefix in ("x", ""))
    assert read(f"{header}\n{row}\n") == [tuple(range(40))]


def test_json_lines(read):
    objects = [{"shop": shop, "price": price, "day": str(day)} for shop, price, day in ROWS]
    objects[1]["price"], objects[2]["price"] = "-0.25", "n/a"
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, objects))
    for content in (lines, json.dumps(objects, indent=2)):
        assert [row[::-1] for row in read(content, name="sales")] == ROWS
    with pytest.raises(InputError, match="not a JSON object: '// end'"):
        read(lines + "\n// end", name="sales")
    with pytest.raises(InputError, match=r"'price'.*'soon' cannot be read"):
        read(lines.replace("n/a", "soon"), name="sales")


def test_every_missing_or_changed_column_is_named(read):
    trained = {"shop": "double", "day": "date", "unit price": "double", "town": "string"}
    with pytest.raises(InputError) as raised:
        read(CLEAN, trained=trained)
    first, second, third = str(raised.value).splitlines()
    assert "'unit price', which the model needs, is missing. Did you mean 'price'?" in first
    assert "'town'" in second
    assert "'shop' had type double in training, but 'south'" in third
