"""Give each file in a folder to the workflow of invoices.yaml. Run it again at any time.

Each file has a session of its own, so none waits for another. That is named after the file's content, so a
rerun passes over what is done, and takes a mended file for a new one. A person answers a question in
`elsai serve specs/agents/invoices.yaml`, or with `elsai resume`.
"""

import sys
from hashlib import sha256
from pathlib import Path

from elsai import Agent, load_agent
from elsai.errors import ElsaiError


def process(pipeline: Agent, file: Path) -> str:
    agent = pipeline.session(f"{file.name}-{sha256(file.read_bytes()).hexdigest()[:12]}")
    try:
        result = agent.resume(retry=True) if agent.log else agent(str(file))
    except ElsaiError as error:
        return str(error)
    return "It waits for a person." if result.interrupts else str(result)


if __name__ == "__main__":
    with load_agent(Path(__file__).with_name("invoices.yaml"), store=".elsai/log.db") as pipeline:
        for file in sorted(Path(sys.argv[1]).iterdir()):
            print(f"{file.name}: {process(pipeline, file)}")
