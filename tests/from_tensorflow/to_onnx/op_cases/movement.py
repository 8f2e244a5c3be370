"""Ops that make tensors, or move their elements."""

import numpy as np
import tensorflow as tf

from .case import FLOATS, Case, drawn, extreme, formula, ints, is_wide, op, sequences, types_of

SEQUENCES, EMPTY_TOO = sequences(4), sequences(4, steps=(5, 0, 1))
PLAIN = {
    "BroadcastTo": {"shape": [2, 3, 4]},
    "EnsureShape": {"shape": [3, 4]},
    "ExpandDims": {"axis": -1},
    "Gather": {"indices": [2, 0]},
    "GatherNd": {"indices": [[2, 1], [0, 3]]},
    "GatherV2": {"indices": [3, 0], "axis": 1},
    "Identity": {},
    "MatrixBandPart": {"num_lower": 1, "num_upper": 0},
    "MatrixDiag": {},
    "MatrixDiagPart": {},
    "MirrorPad": {"paddings": [[1, 2], [0, 3]], "mode": "REFLECT"},
    "OnesLike": {},
    "Pad": {"paddings": [[1, 2], [0, 3]]},
    "Reshape": {"shape": [2, -1]},
    "ReverseSequence": {"seq_lengths": ints([4, 0, 2], "int64"), "seq_dim": 1},
    "ReverseV2": {"axis": [-1]},
    "Roll": {"shift": [1], "axis": [1]},
    "Slice": {"begin": [1, 0], "size": [-1, 2]},
    "Split": {"axis": 1, "num_split": 2},
    "SplitV": {"size_splits": [1, -1], "axis": 1, "num_split": 2},
    "StridedSlice": {"begin": [0, 3], "end": [2, 0], "strides": [1, -2]},
    "Tile": {"multiples": [2, 3]},
    "Transpose": {"perm": [1, 0]},
    "Unpack": {"num": 3},
    "Where": {},
    "ZerosLike": {},
}
"""Settings for a [3, 4] input."""


def types_for(name):
    """A type of each width. Fewer for the ops that become large graphs."""
    is_large = "Scatter" in name or "Diag" in name
    among = ("float32", "uint8", "bool") if is_large else ("float64", "int16", "int32", "uint8", "uint64", "bool")
    return types_of(name, among)


def of_each_type():
    for name, settings in PLAIN.items():
        yield from (op(name, extreme(3, 4, dtype=dtype), **settings) for dtype in types_for(name))
    rows, places = ints([2, 0, 1]), ints([[2], [0], [3]])
    makers = {
        "ConcatV2": lambda x: op("ConcatV2", x, x[::-1], axis=-1),
        "DynamicPartition": lambda x: op("DynamicPartition", x, rows, num_partitions=4),
        "DynamicStitch": lambda x: op("DynamicStitch", rows, rows + 3, x, x[::-1]),
        "Fill": lambda x: op("Fill", [ints([2, 3]), ints([0, 1])], x.max()),
        "OneHot": lambda x: op("OneHot", rows, x.max(), x.min(), depth=3),
        "Pack": lambda x: op("Pack", x, x[::-1], axis=-1),
        "PadV2": lambda x: op("PadV2", x, x.max(), paddings=[[1, 0], [2, 1]]),
        "ScatterNd": lambda x: op("ScatterNd", places, x, shape=[5, 4]),
        "SparseToDense": lambda x: op("SparseToDense", ints([0, 2, 3, 6]), x[0], x.max(), output_shape=[7]),
        "TensorScatterAdd": lambda x: op("TensorScatterAdd", x, places[:2], x[1:]),
        "TensorScatterUpdate": lambda x: op("TensorScatterUpdate", x, places[:2], x[1:]),
        "MatrixSetDiagV3": lambda x: op("MatrixSetDiagV3", x, x[::-1, 0], k=0),
        "DepthToSpace": lambda x: op("DepthToSpace", x.reshape(1, 3, 1, 4), block_size=2).refused(
            "as floats", is_wide(x)
        ),
        "SpaceToDepth": lambda x: op("SpaceToDepth", x.reshape(1, 2, 2, 3), block_size=2).refused(
            "as floats", is_wide(x)
        ),
    }
    for name, make in makers.items():
        yield from (make(extreme(3, 4, dtype=dtype)) for dtype in types_for(name))


def index(text, *inputs):
    """A case of `x[text]`, where `i` and `j` are further inputs."""
    return Case("StridedSlice", lambda x, i=None, j=None: eval(f"x[{text}]"), inputs, {"index": text})


