"""One agent's conversation with the model, kept inside the model's context window."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

from par_react.actions.base import Tool
from par_react.config import BYTES_PER_TOKEN
from par_react.memory import Memory, Turn, transcript
from par_react.replies import Action, ParsedReply, encodable, read_reply
from par_react.run import Run
from par_worker import AgentError
from par_worker.model import Message, Reply
from par_worker.model.parsing import strip_thinking

SUMMARY_TOKENS = 800


class Conversation:
    def __init__(
        self,
        run: Run,
        name: str,
        goal: str,
        system: Callable[..., str],
        first: str,
        tools: list[Tool],
    ) -> None:
        """`system` renders the system prompt, which lists the tools unless `native_tools`."""
        self._run = run
        self._system = system
        self._name = name
        self._goal = goal
        self._options = run.persona.model
        self._tools = [tool.for_model() for tool in tools] if self._options.native_tools else None
        prompt = system(native_tools=self._options.native_tools)
        self._memory = Memory(prompt, first, self._tools, self._options.context_window)
        if self._memory.is_full:
            message = (
                f"The goal, the map and the tools need about {self._memory.tokens} tokens, over "
                f"80% of the context window of {self._memory.window}. Shorten the goal, or raise "
                "environment.REACT_CONTEXT_WINDOW."
            )
            raise AgentError("goal_too_long", message, status=422)
        run.trajectory.write("prompt", agent=name, system=prompt, goal=first)

    @property
    def has_native_tools(self) -> bool:
        return self._tools is not None

    def tell(self, template: str, **values: object) -> None:
        note = self._run.prompts.render(template, **values)
        self._memory.tell(note)
        self._run.trajectory.write("told", agent=self._name, text=note)

    def answer(self, parsed: ParsedReply, text: str) -> None:
        """Remember a reply that had no action."""
        self._memory.add([parsed.message, {"role": "user", "content": text}])

    def observe(self, parsed: ParsedReply, results: Sequence[tuple[Action, str]]) -> None:
        turn: Turn = [parsed.message]
        for action, text in results:
            if action.call_id:
                turn.append({"role": "tool", "tool_call_id": action.call_id, "content": text})
            else:
                turn.append({"role": "user", "content": f"Observation: {text}"})
        self._memory.add(turn)

    async def ask(self) -> ParsedReply:
        while True:
            if self._memory.is_full:
                await self._compact()
            try:
                reply = await self._complete(
                    self._memory.messages, self._options.max_tokens, acting=True
                )
            except AgentError as error:
                if not self._adapt(error):
                    raise
            else:
                self._memory.calibrate(reply.usage.input_tokens)
                return read_reply(reply)

    def _adapt(self, error: AgentError) -> bool:
        """Drops native tools or shrinks the window to suit an error. Returns whether to retry."""
        if error.code == "model_tools_unsupported" and self._tools:
            self._tools = None
            prompt = self._system(native_tools=False)
            self._memory.drop_native_tools(prompt)
            self._run.trajectory.write("prompt", agent=self._name, system=prompt)
            return True
        if error.details == {"cause": "prompt_too_long"} and self._memory.spare:
            self._memory.window = min(self._memory.window, self._memory.tokens) * 9 // 10
            return self._memory.spare > 0
        return False

    async def _compact(self) -> None:
        memory = self._memory
        if old := memory.take_old_turns():
            tokens = min(SUMMARY_TOKENS, max(100, memory.spare // 4))
            characters = int(tokens * BYTES_PER_TOKEN)
            prompt = self._run.prompts.render(
                "summarise",
                goal=self._goal,
                earlier=memory.summary,
                transcript=transcript(old, int(memory.spare * BYTES_PER_TOKEN)),
                words=tokens // 2,
            )
            reply = await self._complete([{"role": "user", "content": prompt}], tokens)
            summary = encodable(strip_thinking(reply.text))[:characters]
            # If the summary is empty, fall back on a shortened transcript so history isn't lost.
            bare = f"{memory.summary}\n{transcript(old, characters // 2)}"[-characters:]
            memory.summary = summary or bare
            self._run.note(self._name, f"Summarised {len(old)} older steps.")
        if memory.is_full:
            memory.truncate_latest()

    async def _complete(
        self, messages: Sequence[Message], max_tokens: int, *, acting: bool = False
    ) -> Reply:
        # Servers refuse a request whose reply could run past the window.
        room = max(self._memory.window // 5, self._memory.window - self._memory.tokens)
        reply = await self._run.ctx.model.complete(
            messages,
            tools=self._tools if acting else None,
            stop=self._options.stop if acting else None,
            temperature=self._options.temperature,
            max_tokens=min(max_tokens, room),
        )
        self._run.trajectory.write("reply", agent=self._name, **asdict(reply))
        return reply
