"""Each variable gets the weights that TensorFlow would restore, from any of a checkpoint's files."""

import shutil

import pytest
import tensorflow as tf

from onnx_rnn import RefusedError
from tests.helpers.arrays import weights
from tests.helpers.conversion import convert
from tests.helpers.graphs import RNN_INPUT, save_trained, sequence_input, simple_rnn, v1
from tests.helpers.internals import read_source
from tests.helpers.paths import CHECKPOINT


def test_a_checkpoint_is_read_under_the_keys_of_its_restore_ops(tmp_path):
    expected = save_trained(tmp_path / "run" / "model", ["y"], partitioner=v1.fixed_size_partitioner(2))
    convert(tmp_path / "run", tmp_path, outputs=["y"]).assert_gives(expected, RNN_INPUT)


def save_with_two_savers(folder, averaged_first):
    """The checkpoint holds a kernel and its moving average. A second Saver restores the kernel from the average."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        kernel, average = (
            v1.Variable(weights(3, 4, seed=n), name=name) for n, name in enumerate(["kernel", "average"])
        )
        tf.identity(simple_rnn(sequence_input(), tf.convert_to_tensor(kernel)), "y")
        mappings = [{"kernel": kernel, "average": average}, {"average": kernel}]
        savers = [v1.train.Saver(mapping) for mapping in mappings[:: -1 if averaged_first else 1]]
        plain, averaged = savers[:: -1 if averaged_first else 1]
        session.run(v1.global_variables_initializer())
        plain.save(session, str(folder / "model"))
        averaged.export_meta_graph(str(folder / "averaged.meta"))
        (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())


@pytest.mark.parametrize("averaged_first", [False, True])
@pytest.mark.slow
def test_of_two_savers_the_one_that_the_meta_graph_names_gives_the_keys(averaged_first, tmp_path):
    save_with_two_savers(tmp_path, averaged_first)
    for seed, name in enumerate(["model.meta", "averaged.meta"]):
        converted = convert(tmp_path / name, tmp_path, outputs=["y"], weights=tmp_path / "model")
        converted.assert_gives(simple_rnn(RNN_INPUT, weights(3, 4, seed=seed)), RNN_INPUT)
    with pytest.raises(RefusedError, match="'average' and also from 'kernel'"):
        convert(tmp_path / "graph.pb", tmp_path, outputs=["y"], weights=tmp_path / "model")


def test_the_keys_of_a_warm_start_are_not_used(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        other = v1.Variable(weights(3, 4, seed=1), name="other")
        session.run(other.initializer)
        v1.train.Saver().save(session, str(tmp_path / "old" / "model"))
    with tf.Graph().as_default() as graph, v1.Session() as session:
        kernel, _ = (v1.get_variable(name, initializer=weights(3, 4, seed=2)) for name in ("kernel", "other"))
        v1.train.init_from_checkpoint(str(tmp_path / "old" / "model"), {"other": kernel})
        tf.identity(simple_rnn(sequence_input(), tf.convert_to_tensor(kernel)), "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
        (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    for name in ("model.meta", "graph.pb"):
        convert(tmp_path / name, tmp_path, outputs=["y"]).assert_gives(
            simple_rnn(RNN_INPUT, weights(3, 4, seed=1)), RNN_INPUT
        )


def test_a_variable_that_was_not_saved_does_not_take_the_weights_of_its_namesake(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        kernel, other = (v1.Variable(weights(3, 4, seed=n), name=name) for n, name in enumerate(["kernel", "other"]))
        tf.identity(simple_rnn(sequence_input(), kernel + other), "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver({"kernel": other}).save(session, str(tmp_path / "model"))
    with pytest.raises(RefusedError, match="no weights for the variable 'kernel'"):
        convert(tmp_path / "model.meta", tmp_path, outputs=["y"])


def test_any_member_of_a_checkpoint_stands_for_it(tmp_path):
    folder = shutil.copytree(CHECKPOINT, tmp_path / "run [1]")
    paths = [folder, folder / "model.ckpt", *folder.iterdir()]
    assert len({read_source(path, outputs=["logits"]).identity.sha256 for path in paths}) == 1


@pytest.mark.parametrize("ending", ["meta", "index", "data-00000-of-00001"])
def test_a_git_lfs_pointer_among_a_checkpoints_files_is_named(tmp_path, ending):
    folder = shutil.copytree(CHECKPOINT, tmp_path / "run")
    (folder / f"model.ckpt.{ending}").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(RefusedError, match=f"{ending}' is a Git LFS pointer"):
        read_source(folder, outputs=["logits"])
