"""What the model is shown besides the history and the agent's own settings.

All of it is folded from the log, and all of it is bounded, so that a long run's requests stop growing.
"""

import re
from collections.abc import Sequence

from attrs import evolve
from msgspec import Struct, field

from elsai.core.data.messages import Message, result_text, tool_results
from elsai.core.data.trim import TrimPlan, index_after, survives
from elsai.core.data.verdicts import Configure, Ruling, Verdict
from elsai.core.events import AfterToolCallEvent

MAX_REVEALED = 50
MAX_KEPT_CHARACTERS = 100_000
_MAX_REMEMBERED_PROMPTS = 32


class KeptText(Struct):
    """A result that outlives trims. `message` is its place in the history, or `None` once it has left."""

    text: str
    message: int | None


class AddedPrompts(Struct, gc=False):
    """The texts that hooks have lately added to the system prompt, so that the log stores each only once."""

    count: int = 0
    latest: list[tuple[int, str]] = field(default_factory=list)
    """Each one's number and text. The one that was used last comes last."""

    def ruling_of(self, hook: str, verdict: Verdict) -> Ruling:
        """Give a verdict as the log is to keep it."""
        if isinstance(verdict, Configure):
            for number, text in self.latest:
                if text == verdict.add_prompt:
                    return Ruling(hook, evolve(verdict, add_prompt=None), repeats=number)
        return Ruling(hook, verdict)

    def take(self, rulings: Sequence[Ruling]) -> list[Verdict]:
        """Give the whole verdicts of one event, and remember their texts."""
        if not any(isinstance(ruling.verdict, Configure) for ruling in rulings):
            return [ruling.verdict for ruling in rulings]
        texts = dict(self.latest)
        verdicts = []
        for ruling in rulings:
            verdict = ruling.verdict
            if isinstance(verdict, Configure) and ruling.repeats is not None:
                if ruling.repeats not in texts:
                    raise ValueError("it repeats a text that the log has not had")
                texts[ruling.repeats] = texts.pop(ruling.repeats)
                verdict = evolve(verdict, add_prompt=texts[ruling.repeats])
            elif isinstance(verdict, Configure) and verdict.add_prompt is not None:
                self.count += 1
                texts[self.count] = verdict.add_prompt
            verdicts.append(verdict)
        self.latest = list(texts.items())[-_MAX_REMEMBERED_PROMPTS:]
        return verdicts


class Shown(Struct, gc=False):
    """The part of the state that only requests and trims need."""

    revealed: dict[str, int] = field(default_factory=dict)
    """The deferred tools that searches have found, in that order, with the `seq` of each one's last use."""
    kept: dict[str, KeptText] = field(default_factory=dict)
    """What has been read of skills, oldest first."""
    added_prompts: AddedPrompts = field(default_factory=AddedPrompts)
    not_prompts: list[int] = field(default_factory=list)
    """Where the history has user text that is no prompt: feedback, sent messages and summaries."""
    sent: dict[int, int] = field(default_factory=dict)
    """Where it has sent messages, each with the place of the prompt that it lasts as long as."""
    unseen: list[int] = field(default_factory=list)
    """Those of them that the model has yet to answer."""
    replaced_at: int = 0
    """The `seq` at which the history was last assigned. No earlier result can be read again."""

    def take_results(self, closings: Sequence[AfterToolCallEvent], message: Message, index: int) -> None:
        """Note what a batch's results bring, as hooks have left them, now that they join the history."""
        for closing in closings:
            name = closing.tool_use["name"]
            if name in self.revealed:
                self.revealed[name] = closing.seq
            if not closing.revealed and closing.keep_as is None:
                continue
            result = tool_results(message)[closing.call]
            text = result_text(result)
            if closing.revealed:
                self._reveal([found for found in closing.revealed if _is_named_in(text, found)], closing.seq)
            if closing.keep_as is not None and result.get("status") != "error":
                self._keep(closing.keep_as, KeptText(text, index))

    def add_sent(self, index: int, prompt: int) -> None:
        """Note a sent message that has joined the history."""
        self.sent[index] = prompt
        self.unseen.append(index)

    def add_prompt(self, index: int) -> None:
        """Have the messages that waited for a prompt last as long as that one."""
        self.sent.update(dict.fromkeys(self.unseen, index))

    def let_go_of_unseen(self) -> None:
        """Let trims drop the messages that the model has not answered."""
        for index in self.unseen:
            del self.sent[index]
        self.unseen.clear()

    def sent_to_keep(self, plan: TrimPlan) -> list[int]:
        """List the sent messages that a plan must leave."""
        unseen = set(self.unseen)
        return [index for index, prompt in self.sent.items() if index in unseen or survives(plan, prompt)]

    def follow_trim(self, plan: TrimPlan) -> None:
        """Follow the messages to where a trim leaves them."""
        shortened = {cut.message for cut in plan.shorten}
        for kept in self.kept.values():
            if kept.message is not None:
                is_still_whole = survives(plan, kept.message) and kept.message not in shortened
                kept.message = index_after(plan, kept.message) if is_still_whole else None
        self.not_prompts = [index_after(plan, index) for index in self.not_prompts if survives(plan, index)]
        kept_sent = [index for index in self.sent_to_keep(plan) if survives(plan, index)]
        self.sent = {index_after(plan, index): index_after(plan, self.sent[index]) for index in kept_sent}
        self.unseen = [index_after(plan, index) for index in self.unseen if survives(plan, index)]
        if plan.summary_prompt is not None:
            _, last_stop = plan.drop[-1]
            self.not_prompts.append(index_after(plan, last_stop) - 1)

    def trimmed_texts(self) -> dict[str, str]:
        """Give the kept results that the history no longer has, by name."""
        return {name: kept.text for name, kept in self.kept.items() if kept.message is None}

    def _reveal(self, names: list[str], seq: int) -> None:
        """A known tool keeps its place, since any change to the tools spoils the prompt cache."""
        self.revealed.update(dict.fromkeys(names, seq))
        while len(self.revealed) > MAX_REVEALED:
            del self.revealed[min(self.revealed, key=self.revealed.__getitem__)]

    def _keep(self, name: str, kept: KeptText) -> None:
        self.kept.pop(name, None)
        self.kept[name] = kept
        while sum(len(each.text) for each in self.kept.values()) > MAX_KEPT_CHARACTERS:
            del self.kept[next(iter(self.kept))]


def _is_named_in(text: str, name: str) -> bool:
    return re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text) is not None
