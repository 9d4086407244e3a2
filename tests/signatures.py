"""Tools as people write them for Strands, Pydantic AI, LangChain and FastMCP.

It imports nothing of elsai, so that any release can read the same functions.
"""

import dataclasses
import datetime as dt
import decimal
import enum
import math
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Optional,
    TypedDict,
    TypeVar,
)

import annotated_types
import attrs
import msgspec
import pydantic
from pydantic import AfterValidator, BaseModel, Field


class Signature(NamedTuple):
    """`arguments` are valid, and the function then returns `gives`. Each of `refused` spoils them."""

    function: Any
    arguments: dict
    gives: Any
    refused: Sequence[dict]


SIGNATURES: dict[str, Signature] = {}


def case(arguments, gives, *refused):
    def add(function):
        SIGNATURES[function.__name__] = Signature(function, arguments, gives, refused)
        return function

    return add


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Priority(enum.IntEnum):
    LOW = 1
    HIGH = 2


@dataclasses.dataclass
class Card:
    number: str


@dataclasses.dataclass
class Transfer:
    iban: str
    instant: bool = False


class Address(BaseModel):
    street: str = Field(min_length=1, description="With its number.")
    floor: int = Field(default=0, ge=0)


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: int = 0


class Folder(BaseModel):
    name: str
    folders: list["Folder"] = []


class Filter(TypedDict):
    field: str
    limit: NotRequired[Annotated[int, Field(le=6)]]


class Page(TypedDict):
    after: str


@attrs.define
class ByName:
    name: str = ""


@attrs.define
class ByDate:
    day: dt.date | str = ""


class Point(msgspec.Struct):
    x: Annotated[int, msgspec.Meta(ge=0)]


@dataclasses.dataclass
class Order:
    payment: Card | Transfer
    seats: Annotated[int, Field(le=6)] = 1
    gift: bool = Field(default=False)


@pydantic.dataclasses.dataclass
class Room:
    beds: int = Field(ge=1)


@dataclasses.dataclass
class Checkout:
    branch: str = None
    depth: int = 1


class Span(NamedTuple):
    start: int
    end: int


class Opened(TypedDict):
    kind: Literal["open"]


class Closed(TypedDict):
    kind: Literal["close"]


class Plane(msgspec.Struct):
    x: int
    y: int


Item = TypeVar("Item")


class Box(TypedDict, Generic[Item]):
    item: Item
    count: Annotated[int, Field(le=6)]


class Tree(TypedDict):
    size: Annotated[int, Field(le=6)]
    below: list["Tree"]


class Chunk(NamedTuple):
    data: bytes
    count: Annotated[int, Field(le=6)]


Quantity = NewType("Quantity", Annotated[int, Field(ge=1)])


# Plain Python


@case({"city": "Oslo"}, ("Oslo", 3, False), {"days": "many"}, {"country": "NO"})
def weather(city: str, days: int = 3, hourly: bool = False):
    """Forecast the weather.

    Args:
        city (str): Where.
        days (int, optional): How far ahead.

    Returns:
        The forecast.
    """
    return city, days, hourly


@case(
    {"size": "s", "colour": "red", "rank": 2}, ("s", Colour.RED, Priority.HIGH), {"size": "xl"}, {"rank": 3}
)
def choices(size: Literal["s", "m"], colour: Colour, rank: Priority):
    return size, colour, rank


@case({"limit": "all", "mode": None}, ("all", None), {"limit": 7}, {"mode": "x"})
def mixed_literals(limit: Literal["all", 1, 5], mode: Literal["a", None]):
    return limit, mode


@case({"items": [1], "extra": {"a": 1}, "anything": 1}, ([1], {"a": 1}, 1), {"items": 1})
def bare_containers(items: list, extra: dict, anything):
    return items, extra, anything


@case(
    {"at": [1.5, 2], "pair": ["a", 1], "more": [1, 2], "span": [1, 2]},
    ((1.5, 2.0), ("a", 1), (1, 2), Span(1, 2)),
    {"at": [1]},
    {"at": [1, 2, 3]},
    {"pair": [1, "a"]},
)
def tuples(at: tuple[float, float], pair: tuple[str, int], more: tuple[int, ...], span: Span):
    return at, pair, more, span


