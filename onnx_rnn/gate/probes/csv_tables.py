"""Read a table of numbers from CSV, as spreadsheets, pandas and people write it. What is ambiguous is refused."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from onnx_rnn.core import files, limits
from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.text import decode

_SAMPLE_LINES = 200
_GROUPING = " '\u2019"
_NUMBERS = {
    point: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{_GROUPING}{other}]\d{{3}})+|\d+)(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?"
    )
    for point, other in (".,", ",.")
}
_DOTTED_DATE = r"\d{1,4}\.\d\d?\.\d{1,4}$"
_WITH_UNIT = re.compile(rf"(?!{_DOTTED_DATE})[$€£¥(]? ?[+-]?\d[\d.,]* ?(?:[^\W\d]{{1,4}}|[%$€£¥)-]|°.?)?")
TOTAL = re.compile(r"(?i)(grand )?total:?|sum(me)?:?")
_SPREADSHEET_ERROR = re.compile(r"#(N/?[AVD]\b|¡?[A-ZÄÖÜ]{3,}(/0)?[!?])")  # as #N/A, #DIV/0! or #WERT!
_MISSING = re.compile(rf"{_SPREADSHEET_ERROR.pattern}|(?i:[+-]?(nan|inf|infinity)|#?n/?a|null|none)")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    @property
    def has_numbers(self) -> bool:
        return any(_is_number(cell) or _MISSING.fullmatch(cell) for cell in self.cells)


@dataclass(frozen=True)
class Table:
    numbers: Array
    first_line: int
    left_out: list[str]
    """The columns that were not read, by their titles or places."""
    header: list[str]
    columns: list[int]
    """The places of the columns that were read."""

    @property
    def description(self) -> str:
        """Which rows and columns were read, so that the user notices a wrong guess at a header or a column."""
        rows, columns = self.numbers.shape
        without = f", without {', '.join(self.left_out[:10])}" if self.left_out else ""
        return f"{rows} rows of {columns} numbers (from line {self.first_line}{without})"


def read_table(path: Path, *, expects_one_column: bool = False) -> Table:
    """The table's numbers, without titles, the header, pandas's index, and columns of text such as dates.

    `expects_one_column` settles whether `3,5` is one number or two.
    """
    text = plain_signs(decode(files.read_bounded(path, limits.CSV_BYTES)))
    try:
        if "\0" in text:
            raise ValueError("it is not text. Give an .npz, .npy or CSV file")
        lines = ["" if is_comment(line.lstrip()) else line for line in text.splitlines()]
        separator = _separator(lines, expects_one_column)
        header, rows = _body(_split(lines, separator))
        return as_numbers(header, rows, separator)
    except (ValueError, csv.Error) as error:
        raise RefusedError(f"Cannot read '{path}' as a table of numbers: {brief(error)}.") from error


def plain_signs(text: str) -> str:
    """The text with ASCII's digits, spaces and minus signs."""
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").rstrip("\x1a")


def is_comment(line: str) -> bool:
    return line.startswith("#") and not _SPREADSHEET_ERROR.match(line)


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBERS.values())


