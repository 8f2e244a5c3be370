"""Check the manual against the product: run its examples, follow its links, and look for what it leaves out.

Each page runs from top to bottom in a new folder, which holds `models/`, `examples/` and the `my_` files below.

- In an `sh` block, each command must exit with 0, or with the status that a comment `# exit status N` states.
  `NOT_RUN` lists the only exceptions.
- A `text` block shows lines that the last command printed. `...` stands for anything. A diagram has no language.
- A block whose first line is a comment such as `# custom.py` is saved under that name. Other `python` blocks are run.
"""

import ast
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import typer.main
from markdown_it import MarkdownIt

import onnx_rnn
from onnx_rnn.cli.app import app
from tests.helpers.commands import cli
from tests.helpers.paths import CASES, MODELS, ROOT
from tests.helpers.streams import centred_denoiser, keyword_model

PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "docker/*.md", "models/*.md")
    for path in ROOT.glob(pattern)
)
PROGRAM = typer.main.get_command(app)

NOT_RUN = {
    "installs packages": r"\b(pip|npm) install\b|-m venv|^onnx-rnn setup |^micromamba create ",
    "needs a GPU, as its comment says": r"# needs a GPU",
    "needs a microphone, as its comment says": r"# needs a microphone",
    "needs Docker, or buildah and root": r"(?i)docker|buildah|debootstrap",
    "takes minutes": r"benchmarks/|tests/fuzz/",
    "runs these very tests": r"pytest -n|\.ci/run",
}
# The README's test command installs none of these. CI installs all, so there they always run.
if not os.environ.get("CI") and "NODE_PATH" not in os.environ:
    NOT_RUN["needs onnxruntime-web"] = r"^node "
if not os.environ.get("CI") and not (find_spec("openvino") and find_spec("tract")):
    NOT_RUN["needs OpenVINO and tract, as its comment says"] = r"# needs OpenVINO and tract"
if not os.environ.get("CI") and "ONNXRUNTIME" not in os.environ:
    NOT_RUN["needs ONNX Runtime for C++, as its comment says"] = r"# needs ONNX Runtime for C"
if not os.environ.get("CI") and "ONNX_RNN_HOME" not in os.environ:
    NOT_RUN["needs the arm64 runtime, as its comment says"] = r"# needs the arm64 runtime"
if not os.environ.get("CI") and not find_spec("distributed"):
    NOT_RUN["needs Dask"] = r"^dask |--scheduler"


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def tokens(page):
    return MarkdownIt().enable("table").parse(read(page))


def blocks(page):
    return [(token.info, token.content) for token in tokens(page) if token.type in ("fence", "code_block")]


def inline(page, kind):
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]


def commands(script):
    """Each command of a shell block. A line's comment applies to all the commands on it."""
    for line in script.replace("\\\n", "").splitlines():
        code, mark, comment = line.partition("  # ")
        yield from (command.removeprefix(".venv/bin/") + mark + comment for command in code.split(" && "))