@case({"branch": None, "tags": None, "to": None}, (None, None, None), {"branch": 1})
def implicit_optionals(branch: str = None, tags: list[str] = None, to: Card = None):  # noqa: RUF013
    return branch, tags, to


@case({"steps": [{"branch": None}]}, [Checkout()], {"steps": [{"depth": None}]})
def implicit_optional_field(steps: list[Checkout]):
    return steps


@case({"cls": "first", "seats": 2}, ("first", 2), {"cls": 1})
def book(cls: str, seats: int):
    return cls, seats


@case(
    {"day": "2026-01-02", "key": str(uuid.UUID(int=1)), "price": "1.50", "file": "a.txt"},
    (dt.date(2026, 1, 2), uuid.UUID(int=1), decimal.Decimal("1.50"), Path("a.txt")),
    {"day": "soon"},
)
def scalars(day: dt.date, key: uuid.UUID, price: decimal.Decimal, file: Path):
    return day, key, price, file


@case({"größe": 2}, 2)
def umlaut(größe: int):
    return größe


# Unions


@case({"payment": {"iban": "NO93"}}, Transfer("NO93"), {"payment": {"cash": 1}})
def pay(payment: Card | Transfer):
    return payment


@case(
    {"path": "a", "since": "2026-01-02", "until": "today"}, ("a", dt.date(2026, 1, 2), "today"), {"path": 1}
)
def text_unions(path: str | Path, since: dt.date | str, until: dt.date | str | None = None):
    return path, since, until


@case({"queries": [{"day": "2026-01-02"}, {"name": "a"}]}, [ByDate(dt.date(2026, 1, 2)), ByName("a")])
def union_of_attrs(queries: list[ByName | ByDate]):
    return queries


@case({"by": {"after": "x"}}, {"after": "x"}, {"by": {"field": "a", "limit": 7}})
def union_of_typed_dicts(by: Filter | Page):
    return by


@case({"to": "home", "colour": "teal"}, ("home", "teal"), {"to": {"street": ""}})
def model_or_text(to: Address | str, colour: Colour | str):
    return to, colour


# Pydantic


@case({"path": "a"}, ("a", False, [], None), {"path": ""}, {"force": "maybe"})
def field_defaults(
    path: str = Field(min_length=1, description="What to delete."),
    force: bool = Field(default=False),
    skip: list[str] = Field(default_factory=list),  # noqa: B008
    reason: str = Field(None, max_length=9),
):
    return path, force, skip, reason


@case({"seats": 6}, (6, 0.5), {"seats": 500}, {"share": 1.5})
def bounds(
    seats: Annotated[int, Field(le=6, description="At most six.")],
    share: Annotated[float, Field(default=0.5, gt=0, lt=1)],
):
    return seats, share


@case({"marks": [1], "top": None}, ([1], None), {"marks": [0]}, {"top": 7})
def nested_bounds(
    marks: list[pydantic.PositiveInt],
    top: Optional[Annotated[int, Field(le=6)]] = None,  # noqa: UP045
):
    return marks, top


@case({"code": "AB", "count": 1, "n": 1}, ("AB", 1, 1), {"code": "ab"}, {"count": 0}, {"n": 0})
def constrained(
    code: pydantic.constr(pattern="^[A-Z]{2}$"), count: Annotated[int, annotated_types.Gt(0)], n: Quantity
):
    return code, count, n


@case({"from": "a", "schema": "b", "_hidden": 1}, ("a", "b", 1), {"from_": "a"})
def aliases(from_: Annotated[str, Field(alias="from")], schema: str, _hidden: int):
    return from_, schema, _hidden


@case({"euros": 5}, 500)
def validators(euros: Annotated[int, AfterValidator(lambda euros: euros * 100)]):
    return euros


@case({"euros": 5}, 500, {"euros": -1})
@pydantic.validate_call
def validated_call(euros: Annotated[int, Field(ge=0), AfterValidator(lambda euros: euros * 100)]):
    return euros


