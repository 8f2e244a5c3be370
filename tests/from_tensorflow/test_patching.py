import types

import pytest

from onnx_rnn import OnnxRnnError
from onnx_rnn.from_tensorflow.patching import patched


class Base:
    inherited = "old"

    @property
    def computed(self):
        return "old"


def targets():
    class Derived(Base):
        own = "old"

    instance = Derived()
    instance.own = "old"
    return [Derived, instance]


@pytest.mark.parametrize("target", targets(), ids=["class", "instance"])
def test_own_and_inherited_attributes_are_replaced_and_restored_after_an_error(target):
    before = dict(vars(target))
    with pytest.raises(KeyError), patched(target, own="new", inherited="new"):
        assert (target.own, target.inherited, Base.inherited) == ("new", "new", "old")
        raise KeyError
    assert dict(vars(target)) == before


@pytest.mark.parametrize("target", [*targets(), types.ModuleType("library")], ids=["class", "instance", "module"])
def test_a_missing_attribute_is_an_error_and_nothing_is_changed(target):
    before = dict(vars(target))
    with pytest.raises(OnnxRnnError, match=r"'renamed'.*no such attribute"), patched(target, __doc__="", renamed=1):
        pass
    assert dict(vars(target)) == before


def test_a_property_is_an_error_since_the_patch_would_not_show():
    with pytest.raises(OnnxRnnError, match=r"'computed'.*property"), patched(Base(), computed="new"):
        pass
