"""A simulated user and an agent take turns. The agent always has the last word.

Simulators tend to say goodbye in the very message that confirms an action. If that ended the conversation,
the agent would be failed for what it never had the chance to do.
"""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from elsai._concurrency.threads import in_io_thread
from elsai.agent._agent import Agent, context_of, session_of
from elsai.core import events as e
from elsai.core.data.messages import text_of
from elsai.core.data.model import Failure
from elsai.core.data.prompts import freeze_prompt
from elsai.errors import ElsaiError
from elsai.evals._case import Prompt
from elsai.evals._running import confined, has_answered
from elsai.evals._said import with_last_words
from elsai.evals._sandbox import OutOfMoney, TrialSandbox, UserFault
from elsai.evals._user import ENDED_BY, GOODBYE, STOP, SimulatedUser, agent_playing
from elsai.evals._wallet import Wallet
from elsai.stores._query.trials import quoting

_OPENING = "(The chat is open. Write your first message.)"
_SILENCE = "(The agent says nothing.)"


def users_log_of(trial: str) -> str:
    """Name the log of a trial's simulated user."""
    return f"{trial}-user"


class Conversation:
    """One trial's. The prompts that are `given` come first, and the user goes on from them."""

    def __init__(
        self, user: SimulatedUser, agent: Agent[Any], given: Sequence[Prompt], wallet: Wallet
    ) -> None:
        self._user = user
        self._agent = agent
        self._given = given
        self._sandbox = TrialSandbox(wallet, agent.store)
        self._heard_until = 0

    async def prompts(self) -> AsyncIterator[Prompt]:
        """Give each prompt once the one before has been answered. Raise `UserFault` if there can be none."""
        player = await in_io_thread(self._begin)
        opening = [_OPENING]
        for prompt in self._given:
            yield prompt
            opening += ["\n".join(map(text_of, prompt.messages)), await in_io_thread(self._news)]
        unheard = _as_the_user_sees_them(opening)

        sent = len(self._given)
        ended_by = None
        while sent < self._user.max_prompts and ended_by is None:
            said = await self._reply_of(player, unheard)
            message = said.replace(STOP, "").strip()
            if STOP in said:
                ended_by = GOODBYE if message else "user"
            if message:
                yield Prompt(freeze_prompt(message))
                sent += 1
                unheard = _as_the_user_sees_them([await in_io_thread(self._news)])
        if not sent:
            raise UserFault("It ended the conversation before it had said anything.")
        await self._agent.label_async(**{ENDED_BY: ended_by or "max_prompts"})

    def _begin(self) -> Agent[Any]:
        """Begin the trial's log, and give the user's agent on one that is erased with it. This blocks."""
        trial = self._agent
        session = session_of(trial)
        session.log.write(lambda _: None, session.notifier(context_of(trial)))
        labels = {**trial.labels, **quoting(trial.session_id, trial.log[0].time)}
        name = users_log_of(trial.session_id)
        return confined(agent_playing(self._user), trial.store, name, self._sandbox, labels)

    def _news(self) -> str:
        """Give all that the agent has said since it was last heard, as a chat would show it. This blocks."""
        texts = []
        for event in with_last_words(self._agent.store.read(self._agent.session_id, self._heard_until)):
            self._heard_until = event.seq
            if isinstance(event, e.MessageAddedEvent) and event.message["role"] == "assistant":
                texts.append(text_of(event.message).strip())
        return "\n\n".join(filter(None, texts))

    async def _reply_of(self, player: Agent[Any], unheard: list[Any]) -> str:
        try:
            result = await player.invoke_async(unheard)
        except ElsaiError as error:
            raise UserFault(str(Failure.of(error))) from error
        if self._sandbox.ran_out_of_money:
            raise OutOfMoney
        if not has_answered(result):
            raise UserFault(f"It stopped with {result.stop_reason}.")
        if not str(result).strip():
            raise UserFault("Its reply was empty.")
        return str(result)


def _as_the_user_sees_them(texts: Sequence[str]) -> list[Any]:
    """Make messages of what the agent and the user have said in turn. To its model, the agent is the user."""
    roles = ("user", "assistant")
    return [
        {"role": roles[index % 2], "content": [{"text": text.strip() or _SILENCE}]}
        for index, text in enumerate(texts)
    ]
