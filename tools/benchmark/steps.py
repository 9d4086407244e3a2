"""A durable step: a workflow of steps in a row, each synced to SQLite before the next begins.

Its argument is a framework, "sync" or "async" for the kind of function, and a number of steps.
"""

import asyncio
import json
import os
import sys
import tempfile

from workloads import Timer


def plus_one(number: int) -> int:
    return number + 1


async def plus_one_async(number: int) -> int:
    return number + 1


def with_elsai(path, is_async):
    from elsai import Agent

    async def workflow(flow, count: int) -> int:
        number = 0
        for index in range(count):
            number = await flow.step(f"step {index}", plus_one_async if is_async else plus_one, number)
        return number

    agent = Agent(workflow=workflow, store=path)

    async def run(count):
        return (await agent.session().invoke_async(str(count))).output

    return run if is_async else lambda count: agent.session()(str(count)).output


def with_langgraph(path, is_async):
    from langgraph.func import entrypoint, task

    step = task(plus_one_async if is_async else plus_one)

    def options(count):
        return {"config": {"configurable": {"thread_id": str(count)}}, "durability": "sync"}

    def workflow(count):
        number = 0
        for _ in range(count):
            number = step(number).result()
        return number

    async def workflow_async(count):
        number = 0
        for _ in range(count):
            number = await step(number)
        return number

    def run(count):
        from langgraph.checkpoint.sqlite import SqliteSaver

        with SqliteSaver.from_conn_string(path) as saver:
            return entrypoint(checkpointer=saver)(workflow).invoke(count, **options(count))

    async def run_async(count):
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            return await entrypoint(checkpointer=saver)(workflow_async).ainvoke(count, **options(count))

    return run_async if is_async else run


def with_dbos(path, is_async):
    from dbos import DBOS

    config = {"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"}
    DBOS(config=config | {"run_admin_server": False, "enable_otlp": False})
    step = DBOS.step()(plus_one_async if is_async else plus_one)

    @DBOS.workflow()
    def workflow(count):
        number = 0
        for _ in range(count):
            number = step(number)
        return number

    @DBOS.workflow()
    async def workflow_async(count):
        number = 0
        for _ in range(count):
            number = await step(number)
        return number

    DBOS.launch()
    return workflow_async if is_async else workflow


if __name__ == "__main__":
    name, variant, steps = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as loop:
        start = globals()[f"with_{name}"](f"{folder}/db", variant == "async")
        for size in (5, steps):  # the first pays for imports and tables
            with Timer() as timer:
                answer = loop.run(start(size)) if variant == "async" else start(size)
            assert answer == size
        print(
            json.dumps({"cpu_us": timer.cpu / steps * 1e6, "wall_us": timer.wall / steps * 1e6}), flush=True
        )
        os._exit(0)  # some frameworks leave threads behind
