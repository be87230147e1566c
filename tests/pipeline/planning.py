"""The schedule of a build of files that are too many and too large to exist."""

from types import SimpleNamespace

from pipeline.job.partitions import TOKENS_PER_BYTE, stratified
from pipeline.job.plan import Schedule
from pipeline.sources.strata import sized_parts


def schedule_of(files, settings):
    """Plan a build as if a sample had shown the files to hold ordinary web text."""
    sizes = [file.expected_text for file in files]
    sample = SimpleNamespace(
        source=settings.all_sources[0],
        size=sum(sizes),
        kept_share=1.0,
        first_arm_rate=TOKENS_PER_BYTE,
        tokens=sum(sizes) * TOKENS_PER_BYTE,
    )
    partitions = stratified([sized_parts(files, sizes)], [sample], settings)
    for partition in partitions:
        partition.set_key("shared", stratified=True)
    return Schedule(partitions, settings, TOKENS_PER_BYTE, stratified=True)
