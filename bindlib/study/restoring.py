"""Write a frozen study back as files: its config, and the tasks, plugins and pairs that it read."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from bindlib.errors import BindlibError
from bindlib.store.files import is_safe_name, write_atomically
from bindlib.study.study import Inputs
from bindlib.tasks.files import builtin_tasks
from bindlib.tasks.task import Task


def write_config(inputs: Inputs, name: str, folder: Path) -> Path:
    """It spells out every setting but `compute`, which is all that it takes from the receiver's config.yaml."""

    def written(file: str, text: str) -> str:
        if not all(is_safe_name(Path(part).stem) for part in file.split("/")):
            raise BindlibError(f"The study names a file {file!r}, which cannot be written.")
        write_atomically(folder / "inputs" / file, text.encode())
        return str(folder / "inputs" / file)

    config: dict[str, Any] = inputs.config.model_dump(mode="json", exclude={"compute"}) | {"name": name}
    config["experiments"] = {
        key: [entry.model_dump(mode="json", exclude_none=True) for entry in entries]
        for key, entries in inputs.config.experiments.items()
    }
    own = {key: task for key, task in inputs.tasks.items() if key not in builtin_tasks()}
    moved = {key: written(f"{task.name}.yaml", _task_file(task)) for key, task in own.items()}
    for section in (config["study"], *(entry for entries in config["experiments"].values() for entry in entries)):
        if "tasks" in section:
            section["tasks"] = [moved.get(key, key) for key in section["tasks"]]
    config["localization"]["task"] = moved.get(config["localization"]["task"], config["localization"]["task"])
    config["plugins"] = [written(f"plugin_{at}.py", source) for at, source in enumerate(inputs.plugins.values())]
    for neighbours in inputs.neighbours.values():
        for module, source in neighbours.modules.items():
            written(module, source)
    for scan, pairs in inputs.pairs.items():
        config["scans"][scan]["pairs"] = written(f"{scan}.jsonl", "".join(json.dumps(p.row) + "\n" for p in pairs))
    write_atomically(
        path := folder / "config.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False).encode()
    )
    return path


def _task_file(task: Task) -> str:
    """Every text is in quotes, and so is read exactly."""
    fields = asdict(task)
    del fields["name"]
    roles = fields["roles"]
    fields["roles"] = dict(zip(roles, fields.pop("pools"), strict=True))
    fields["targets"] = {role: target for role, target in zip(roles, fields["targets"], strict=True) if target}
    fields["capitalize"] = str(task.capitalize)
    return yaml.safe_dump(fields, allow_unicode=True, sort_keys=False, default_style='"')
