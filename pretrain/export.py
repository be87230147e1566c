"""A run as one merged model that stock transformers loads, with a card that names its format."""

import json
from pathlib import Path

from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.run import CONFIG_KEY, RunManifest
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note
from numerologic_core.formats import Cut, get_format
from numerologic_core.modeling.models import FROM_SCRATCH, describe, weights_sha256
from numerologic_core.options import option

_EXAMPLE = "It costs 3.14 for 42."


def model_card(run: RunManifest) -> str:
    """README.md for the Hub: the format first, since a prompt in another one is misread."""
    format = get_format(run.format)
    written = format.encode(_EXAMPLE)
    stock = [
        "With transformers alone, write the numbers of a prompt in the format yourself:",
        "",
        "```python",
        "from transformers import pipeline",
        "",
        f'print(pipeline("text-generation", path)({json.dumps(written)}, max_new_tokens=16))',
        "```",
    ]
    if any(Cut() in pieces for pieces, _ in format.spans(_EXAMPLE * 9)):
        stock = ["The format also cuts numbers into tokens, which the tokenizer alone does not."]
    local = run.base_revision is None
    base = Path(run.base_model).name if local else run.base_model
    header = {"library_name": "transformers", "pipeline_tag": "text-generation"}
    header |= {} if local else {"base_model": base}
    facts = {
        "number_format": run.format,
        "base_model": base,
        "base_revision": run.base_revision,
        "dataset_sha256": run.dataset,
        "trained_tokens": run.tokens,
        "seed": run.seed,
        "settings": run.training,
        "metrics": run.metrics,
    }
    scratch = run.base_model == FROM_SCRATCH
    lines = [
        "---",
        *(f"{key}: {json.dumps(value)}" for key, value in header.items()),
        f"tags: {json.dumps(['numerologic', f'number-format-{run.format}'])}",
        "---",
        "",
        f"# A model for the `{run.format}` number format",
        "",
        f"Trained {FROM_SCRATCH if scratch else 'further with LoRA'} on {run.tokens:,} tokens. "
        f"It reads and writes `{_EXAMPLE}` as `{written}`, and needs its prompts in that form."
        + ("" if scratch else " The adapter is merged, and the base model's licence applies."),
        "",
        "With the `numerologic` package, text is converted in both directions:",
        "",
        "```python",
        "import numerologic",
        "",
        'print(numerologic.load(path).generate("12 + 35 ="))',
        "```",
        "",
        *stock,
        "",
        "## Training",
        "",
        "```json",
        json.dumps(facts, indent=2),
        "```",
    ]
    return "\n".join(lines) + "\n"


def export(
    run: str | Path, out: str | Path, *, dtype: str = "float32", device: str = "cpu"
) -> RunManifest:
    """Merge a run, or one of its milestones, into its base model."""
    from numerologic_core.modeling.devices import choose_placement
    from numerologic_core.modeling.loading import load_model
    from pretrain.checkpoints import publish, staging

    placement = choose_placement(device, dtype)
    source, folder = Folder.at(run), Folder.at(Folder.at(out).path)
    manifest = RunManifest.read(source)
    plan = {"run": describe(source.path).identity, "dtype": placement.dtype_name}
    output = Output(folder, "export", plan, changeable=("dtype",))
    if output.is_finished():
        note(f"{folder} is already exported.")
        return manifest

    note(f"Exporting {source} on {placement}.")
    with placement.in_use(f"Try again with {option('device', 'cpu')}."):
        model, tokenizer, _, _ = load_model(source.path, placement, for_saving=True)
        setattr(model.config, CONFIG_KEY, manifest.model_dump(mode="json"))
        with output.claim(), staging(folder.path) as staged:
            model.save_pretrained(staged)
            tokenizer.save_pretrained(staged)
            (staged / "README.md").write_text(model_card(manifest), encoding="utf-8")
            changes = {"kind": "export", "weights_sha256": weights_sha256(staged)}
            manifest.model_copy(update=changes).write(Folder.at(staged))
            publish(staged, folder.path)
        del model  # So that leaving the block frees it.
    return manifest