def slices():
    lengths = sequences(4, steps=(5, 1, 0, 9))
    for text in ("-7:", ":-7", "-7:-2", "-2:0", "7:", "3:1", "-7::2", "::-1", "-7::-1", "7::-2", ":-7:-1", "-2:-7:-1"):
        yield from (index(f":, {text}", x) for x in (lengths, drawn(2, 5, 4)))
    for text in ("-1", ":, -1", "..., -2", "None, ..., 1:", "..., None, ::2", "0, None, :, None, -1", "1, ..., ::-1"):
        yield index(text, SEQUENCES)
    bounds = [ints(value) for value in (-9, -5, -1, 0, 2, 9)]
    for text in ("i:", ":i", "i:j", "i::-1", ":i:-1", "i:j:-2", "None, i:, None"):
        yield index(f":, {text}", drawn(2, 5, 4), bounds, bounds[::-1])
    yield index(":, i", drawn(2, 5, 4), bounds[1:-1])
    yield index("i, ..., j", drawn(5, 2, 5), bounds[1:-1], bounds[-2:0:-1])
    yield index(":, ::i", SEQUENCES, [ints(2), ints(-1), ints(-3)])
    yield index(":, -7:4:i", SEQUENCES, [ints(-2), ints(-1), ints(3)])
    yield index(":, i:", drawn(2, 5), [ints(-(2**40), "int64"), ints(2**40, "int64"), ints(2, "int64")])
    yield op(
        "StridedSlice", drawn(4, 5), [ints([2, 1]), ints([1, 3])], end=[0, 0], strides=[1, 1], begin_mask=1, end_mask=3
    )
    yield op("StridedSlice", drawn(4, 5), begin=[2, 1], end=[0, 5], strides=[1, 2], begin_mask=2, end_mask=1)
    masks = {"ellipsis_mask": 1, "new_axis_mask": 2, "shrink_axis_mask": 4}
    yield op("StridedSlice", SEQUENCES, begin=[0, 0, -1], end=[0, 0, 0], strides=[1, 1, 1], **masks)
    yield op("Slice", drawn(4, 5), [ints([1, 2]), ints([4, 0])], [ints([-1, 2]), ints([0, -1])])
    yield op("Slice", SEQUENCES, begin=ints([0, 1, 1], "int64"), size=ints([-1, -1, 0], "int64"))


def shapes():
    for name in ("Shape", "Size"):
        yield from (op(name, EMPTY_TOO, out_type=dtype) for dtype in ("int32", "int64"))
    yield op("Rank", SEQUENCES)
    yield from (op(name, EMPTY_TOO) for name in ("ZerosLike", "OnesLike"))
    yield op("Reshape", EMPTY_TOO, shape=[-1, 2])
    yield op("Reshape", EMPTY_TOO, [ints(x.shape[::-1]) for x in EMPTY_TOO])
    yield op("Reshape", drawn(3, 0), shape=[0, 5])
    yield op("Reshape", drawn(1, 1), shape=ints([]))
    yield from (op("Squeeze", drawn(1, 3, 1), axis=axis) for axis in ([], [-1], [2, 0]))
    yield from (op("ExpandDims", EMPTY_TOO, axis=axis) for axis in (0, -2, [3]))
    yield op("Transpose", EMPTY_TOO, perm=ints([2, 0, 1], "int64"))
    yield op("Transpose", SEQUENCES, perm=[0, -1, 1])
    yield op("BroadcastArgs", [ints([3, 1, 0]), ints([1, 1, 2])], [ints([4, 1]), ints([0, 2])]).refused(
        "no counterpart"
    )
    yield formula("BroadcastArgs", lambda x: x + tf.raw_ops.BroadcastArgs(s0=[3, 1], s1=[4]), ints(1))
    yield op("BroadcastTo", drawn(3, 1), [ints([2, 3, 4]), ints([1, 3, 0])])
    yield op("Tile", SEQUENCES, [ints([1, 2, 1]), ints([2, 0, 1]), ints([1, 1, 1])])
    yield op("Fill", [ints([2, 3], "int64"), ints([0, 2], "int64")], value=-2.5)
    for dtype in (*FLOATS, "int32", "int64"):
        runs = np.array([(0, 5, 1), (7, -3, -3), (2, 2, 1), (1, 8, 7), (0.5, 2.4, 1.25)]).astype(dtype)
        yield op("Range", *map(list, runs.T))
    yield op("Range", *ints([2**53 + 1, 2**53 + 8, 3], "int64"))
    yield op("Range", np.float32(300), start=0.0, delta=0.1)
    yield op("LinSpace", np.float32(-1), stop=2.5, num=5).refused("no counterpart")
    yield formula("LinSpace", lambda x: x + tf.raw_ops.LinSpace(start=-1.0, stop=2.5, num=4), SEQUENCES)


