"""The shared equality and `repr` are those that attrs would have made."""

import attrs
import pytest

from elsai.core.data.by_fields import ByFields
from elsai.hooks import Deny
from elsai.models import ReasoningDelta, TextDelta


def made_with(**options):
    fields = {"text": attrs.field(), "hidden": attrs.field(default=0, eq=False, repr=False)}
    kind = attrs.make_class("Sample", fields, frozen=True, slots=True, **options)
    kind.__module__ = "elsai.sample"
    return kind


@pytest.mark.parametrize("kind", [made_with(), made_with(bases=(ByFields,), eq=False, repr=False)])
def test_it_goes_by_the_fields_that_count(kind):
    assert kind("a", 1) == kind("a", 2) != kind("b", 2)
    assert len({kind("a", 1), kind("a", 2), kind("b")}) == 2
    assert kind("a") != ("a",)
    assert repr(kind("a", 1)) == "Sample(text='a')"
    with pytest.raises(TypeError):
        hash(kind([]))
    holds_itself = kind([])
    holds_itself.text.append(holds_itself)
    assert repr(holds_itself) == "Sample(text=[...])"


def test_classes_with_the_same_fields_differ():
    assert TextDelta("a") != ReasoningDelta("a")


def test_a_users_subclass_goes_by_its_own_fields_too():
    @attrs.frozen
    class Coded(Deny):
        code: int = 0

    assert Coded("No.", 1) == Coded("No.", 1) != Coded("No.", 2)
    assert Coded("No.") != Deny("No.")
    assert repr(Coded("No.", 1)).endswith("Coded(reason='No.', code=1)")


def test_a_users_subclass_with_no_repr_of_its_own_shows_none_of_its_fields():
    @attrs.frozen(repr=False)
    class Signed(Deny):
        token: str = ""

    assert repr(Signed("No.", "secret")) == "Signed(reason='No.')"