def _separator(lines: list[str], expects_one_column: bool) -> str:
    if lines and (stated := re.fullmatch(r'"?sep=(.)"?', lines[0])):  # Excel's
        return stated[1]
    sample = [
        re.sub(r'"[^"]*"', "0", line).strip(" ") for line in islice(filter(str.strip, reversed(lines)), _SAMPLE_LINES)
    ]
    numeric = [line for line in sample if re.search(r"(?<![^\W\d])\d", line)] or sample

    def most(pattern: str) -> bool:
        return 2 * sum(bool(re.search(pattern, line)) for line in numeric) > len(numeric)

    for separator in ";\t|":
        if most(re.escape(separator)):
            return separator
    if most(r"^[^, ]+(,\d\S*)?( +[^, ]+(,\d\S*)?)+$") and most(r"^\S*\d +[+-]?\d") and not most(r":\d\d"):
        return " "
    titles = [line for line in sample if line not in numeric]
    may_be_one_column = all(re.fullmatch(r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?", line) for line in numeric)
    return ";" if expects_one_column and may_be_one_column and not (titles and "," in titles[0]) else ","


def _split(lines: list[str], separator: str) -> list[Row]:
    reader = csv.reader((f"{line.strip(' ')}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows, gap = [], None
    for fields in reader:
        cells = [field.strip() for field in fields]
        while cells and not cells[-1]:
            cells.pop()
        if fields == [""]:  # "" is how a lone column spells a missing value
            gap = reader.line_num
        elif cells:
            if gap and len(cells) == 1 and _is_number(cells[0]):
                raise ValueError(f"line {gap} has no value. Fill or delete it")
            rows.append(Row(reader.line_num, cells))
            gap = None
    return rows


def _body(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The header, which may be empty, and the rows of data."""
    widths = Counter(len(row.cells) for row in rows if row.has_numbers)
    if not widths:
        raise ValueError("it holds no numbers. Give an .npz, .npy or CSV file")
    width = max(widths, key=lambda width: (widths[width], width))
    first = next(index for index, row in enumerate(rows) if row.has_numbers and len(row.cells) == width)
    start = max((index + 1 for index in range(first) if not rows[index].has_numbers), default=0)
    if _is_pandas_header(rows[first].cells, rows[first + 1 :]):
        start = first + 1
    header = rows[start - 1].cells if start else []
    body = [row for row in rows[start:] if row.cells != header]  # files that were joined repeat it
    if len(body) > 1 and TOTAL.fullmatch(body[-1].cells[0]):
        body.pop()
    for row in body:
        if len(row.cells) != width:
            raise ValueError(f"line {row.line} has {len(row.cells)} values, and others {width}. Fill or delete it")
    return header if len(header) == width else [], body


def _is_pandas_header(cells: list[str], below: list[Row]) -> bool:
    """Whether a row is the header 0, 1, 2, ... that pandas writes for unnamed columns, and not a row of ids."""
    numbers = list(dropwhile(lambda cell: not _is_number(cell), cells))
    if numbers != [str(index) for index in range(len(numbers))] or not any(row.cells != cells for row in below):
        return False
    is_whole = (cell.lstrip("-").isdecimal() for cell in below[0].cells[-len(numbers) :])
    return cells[0] == "" or (len(numbers) > 1 and not any(is_whole))


def as_numbers(header: list[str], rows: list[Row], separator: str) -> Table:
    not_text = (*_NUMBERS.values(), _MISSING, _WITH_UNIT)  # a column of "5 kg" is refused, and not quietly dropped
    columns = [
        column
        for column in range(len(rows[0].cells))
        if any(pattern.fullmatch(row.cells[column]) for row in rows for pattern in not_text)
    ]
    if header and header[0] in ("", "Unnamed: 0") and len(columns) > 1 and columns[0] == 0:
        del columns[0]
    cells = [(row.line, row.cells[column]) for row in rows for column in columns]
    point = _decimal_mark(cells, separator)
    plain = str.maketrans(point, ".", _GROUPING + ".,".replace(point, ""))
    for line, cell in cells:
        if not _NUMBERS[point].fullmatch(cell):
            raise ValueError(
                f"line {line} has '{cell}', which is not a plain number written like the others. Mend the line"
            )
    numbers = np.array([float(cell.translate(plain)) for _, cell in cells]).reshape(len(rows), len(columns))
    others = sorted(set(range(len(rows[0].cells))) - set(columns))
    left_out = [f"'{header[column]}'" if header and header[column] else f"column {column + 1}" for column in others]
    return Table(numbers, rows[0].line, left_out, header, columns)


def _decimal_mark(cells: list[tuple[int, str]], separator: str) -> str:
    """The decimal mark of the table: that of its first number that can be read in only one way."""
    unclear = None
    for line, cell in cells:
        marks = [point for point, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
        if len(marks) == 1:
            return marks[0]
        if marks and not unclear and ("," in cell or ("." in cell and separator == ";")):
            unclear = f"line {line} has '{cell}', whose mark may group thousands or start decimals"
    if unclear:
        raise ValueError(f"{unclear}. Save it without grouping, or with another number of decimals")
    return "."
