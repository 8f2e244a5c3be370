"""`verify --previous`."""

import json

import pytest

from onnx_rnn import RefusedError, verify
from onnx_rnn.edge import replacing
from tests.helpers.commands import cli, said
from tests.helpers.scored import features, linear, save_labelled, weights

W, X = weights(0), features(1000)


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """The keywords that compare with an old model. The times that are measured are the pairs in `gate.times`."""

    class Keywords(dict):
        times = ((1.0, 1.0),)

    keywords = Keywords(previous=linear(tmp_path / "old.onnx", W))
    keywords["labelled"] = save_labelled(tmp_path / "l.npz", X, y=(X @ W).argmax(-1))

    def latency_of_each(*arguments, **options):
        first, *keywords.times = keywords.times
        keywords.times = keywords.times or [first]
        return first

    monkeypatch.setattr(replacing, "latency_of_each", latency_of_each)
    return keywords


def test_a_ruined_model_fails_in_every_report(tmp_path, gate):
    reports = [tmp_path / f"r.{ending}" for ending in ("json", "md", "html", "xml")]
    flags = [f"--{name}={path}" for name, path in gate.items()] + [f"--report={path}" for path in reports]
    result = cli("verify", linear(tmp_path / "new.onnx", -W), *flags)
    assert result.exit_code == 1 and "the accuracy of 'y' fell from 100.0% to 0.0%" in result.stderr
    assert all("fell from 100.0% to 0.0%" in path.read_text() for path in reports)
    assert reports[1].read_text().startswith("### Worse: new.onnx\n\n| Measure | Previous | New |")
    assert json.loads(reports[0].read_text())["report"]["scores"][0]["changed"] == 1


@pytest.mark.slow
def test_the_limit_on_the_metric(tmp_path, gate):
    near = W + 0.05 * weights(1)
    lost, new = ((X @ near).argmax(-1) != (X @ W).argmax(-1)).mean(), linear(tmp_path / "new.onnx", near)
    assert lost > 0.01 and not verify(new, **gate).passed
    exactly = verify(new, **gate, max_metric_drop=lost)
    assert exactly.passed and "too few to tell" in said(exactly, "warning")
    amply = verify(new, **gate, max_metric_drop=0.2)
    assert amply.passed and "too few" not in said(amply)


@pytest.mark.slow
def test_errors_are_judged_by_their_ratio(tmp_path, gate):
    save_labelled(gate["labelled"], X, y=X @ W * 1.001)
    report = verify(linear(tmp_path / "new.onnx", W * 0.9999), **gate)
    assert report.scores[0].drop == pytest.approx(0.1, abs=0.01) and "mean absolute error of 'y' rose" in report.failure


@pytest.mark.slow
@pytest.mark.parametrize(
    ("times", "passes", "doubts"),
    [([(1, 3)], False, False), ([(1, 3), (1, 3), (1, 1.2)], True, False), ([(1, 1.6)], True, True)],
)
def test_only_a_clear_and_repeated_slowdown_fails(tmp_path, gate, times, passes, doubts):
    gate.times = times
    report = verify(linear(tmp_path / "new.onnx", W), **gate, max_slowdown=1.5)
    assert (report.passed, "timing noise" in said(report)) == (passes, doubts)
    assert passes or "3.00 times as long" in report.failure


@pytest.mark.slow
def test_size_counts_when_it_is_limited_and_a_signature_always(tmp_path, gate):
    large = linear(tmp_path / "large.onnx", W, idle=100)
    assert verify(large, **gate).passed
    assert "times as large" in verify(large, **gate, max_growth=2).failure
    assert verify(linear(tmp_path / "renamed.onnx", W, ["rows"]), **gate).passed
    fixed = verify(linear(tmp_path / "fixed.onnx", W, [4]), **gate)
    assert fixed.status == "drift" and "the input 'x' was float32[?, 5] and is float32[4, 5]" in fixed.failure


@pytest.mark.slow
def test_a_check_that_could_not_fail_is_refused_or_pointed_out(tmp_path, gate):
    new, old = linear(tmp_path / "new.onnx", -W), gate["previous"]
    assert "Give --labelled" in said(verify(new, previous=old), "warning")
    for keywords, words in [
        ({"max_slowdown": 2}, "with --previous"),
        ({"previous": old, "max_metric_drop": 0.1}, "needs a metric"),
        ({"previous": new}, "itself"),
        ({"previous": tmp_path / "none.onnx"}, "does not exist"),
        (gate | {"max_metric_drop": 1}, "below 1"),
        (gate | {"max_growth": float("nan")}, "positive ratio"),
    ]:
        with pytest.raises(RefusedError, match=words):
            verify(new, **keywords)


@pytest.mark.slow
def test_labels_that_do_not_fit_hide_no_failure(tmp_path, gate):
    save_labelled(gate["labelled"], {"renamed": X}, y=X @ W)
    assert "does not fit its callers" in verify(linear(tmp_path / "new.onnx", weights(0, 5, 4)), **gate).failure
    save_labelled(gate["labelled"], X, y=(X @ W).argmax(-1) + 1)
    report = verify(linear(tmp_path / "new.onnx", W, idle=50), **gate, max_growth=2)
    assert report.status == "drift" and "as large" in report.failure and "Give a class id" in report.unmet[0]
    with pytest.raises(RefusedError, match="Give a class id"):
        verify(tmp_path / "new.onnx", **gate)
