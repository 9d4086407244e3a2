"""A question's id never comes back, so an answer that was meant for one cannot land on another.

An id has the question's place in its log. A log whose name was used before adds a random ending.
"""

import os
from typing import TypeVar

from msgspec.structs import replace

from elsai.core import orders
from elsai.core.events import AnswerEvent, Event, InterruptEvent
from elsai.stores import Store
from elsai.stores.contract import Order

E = TypeVar("E", bound=Event)


def ending_for_ids(store: Store, session_id: str) -> str:
    """Give what is to follow the ids of a log's questions: nothing, in a name's first log. This blocks."""
    return f"-{os.urandom(4).hex()}" if store.was_deleted(session_id) else ""


def with_id_ending(event: E, ending: str) -> E:
    """Give a question, or its answer, with that ending. Any other event stays as it is."""
    if ending and isinstance(event, InterruptEvent | AnswerEvent):
        return replace(event, id=event.id + ending)
    return event


def order_with_id_ending(order: Order, ending: str) -> Order:
    """Give answers that wait as those to questions with that ending. Any other order stays as it is."""
    content = orders.decode(order.content) if ending and order.content is not None else None
    if not isinstance(content, orders.Answers):
        return order
    answers = [answer | {"id": answer["id"] + ending} for answer in content.answers]
    return order._replace(content=orders.encode(replace(content, answers=answers)))
