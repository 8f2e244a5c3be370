"""Ways to damage a file. Each takes a random generator and the file's path, and edits it in place."""

import copy
import io
import json
import zipfile

import h5py
import numpy as np

ODD_VALUES = [None, True, 0, -1, 3, 2**31, 10**30, 0.5, float("nan"), "", "x", "\0", [], [None], [[1]], {}, {"x": 1}]
ODD_SIZES = [0, 1, -1, -7, 2, 1000, 2**31 - 1, 2**40]
ODD_TEXT = [
    '"',
    "'",
    ",",
    ";",
    "\t",
    "\n",
    "\0",
    "[",
    "]",
    "{",
    "=",
    "-",
    ".",
    "1e999",
    "9" * 400,
    "nan",
    "é",
    "\ufeff",
]


def raw_bytes(random, path):
    """Truncate, flip bits, overwrite, cut out or repeat. Headers are at the ends, so those get more."""
    content = bytearray(path.read_bytes())
    for _ in range(random.choice([1, 1, 2, 8])):
        if not content:
            break
        near_an_end = random.randrange(-300, 300) % len(content)
        at, size = random.choice([near_an_end, random.randrange(len(content))]), random.choice([1, 4, 8, 64])
        kind = random.choices(["flip", "fill", "truncate", "cut", "repeat"], [8, 4, 1, 1, 1])[0]
        if kind == "flip":
            content[at] ^= 1 << random.randrange(8)
        elif kind == "fill":
            content[at : at + size] = random.choice([b"\0", b"\xff", b"\x7f"]) * size
        else:
            content[at:] = {"truncate": b"", "cut": content[at + size :], "repeat": content[max(0, at - size) :]}[kind]
    path.write_bytes(content)


def text(random, path):
    content = path.read_text()
    for _ in range(random.choice([1, 2, 5])):
        at = random.randrange(len(content))
        content = content[:at] + random.choice(ODD_TEXT) + content[at + random.choice([0, 1, 3]) :]
    path.write_text(content)


def _edited_json(random, document):
    root = json.loads(document)
    slots, pending = [], [root]
    while pending:
        holder = pending.pop()
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            slots.append((holder, key))
            pending += [holder[key]] if isinstance(holder[key], dict | list) else []
    (holder, key), (other, other_key) = random.choice(slots), random.choice(slots)
    kind = random.choice(["delete", "borrow", "replace", "replace"])
    if kind == "delete":
        del holder[key]
    else:
        holder[key] = copy.deepcopy(other[other_key] if kind == "borrow" else random.choice(ODD_VALUES))
    return json.dumps(root)


def hdf5_configuration(random, path):
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = _edited_json(random, file.attrs["model_config"])


def hdf5_structure(random, path):
    with h5py.File(path, "r+") as file:
        names = []
        file.visit(names.append)
        name = random.choice(names)
        odd = random.choice(
            [np.float32(1), np.zeros((0, 3)), np.ones((2, 2, 2), "i1"), "text", h5py.Empty("f"), [b"?"]]
        )
        holder = random.choice([file, file[name]])
        if holder.attrs and random.random() < 0.5:
            holder.attrs[random.choice(sorted(holder.attrs))] = odd
        else:
            del file[name]
            replacement = random.choice([None, odd, odd, h5py.SoftLink(f"/{name}"), h5py.SoftLink("/"), file["/"]])
            if replacement is not None:
                file[name] = replacement


def zip_member(ending, mutate):
    """Damage a member under a checksum that is right."""

    def edit(random, path):
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        name = random.choice([name for name in members if name.endswith(ending)])
        path.write_bytes(members[name])
        mutate(random, path)
        members[name] = path.read_bytes()
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return edit


def json_structure(random, path):
    path.write_text(_edited_json(random, path.read_text()))


def json_in_array(random, path):
    document, saved = _edited_json(random, np.load(path).tobytes()), io.BytesIO()
    np.save(saved, np.frombuffer(document.encode(), np.uint8))
    path.write_bytes(saved.getvalue())


def proto_structure(message_class):
    """Clear, rewire or resize one field, so that the file still parses."""

    def edit(random, path):
        root = message_class().FromString(path.read_bytes())
        slots, pending = {}, [root]
        while pending:
            message = pending.pop()
            for field, value in message.ListFields():
                if field.name in ("meta_info_def", "object_graph_def", "collection_def"):  # large, and never read
                    continue
                slots.setdefault(field.full_name, []).append((message, field))
                if field.message_type and field.message_type.GetOptions().map_entry:
                    pending += [value[key] for key in sorted(value) if hasattr(value[key], "ListFields")]
                elif field.message_type:
                    pending += [value] if hasattr(value, "ListFields") else value
        kinds = sorted(slots)
        alike = slots[random.choices(kinds, [len(slots[kind]) ** 0.5 for kind in kinds])[0]]
        (message, field), (donor, _) = random.choice(alike), random.choice(alike)
        _edit_field(random, message, field, getattr(donor, field.name))
        path.write_bytes(root.SerializeToString(deterministic=True))

    return edit


def _edit_field(random, message, field, borrowed):
    value = getattr(message, field.name)

    def odd(old, other):
        if isinstance(old, bool | float):
            return random.choice([not old] if isinstance(old, bool) else [float("nan"), float("inf"), -old])
        if isinstance(old, int):
            is_wide = field.cpp_type == field.CPPTYPE_INT64
            sizes = [size for size in ODD_SIZES if is_wide or size < 2**31]
            return random.randrange(30) if field.enum_type and random.random() < 0.8 else random.choice(sizes)
        return random.choice([other, other, old[:-1], old + (":7" if isinstance(old, str) else b"\xff")])

    if hasattr(value, "keys"):
        del value[random.choice(sorted(value))]
    elif hasattr(value, "append"):
        at = random.randrange(len(value))
        if random.random() < 0.2:
            value.append(value[at])
        elif field.message_type or random.random() < 0.2:
            del value[at]
        else:
            value[at] = odd(value[at], random.choice(borrowed))
    elif field.message_type or random.random() < 0.1:
        message.ClearField(field.name)
    else:
        try:
            setattr(message, field.name, odd(value, borrowed))
        except ValueError:  # a closed enumeration
            message.ClearField(field.name)
