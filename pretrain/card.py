"""The README of a run, a milestone or an export: what it is, and how to load and score it."""

import json
from functools import cache
from pathlib import Path

from jinja2 import StrictUndefined, Template

from numerologic_core.artifacts.checksums import ADAPTER_CONFIG
from numerologic_core.artifacts.folders import CARD
from numerologic_core.artifacts.run import RunManifest
from numerologic_core.formats import Cut, get_format, is_unpackaged
from numerologic_core.modeling.models import FROM_SCRATCH

_EXAMPLE = "It costs 3.14 for 42."
_OWN_FORMAT = "file.py:Class"
_TEMPLATE = """\
---
{% for key, value in metadata.items() %}
{{ key }}: {{ json(value) }}
{% endfor %}
---

# {{ "A LoRA adapter" if adapter else "A model" }} for the `{{ run.format }}` number format

{{ training }}
{% if run.format == "plain" %}
It reads and writes numbers as they stand.
{% else %}
It needs its prompts in its own format, and answers in that format:

```text
ordinary:  {{ example }}
rewritten: {{ written }}
```

**Tools that do not know the format, such as lm-eval's `hf` and `vllm` models, give it ordinary
numbers. Their scores are then wrong, and they print no warning.** Score it as shown below.
{% endif %}

`PATH` stands for this folder{{ "" if run.kind != "export" else ", or for its name on the Hub" }}.
{% if own %}
`{{ own }}` stands for the code of the format, which is not built in.
{% endif %}

## Loading

With the `numerologic` package, prompts and answers are ordinary text:

```python
import numerologic

model = numerologic.load("PATH"{{ ', own_format="%s"' % own if own else "" }})
print(model.generate("12 + 35 =", max_new_tokens=16))
```

{% if cuts %}
The format also cuts numbers, which the tokenizer alone does not do. So `model.encode` above must
give the ids of a prompt, but {{ library }} can load the weights:
{% elif run.format == "plain" %}
With {{ library }} alone:
{% else %}
With {{ library }} alone, write the numbers of a prompt in the format yourself:
{% endif %}

```python
{% if adapter %}
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

model = AutoPeftModelForCausalLM.from_pretrained("PATH", dtype="float32")
{% else %}
from transformers import AutoModelForCausalLM, AutoTokenizer

model = AutoModelForCausalLM.from_pretrained("PATH", dtype="float32")
{% endif %}
tokenizer = AutoTokenizer.from_pretrained("PATH")
{% if not cuts %}
ids = tokenizer({{ json(prompt) }}, return_tensors="pt").input_ids
print(tokenizer.decode(model.generate(input_ids=ids, max_new_tokens=16, do_sample=False)[0]))
{% endif %}
```

## Scoring

These give the same scores. The last two are lm-eval's own command line and Python interface.

```sh
numerologic evaluate PATH --tasks arc_easy --out scores{{ " --own-format " + own if own else "" }}
python -m numerologic.lm_eval run --model numerologic --tasks arc_easy \\
    --model_args {{ model_args }}
```

```python
import lm_eval
import numerologic.lm_eval

results = lm_eval.simple_evaluate("numerologic", "{{ model_args }}", tasks=["arc_easy"])
print(results["results"])
```

## Training

```json
{{ json(facts, indent=2) }}
```
"""


@cache
def _template() -> Template:
    template: Template = Template(
        _TEMPLATE, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    return template


def _training(run: RunManifest, adapter: bool) -> str:
    """Say in a few sentences where the weights come from."""
    if run.base_model == FROM_SCRATCH:
        text = f"Trained {FROM_SCRATCH} on {run.tokens:,} tokens."
    elif run.training.get("full_finetune"):
        text = f"Trained further on {run.tokens:,} tokens, in all its weights. "
        text += "The base model's licence applies."
    else:
        merged = "" if adapter else ", which is merged in"
        text = f"Trained further on {run.tokens:,} tokens with LoRA{merged}. "
        text += "The base model's licence applies."
    if loss := run.training.get("loss"):
        text += f" The number loss `{loss}` was added to the cross-entropy."
    return text if run.final else f"{text} These weights are from before the end of the run."


def model_card(run: RunManifest, *, adapter: bool) -> str:
    """Return a card in the Hub's form. It opens with the format, since any other is misread."""
    format = get_format(run.format)
    own = _OWN_FORMAT if is_unpackaged(run.format) else None
    library = "peft" if adapter else "transformers"
    metadata: dict[str, object] = {"library_name": library, "pipeline_tag": "text-generation"}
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
    return _template().render(
        run=run,
        adapter=adapter,
        library=library,
        metadata=metadata,
        training=_training(run, adapter),
        example=_EXAMPLE,
        written=format.encode(_EXAMPLE),
        prompt=format.encode("12 + 35 ="),
        cuts=any(Cut() in pieces for pieces, _ in format.spans(_EXAMPLE * 9 + " 1234567")),
        own=own,
        model_args=f"pretrained=PATH,own_format={own}" if own else "pretrained=PATH",
        facts=facts,
        json=json.dumps,
    )


def write_card(folder: Path, run: RunManifest) -> None:
    """Write the card of the model that is saved in `folder`, in place of peft's blank one."""
    card = model_card(run, adapter=(folder / ADAPTER_CONFIG).exists())
    (folder / CARD).write_text(card, encoding="utf-8")
