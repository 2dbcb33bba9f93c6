"""How dates and times are written. A form is a pattern whose groups are named as in `_parse`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_gpu.cli.reading import texts
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import InputError

TYPES = ("date", "timestamp_ntz", "timestamp")  # each holds those before it
SERIAL = "serial"

_MONTHS = pa.array(
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
)
_NAME = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_ZONE = r"(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    rf"(?:\p{{Zs}}?(?P<half>[ap]m))? ?{_ZONE}?)?"
)
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4}|\d\d)"
SURE_FORMS = (
    rf"(?P<year>\d{{4}})[./-]{_MONTH}[./-]{_DAY}{_TIME}",
    rf"(?:{_WEEKDAY},? )?{_DAY}\.?[ /-]?(?P<name>{_NAME})\.?,?[ /-]?{_YEAR}{_TIME}",
    rf"(?:{_WEEKDAY},? )?(?P<name>{_NAME})\.? {_DAY},? {_YEAR}{_TIME}",
)
ORDERED_FORMS = {
    "day": rf"{_DAY}[./-]{_MONTH}[./-]{_YEAR}{_TIME}",
    "month": rf"{_MONTH}[./-]{_DAY}[./-]{_YEAR}{_TIME}",
}
# What is meant as a date, whether or not it can be read. 1.2.10 is a version.
LOOKALIKE = (
    r"(?i)(?:\d{4}[./-]\d\d?[./-]\d\d?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d"
    r"|[0-3]\d[.-][0-3]\d[.-]\d\d)(?:[T, ].*)?"
    rf"|(?:{_WEEKDAY},? )?(?:\d\d?\.?[ /-]?(?:{_NAME})\.?,?[ /-]?|(?:{_NAME})\.? \d\d?,? )"
    r"(?:\d{4}|\d\d)(?:[T, ].*)?"
)
_FIELDS = {"y": "year", "M": "month", "L": "month", "d": "day", "D": "ordinal"}
_FIELDS |= {"H": "hour", "h": "hour", "K": "hour", "m": "minute", "s": "second"}
_DAY_MICROS = 86_400_000_000


class Moments(NamedTuple):
    micros: HostArray  # since 1970; in UTC where a zone is given
    types: HostArray  # a place in TYPES, or -1 for a value that is no date


def read(values: pa.Array, forms: Iterable[str]) -> Moments:
    """Each value by the first form in which it is a date."""
    moments = Moments(np.zeros(len(values), np.int64), np.full(len(values), -1))
    for form in forms:
        if len(rest := np.flatnonzero(moments.types < 0)):
            waiting = values.take(rest)
            found = _parse_serial(waiting) if form == SERIAL else _parse(waiting, form)
            moments.micros[rest], moments.types[rest] = found
    return moments


def form_of(pattern: str) -> str:
    """From one of Spark's datetime patterns."""
    if pattern == SERIAL:
        return pattern
    pieces = []
    for found in re.finditer(r"'([^']*)'|([a-zA-Z])\2*|.", pattern):
        run, letter = found[0], found[2]
        if run == "yy":
            pieces.append(r"(?P<since2000>\d\d)")
        elif letter in ("M", "L") and len(run) > 2:
            pieces.append(f"(?P<name>{_NAME})")
        elif letter in _FIELDS:
            most = {"y": 4, "D": 3}.get(letter, 2)
            pieces.append(rf"(?P<{_FIELDS[letter]}>\d{{{min(len(run), most)},{most}}})")
        elif letter:
            others = {"S": r"(?P<fraction>\d+)", "a": "(?P<half>[ap]m)", "E": _WEEKDAY}
            others |= dict.fromkeys("XxZzOV", _ZONE)
            if letter not in others:
                raise InputError(
                    f"--date has the pattern {pattern!r}, in which {letter!r} means nothing. "
                    "Write it like dd/MM/yyyy HH:mm:ss, or give 'serial'."
                )
            pieces.append(others[letter])
        else:
            literal = run if found[1] is None else found[1] or "'"
            pieces.append({"[": "(?:", "]": ")?"}.get(run) or re.escape(literal))
    form = "".join(pieces)
    try:
        re.compile(form)
    except re.error:
        raise InputError(f"--date has the pattern {pattern!r}, which cannot be used.") from None
    return form


def _parse(values: pa.Array, form: str) -> Moments:
    groups = pc.extract_regex(values, f"(?i)^{form}$")
    parts = dict(zip([field.name for field in groups.type], groups.flatten(), strict=True))
    nothing = pa.repeat("", len(values))

    def text(name: str) -> pa.Array:
        return parts[name].fill_null("") if name in parts else nothing

    def lengths(name: str) -> HostArray:
        return np.asarray(pc.binary_length(text(name)))

    def number(digits: pa.Array, otherwise: int | HostArray = 0) -> HostArray:
        absent = texts.flags(pc.equal(digits, ""))
        known = np.asarray(texts.without(digits, absent).cast(pa.int64()).fill_null(0))
        return np.where(absent, otherwise, known)

    year = number(text("year"), number(text("since2000"), -30) + 2000)
    # Of two digits, 40 to 69 may be a birth or a due date.
    valid = texts.flags(groups.is_valid()) & ~((lengths("year") == 2) & (year >= 40) & (year < 70))
    year = np.where(lengths("year") == 2, year + np.where(year < 40, 2000, 1900), year)
    named = pc.index_in(pc.ascii_lower(pc.utf8_slice_codeunits(text("name"), 0, 3)), _MONTHS)
    month = number(text("month"), np.asarray(named.fill_null(0)) + 1)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    day = number(text("day"), number(text("ordinal"), 1))
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    period = "datetime64[Y]" if "ordinal" in parts else "datetime64[M]"
    valid &= (year > 0) & (month >= 1) & (month <= 12)
    valid &= days.astype(period) == months.astype(period)

    hour, minute, second = (number(text(name)) for name in ("hour", "minute", "second"))
    valid &= (hour <= np.where(lengths("half"), 12, 23)) & (minute < 60) & (second < 60)
    hour = np.where(lengths("half"), hour % 12 + 12 * texts.among(text("half"), ["pm"]), hour)
    if lengths("zone").any():
        offset = number(pc.utf8_rpad(texts.replaced(text("zone"), {r"\D": ""}), 4, "0"))
        is_west = texts.flags(pc.match_substring(text("zone"), "-"))
        minute = minute + (offset // 100 * 60 + offset % 100) * np.where(is_west, 1, -1)
    micros = days.astype(np.int64) * _DAY_MICROS + ((hour * 60 + minute) * 60 + second) * 10**6
    if lengths("fraction").any():
        micros += number(pc.utf8_slice_codeunits(pc.utf8_rpad(text("fraction"), 6, "0"), 0, 6))
    types = np.where(lengths("zone"), 2, lengths("hour") > 0)
    return Moments(micros, np.where(valid, types, -1))


def _parse_serial(values: pa.Array) -> Moments:
    """Spreadsheets count days from 30 December 1899."""
    valid = texts.fits(values, r"\d{1,6}(?:[.,]\d+)?")
    days = pc.replace_substring(texts.without(values, ~valid), ",", ".").cast(pa.float64())
    seconds = np.floor(np.asarray(days.fill_null(0)) * 86_400 + 0.5).astype(np.int64)
    types = np.where(valid, seconds % 86_400 > 0, -1)
    return Moments(seconds * 10**6 - 25_569 * _DAY_MICROS, types)
