"""A run as one merged model that stock transformers loads, with a card that names its format."""

from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.run import CONFIG_KEY, RunManifest
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.console import note
from numerologic_core.modeling.models import describe
from numerologic_core.options import option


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
            Saver(output, model, tokenizer).finish(exported)
        del model  # So that leaving the block frees it.
    return manifest
