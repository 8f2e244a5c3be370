"""Ops that sum up, sort or count."""

import numpy as np

from .case import FLOATS, INF, drawn, edges, extreme, ints, op, sequences, types_of

EMPTY_TOO = sequences(3, steps=(5, 0, 1))


def telling(*shape, dtype):
    """Values whose sum tells whether it was taken in the right type, without cancelling."""
    if dtype == "int32":  # where the result overflows, ONNX Runtime does not wrap around
        return np.where(np.arange(np.prod(shape)).reshape(shape) % 7, drawn(*shape, dtype=dtype), 2**24 + 1)
    return drawn(*shape, dtype=dtype) if dtype in FLOATS else extreme(*shape, dtype=dtype)


def along_axes():
    for name in ("Max", "Min"):
        yield from (
            op(name, extreme(12, 9, dtype=dtype), axis=1).refused("uint64", dtype == "uint64")
            for dtype in types_of(name)
        )
        yield op(name, np.array([[-INF, -INF], [INF, INF]], "float32"), axis=1)
        yield op(name, ints([[2**31 + 5, 7, 3, 2**32 - 1, 9] * 4] * 2, "int64"), axis=[0, 1])
        yield op(name, sequences(3, dtype="int32", steps=(5, 0)), axis=1)
    for name in ("Sum", "Prod"):
        yield from (op(name, telling(12, 3, dtype=dtype), axis=1) for dtype in types_of(name))
    yield from (
        op("Mean", drawn(12, 3, dtype=dtype), axis=1).refused("uint64", dtype == "uint64") for dtype in types_of("Mean")
    )
    yield op("Mean", ints([[2**53 + 1, 2**53 + 5], [-7, 2]], "int64"), axis=1)
    yield op("Mean", ints([[2**31 - 1, 2**31 - 3], [-7, 2]]), axis=1)
    for name in ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum"):
        dtype = "bool" if name in ("All", "Any") else "float32"
        for axis, keep in ((-1, False), ([0, 2], True), (ints([]), False), (ints([1, -1], "int64"), False)):
            yield op(name, sequences(3, dtype=dtype), axis=axis, keep_dims=keep)
        yield op(name, sequences(3, dtype=dtype, steps=(5, int(name == "Mean"))), axis=1)
        yield op(name, drawn(dtype=dtype), axis=ints([]))
    yield op("Prod", [extreme(2, steps, 3, dtype="int64") | 1 for steps in (5, 0, 1)], axis=[1, -1], keep_dims=True)
    yield op("Sum", drawn(2, 3, 4), [ints([1]), ints([-1])], keep_dims=True)
    for name in ("ArgMax", "ArgMin"):
        yield from (
            op(name, extreme(12, 9, dtype=dtype), dimension=1).refused("uint64", dtype == "uint64")
            for dtype in types_of(name)
        )
        yield op(name, sequences(3, dtype="int32"), dimension=-2, output_type="int32")
        yield op(name, EMPTY_TOO, dimension=-1)
    yield from (op("L2Loss", drawn(3, 4, dtype=dtype)) for dtype in FLOATS)


def running():
    for name in ("Cumsum", "Cumprod"):
        yield from (op(name, telling(3, 5, dtype=dtype), axis=1) for dtype in types_of(name))
        with_zeros = [np.round(x * 2) / 2 for x in sequences(3, steps=(5, 1, 0, 9))]
        for exclusive in (False, True):
            yield from (op(name, with_zeros, axis=-2, exclusive=exclusive, reverse=back) for back in (False, True))
        yield op(name, drawn(6), axis=np.int64(0))


def softmaxes():
    wide = np.array([[0, -20, -200, 3], [1000, 999, -INF, 0], [-1e9, -1e9, -1e9, -1e9]])
    for name in ("Softmax", "LogSoftmax"):
        yield from (op(name, wide.astype(dtype)) for dtype in FLOATS)
        yield from (op(name, x) for x in (EMPTY_TOO, drawn(5)))
    for dtype in FLOATS:
        logits = [drawn(rows, 4, dtype=dtype) * 60 for rows in (3, 5)]
        yield op("SoftmaxCrossEntropyWithLogits", logits, [np.abs(x) / np.abs(x).sum(1, keepdims=True) for x in logits])
        yield op("SparseSoftmaxCrossEntropyWithLogits", logits, [ints([3, 0, 1]), ints([0, 1, 2, 3, 3])])


