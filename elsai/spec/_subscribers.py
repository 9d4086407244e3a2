"""The entries under `subscribers` in an agent file."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

import attrs

from elsai import subscribers
from elsai.core.events import Event
from elsai.core.machine import TABLE
from elsai.errors import ConfigError
from elsai.hooks._registry import describe
from elsai.models._model import Model, model_name
from elsai.spec import _shape as shape
from elsai.spec._check import suggestion
from elsai.spec._place import Place, at, options_of
from elsai.subscribers import DurableSubscriber

_READY_MADE = {
    "console": "ConsoleSubscriber",
    "jsonl": "JsonLinesSubscriber",
    "otel": "OpenTelemetrySubscriber",
    "structlog": "StructlogSubscriber",
}
_HOW_TO_WRITE = {
    "durable": 'Say what to call: {type: durable, name: crm, use: "./crm.py:update"}.',
    "jsonl": "Say where to write: {type: jsonl, path: events.jsonl}.",
    "scorer": 'Say what to grade: {type: scorer, name: tone, rubric: "It is polite."}.',
    "webhook": 'Say where to post: {type: webhook, name: crm, url: "${URL}", secret: "${SECRET}"}.',
}
_EVENT_TYPES = {kind.__name__: kind for kind in TABLE}

NEED_KEYS = shape.Webhook | shape.Scorer
"""The entries that are not built when a file is only checked."""

_DURABLE_IN_USE: WeakValueDictionary[object, DurableSubscriber] = WeakValueDictionary()


def subscriber_of(entry: Any, place: Place) -> Any:
    """Make the subscriber that an entry stands for."""
    if isinstance(entry, shape.Webhook | shape.Durable):
        return _durable_subscriber(entry, place)
    if isinstance(entry, shape.Custom) or (isinstance(entry, str) and ":" in entry):
        subscriber = place.custom(entry)
        if not isinstance(subscriber, DurableSubscriber):
            describe(subscriber, None)  # so that a bad one is refused here, with its key
        return subscriber

    if isinstance(entry, str) and entry in _HOW_TO_WRITE:
        raise ConfigError(_HOW_TO_WRITE[entry])
    options: dict[str, Any] = {"type": entry} if isinstance(entry, str) else options_of(entry)
    kind = options.pop("type")
    if kind not in _READY_MADE:
        hint = suggestion(kind, _READY_MADE | _HOW_TO_WRITE, "subscribers")
        raise ConfigError(f"Unknown subscriber {kind!r}. {hint}")
    if kind == "jsonl":
        options["path"] = place.beside(options["path"])
    return getattr(subscribers, _READY_MADE[kind])(**options)


def scorer_of(entry: shape.Scorer, place: Place, model: Model | str | None) -> DurableSubscriber:
    """Make a scorer, whose judge has this model. Here too, equal entries are one subscriber."""
    from elsai.evals import Judge, Scorer  # which most agents never load

    if (entry.rubric is None) == (entry.use is None):
        raise ConfigError("A scorer has either a rubric, or the `use` of a grader.")
    identity = (
        place.folder.resolve(),
        repr(attrs.astuple(entry)),
        None if model is None else model_name(model),
    )
    scorer = _DURABLE_IN_USE.get(identity)
    if scorer is None:
        grader = Judge(model, entry.rubric or "") if entry.use is None else place.custom(entry.use)
        scorer = Scorer(entry.name, grader, sample=1 if entry.sample is None else entry.sample)
        _DURABLE_IN_USE[identity] = scorer
    return scorer


def has_a_durable_one(entries: Iterable[object], built: Iterable[object]) -> bool:
    """Whether a file has a durable subscriber. Its entries count too, since some are not always built."""
    return any(isinstance(each, NEED_KEYS | DurableSubscriber) for each in (*entries, *built))


def _durable_subscriber(entry: shape.Webhook | shape.Durable, place: Place) -> DurableSubscriber:
    """Equal entries in one folder are one subscriber.

    A file may be loaded twice, as an agent and as another's sub-agent, and a worker refuses two subscribers
    that the store could not tell apart.
    """
    if isinstance(entry, shape.Webhook):
        entry = _with_variables_filled_in(entry, place)
    identity = (place.folder.resolve(), repr(attrs.astuple(entry)))
    subscriber = _DURABLE_IN_USE.get(identity)
    if subscriber is None:
        subscriber = _webhook(entry) if isinstance(entry, shape.Webhook) else _own(entry, place)
        _DURABLE_IN_USE[identity] = subscriber
    return subscriber


def _with_variables_filled_in(entry: shape.Webhook, place: Place) -> shape.Webhook:
    from elsai.subscribers._webhook import checked_url, keys_in  # httpx2 is slow to load

    with at(".url"):
        url = checked_url(place.variables.expand(entry.url, ("url",)))
    with at(".secret"):
        secret = place.variables.expand(entry.secret, ("secret",))
        keys_in(secret)  # so that a bad one is refused here, with its key
    return attrs.evolve(entry, url=url, secret=secret)


def _webhook(entry: shape.Webhook) -> DurableSubscriber:
    event_types = _event_types(entry.event_type) or (Event,)
    options = options_of(entry)
    options.update(event_type=event_types, when=_condition(entry.when, event_types))
    del options["type"]
    return subscribers.WebhookSubscriber(**options)


def _own(entry: shape.Durable, place: Place) -> DurableSubscriber:
    named_types = _event_types(entry.event_type)
    with at(".use"):
        callback = place.custom(shape.Custom(use=entry.use, options=entry.options))
        event_types = describe(callback, named_types).types
    when = _condition(entry.when, event_types)
    return DurableSubscriber(entry.name, callback, event_type=event_types, when=when)


def _event_types(given: str | list[str] | None) -> tuple[type[Event], ...] | None:
    if given is None:
        return None
    names = [given] if isinstance(given, str) else given
    with at(".event_type"):
        if not names:
            raise ConfigError("Name at least one type of event, or leave this key out.")
        for name in names:
            if name not in _EVENT_TYPES:
                raise ConfigError(f"Unknown event {name!r:.60}. {suggestion(name, _EVENT_TYPES, 'events')}")
    return tuple(_EVENT_TYPES[name] for name in names)


def _condition(text: str | None, event_types: tuple[type[Event], ...]) -> Callable[[Event], bool] | None:
    """Make a `when` of an expression over an event's fields, as an export has them."""
    if text is None:
        return None
    from elsai.spec._expressions import Expression  # Jinja is slow to load

    with at(".when"):
        expression = Expression(text)
        _check_names(expression.names, [kind for kind in TABLE if issubclass(kind, event_types)])
    return lambda event: expression.is_true(event.to_dict())


def _check_names(names: set[str], event_types: list[type[Event]]) -> None:
    """Refuse a field that an event would lack, since that would hold up its log's deliveries."""
    known = sorted({"type", *(name for kind in event_types for name in kind.__struct_fields__)})
    if unknown := names.difference(known):
        hint = suggestion(min(unknown), known, "fields")
        raise ConfigError(f"None of its events has the field {min(unknown)!r}. {hint}")
    if "type" in names:  # it tells the types apart itself
        return
    for kind in event_types:
        if lacking := names.difference(kind.__struct_fields__):
            raise ConfigError(
                f"{kind.__name__} has no field {min(lacking)!r}. "
                "Name the events in event_type, or test `type` first."
            )
