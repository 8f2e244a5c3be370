"""Text is read right in each encoding that spreadsheets and editors save."""

import pytest

from onnx_rnn.core.text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["1,2\n", "Höhe;°C\n1\xa0234,5;7 €\n", 'source = "modèle.h5"'])
def test_text_comes_back(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_utf8_with_only_a_few_symbols_is_not_taken_for_the_code_page():
    assert decode("37.2;\u221280.4\n".encode()) == "37.2;\u221280.4\n"