@case({"to": {"street": "Main 1"}}, Address(street="Main 1"), {"to": {"street": "a", "floor": -1}})
def model(to: Address):
    return to


@case({"pet": {"kind": "dog"}}, Dog(kind="dog"), {"pet": {"kind": "eel"}})
def tagged_union(pet: Annotated[Cat | Dog, Field(discriminator="kind")]):
    return pet


@case({"root": {"name": "a", "folders": [{"name": "b"}]}}, "b", {"root": {"name": "a", "folders": [{}]}})
def recursive(root: Folder):
    return root.folders[0].name if root.folders else None


@case({"url": "https://example.com/a", "token": "s3cret"}, ("example.com", "s3cret"), {"url": "nowhere"})
def special_types(url: pydantic.HttpUrl, token: pydantic.SecretStr):
    return url.host, token.get_secret_value()


@case(
    {"order": {"payment": {"number": "4"}}, "room": {"beds": 1}},
    (Order(Card("4"), 1, False), Room(beds=1)),
    {"order": {"payment": {"number": "4"}, "seats": 7}},
    {"room": {"beds": 0}},
)
def records_with_fields(order: Order, room: Room):
    return order, room


@case(
    {"at": {"x": 1}, "data": "aGk=", "n": 1, "page": {"after": "a"}},
    (Point(1), b"hi", 1, {"after": "a"}, 3),
    {"at": {"x": -1}},
    {"n": 0},
)
def both_libraries(
    at: Point, data: bytes, n: Annotated[int, msgspec.Meta(ge=1)], page: Page, k: int = Field(3)
):
    return at, data, n, page, k


@case({"box": {"item": 1, "count": 6}}, {"item": 1, "count": 6}, {"box": {"item": 1, "count": 7}})
def generic_record(box: Box[int]):
    return box


@case({"root": {"size": 1, "below": [{"size": 6, "below": []}]}}, 1, {"root": {"size": 7, "below": []}})
def recursive_typed_dict(root: Tree):
    return root["size"]


@case({"chunk": ["aGk=", 6]}, Chunk(b"hi", 6), {"chunk": ["aGk=", 7]})
def named_tuple_with_bounds(chunk: Chunk):
    return chunk


@case({"at": {"x": 1, "y": 2}}, Plane(1, 2))
def union_of_structs(at: Point | Plane):
    return at


@case({"amount": 9}, (9, 10, math.inf), {"amt": 900}, {"hidden": "a"}, {"most": "NaN"})
def hidden_and_second_names(
    amount: int = Field(5, validation_alias=pydantic.AliasChoices("amount", "amt")),
    hidden: pydantic.json_schema.SkipJsonSchema[str | None] = None,
    limit: Annotated[int, Field(default=5)] = 10,
    most: float = Field(math.inf, gt=0),
):
    return amount, limit, most


@case({"data": "aGk="}, b"hi")
def encoded(data: pydantic.Base64Bytes):
    return data


@case({"data": "aGk=", "day": "2026-01-02"}, (b"hi", dt.date(2026, 1, 2), 1))
@pydantic.validate_call(config={"strict": True})
def strict_call(data: bytes, day: dt.date, n: int = Field(1)):
    return data, day, n


@case({"to": {"number": "4", "bank": "N"}, "n": "2"}, (Card("4"), 2))
def only_described(to: Card, n: Annotated[Literal[1, 2], Field(description="One or two.")]):
    return to, n


@case({"share": 0.5}, 0.5, {"share": "NaN"}, {"share": "inf"})
def described_number(share: Annotated[float, Field(description="Of the whole.")]):
    return share


@case({"event": {"kind": "open"}}, {"kind": "open"}, {"event": {"kind": "lost"}})
def tagged_typed_dicts(event: Annotated[Opened | Closed, Field(discriminator="kind")]):
    return event


@case({"query": "a"}, ("a", 5))
def described(query: Annotated[str, "What to look for."], k: Annotated[int, ..., "How many."] = 5):
    return query, k
