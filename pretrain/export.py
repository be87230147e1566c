"""A run as one merged model that stock transformers loads, with a card that names its format."""

import json
from pathlib import Path

from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.run import CONFIG_KEY, RunManifest
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.console import note
from numerologic_core.formats import Cut, get_format, is_unpackaged
from numerologic_core.modeling.models import FROM_SCRATCH, describe
from numerologic_core.options import option

_EXAMPLE = "It costs 3.14 for 42."
_CARD = """\
---
{metadata}
---

# A model for the `{format}` number format

{trained}.
The model reads and writes `{example}` as `{written}`, and needs its prompts in that form.

With the `numerologic` package, text is converted in both directions:

```python
import numerologic

print(numerologic.load({arguments}).generate("12 + 35 ="))
```

{without_package}

## Training

```json
{facts}
```
"""
_WITHOUT_PACKAGE = """\
With transformers alone, write the numbers of a prompt in the format yourself:

```python
from transformers import pipeline

print(pipeline("text-generation", path)({prompt}, max_new_tokens=16))
```"""


def model_card(run: RunManifest) -> str:
    """Write the README.md for the Hub. It opens with the format, since any other is misread."""
    format = get_format(run.format)
    without_package = _WITHOUT_PACKAGE.format(prompt=json.dumps(format.encode(_EXAMPLE)))
    if any(Cut() in pieces for pieces, _ in format.spans(_EXAMPLE * 9)):
        without_package = "The format also cuts numbers, which the tokenizer alone does not do."
    trained = f"Trained {FROM_SCRATCH} on {run.tokens:,} tokens"
    if run.base_model != FROM_SCRATCH:
        trained = f"Trained further on {run.tokens:,} tokens with LoRA, which is merged in. "
        trained += "The base model's licence applies"
    metadata: dict[str, object] = {
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
    }
    metadata["tags"] = ["numerologic", f"number-format-{run.format}"]
    if run.base_revision:
        metadata["base_model"] = run.base_model
    facts = {
        "number_format": run.format,
        "base_model": run.base_model if run.base_revision else Path(run.base_model).name,
        "base_revision": run.base_revision,
        "dataset_sha256": run.dataset,
        "trained_tokens": run.tokens,
        "seed": run.seed,
        "settings": run.training,
        "metrics": run.metrics,
    }
    return _CARD.format(
        metadata="\n".join(f"{key}: {json.dumps(value)}" for key, value in metadata.items()),
        format=run.format,
        trained=trained,
        example=_EXAMPLE,
        written=format.encode(_EXAMPLE),
        arguments='path, own_format="file.py:Class"' if is_unpackaged(run.format) else "path",
        without_package=without_package,
        facts=json.dumps(facts, indent=2),
    )


def export(
    run: AnyPath, out: AnyPath, *, dtype: str = "float32", device: str = "cpu"
) -> RunManifest:
    """Merge a run, or one of its milestones, into its base model."""
    from numerologic_core.modeling.devices import choose_placement
    from numerologic_core.modeling.loading import load_model
    from pretrain.checkpoints import Saver

    placement = choose_placement(device, dtype)
    source, folder = Folder.at(run), Folder.at(Folder.at(out).path)
    manifest = RunManifest.read(source)
    plan = {"run": describe(source.path).identity, "dtype": placement.dtype_name}
    output = Output(folder, "export", plan, changeable=("dtype",)).or_repair()
    if output.is_finished():
        note(f"{folder} is already exported.")
        return manifest

    note(f"Exporting {source} on {placement}.")
    with placement.in_use(f"Try again with {option('device', 'cpu')}."):
        model, tokenizer, _, _ = load_model(source.path, placement, for_saving=True)
        setattr(model.config, CONFIG_KEY, manifest.model_dump(mode="json"))
        with output.claim():
            exported = manifest.model_copy(update={"kind": "export"})
            Saver(output, model, tokenizer).finish(exported, {"README.md": model_card(manifest)})
        del model  # So that leaving the block frees it.
    return manifest
