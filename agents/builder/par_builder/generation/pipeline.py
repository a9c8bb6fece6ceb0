"""The stages of one build."""

from collections.abc import AsyncIterator
from typing import Any

from apkg_tools.errors import PackageError
from par_builder.checks import check_policy, check_syntax
from par_builder.examples import Example, brief
from par_builder.files import Content, Project, column_names, previews, text_of
from par_builder.generation.inputs import examples_to_try, missing_prerequisite, scheduled_input
from par_builder.generation.kept_tests import rerun_tests
from par_builder.generation.python_agent import LOGIC, entry_point, needs_interpreter, write_logic
from par_builder.generation.records import Artifact, Build, BuildRequest, Check, Status
from par_builder.generation.spec import Spec
from par_builder.generation.workflow_agent import WORKFLOW, describe_tools, write_workflow
from par_builder.interpreter import Target, install_problem
from par_builder.prompts import ask_until_usable, prompt
from par_builder.recovery import run_and_repair
from par_builder.repair.attempts import Repair
from par_builder.repair.learner import Learner
from par_builder.repair.records import Case, ErrorReport, Fault
from par_builder.settings import forbidden_apis
from par_builder.workflow_checks import read_project, tool_steps
from par_worker import AgentError, Context
from par_worker.files import language_of
from par_worker.steps import in_step
from par_worker.tools import Tool, ToolError

Item = dict[str, Any]
_ATTEMPTS = 3
_NO_MODEL = (
    "The builder needs a model. Start the supervisor with MODEL_ENDPOINTS (such as "
    "http://127.0.0.1:11434/v1) and MODEL_NAME set, and MODEL_API_KEYS if the server needs a key."
)