def flags(command):
    return {flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")}


# The files that the manual calls the reader's own.


def save_keras_files(folder):
    import keras
    import tf_keras

    def gru_model(*layers):
        return tf_keras.Sequential([tf_keras.Input((None, 8), name="x"), *layers])

    class LastStep(tf_keras.layers.Layer):
        def call(self, x):
            return x[:, -1]

    def steps():
        return tf_keras.layers.GRU(4, return_sequences=True)

    gru_model(steps(), LastStep()).save(folder / "my_custom_model.h5")
    gru_model(steps(), tf_keras.layers.Lambda(lambda x: x[:, -1], name="lambda_1")).save(folder / "my_lambda_model.h5")
    printing = tf_keras.layers.Lambda(lambda x: print(end="") or x[:, -1], name="lambda_1")
    gru_model(steps(), printing).save(folder / "my_printing_model.h5")
    plain = gru_model(steps())
    (folder / "my_architecture.json").write_text(plain.to_json())
    plain.save_weights(folder / "my_weights.h5")

    model = keras.Sequential([keras.Input((None, 8), name="x"), keras.layers.GRU(16), keras.layers.Dense(2)])
    model.save_weights(folder / "my_model.weights.h5")
    model.save(folder / "my_classifier.h5")
    model.export(folder / "my_saved_model", verbose=False)

    def read(name, shape, *layers):
        return keras.Sequential([keras.Input(shape, dtype="string", name=name), *layers])

    layers, words = keras.layers, ["the", "cat", "dog", "sleeps"]
    reviews = read("text", (), layers.TextVectorization(vocabulary=words), layers.Embedding(6, 4), layers.GRU(4))
    reviews.save(folder / "my_reviews.keras")
    scores = read("words", (None,), layers.StringLookup(vocabulary=words), layers.Embedding(5, 4))
    tags = keras.ops.argmax(layers.GRU(3, return_sequences=True)(scores.outputs[0]), -1)
    tags = layers.StringLookup(vocabulary=["noun", "verb"], invert=True)(tags)
    keras.Model(scores.inputs[0], tags).save(folder / "my_tagger.keras")


def copy_deployed_files(folder):
    from tests.helpers.tflite import fused_lstm

    shutil.copy(CASES / "onnx" / "tf2onnx_gru_loops" / "model.onnx", folder / "my_loops.onnx")
    shutil.copytree(CASES / "tfjs" / "keras2_masked", folder / "my_web_model")
    fused_lstm(folder, shape=(1, 8, 5), cellClip=10).rename(folder / "my_model.tflite")


def save_audio_files(folder):
    keyword_model().save(folder / "my_keywords.keras")
    centred_denoiser().save(folder / "my_denoiser.keras")
    np.random.default_rng(0).normal(0, 3000, 33000).astype("<i2").tofile(folder / "my_speech.raw")


def save_cudnn_weights(path):
    """The example model without its architecture, as `save_weights` writes it."""
    import h5py

    with h5py.File(MODELS / "cudnn_lstm_classifier.h5") as model, h5py.File(path, "w") as weights:
        weights.attrs.update(model["model_weights"].attrs)
        for name, group in model["model_weights"].items():
            model.copy(group, weights, name)


def save_training_graph(folder):
    """A TensorFlow 1 checkpoint with an embedding, fed dropout, two heads and a loss, and its graph alone."""
    import tensorflow as tf
    from tf_keras.src.layers.rnn.legacy_cells import GRUCell

    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        ids, keep_prob = v1.placeholder(tf.int32, [None, None], "ids"), v1.placeholder(tf.float32, [], "keep_prob")
        embedded = tf.identity(tf.gather(v1.get_variable("table", [20, 8]), ids), "embedded")
        _, state = v1.nn.dynamic_rnn(GRUCell(4), v1.nn.dropout(embedded, rate=1 - keep_prob), dtype=tf.float32)
        heads = [tf.matmul(state, v1.get_variable(f"to_{name}", [4, 3]), name=name) for name in ("logits", "value")]
        labels = v1.placeholder(tf.float32, [None, 3], "labels")
        v1.train.GradientDescentOptimizer(0.1).minimize(sum(tf.reduce_mean((head - labels) ** 2) for head in heads))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "my_checkpoint" / "model.ckpt"))
        (folder / "my_graph.pb").write_bytes(graph.as_graph_def().SerializeToString())