def sorting():
    for dtype in types_of("TopKV2"):
        yield op("TopKV2", extreme(4, 30, dtype=dtype), k=30).refused("uint64", dtype == "uint64")
    yield from (op("TopKV2", sequences(6, dtype="int32"), k=k).refused("no elements", k == 0) for k in (0, 1, 3))
    yield op("TopKV2", drawn(3, 6), [ints(2), ints(6)], index_type="int64")
    yield op("TopKV2", drawn(3, 6), k=1, sorted=False)
    for name in ("Unique", "UniqueWithCounts"):
        yield from (op(name, extreme(40, dtype=dtype)[::-1] + np.zeros((), dtype)) for dtype in types_of(name))
        yield op(name, [drawn(size, dtype="int64") for size in (9, 0, 1)], out_idx="int64")


def counting():
    values = [ints([1, 4, 1, 0, 9, 4, 4]), ints([]), ints([2])]
    for dtype in ("float32", "int64"):
        nothing = np.zeros(0, dtype)
        yield op("Bincount", values, size=6, weights=nothing)
        yield op("Bincount", values, [drawn(len(x), dtype=dtype) for x in values], size=12)
    yield op("Bincount", np.abs(drawn(12, dtype="int32")), [ints(3), ints(0), ints(7)], weights=ints([]))
    rows = [np.abs(x) for x in sequences(dtype="int64")]
    for binary in (False, True):
        for x in (rows, [row[0] for row in rows]):
            yield op("DenseBincount", x, size=np.int64(4), weights=np.zeros(0, "float32"), binary_output=binary)
    yield op("DenseBincount", rows, sequences(), size=np.int64(4))


def segments():
    """With empty segments, a negative id, and no rows at all. Each case is a large graph, so the types take turns."""
    in_order = [ints([0, 0, 2, 2, 2, 5]), ints([1]), ints([])]
    mixed = [ints([3, 0, -1, 3, 0, 1], "int64"), ints([1], "int64"), ints([], "int64")]
    for kind, other in (("Max", "uint8"), ("Mean", "int32"), ("Min", "int64"), ("Prod", "float64"), ("Sum", "int64")):
        floats, others = ([telling(rows, 3, dtype=dtype) for rows in (6, 1, 0)] for dtype in ("float32", other))
        yield from (op(f"Segment{kind}", data, in_order) for data in (floats, others))
        if kind != "Mean":
            yield op(f"UnsortedSegment{kind}", others if kind == "Max" else floats, mixed, num_segments=5)
    yield op("UnsortedSegmentMax", drawn(2, 3), mixed[0].reshape(2, 3), [ints(4), ints(6)])
    yield op("SegmentSum", edges("float32")[-6:], in_order[0])
    for kind in ("Mean", "SqrtN", "Sum"):
        yield op(f"SparseSegment{kind}", drawn(4, 3), [ints([3, 0, 3, 1, 2, 2]), ints([2]), ints([])], in_order)


def decoding():
    def logits(rows, dtype="float32"):
        best = np.array(rows).T
        return (drawn(*best.shape, 4) * 0.1 + 5 * np.eye(4)[best] - 7).astype(dtype)

    runs = [
        logits([[0, 0, 3, 0, 1, 1], [3, 2, 2, 1, 0, 3], [1] * 6]),
        *(logits([[label] * 3] * 2) for label in range(4)),
    ]
    runs += [np.zeros((3, 2, 4), "float32"), logits([[1, 2]])]
    lengths = [ints([6, 4, 0]), *[ints([3, 2])] * 5, ints([0])]
    for merge in (False, True):
        yield from (op("CTCGreedyDecoder", runs, lengths, merge_repeated=merge, blank_index=b) for b in (-1, 0, 2, -3))
    yield op("CTCGreedyDecoder", runs[0].astype("float64"), lengths[0])
    yield op("CTCGreedyDecoder", np.where(runs[0] < -6.9, -INF, runs[0]), lengths[0])


def cases():
    return [*along_axes(), *running(), *softmaxes(), *sorting(), *counting(), *segments(), *decoding()]
