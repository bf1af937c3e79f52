"""One subscriber prints every run's interventions as JSON. Some come from a detector of our own."""

import anyio
import msgspec
from anyio.abc import TaskStatus
from models import model

from supervisor import Agent, Supervisor
from supervisor.detect import Draft, Finding


def gives_up(draft: Draft) -> Finding | None:
    if "cannot help" in draft.message.text.lower():
        return Finding("gave_up", "the reply gives up without trying")
    return None


async def audit(sup: Supervisor, task_status: TaskStatus[None]) -> None:
    async with sup.subscribe(["loop_detected", "escalated", "run_finished"]) as events:
        task_status.started()
        async for event in events:  # ends when the supervisor closes
            print(msgspec.json.encode(event).decode())


async def main() -> None:
    async with anyio.create_task_group() as tasks, Supervisor(detectors=[gives_up]) as sup:
        sup.register_provider("main", model(script=["I cannot help with that.", "Try a cup of green tea."]))
        await tasks.start(audit, sup)
        for name in ("first", "second"):
            run = await sup.launch(Agent(name, provider="main"), "Suggest a drink.")
            await run.result()


anyio.run(main)