def joins():
    yield op("Concat", EMPTY_TOO, SEQUENCES, concat_dim=1)
    yield op("ConcatV2", drawn(2, 0), drawn(2, 3), drawn(2, 1), axis=np.int64(-1))
    yield op("ConcatV2", drawn(2, 0), drawn(3, 0), axis=0)
    yield from (op("Pack", EMPTY_TOO, EMPTY_TOO, axis=axis) for axis in (0, -2))
    yield op("Unpack", EMPTY_TOO, num=4, axis=-1)
    yield op("Split", EMPTY_TOO, axis=-1, num_split=2)
    yield op("Split", sequences(4, steps=(6, 3)), axis=1, num_split=3)
    yield op("SplitV", SEQUENCES, size_splits=[0, -1, 1], axis=1, num_split=3)
    yield op("SplitV", drawn(2, 5), [ints([2, 3]), ints([-1, 1]), ints([0, 5])], axis=-1, num_split=2)
    yield op(
        "DynamicPartition", SEQUENCES, [np.abs(x) % 3 for x in sequences(dtype="int32")], num_partitions=3
    ).refused("rank 1")
    for name in ("DynamicStitch", "ParallelDynamicStitch"):
        yield op(
            name,
            [ints([3, 0]), ints([])],
            [ints([1, 2]), ints([0])],
            *([drawn(2, 3, seed=n), drawn(n, 3)] for n in (0, 1)),
        )
    yield op("DynamicStitch", ints([[0, 1], [3, 2]]), ints(1), drawn(2, 2, 3), drawn(3)).refused("rank 1")


def padding():
    amounts = [[0, 0], [2, 1], [0, 3]]
    yield op("Pad", EMPTY_TOO, paddings=amounts)
    yield op("Pad", SEQUENCES, [ints(amounts, "int64"), ints(amounts[::-1], "int64")])
    yield op("PadV2", EMPTY_TOO, paddings=amounts, constant_values=-1.5)
    for mode in ("REFLECT", "SYMMETRIC"):
        yield op("MirrorPad", sequences(4, steps=(3, 7)), paddings=amounts, mode=mode)
        yield op("MirrorPad", drawn(3, 4, 5), [ints(amounts), ints(amounts[1:] + amounts[:1])], mode=mode)
    yield op("ReverseV2", EMPTY_TOO, axis=[1, -1])
    yield op("ReverseV2", SEQUENCES, axis=ints([]))
    lengths = [ints([5, 2]), ints([0, 1, 1]), ints([3, 0])]
    yield op("ReverseSequence", SEQUENCES, lengths, seq_dim=1)
    yield op("ReverseSequence", [x.transpose(1, 0, 2) for x in SEQUENCES], lengths, seq_dim=0, batch_dim=1)
    yield op("ReverseSequence", [x.transpose(2, 1, 0) for x in SEQUENCES], lengths, seq_dim=1, batch_dim=2)
    yield from (
        op("Roll", SEQUENCES, shift=shift, axis=axis) for shift, axis in ((-7, 1), ([6, 1, 2], [1, -1, 1]), (0, 0))
    )
    yield op("Roll", EMPTY_TOO, [ints(2), ints(-11), ints(0)], axis=1)


def lookups():
    picks = [np.abs(x) % 4 for x in sequences(dtype="int32", steps=(5, 0, 1))]
    yield op("Gather", drawn(4, 3), picks, validate_indices=False)
    yield from (op("GatherV2", drawn(4, 4, 4), picks, axis=axis) for axis in (0, -1))
    yield op("GatherV2", SEQUENCES, indices=np.int64(3), axis=2)
    yield op("GatherV2", drawn(4, 3), ints([3, 0], "int16"), axis=0)
    tables = [drawn(len(x), 4, 4) for x in picks]
    for axis, batch_dims in ((1, 1), (2, 1), (-1, 1), (1, -1)):
        yield op("GatherV2", tables, picks, axis=axis, batch_dims=batch_dims)
    yield op("GatherV2", EMPTY_TOO, picks, axis=2, batch_dims=2)
    yield from (op("GatherNd", drawn(4, 4, 4), [np.stack([x] * depth, -1) for x in picks]) for depth in (1, 2, 3))
    yield op("InvertPermutation", [ints([2, 0, 3, 1]), ints([0]), ints([])])
    yield op("InvertPermutation", ints([1, 2, 0], "int64"))
    yield op("ListDiff", [ints([3, 1, 3, 2]), ints([1]), ints([4])], [ints([1]), ints([1, 1]), ints([])]).refused(
        "no counterpart"
    )
    yield formula("ListDiff", lambda x: x + tf.raw_ops.ListDiff(x=[3, 1, 3, 2], y=[1]).out, ints(1))
    for axis in (-1, 0, 1):
        yield op("OneHot", sequences(dtype="int32", steps=(5, 0)), depth=3, on_value=2.0, off_value=-1.0, axis=axis)
    yield op("OneHot", drawn(5, dtype="uint8"), [ints(3), ints(0)], on_value=1.0, off_value=0.0)
    yield op("Where", [*sequences(dtype="bool", steps=(5, 0)), np.zeros((2, 3), bool)])


