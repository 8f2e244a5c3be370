"""Read a CSV table that has a row for each sample, and columns for its labels."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from onnx_rnn.core import files
from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.text import encoding_of
from onnx_rnn.gate.labelled.stored_arrays import StoredArray
from onnx_rnn.gate.probes.csv_tables import TOTAL, Row, Table, as_numbers, is_comment, plain_signs
from onnx_rnn.gate.probes.data import LABEL

_START_BYTES, _TITLE_LINES, _CELLS_AT_A_TIME = 1 << 20, 50, 20_000
_TRUTHS = {"true": "1", "false": "0"}


@dataclass
class _Growing:
    """A table on the disk, to which rows are added."""

    path: Path
    shape: tuple[int, int] = (0, 0)
    words: dict[str, int] = field(default_factory=dict)

    def add(self, rows: Array) -> None:
        with self.path.open("ab") as file:
            file.write(rows.tobytes())
        self.shape = self.shape[0] + len(rows), rows.shape[1]

    def add_words(self, rows: list[Row], columns: list[int]) -> None:
        if empty := next((row for row in rows if not all(row.cells[column] for column in columns)), None):
            raise ValueError(f"line {empty.line} has no label. Fill or delete it")
        ids = [[self.words.setdefault(row.cells[column], len(self.words)) for column in columns] for row in rows]
        self.add(np.array(ids, np.int64))

    def finished(self) -> StoredArray:
        words = np.array(list(self.words)) if self.words else None
        return StoredArray(self.path, np.dtype(np.int64 if self.words else np.float64), self.shape, words=words)


def unpack_table(
    path: Path, folder: Path, is_text: Callable[[str], bool]
) -> tuple[StoredArray, dict[str, StoredArray], str]:
    """The columns of numbers, the labels by their output's name, and which columns were left out.

    That name is empty if the title gives none. `is_text` says whether that output gives strings.
    """
    try:
        with files.reading(path), path.open("rb") as file:
            start = file.read(_START_BYTES)
            file.seek(0)
            whole_lines = start if start.startswith((b"\xff\xfe", b"\xfe\xff")) else start.rpartition(b"\n")[0] or start
            with io.TextIOWrapper(file, encoding_of(whole_lines)) as text:
                return _unpack((plain_signs(line).lstrip("\ufeff") for line in text), folder, is_text)
    except UnicodeError:
        raise RefusedError(f"'{path}' is not text in one encoding. Give an .npz file, or CSV in UTF-8.") from None
    except (ValueError, csv.Error) as error:
        raise RefusedError(f"Cannot read '{path}' as a table with labels: {brief(error)}.") from error


def _unpack(
    lines: Iterator[str], folder: Path, is_text: Callable[[str], bool]
) -> tuple[StoredArray, dict[str, StoredArray], str]:
    header, separator = _header(lines)
    places: dict[str, list[int]] = {}
    for column, title in enumerate(header.cells):
        if match := LABEL.fullmatch(title):
            places.setdefault(match["output"] or "", []).append(column)
    inputs, labels = _Growing(folder / "in"), {name: _Growing(folder / str(n)) for n, name in enumerate(places)}
    rows, first = _rows(lines, header, separator), None
    while piece := list(islice(rows, max(1, _CELLS_AT_A_TIME // len(header.cells)))):
        for name in filter(is_text, places):
            labels[name].add_words(piece, places[name])
        table = _numbers(piece, header.cells, separator, places, is_text)
        first = first or table
        if table.columns != first.columns:
            title = header.cells[min({*table.columns} ^ {*first.columns})]
            raise ValueError(f"the column '{title}' holds numbers in some lines and text in others. Mend or delete it")
        for name, columns in places.items():
            if not is_text(name):
                labels[name].add(table.numbers[:, np.isin(table.columns, columns)])
        inputs.add(table.numbers[:, ~np.isin(table.columns, [n for columns in places.values() for n in columns])])
    if not first or not inputs.shape[1]:
        raise ValueError("it has no numbers to give the model. Give a row for each sample, below the header")
    others = ", ".join([title for title in first.left_out if not LABEL.fullmatch(title.strip("'"))][:10])
    return inputs.finished(), {name: table.finished() for name, table in labels.items()}, others


def _header(lines: Iterator[str]) -> tuple[Row, str]:
    """The first line that has a label's title among several, and the separator that shows that."""
    for number, line in enumerate(islice(lines, _TITLE_LINES), 1):
        titles = line.removeprefix("# ").strip(" \n")  # numpy.savetxt writes its header as a comment
        for separator in ";\t|, ":
            cells = _cells(next(csv.reader([titles], delimiter=separator, skipinitialspace=True), []))
            is_sentence = separator == " " and not LABEL.fullmatch("".join(cells[-1:]))
            if len(cells) > 1 and any(map(LABEL.fullmatch, cells)) and not is_sentence:
                return Row(number, cells), separator
    raise ValueError("no column has the title label. Add a header, with label or label/OUTPUT above the labels")


def _cells(fields: list[str]) -> list[str]:
    cells = [field.strip() for field in fields]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _rows(lines: Iterator[str], header: Row, separator: str) -> Iterator[Row]:
    kept = ("" if is_comment(line.lstrip()) else line.strip(" \n") for line in lines)
    reader, total = csv.reader((f"{line}\n" for line in kept), delimiter=separator, skipinitialspace=True), None
    for cells in map(_cells, reader):
        if not cells or cells == header.cells:  # files that were joined repeat it
            continue
        line = header.line + reader.line_num
        if total:
            raise ValueError(f"line {total} is a total, and more rows follow. Delete it")
        if TOTAL.fullmatch(cells[0]) and not LABEL.fullmatch(header.cells[0]):
            total = line
        elif len(cells) != len(header.cells):
            raise ValueError(
                f"line {line} has {len(cells)} values, and the header {len(header.cells)}. Fill or delete it"
            )
        else:
            yield Row(line, cells)


def _numbers(
    rows: list[Row], header: list[str], separator: str, places: dict[str, list[int]], is_text: Callable[[str], bool]
) -> Table:
    """The columns of numbers, among which all labels must be, unless their output gives strings."""
    for name, columns in places.items():
        for row in rows:
            for column in columns:
                cell = row.cells[column]
                row.cells[column] = "" if is_text(name) else _TRUTHS.get(cell.lower(), cell)
    table = as_numbers(header, rows, separator)
    for column in (column for name, columns in places.items() if not is_text(name) for column in columns):
        if column not in table.columns:
            raise ValueError(
                f"line {rows[0].line} has the label '{rows[0].cells[column]}', and the model gives numbers. "
                "Write each class as its position among the model's scores, from 0"
            )
    return table
