"""How one worker is to start, as far as templates are concerned."""

from dataclasses import dataclass, replace

from par_supervisor.workers.templates.kind import Access, Kind
from par_supervisor.workers.templates.lists import ImportList
from par_supervisor.workers.templates.template import Template
from par_wire.spec import WorkerSpec


@dataclass(frozen=True)
class Plan:
    access: Access
    kind: Kind | None = None  # None for an agent that can have no template.
    record: bool = False
    template: Template | None = None
    borrowed: ImportList | None = None  # If the template's list is from another version.
    refusal: str = ""  # Why a template is not to be tried again for this version.
    layer: str = ""  # The folder of this version's built parts, if they lie above its libraries.

    def afresh(self, refusal: str) -> "Plan":
        return Plan(self.access, self.kind, record=True, refusal=refusal, layer=self.layer)

    def tell(self, spec: WorkerSpec) -> WorkerSpec:
        if self.kind is None:
            return spec
        shared = self.kind.variables
        return replace(
            spec,
            forked=self.template is not None,
            private_variables=[k for k, it in spec.environment.items() if shared.get(k) != it],
            record_imports=self.record,
            known_imports=self.borrowed.statements if self.borrowed else {},
        )
