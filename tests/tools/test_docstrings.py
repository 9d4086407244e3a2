"""A docstring becomes a description and notes on parameters, and none of its text is lost."""

import pytest

from elsai import ToolContext, tool


def read(docstring):
    def search(query: str, limit: int, context: ToolContext):
        pass

    search.__doc__ = docstring
    spec = tool(search).spec
    notes = {name: schema.get("description") for name, schema in spec.input_schema["properties"].items()}
    return spec.description, notes


GOOGLE = """Search.

    Args:
        query (dict[str, list[
            int]], optional): What to find: any
            words.
        limit (:obj:`int`): How many.
        context: Not for the model.

    Returns:
        The hits.
    """
NUMPY = """Search.

    Parameters
    ----------
    query : str
        What to find: any
        words.
    limit : int, optional
        How many.

    Returns
    -------
    list
        The hits.
    """
SPHINX = """Search.

    :param Dict[str, int] query: What to find: any
        words.
    :param limit: How many.
    :returns: The hits.
    """


@pytest.mark.parametrize(
    ("docstring", "rest"),
    [
        (GOOGLE, "Returns:\n    The hits."),
        (NUMPY, "Returns\n-------\nlist\n    The hits."),
        (SPHINX, ":returns: The hits."),
    ],
    ids=["google", "numpy", "sphinx"],
)
def test_each_style_gives_its_notes_and_keeps_its_other_sections(docstring, rest):
    assert read(docstring) == (
        f"Search.\n\n{rest}",
        {"query": "What to find: any words.", "limit": "How many."},
    )


@pytest.mark.parametrize(
    "docstring",
    [
        "Search.\n\nArgs:\n    query: KEPT1\n    KEPT2 has no colon\n    gone: KEPT3\n    **kwargs: KEPT4",
        "Search.\n\nArgs:\n    query - KEPT1\n\nNote: KEPT2\n\nKEPT3\n\nExample:\n    >>> KEPT4",
        "Args:\n    query: KEPT1\n    query: KEPT2\nKEPT3\nArgs:\n    limit: KEPT4",
        "Search.\n\nParameters\n---\nquery, limit : {'KEPT1', 'KEPT2'}\n    KEPT3\n\nKEPT4, in prose.",
        "Search.\n\nParameters\n---\nquery: KEPT1 KEPT2\nlimit : int from KEPT3\n    KEPT4",
        "Search.\n\nArgs:\n    query (in KEPT1): KEPT2\n    limit (Literal['KEPT3:a']): KEPT4",
        "Search.\n\n:param query KEPT1\n:param a b c d: KEPT2\n:param limit: KEPT3\nKEPT4",
    ],
)
def test_text_that_fits_no_parameter_or_no_style_is_kept(docstring):
    everything = repr(read(docstring))
    assert [f"KEPT{n}" in everything for n in (1, 2, 3, 4)] == [True] * 4


def test_a_callable_object_has_the_docstrings_of_its_class_and_of_its_call():
    class Search:
        """The library's catalogue."""

        def __call__(self, query: str):
            """Search it.

            Args:
                query: What to find.
            """

    spec = tool(Search()).spec
    assert spec.description == "The library's catalogue.\n\nSearch it."
    assert spec.input_schema["properties"]["query"]["description"] == "What to find."
