"""How numbers, dates and missing values are written in a cell of text."""

import argparse
import re

from pyspark.sql import Column, functions

from sparkml_gpu.cli import names

_MISSING = ("", "na", "n/a", "#n/a", "?", "null", "\\n")
_THOUSANDS = {".": r"[,\p{Z}'\u2019]", ",": r"[.\p{Z}'\u2019]"}
_DAY = r"\d{4}-\d\d-\d\d"
_MOMENT = _DAY + r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LONGEST_FIGURE = 400  # a double's largest, in digits; Java's patterns recurse on longer text

# What is recognised only so as to say what is wrong.
_DOUBTFUL = {
    "total": r"(?u)((grand |sub-?)?total(s|e)?|sum(me)?|gesamt|totaal|итого|合计|合計):?",
    # Numbers and dates in any spelling: digits, with marks between, and perhaps a month.
    "figures": rf"(?U)(?=.*\d)([\d\p{{Z}}\p{{Sc}}.,'\u2019/:%()+\u2212T-]|e[+-]|{_MONTH}|[ap]m)++",
    "measure": r"[+-]?\d[\d.,]*\p{Z}*[\p{L}°][\p{L}/²³.]{0,11}|\p{L}{1,3}\p{Z}[+-]?\d[\d.,]*",
}


class Spelling:
    def __init__(self, options: argparse.Namespace) -> None:
        missing = "|".join(re.escape(text.strip()) for text in [*_MISSING, *options.missing])
        # Built once, because each step of an expression is a call to the JVM, for each column.
        self._is_present = functions.lit(rf"(?iu)^(?!({missing})\z)")
        self._decimal: str | None = options.decimal
        self.dates = {
            name.lower(): form for name, form in names.pairs("--date", options.date).items()
        }

    def value(self, name: str, cell: Column) -> Column:
        """The cell trimmed, null if it is missing, and with --date's dates in ISO form."""
        text = functions.trim(cell)
        text = functions.when(functions.regexp_like(text, self._is_present), text)
        if form := self.dates.get(name.lower()):
            return functions.coalesce(_iso_date(text, form), text)
        return text

    def kind(self, value: Column) -> Column:
        """The first of the types, or of the doubtful spellings, that `value` fits; else "text"."""
        point = re.escape(self._decimal or ".")
        grouped = "(?!)"  # matches nothing
        if self._decimal:
            grouped = rf"[1-9]\d{{0,2}}({_THOUSANDS[self._decimal]}\d{{3}}){{1,5}}"
        numbers = {
            "long": rf"[+-]?(\d{{1,18}}|{grouped})",
            "thousandths": r"[+-]?[1-9]\d{0,2}\.\d{3}",  # or, to some, thousands
            "double": rf"[+-]?((\d+|{grouped})({point}\d*)?|{point}\d+)(e[+-]?\d+)?",
            "nonfinite": "[+-]?inf(inity)?|nan",
            "boolean": "true|false",
        }
        times = {
            "date": _DAY,
            "timestamp_ntz": _MOMENT,
            "timestamp": _MOMENT + r"(Z|[+-]\d\d:?\d\d)",
        }
        kind = functions.when(value.contains("\ufffd"), "garbled")
        kind = kind.when(functions.length(value) > _LONGEST_FIGURE, "text")
        for name, pattern in (numbers | times | _DOUBTFUL).items():
            fits = value.rlike(rf"(?i)^({pattern})\z")
            if name in times:  # there is no 31 February
                fits &= functions.try_to_timestamp(_with_seconds(value)).isNotNull()
            kind = kind.when(fits, name)
        return kind.otherwise("text")

    def converted(self, value: Column, kind: str) -> Column:
        if kind in ("long", "double") and self._decimal:
            value = functions.regexp_replace(value, _THOUSANDS[self._decimal], "")
            value = functions.translate(value, ",", ".")
        elif kind.startswith("timestamp"):
            value = _with_seconds(value)
        elif kind == "string":  # a quoted line break is the same from any system
            value = functions.regexp_replace(value, "\r\n?", "\n")
        return value.cast(kind)


def _with_seconds(value: Column) -> Column:
    """Spark takes a zone only after seconds."""
    return functions.regexp_replace(value, r"(?<=[ T]\d\d:\d\d)(?=[Z+-])", ":00")


def _iso_date(text: Column, form: str) -> Column:
    """Null where `text` is not in that form."""
    if form == "serial":  # spreadsheets count days
        days = functions.when(text.rlike(r"^\d{1,6}([.,]\d+)?\z"), text)
        seconds = functions.round(functions.translate(days, ",", ".").cast("double") * 86_400)
        since = seconds.cast("long") * functions.expr("INTERVAL 1 SECOND")
        moment = functions.expr("TIMESTAMP_NTZ '1899-12-30 00:00:00'") + since
        return functions.regexp_replace(moment.cast("string"), " 00:00:00$", "")
    letters = re.sub("'.*?'", "", form)
    iso = "yyyy-MM-dd" + " HH:mm:ss.SSSSSS" * bool(re.search("[HhKk]", letters))
    iso += "XXX" * bool(re.search("[XxZzOV]", letters))
    return functions.date_format(functions.try_to_timestamp(text, functions.lit(form)), iso)
