"""The revisions that one agent's record calls for: its own, and its canary's if it has one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

from par_supervisor.agents.catalogue import CONVERSATION, Catalogue
from par_supervisor.agents.rights import Rights
from par_supervisor.store.agents import AgentRecord
from par_supervisor.store.revision import Revision
from par_wire.errors import AgentError


@dataclass(frozen=True)
class Versions:
    main: Revision
    canary: Revision | None

    @classmethod
    def of(cls, record: AgentRecord, secrets: Mapping[str, str]) -> Self:
        canary = None
        if record.canary and record.rollout:
            promoted = replace(record, package=record.canary, overrides=record.rollout.overrides)
            canary = Revision.of(promoted, secrets)
        return cls(Revision.of(record, secrets), canary)

    @property
    def all(self) -> list[Revision]:
        return [self.main, self.canary] if self.canary else [self.main]

    def catalogue(self) -> Catalogue:
        """What only a canary offers is not offered until it is promoted."""
        main = self.main
        return Catalogue(main.manifest, main.package.exports, has_canary=self.canary is not None)

    def rights(self, coming: "Versions", catalogue: Catalogue, callers: Collection[str]) -> Rights:
        """`coming` is being rolled out: its workers may call as they start.

        `calls` is that of all versions together. Each worker is also held to its own list.
        """
        return Rights(
            self.main.grants.anonymous,
            {name for each in (*self.all, *coming.all) for name in each.manifest.calls},
            any(each.manifest.network is True for each in self.all),
            {name for name, export in catalogue.declared.items() if export.internal},
            callers,
            self.main.grants.cors,
            self.main.grants.public,
        )

    def check_canary_fits(self) -> None:
        """Any call may go to either version, so the canary must take each in the same way."""
        assert self.canary is not None
        old, new = (Catalogue(each.manifest, each.package.exports) for each in self.all)
        faults = [f"lacks the export {name}" for name in old.declared if name not in new.declared]
        faults += [
            f"changes whether {name} is streaming, durable or internal"
            for name in old.declared
            if name in new.declared and _kind(old, name) != _kind(new, name)
        ]
        chat = self.main.manifest.chat or ""
        if chat in new.declared and not _takes_chats(old, new, chat):
            faults.append(f"drops or newly requires a parameter of its `chat` export, {chat}")
        if self.main.manifest.affinity != self.canary.manifest.affinity:
            faults.append("changes `affinity`")
        if faults:
            message = (
                f"The canary {', and '.join(faults)}. It can't share calls with "
                f"{self.main.manifest.version}. Deploy it without --canary."
            )
            raise AgentError("canary_incompatible", message, 409)


def _takes_chats(old: Catalogue, new: Catalogue, export: str) -> bool:
    """PAR makes a chat's input for the old version, before it knows which one gets the call."""
    sent, taken = old.parameters(export) or CONVERSATION, new.parameters(export)
    if taken is None:
        return True
    return sent <= taken and new.required(export) <= old.required(export) | (sent & CONVERSATION)


def _kind(catalogue: Catalogue, name: str) -> tuple[bool, ...]:
    internal = catalogue.declared[name].internal
    return catalogue.is_streaming(name), name in catalogue.durable, internal
