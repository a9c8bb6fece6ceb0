"""The ReAct loop: ask the model, act, show it the result, until there is a reason to end."""

import asyncio

from par_react import endings
from par_react.actions.base import Output
from par_react.actions.control import Finish
from par_react.actions.toolbox import Toolbox
from par_react.conversation import Conversation
from par_react.repeats import CallRecord, LoopDetector
from par_react.replies import Action, ParsedReply
from par_react.schema import Outcome, Reason, Step
from par_worker import AgentError

MOST_UNREADABLE = 4
MOST_ACTIONS = 8


class Loop:
    def __init__(self, name: str, conversation: Conversation, toolbox: Toolbox) -> None:
        self._name = name
        self._conversation = conversation
        self._toolbox = toolbox
        self._run = toolbox.context.run
        self._loop_detector = LoopDetector()
        self._reflecting = False
        self._unreadable = 0

    async def work(self, last_turn: int) -> Outcome | Reason:
        """The model's own outcome, or the reason why it had to be stopped."""
        while self._run.turns < last_turn:
            if self._run.time_for_work == 0:
                return "time"
            self._conversation.tell("steps_left", left=last_turn - self._run.turns)
            try:
                async with asyncio.timeout(self._run.time_for_work):
                    ending = await self._turn()
            except TimeoutError:
                return "time"
            except AgentError as error:
                if not self._run.steps:
                    raise  # There is no work to hand back, so the caller gets the error itself.
                return endings.after_failure(error)
            if ending:
                return ending
        return "steps"

    async def _turn(self) -> Outcome | Reason | None:
        parsed = await self._conversation.ask()
        self._run.turns += 1
        turn = self._run.turns
        reflecting, self._reflecting = self._reflecting, False
        if not parsed.actions:
            return self._without_action(turn, parsed, reflecting)
        self._unreadable = 0

        context, results, calls = self._toolbox.context, [], []
        for position, action in enumerate(parsed.actions):
            output = await self._perform(action, position, len(parsed.actions))
            shown = context.observations.shorten(output.text, asked_for=output.asked_for)
            self._record(turn, parsed.thought, action, shown, output)
            if output.outcome:
                return output.outcome
            results.append((action, shown))
            calls.append(CallRecord.of(action, output.text, context.project.state))
        self._conversation.observe(parsed, results)
        return self._break_loops(calls)

    async def _perform(self, action: Action, position: int, count: int) -> Output:
        if position >= MOST_ACTIONS:
            return Output(f"Not run: a reply may have {MOST_ACTIONS} calls at most.", ok=False)
        if action.name == Finish.name and count > 1:
            return Output("Not finished: read these results first, then finish.", ok=False)
        return await self._toolbox.perform(action)

    def _without_action(self, turn: int, parsed: ParsedReply, reflecting: bool) -> Reason | None:
        render = self._run.prompts.render
        planned = reflecting and bool(parsed.thought)
        if planned:
            answer = render("planned")
        else:
            self._unreadable += 1
            # Some servers drop native tools without an error, and their model has seen none.
            is_unlisted = self._conversation.has_native_tools and self._unreadable == 1
            answer = render(
                "cut_off" if parsed.cut_off else "unreadable",
                problem=parsed.problem,
                unlisted_tools=list(self._toolbox.tools.values()) if is_unlisted else [],
            )
        action = Action("reflect", {}) if planned else None
        self._record(turn, parsed.thought, action, answer, Output(answer, ok=planned))
        self._conversation.answer(parsed, answer)
        return "unreadable" if self._unreadable >= MOST_UNREADABLE else None

    def _break_loops(self, calls: list[CallRecord]) -> Reason | None:
        """Responds to repeated actions: first a hint, then a step of reflection, then a stop."""
        cycle = self._loop_detector.cycle(calls)
        if not cycle:
            return None
        self._run.note(self._name, f"Loop: {', '.join(cycle)} again, with the same result.")
        if self._loop_detector.strikes > 2:
            return "loop"
        self._reflecting = self._loop_detector.strikes == 2
        self._conversation.tell("reflect" if self._reflecting else "repeat", cycle=cycle)
        return None

    def _record(
        self, turn: int, thought: str, action: Action | None, shown: str, output: Output
    ) -> None:
        step = Step(
            turn=turn,
            agent=self._name,
            thought=thought,
            action=action.name if action else None,
            input=action.input if action else {},
            observation=shown,
            ok=output.ok,
        )
        self._run.record(step, output.text)