class BuildPipeline:
    spec: Spec

    def __init__(self, ctx: Context, request: BuildRequest) -> None:
        self._ctx = ctx
        self._request = request
        self._files: dict[str, Content] = {}
        self._checks: list[Check] = []
        self._errors: list[ErrorReport] = []
        self._examples: list[Example] = []
        self._tool_problems: list[str] = []
        given = [each.model_dump(exclude_defaults=True) for each in request.examples[:10]]
        self._examples_text = "\n".join(map(brief, given)) or "(none)"

    def result(self) -> Build:
        return Build(
            spec=self.spec,
            artifacts=[
                Artifact(
                    filename=name,
                    language="data" if name in self.spec.files else language_of(name),
                    code=content,
                )
                for name, content in sorted(self._files.items())
            ],
            valid=all(check.status != "failed" for check in self._checks),
            errors=self._errors,
            checks=self._checks,
            examples=self._examples,
            usage=self._ctx.model.usage,
        )

    async def stages(self) -> AsyncIterator[Item]:
        ctx, request = self._ctx, self._request
        if not ctx.model.configured:
            raise AgentError("model_not_configured", _NO_MODEL, 503)
        yield _stage("spec", f"Planning the agent with {ctx.model.name}")
        try:
            tools, self._tool_problems = await ctx.tools.list(), ctx.tools.problems
        except ToolError as error:  # A Python agent needs none. A missing tool is reported later.
            tools, self._tool_problems = [], [error.message]
        self.spec = spec = await self._plan(tools)
        yield {"type": "spec", "spec": spec.model_dump(mode="json")}
        self._examples = examples_to_try(spec, request)
        if lack := missing_prerequisite(spec, request, self._tool_problems):
            yield self._refuse("inputs", *lack)
            return
        topic = " ".join([request.description, *spec.files, *column_names(request.files)])
        lessons = await in_step(ctx, "recall lessons", Learner(ctx).advice, topic)
        stages = self._python(lessons) if spec.kind == "python" else self._workflow(tools, lessons)
        async for item in stages:
            yield item

    async def _plan(self, tools: list[Tool]) -> Spec:
        request = self._request

        async def check(spec: Spec) -> list[str]:
            spec.kind = request.kind or spec.kind
            return spec.problems([tool.name for tool in tools], bool(request.examples))

        text = prompt(
            "spec",
            description=request.description,
            examples=self._examples_text,
            files=previews(request.files),
            tools=describe_tools(tools),
        )
        spec, problems = await ask_until_usable(self._ctx, text, Spec, check)
        if spec is None or problems:
            message = f"The model gave no usable spec. Reword the description. {' '.join(problems)}"
            raise AgentError("unusable_spec", message, 422)
        spec.name = request.name or spec.name
        spec.description = spec.description or request.description[:1000]
        return spec

    async def _python(self, lessons: str) -> AsyncIterator[Item]:
        ctx, request, spec = self._ctx, self._request, self.spec
        if spec.dependencies and (problem := await install_problem(ctx, spec.dependencies)):
            fix = "Name the right package in the description, or check the supervisor's index."
            yield self._refuse("dependencies", "environment", "install_failed", problem, fix)
            return
        yield _stage("generate", f"The coder is writing {LOGIC}")
        data = {name: request.files[name] for name in spec.files}
        logic, tests, findings = await write_logic(
            ctx, spec, request.description, data, self._examples_text, lessons
        )
        detail = " ".join(findings[:3]) or "lint, types and its own tests"
        yield self._check("coder", "warning" if findings else "passed", detail)
        yield _stage("validate", "Checking it, and running it in python-exec")
        self._assemble({**data, **tests}, logic)
        forbidden = forbidden_apis(ctx, bool(spec.hosts))
        if failure := check_syntax(LOGIC, logic) or check_policy(LOGIC, logic, forbidden):
            cause = f"{LOGIC} line {failure.line}: {failure.message}"
            yield self._refuse("syntax and policy", "code", "policy", cause, "Reword the request.")
            return
        yield self._check("syntax and policy", "passed", LOGIC)
        async for item in self._try_samples(data, tests, logic):
            yield item
        if self._checks[-1].status == "failed":
            return
        if tests and self._files[LOGIC] != logic:
            verdict = await rerun_tests(ctx, self._files, sorted(tests), spec.dependencies)
            yield self._check("kept tests", *verdict)
        try:
            read_project(self._files, with_code=True)
            yield self._check("manifest", "passed", "agent.yaml")
        except PackageError as error:
            yield self._refuse("manifest", "code", "manifest", str(error), "Correct agent.yaml.")

    async def _try_samples(self, data: Project, tests: Project, logic: str) -> AsyncIterator[Item]:
        ctx, request, spec = self._ctx, self._request, self.spec
        # python-exec has no network and no secrets, so such code first runs in the client's trial.
        examples = [] if spec.hosts or spec.secrets else self._examples
        case = Case(
            {**data, LOGIC: logic},
            LOGIC,
            [each.input for each in self._examples],
            request.description,
            only_file=True,
            has_hosts=bool(spec.hosts),
        )
        repair = Repair(ctx, case, _ATTEMPTS if request.self_improve else 0)
        target = Target(LOGIC, "run", examples, dependencies=spec.dependencies)
        async for outcome in run_and_repair(ctx, repair, target, checks_imports=True):
            results = outcome.results
            for item in self._new_errors(repair):
                yield item
        for item in self._new_errors(repair):
            yield item
        if failure := repair.progress.failure:
            yield self._check("imports and samples", "failed", failure.signature)
            return
        self._assemble({**data, **tests}, text_of(repair.candidate, LOGIC))
        if examples:
            yield self._check("imports and samples", "passed", brief(results[0]))
        else:
            yield self._check("imports", "passed", LOGIC)
            yield self._check("samples", "not_run", "It needs its hosts or secrets.")

    def _assemble(self, others: Project, logic: str) -> None:
        spec = self.spec
        spec.runs_code = needs_interpreter(spec, logic)
        manifest = spec.manifest(scheduled_input(spec, self._request))
        self._files = {**others, "agent.yaml": manifest, LOGIC: logic, **entry_point(spec)}

    async def _workflow(self, tools: list[Tool], lessons: str) -> AsyncIterator[Item]:
        yield _stage("generate", f"Writing {WORKFLOW}")
        manifest = self.spec.manifest(scheduled_input(self.spec, self._request))
        text, problems = await write_workflow(
            self._ctx, self.spec, manifest, self._request.description, tools, lessons
        )
        self._files = {"agent.yaml": manifest, WORKFLOW: text}
        yield _stage("validate", "Checking it")
        if problems:
            fix = "Reword the description, or correct the file by hand."
            yield self._refuse("manifest and workflow", "code", "workflow", " ".join(problems), fix)
            return
        yield self._check("manifest and workflow", "passed", f"agent.yaml, {WORKFLOW}")
        for step in tool_steps(self._files):
            fit = "listed; a model picks the arguments" if step.asks_model else "fits its schema"
            detail = f"{', '.join(step.tools)} {fit}. A tool may have side effects."
            yield self._check(f"step {step.id}", "not_run", detail)

    def _new_errors(self, repair: Repair) -> list[Item]:
        new = repair.progress.errors[len(self._errors) :]
        self._errors += new
        return [{"type": "error", **each.model_dump()} for each in new]

    def _check(self, name: str, status: Status, detail: str) -> Item:
        self._checks.append(check := Check(name=name, status=status, detail=detail))
        return {"type": "check", **check.model_dump()}

    def _refuse(self, check: str, fault: Fault, kind: str, cause: str, fix: str) -> Item:
        self._errors.append(
            ErrorReport(
                error_type="CheckFailed",
                error_message=cause,
                stack_trace="",
                root_cause=cause,
                suggested_fix=fix,
                fault=fault,
                kind=kind,
                file=None,
                line=None,
            )
        )
        return self._check(check, "failed", f"{cause} {fix}")


def _stage(name: str, text: str) -> Item:
    return {"type": "stage", "stage": name, "text": text}