def scattering():
    places = [ints([[1, 0], [2, 2], [1, 0]]), ints([[0, 1]]), np.zeros((0, 2), "int32")]
    updates = [drawn(len(x), 2) for x in places]
    yield op("ScatterNd", places, updates, shape=[3, 3, 2])
    yield op("TensorScatterAdd", drawn(3, 3, 2), places, updates)
    yield op("ScatterNd", ints([[[1], [0]], [[1], [3]]], "int64"), drawn(2, 2), shape=ints([4], "int64"))
    yield op("TensorScatterUpdate", drawn(3, 3, 2), [x[:2] for x in places], [x[:2] for x in updates])
    unique = [x[:2].astype("int64") for x in places]
    yield op(
        "SparseToDense", unique, [x[:2, 0] for x in updates], output_shape=ints([3, 4], "int64"), default_value=-1.0
    )
    sizes = [ints([3, 4], "int64"), ints([1, 2], "int64"), ints([2, 0], "int64")]
    yield op("SparseToDense", unique, sizes, sparse_values=7, default_value=0, validate_indices=False)
    yield op("SparseToDense", ints(2), output_shape=[4], sparse_values=1.0, default_value=0.0)


def matrices():
    for lower, upper in ((-1, 0), (0, -1), (0, 0), (2, 1), (-1, -1), (3, 4)):
        yield op("MatrixBandPart", sequences(4, steps=(5, 3)), num_lower=lower, num_upper=upper)
    yield op("MatrixBandPart", SEQUENCES, [ints(-1), ints(1)], [ints(2), ints(-1)])
    yield from (op(name, SEQUENCES) for name in ("MatrixDiag", "MatrixDiagPart"))
    sizes = {"num_rows": -1, "num_cols": -1}
    for k in (0, 1, -2):
        yield op("MatrixDiagV3", SEQUENCES, k=k, padding_value=9.0, **sizes)
        yield op("MatrixDiagPartV3", sequences(4, steps=(5, 3)), k=k, padding_value=0.0)
        yield op("MatrixSetDiagV3", drawn(2, 3, 4), drawn(2, 1 if k < 0 else 3), k=k)
    yield op("MatrixDiagV3", drawn(2, 3), k=0, num_rows=3, num_cols=5, padding_value=0.0)
    yield op("MatrixDiagV3", extreme(3, dtype="int64"), k=1, padding_value=np.int64(0), **sizes)
    yield op("MatrixDiagPartV3", extreme(3, 4, dtype="int64"), k=0, padding_value=np.int64(0))
    for align in ("RIGHT_LEFT", "LEFT_RIGHT"):
        yield op("MatrixDiagV3", drawn(2, 3, 4), k=[-1, 1], padding_value=9.0, align=align, **sizes)
        yield op("MatrixDiagPartV3", drawn(2, 3, 4), k=[-1, 2], padding_value=9.0, align=align)
        yield op("MatrixSetDiagV3", drawn(2, 4, 4), drawn(2, 3, 4), k=[-1, 1], align=align)


def blocks():
    images = sequences(4, 8, steps=(2, 6))
    for name in ("DepthToSpace", "SpaceToDepth"):
        yield op(name, images, block_size=2)
    for x, block, amounts in (
        (sequences(3, steps=(3, 6)), [3], [[1, 2]]),
        (sequences(4, 3, steps=(3, 7)), [2, 3], [[0, 1], [2, 0]]),
        (drawn(2, 4, 4, 3), [2, 2], [[0, 0], [0, 0]]),
        (extreme(2, 4, 3, 2, dtype="int64"), [2], [[2, 0]]),
    ):
        yield op("SpaceToBatchND", x, block_shape=block, paddings=amounts)
        moved = [tf.space_to_batch(run, block, amounts).numpy() for run in (x if isinstance(x, list) else [x])]
        yield op("BatchToSpaceND", moved, block_shape=block, crops=amounts)
    for mode in ("SAME", "VALID"):
        for strides, rates in (([1, 1], [1, 2]), ([2, 1], [1, 1]), ([5, 3], [1, 1])):
            window = {"ksizes": [1, 2, 3, 1], "strides": [1, *strides, 1], "rates": [1, *rates, 1], "padding": mode}
            yield op("ExtractImagePatches", sequences(6, 2, steps=(5, 8)), **window)
    yield op("ExtractImagePatches", drawn(1, 5, 6, 2, dtype="int32"), **window)


def cases():
    return [
        *of_each_type(),
        *slices(),
        *shapes(),
        *joins(),
        *padding(),
        *lookups(),
        *scattering(),
        *matrices(),
        *blocks(),
    ]
