"""The shape of agent.yaml as a whole, which the reader, overrides and the JSON Schema follow.

To add a key, add a field to `Manifest`. Only keys that are not stored as fields are listed here.
"""

from apkg_tools.manifest import Budget, Export, Manifest, Resources, record_of
from apkg_tools.manifest.grants import GRANTS
from apkg_tools.manifest.pixell import PIXELL_KEYS
from apkg_tools.parsing.scalars import REFERENCE, VERSION
from apkg_tools.parsing.shapes import Key, Record

# Where each limit belongs. People often write them at the top level.
_LIMITS = {
    **dict.fromkeys(Resources.model_fields, "under `resources`"),
    **dict.fromkeys(Budget.model_fields, "under `budget`"),
}
_METADATA = Record({"version": Key(VERSION, "Used ahead of `version`.")}, open=True)

MANIFEST = Record(
    {
        **record_of(Manifest).keys,
        "entrypoint": Key(
            REFERENCE, "The export `invoke`; or, with http or grpc exports, the main function."
        ),
        "http_server": Key(REFERENCE, "Another name for `app`."),
        "metadata": Key(_METADATA, "Descriptive, apart from its `version`."),
        **PIXELL_KEYS,
    },
    hints={
        "env": "Did you mean `environment`?",
        "requirements": "Did you mean `dependencies`?",
        "config": "Did you mean `settings`?",
        "handler": "It belongs to an item of `exports`.",
        **dict.fromkeys(GRANTS.keys, "Only the operator sets it, with `deploy --set` or `config`."),
        **{name: f"It belongs {place}." for name, place in _LIMITS.items()},
    },
)

# The keys that restrict an agent, and where each belongs. See near_misses.py.
RESTRICTING_KEYS = {
    **{name: "at the top level" for name, key in MANIFEST.keys.items() if key.restricts},
    **_LIMITS,
    **{name: "under `exports`" for name, key in record_of(Export).keys.items() if key.restricts},
}
