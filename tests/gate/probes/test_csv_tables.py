"""`--data` as CSV: every usual way to save a table gives the same array, and an ambiguous one is refused."""

import numpy as np
import pytest

from onnx_rnn import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.probes.data import load_data

TABLE = np.array([[0.5, -1.25, 3], [1234.5, 0.002, -7], [8, 9.75, 1e-3]], np.float32)
SEQUENCE = InputSpec("x", "float32", ("batch", "time", 3), batch_axis=0, time_axis=1)
SERIES = InputSpec("x", "float32", ("batch", "time", 1), batch_axis=0, time_axis=1)
IDS = InputSpec("x", "int32", ("batch", "time"), batch_axis=0, time_axis=1)
PLAIN = "0.5,-1.25,3\n1234.5,0.002,-7\n8,9.75,1e-3\n"
GERMAN = PLAIN.replace(",", ";").replace(".", ",")
FORMS = {
    "plain": PLAIN,
    "header, CRLF and a mark": "\ufeffa,b,c\r\n" + PLAIN.replace("\n", "\r\n"),
    "old Mac": PLAIN.replace("\n", "\r"),
    "decimal commas": "a;b;c\n" + GERMAN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "Windows code page": ("Höhe;°C;µ\n" + GERMAN).encode("cp1252"),
    "UTF-16 with tabs": ("a\tb\tc\n" + GERMAN.replace(";", "\t")).encode("utf-16"),
    "bars": PLAIN.replace(",", " | "),
    "numpy.savetxt": "# a b c\n" + PLAIN.replace(",", "   "),
    "spaces and decimal commas": GERMAN.replace(";", " "),
    "spaces after commas": PLAIN.replace(",", ", "),
    "quoted decimal commas": '"0,5","-1,25",3\n"1.234,5","0,002",-7\n8,"9,75","0,001"\n',
    "grouped thousands": PLAIN.replace("1234.5", '"1,234.5"').replace("-7", "\u22127"),
    "titles and empty rows": "Sensor export;;\nYear;2024\n\na;b;c\n" + GERMAN.replace("\n", ";\n;;\n"),
    "pandas": ",0,1,2\n0,0.5,-1.25,3\n1,1234.5,0.002,-7\n2,8,9.75,0.001\n",
    "dates": "when,a,b,c\n" + "".join(f"2024-01-02 10:00,{line}\n" for line in PLAIN.split()),
    "dates with dots": "".join(f"02.01.2024;{line}\n" for line in GERMAN.split()),
    "pandas with a named index": "day,0,1,2\n" + "".join(f"Monday,{a},{b},{c}\n" for a, b, c in TABLE),
    "a total": "".join(f"day,{line}\n" for line in PLAIN.split()) + "Total,1243,8.502,-3.999\n",
    "repeated header": "a,b,c\n" + PLAIN.replace("-7\n", "-7\na,b,c\n"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, *specs):
        path = tmp_path / "data"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        (feed,) = load_data(path, specs)
        return feed["x"]

    return read


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_same_array(read, form):
    np.testing.assert_array_equal(read(FORMS[form], SEQUENCE), TABLE[None], strict=True)


def test_the_model_settles_whether_a_comma_parts_columns(read):
    assert read("3,5\n1,25\n", SERIES).tolist() == [[[3.5], [1.25]]]
    assert read("3,5\n1,25\n", IDS).tolist() == [[3, 5], [1, 25]]


def test_an_empty_row_under_a_title_is_no_missing_value(read):
    assert read('Report\n""\nvalue\n1.5\n', SERIES).tolist() == [[[1.5]]]


def test_a_first_row_of_ids_is_no_header(read):
    assert read("0,1,2\n5,4,3\n", IDS).tolist() == [[0, 1, 2], [5, 4, 3]]


def test_rows_are_laid_out_as_the_model_takes_them(read):
    time_major = InputSpec("x", "float32", ("time", "batch", 3), batch_axis=1, time_axis=0)
    np.testing.assert_array_equal(read(PLAIN, time_major), TABLE[:, None])
    windows = InputSpec("x", "float32", ("batch", 2, 3), batch_axis=0, time_axis=1)
    np.testing.assert_array_equal(read(PLAIN, windows), [TABLE[:2], TABLE[1:]])
    whole_samples = InputSpec("x", "float32", ("batch", 3, 1), batch_axis=0, time_axis=1)
    np.testing.assert_array_equal(read(PLAIN, whole_samples), TABLE[..., None])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,234;5;6\n7;8;9\n", "line 1 has '1,234', whose mark may"),
        ("0,5;1;2\n0.5;1;2\n", "line 2 has '0.5'"),
        ("1,,3\n4,5,6\n", "line 1 has ''"),
        ("1,2\n4,5,6\n7,8,9\n", "line 1 has 2 values"),
        ("a,b,c\nnan,nan,nan\n4,5,6\n", "line 2 has 'nan'"),
        ("1,2,3\nx,y,z\n4,5,6\n", "line 2 has 'x'"),
        ("1,2,3\n#DIV/0!,5,6\n", "line 2 has '#DIV/0!'"),
        ("#WERT!;2;3\n4;5;6\n", "line 1 has '#WERT!'"),
        ('value\n1\n""\n2\n', "line 3 has no value"),
        ("a,b,on\n1,2,True\n", "2 numbers .from line 2, without 'on'"),
        ("1,2,3,4,5,6\n", "1 rows of 6 numbers"),
        ("1,2,3,4 kg\n", "line 1 has '4 kg'"),
        ("a,b,c\n", "no numbers"),
        (b"\x89PNG\0\0", "not text"),
    ],
)
def test_doubtful_tables_are_refused(read, content, message):
    with pytest.raises(RefusedError, match=message):
        read(content, SEQUENCE)


def test_a_note_says_what_was_taken_for_the_data(tmp_path):
    (tmp_path / "data").write_text(FORMS["dates"])
    load_data(tmp_path / "data", [SEQUENCE], notes=(notes := Notes()))
    assert notes[0].text == "--data was read as 3 rows of 3 numbers (from line 2, without 'when')."


def test_several_inputs_need_an_npz_file(read):
    with pytest.raises(RefusedError, match="with the arrays x, y"):
        read(PLAIN, SEQUENCE, InputSpec("y", "int32", ("batch",)))
