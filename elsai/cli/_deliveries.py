"""`elsai deliveries`: what durable subscribers have yet to get, and retrying or discarding it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from elsai._util.text import brief
from elsai.cli._app import Exit, emit, note, say
from elsai.cli._listings import local_time, on_one_line, table
from elsai.core.data.durations import in_words
from elsai.errors import ConfigError
from elsai.stores import Store
from elsai.stores._deliveries import Delivery, delivery_data

_LISTED = 100
_OVERDUE = "Overdue means that no running worker has that subscriber, or that the workers are behind."


class Selection(NamedTuple):
    """The deliveries that one command is about. `filters` are those of `Store.deliveries`."""

    store: Store
    filters: dict[str, str]
    limit: int | None
    as_json: bool

    def show(self) -> Exit:
        """List them."""
        limit = self.limit or _LISTED
        found = self._find(limit + 1)
        shown = found[:limit]
        if self.as_json:
            emit(list(map(delivery_data, shown)))
        elif shown:
            say(_table_of(shown))
        else:
            self._note_that_none_waits()
        if len(found) > limit:
            note(f"These are the first {limit:,}. --limit lists more.")
        if any(each.status == "overdue" for each in shown):
            note(_OVERDUE)
        if any(each.status == "set_aside" for each in shown):
            note("What is set aside is not tried again until --retry. --skip and --drop discard.")
        return Exit.DONE

    def retry(self) -> Exit:
        """Make those that have failed due now."""
        failed = [each for each in self._find(self.limit) if each.failures]
        retried = self.store.retry_deliveries(failed)
        if self.as_json:
            emit({"retried": list(map(delivery_data, retried))})
        elif retried:
            say(f"Made {len(retried):,} due now. A worker that has the subscriber delivers them.")
        else:
            say("Made none due, since none that has failed is waiting.")
        return Exit.DONE

    def skip(self, seq: int) -> Exit:
        """Discard one event. Its number is asked for, so that no other goes if it has arrived meanwhile."""
        if "session_id" not in self.filters:
            raise ConfigError("--skip needs a log.")
        found = [each for each in self._find(None) if each.seq == seq]
        if not found:
            raise ConfigError(f"Event {seq} is not the next that waits. See `elsai deliveries`.")
        if len(found) > 1:
            names = " and ".join(map(_subscriber_of, found))
            raise ConfigError(f"Event {seq} waits for {names}. Choose one with --subscriber or --agent.")
        return self._report("skipped", found, self.store.skip_deliveries(found), _first_event_of)

    def drop(self) -> Exit:
        """Discard all that waits for a subscriber."""
        if "subscriber" not in self.filters:
            raise ConfigError("--drop needs --subscriber, to say whose events are discarded.")
        found = self._find(self.limit)
        if not found:
            self._note_that_none_waits()
        return self._report("dropped", found, self.store.drop_deliveries(found), _all_events_of)

    def _note_that_none_waits(self) -> None:
        note(f"No {'such ' if self.filters else ''}delivery waits in {self.store}.")

    def _find(self, limit: int | None) -> list[Delivery]:
        return self.store.deliveries(**self.filters, limit=limit)

    def _report(
        self, verb: str, wanted: list[Delivery], done: list[Delivery], events_of: Callable[[Delivery], str]
    ) -> Exit:
        discarded = set(done)
        left = [each for each in wanted if each not in discarded]
        if self.as_json:
            emit({verb: list(map(delivery_data, done)), "passed_over": list(map(delivery_data, left))})
        else:
            for each in done:
                what = f"{events_of(each)} of {on_one_line(each.session_id)}"
                say(f"{verb.capitalize()} {what}, which {_subscriber_of(each)} will not get.")
        for each in left:
            note(f"Passed over {on_one_line(each.session_id)}, which was in use just now. Try again.")
        return Exit.FAILED if left else Exit.DONE


def line_for_delivery(delivery: Delivery) -> str:
    """Say what waits for whom, and what is to become of it."""
    words = [
        f"{_subscriber_of(delivery)} has yet to get {_first_event_of(delivery)}: {_status_of(delivery)}."
    ]
    if delivery.status == "overdue":
        words.append(_OVERDUE)
    elif delivery.next_try is not None:
        words.append(f"The next try is at {in_words(delivery.next_try)}.")
    return " ".join([*words, brief(delivery.error or "")]).rstrip()


def _table_of(deliveries: Sequence[Delivery]) -> str:
    rows = [["SINCE", "STATUS", "SUBSCRIBER", "LOG", "SEQ", "EVENT", "TRIES", "NEXT TRY", "ERROR"]]
    rows += [
        [
            "" if each.since is None else local_time(each.since),
            _status_of(each),
            _subscriber_of(each),
            on_one_line(each.session_id),
            str(each.seq),
            brief(each.event or ""),
            str(each.failures),
            "" if each.next_try is None else local_time(each.next_try),
            brief(each.error or ""),
        ]
        for each in deliveries
    ]
    return table(rows, right=(4, 6))


def _status_of(delivery: Delivery) -> str:
    return delivery.status.replace("_", " ")


def _subscriber_of(delivery: Delivery) -> str:
    name = on_one_line(delivery.subscriber)
    return name if delivery.agent is None else f"{name} of {on_one_line(delivery.agent)}"


def _first_event_of(delivery: Delivery) -> str:
    return f"event {delivery.seq} ({brief(delivery.event or 'unreadable')})"


def _all_events_of(delivery: Delivery) -> str:
    return f"events {delivery.seq} to {delivery.last_seq}"