def save_data(folder):
    """Inputs, and what TensorFlow computes from the features, which a reference holds."""
    random = np.random.default_rng(0)
    np.savetxt(folder / "my_tokens.csv", random.integers(0, 200, (4, 9)), fmt="%d", delimiter=",")
    features = random.standard_normal((4, 20, 8)).astype(np.float32)
    np.save(folder / "my_features.npy", features)
    conversion = onnx_rnn.convert(MODELS / "cudnn_checkpoint", folder / "scratch" / "m.onnx", data=features)
    with np.load(conversion.reference_path) as reference:
        (probe,) = (name for name in reference if name.endswith("/in/0") and np.array_equal(reference[name], features))
        np.save(folder / "my_logits.npy", reference[probe.replace("/in/", "/out/")])
    shutil.rmtree(folder / "scratch")


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    for name in ("models", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    save_keras_files(folder)
    copy_deployed_files(folder)
    save_audio_files(folder)
    save_cudnn_weights(folder / "my_cudnn_weights.h5")
    save_training_graph(folder)
    save_data(folder)
    return folder


class Reader(ExitStack):
    """Follows one page. Leaving the context stops whatever the page started in the background."""

    printed = ""

    def follow(self, language, text):
        if file := re.match(r"# (\w+\.(py|toml))\n", text):
            Path(file[1]).write_text(text)
        elif language == "python":
            exec(text, {})
        elif language == "text":
            self.expect(text)
        elif language == "sh":
            for command in commands(text):
                if not any(re.search(pattern, command) for pattern in NOT_RUN.values()):
                    self.run(command)

    def run(self, command):
        program, *words = shlex.split(command, comments=True)
        if words[-1:] == ["&"]:
            process = self.enter_context(subprocess.Popen([program, *words[:-1]]))
            self.callback(process.terminate)
            return
        if program == "onnx-rnn":  # in this process, which has TensorFlow loaded already
            result = cli(*words)
            status, self.printed = result.exit_code, result.output
        else:
            result = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
            status, self.printed = result.returncode, result.stdout + result.stderr
        stated = re.search(r"# exit status (\d)", command)
        assert status == (int(stated[1]) if stated else 0), f"{command}\n{self.printed}"

    def expect(self, shown):
        for line in shown.splitlines():
            # The size of a rounding error depends on the processor.
            pattern = ".*".join(map(re.escape, re.split(r"\.\.\.|\d\.\de-\d\d", line)))
            assert re.search(f"^{pattern} *$", self.printed, re.MULTILINE), f"{line}\nis not in\n{self.printed}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


# All of the images' page needs Docker or root, down to the lines that only prepare for it.
EXAMPLE_PAGES = [
    page
    for page in PAGES
    if page != "docker/README.md" and any(language in ("sh", "python") for language, _ in blocks(page))
]


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLE_PAGES)
def test_the_examples_work_as_written(page, readers_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(readers_files, tmp_path / "reader"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    port = str(free_port())
    with Reader() as reader:
        for language, text in blocks(page):
            reader.follow(language, text.replace("8786", port))


@pytest.mark.parametrize("page", PAGES)
def test_even_the_examples_that_are_not_run_are_well_formed(page):
    for language, text in blocks(page):
        assert language in ("sh", "python", "toml", "text", ""), f"Nothing checks this kind of block:\n{text}"
        if language == "toml":
            tomllib.loads(text)
        for command in commands(text) if language == "sh" else ():
            program, *words = shlex.split(command, comments=True)
            if program == "onnx-rnn":
                assert {word for word in words if word.startswith("-")} <= flags(PROGRAM.commands[words[0]]), command


def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    headings = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the repository."""
    for link in inline(page, "link_open"):
        path, _, anchor = link.attrs["href"].partition("#")
        if "://" not in path:
            yield ((ROOT / page).parent / path if path else ROOT / page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


@pytest.mark.parametrize("page", PAGES)
def test_the_files_that_a_page_names_exist(page):
    named = re.findall(r"(?<![\w/.-])(?:onnx_rnn|tests|benchmarks|docker|docs|\.ci)/[\w/.*-]*[\w*]", read(page))
    assert [path for path in named if not any(ROOT.glob(path))] == []


def test_the_pages_that_the_source_names_exist():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("onnx_rnn/**/*.py"))
    assert set(re.findall(r"docs/[\w/-]+\.md", source)) <= set(PAGES)


def test_the_readme_links_to_every_page():
    assert {(ROOT / page).resolve() for page in PAGES if page != "README.md"} <= dict(links("README.md")).keys()


def test_troubleshooting_quotes_messages_that_exist():
    strings = [
        node.value
        for path in ROOT.glob("onnx_rnn/**/*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    quoted = re.findall(r"^\| `(.+?)` \|", read("docs/troubleshooting.md"), re.MULTILINE)
    parts = [part for message in quoted for part in message.split(" ... ")]
    assert parts
    assert [part for part in parts if not any(part in string for string in strings)] == []


def test_every_public_name_is_documented():
    documented = {
        word for code in inline("docs/reference/python.md", "code_inline") for word in re.findall(r"\w+", code.content)
    }
    assert {*onnx_rnn.__all__, *onnx_rnn.layouts.__all__} - documented == set()


def test_the_documented_flags_are_those_of_the_program():
    codes = " ".join(code.content for code in inline("docs/reference/commands.md", "code_inline"))
    documented = set(re.findall(r"(?<!\S)--?[a-z][a-z-]*", codes)) - {"--help"}
    assert documented == flags(PROGRAM).union(*map(flags, PROGRAM.commands.values()))
