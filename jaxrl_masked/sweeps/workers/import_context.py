"""Letting a worker find the code that a config names, as the user's own process would."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_masked.config.parsers import as_tuple
from jaxrl_masked.config.paths import CODE_KEYS, OPPONENT_KEYS, names_code
from jaxrl_masked.system import imports


class ImportContext(NamedTuple):
    """What the names in a config rely on in the user's process, and a new process lacks."""

    script: str | None  # in which `__main__`'s classes are defined
    specs: dict[str, Any]  # of the Gymnasium ids that were registered here
    sources: dict[str, bytes]  # of the files that are named, so that an edit cannot reach later trials

    @classmethod
    def of(cls, configs: Iterable[Mapping[str, Any]]) -> "ImportContext":
        """This process's context for the names in `configs`."""
        values = [
            (key, x) for keys in configs for key in CODE_KEYS + OPPONENT_KEYS for x in as_tuple(keys.get(key))
        ]
        texts = {(key, x) for key, x in values if isinstance(x, str) and names_code(key, x)}
        registry = getattr(sys.modules.get("gymnasium"), "registry", {})
        named = (imports.parse_import_path(key, text) for key, text in texts)
        script = getattr(sys.modules["__main__"], "__file__", None)
        return cls(
            script and str(Path(script).resolve()),
            {text: registry[text] for _, text in texts if text in registry},
            {name.module: name.source for name in named if name and name.source},
        )

    def install(self) -> None:
        """Make this the context of the current process, which is a worker."""
        import gymnasium

        if self.script:
            sys.modules["__main__"].__file__ = self.script
        gymnasium.registry.update(self.specs)
        imports.pinned_sources.update(self.sources)
