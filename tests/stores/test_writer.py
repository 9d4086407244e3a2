"""Many agents' appends share a commit, and each still fails alone."""

import asyncio

import pytest
from attrs import evolve

from elsai.core.frozen import FrozenDict
from elsai.errors import StoreError
from elsai.stores._open import open_store
from tests.support import scripted


def test_an_append_that_cannot_be_encoded_fails_no_other(sql_place):
    store = open_store(sql_place)
    logs = {}
    for name in "abcde":
        agent, _ = scripted("Hi.", session_id=name)
        agent("Go.")
        logs[name] = list(agent.log)
    logs["c"][0] = evolve(logs["c"][0], metadata=FrozenDict(unwritable=object()))
    claims = {name: store.claim(name, lambda: None) for name in logs}

    async def append_all():
        appends = [store.append_async(claims[name], logs[name], "end_turn") for name in logs]
        for name, append in zip(logs, appends, strict=True):
            if name == "c":
                with pytest.raises(StoreError, match="log 'c'"):
                    await append
            else:
                await append

    asyncio.run(append_all())
    for claim in claims.values():
        store.release(claim)
    assert {name: list(store.read(name)) for name in logs} == logs | {"c": []}
    store.close()
